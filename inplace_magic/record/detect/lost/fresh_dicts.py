"""An entry set in a dict that a module has just built, and that nothing keeps."""

from __future__ import annotations

import ast
import inspect
from functools import partial

from torch.nn import Module

from ....facts import Loss, LostWrite, Write
from ....source.expressions import targets_of
from ...program.frames import Frame
from ...program.paths import Access, Path, ValueKind, is_tensor, value_kind
from ...program.statements import path_of
from ...program.syntax import simple_parts
from ...state.names import find
from ...state.run import Run
from ...state.snapshots import state_of

_LAYER_LISTINGS = ("named_modules", "named_children")
_LISTINGS = ("named_parameters", "named_buffers", *_LAYER_LISTINGS)


def _listing(node: ast.expr) -> ast.Attribute | None:
    """The method in `model.state_dict()`, or in `dict(model.named_parameters())`."""
    match node:
        case ast.Call(func=ast.Attribute(attr="state_dict") as method):
            return method
        case ast.Call(func=ast.Name(id="dict"), args=[ast.Call(func=ast.Attribute() as method)]):
            return method if method.attr in _LISTINGS else None
    return None


def _entries_set(node: ast.stmt) -> list[tuple[ast.expr, ast.expr | None]]:
    """Each container, with the key if there is only one."""
    match node:
        case ast.Expr(value=ast.Call(func=ast.Attribute(attr="update", value=container))):
            return [(container, None)]
        case ast.Assign():
            return [(t.value, t.slice) for t in targets_of(node) if isinstance(t, ast.Subscript)]
    return []


class FreshDicts:
    def __init__(self, run: Run) -> None:
        self._run = run
        run.events.site_found.add(self._on_site_found)

    def _on_site_found(self, frame: Frame) -> None:
        for part in simple_parts(frame.statement):
            for container, key in _entries_set(part):
                if (method := _listing(container)) and (owner := path_of(method.value)):
                    frame.site.listeners.append(partial(self._listen, owner, method.attr, key))

    def _listen(self, owner: Path, method: str, key: ast.expr | None, frame: Frame) -> None:
        run, found = self._run, find(frame, owner)[1]
        if found.rest or value_kind(found.value) is not ValueKind.MODULE:
            return
        if inspect.getattr_static(found.value, method) is not getattr(Module, method):
            return
        writes, position = run.recording.writes, frame.position()

        def evidence() -> LostWrite:
            entry = find(frame, _entry(owner, key, frame))[1]
            is_known = is_tensor(entry.value) and not entry.rest
            state = state_of(entry.value, run.limits.max_values) if is_known else None
            subject = str(entry.path) if is_known else str(owner)
            write = Write(position.place(), "[...] =", f"{owner}.{method}()", before=state)
            loss = Loss.FRESH_LAYER_DICT if method in _LAYER_LISTINGS else Loss.FRESH_DICT
            return LostWrite(loss, write, subject, state)

        def after(frame: Frame) -> None:
            if run.recording.writes == writes:  # else the value was written in place on the way
                run.report(("lost", position.site.location), evidence)

        frame.at_end.append(after)


def _entry(module: Path, key: ast.expr | None, frame: Frame) -> Path:
    path = key and path_of(key)
    text = find(frame, path)[1].value if path else getattr(key, "value", None)
    parts = text.split(".") if type(text) is str else ()
    return Path(module.root, (*module.links, *((Access.ATTRIBUTE, part) for part in parts)))
