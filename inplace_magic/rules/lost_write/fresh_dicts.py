"""An entry is set in a dict that a module has just built, and that nothing keeps.

model.state_dict()[name] = weights
put(model.state_dict(), name, weights)
"""

from __future__ import annotations

import ast
import inspect
import weakref
from functools import partial
from typing import Any

from torch import Tensor
from torch.nn import Module, Parameter

from ...compat.tensors import is_state_dict
from ...facts import Write
from ...record.program.frames import Frame
from ...record.program.paths import Access, Path, ValueKind, is_tensor, value_kind
from ...record.program.position import Position
from ...record.program.statements import path_of
from ...record.program.syntax import is_last_use, simple_parts
from ...record.state.memory import Memory, memory_of
from ...record.state.names import find
from ...record.state.snapshots import state_of
from ...source.expressions import targets_of
from ..rule import Rule
from .evidence import Loss, LostWrite
from .unread import if_dead_unread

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
    """Each container in which a statement sets entries, with the key if there is only one."""
    match node:
        case ast.Expr(value=ast.Call(func=ast.Attribute(attr="update", value=container))):
            return [(container, None)]
        case ast.Assign():
            return [(t.value, t.slice) for t in targets_of(node) if isinstance(t, ast.Subscript)]
    return []


class FreshDictRule(Rule):
    """Listens to the lines that set an entry in a dict that has no name, or one that is not read again."""

    def site_found(self, frame: Frame) -> None:
        for part in simple_parts(frame.statement):
            for container, key in _entries_set(part):
                if (method := _listing(container)) and (owner := path_of(method.value)):
                    frame.site.listeners.append(
                        partial(self._in_temporary, part, owner, method.attr, key)
                    )
                elif isinstance(container, ast.Name) and is_last_use(frame, part, container.id):
                    test = partial(_names_state_dict, container.id)
                    frame.site.triggers.append(
                        (test, partial(self._in_variable, part, container.id))
                    )

    def _in_temporary(
        self, part: ast.stmt, owner: Path, method: str, key: ast.expr | None, frame: Frame
    ) -> None:
        run, found = self.run, find(frame, owner)[1]
        if found.rest or value_kind(found.value) is not ValueKind.MODULE:
            return
        if inspect.getattr_static(found.value, method) is not getattr(Module, method):
            return
        writes, position = run.recording.writes, frame.position()

        def after(frame: Frame) -> None:
            if run.recording.writes != writes:  # the value was written in place on the way
                return
            entry = find(frame, _entry(owner, key, frame))[1]
            loss = Loss.FRESH_LAYER_DICT if method in _LAYER_LISTINGS else Loss.FRESH_DICT
            if is_tensor(entry.value) and not entry.rest:
                self._report(loss, position, part, f"{owner}.{method}()", entry.path, entry.value)
            else:
                self._report(loss, position, part, f"{owner}.{method}()", owner, None)

        frame.at_end.append(after)

    def _in_variable(self, part: ast.stmt, name: str, frame: Frame) -> None:
        caller, position = frame.parent, frame.position()
        if caller is None or frame.native.f_back is not caller.native:
            return  # a library called it, and goes on with the dict
        entries = frame.locals.variables()[name]
        holder, before = weakref.ref(entries), _memories_in(entries)

        def report(old: Memory) -> None:
            if named := self.run.names.candidates(old, search=True):
                best = min(named, key=lambda each: not isinstance(each.tensor, Parameter))
                self._report(
                    Loss.FRESH_DICT, position, part, "state_dict()", best.path, best.tensor
                )

        def after(frame: Frame) -> None:
            for key, new in _memories_in(holder() or {}).items():
                if (old := before.get(key, new)) is not new:
                    if_dead_unread(self.run, caller, new, holder, partial(report, old))

        frame.at_end.append(after)

    def _report(
        self,
        loss: Loss,
        position: Position,
        part: ast.stmt,
        listing: str,
        subject: Path,
        tensor: Tensor | None,
    ) -> None:
        state = None if tensor is None else state_of(tensor, self.run.limits.max_values)
        lost = LostWrite(
            Write(position.place_of(part), "[...] =", listing, before=state),
            loss,
            str(subject),
            state,
        )
        self.run.add(lost.key, lost)


def _names_state_dict(name: str, frame: Frame) -> bool:
    return is_state_dict(frame.locals.variables().get(name))


def _memories_in(entries: dict[Any, Any]) -> dict[str, Memory]:
    tensors = {
        key: value for key, value in entries.items() if type(key) is str and is_tensor(value)
    }
    return {key: memory for key, tensor in tensors.items() if (memory := memory_of(tensor))}


def _entry(module: Path, key: ast.expr | None, frame: Frame) -> Path:
    """The path of the module member that a key such as "fc.bias" stands for."""
    path = key and path_of(key)
    text = find(frame, path)[1].value if path else getattr(key, "value", None)
    parts = text.split(".") if type(text) is str else ()
    return Path(module.root, (*module.links, *((Access.ATTRIBUTE, part) for part in parts)))
