"""Finds the statements that put something else in the place of a trainable tensor."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from ....compat.errors import is_about_rejected_parameter
from ....compat.tensors import base_of
from ....facts import Symptom
from ....model import TensorState
from ....source.document import Document
from ....source.expressions import targets_of
from ....source.liveness import Liveness, binder_of, liveness
from ...program.frames import Frame
from ...program.paths import Access, Path, ValueKind, grad_of, value_kind
from ...program.position import Position
from ...program.statements import Statement, path_of
from ...program.syntax import simple_parts
from ...program.tracebacks import innermost_user_place
from ...program.user_code import is_library_function
from ...program.walk import tensors_under, weights_in
from ...state.memory import memory_of
from ...state.names import best_name, find
from ...state.run import Run
from ...state.saves import live_node
from ...state.snapshots import state_of
from .rebinding import Identity, Rebinding, identity, is_weight

Handler = Callable[[Rebinding, list[Tensor], Frame], None]


class _Name(NamedTuple):
    path: Path
    is_assigned: bool  # else a library is handed the module, and may replace its parameters
    is_unread: bool = False  # a loop's variable or an argument, which nothing reads afterwards
    is_argument: bool = False


class _Before(NamedTuple):
    """What a name led to as its statement began. It keeps no tensor alive."""

    name: _Name
    position: Position
    scope: int
    path: Path
    weights: dict[Identity, Path]
    states: dict[Identity, TensorState]
    is_single: bool
    has_gradient: bool
    grad_enabled: bool


def _assigned(doc: Document, statement: Statement) -> Iterator[_Name]:
    for part in simple_parts(statement):
        for target in () if isinstance(part, ast.AugAssign) else targets_of(part):
            if (path := path_of(target)) is None:
                continue
            access, key = path.links[-1] if path.links else (None, None)
            if access is Access.UNKNOWN or key in ("grad", "data", "requires_grad"):
                continue  # a part of a tensor
            if path.links:
                yield _Name(path, True)
            elif not path_of(part.value):  # type: ignore[attr-defined]  # not a mere second name
                binder = binder_of(doc, part, path.root)
                is_unread = binder is not None and (
                    liveness(doc, part, path.root, within=binder, past_writes=True) is Liveness.GONE
                )
                yield _Name(
                    path, True, is_unread, binder is not None and not isinstance(binder, ast.For)
                )


def _handed_over(frame: Frame) -> Iterator[_Name]:
    for callee in frame.statement.callees:
        found = find(frame, callee)[1]
        if value_kind(found.value) is ValueKind.MODULE and len(found.rest) == 1:
            if is_library_function(
                inspect.getattr_static(type(found.value), str(found.rest[0][1]), None)
            ):
                yield _Name(Path(callee.root, callee.links[:-1]), False)
        elif callee == Path("setattr", ()) or is_library_function(found.value):
            for path in frame.statement.arguments:
                if value_kind(find(frame, path)[1].value) is ValueKind.MODULE:
                    yield _Name(path, False)


class Assignments:
    def __init__(self, run: Run, handlers: Sequence[Handler]) -> None:
        self._run = run
        self._handlers = handlers
        self._latest: Rebinding | None = None
        self._unchanged: _Before | None = None  # an assignment that may have raised
        run.events.site_found.add(self._on_site_found)
        run.events.run_ends.add(self._conclude)

    def _on_site_found(self, frame: Frame) -> None:
        """A statement gets a listener if its syntax or its first run shows it may move weights."""
        statement, listeners = frame.statement, frame.site.listeners
        for name in (*_assigned(frame.code.table.doc, statement), *_handed_over(frame)):
            listener = partial(self._before, name)
            if not name.is_assigned:
                self._before(name, frame, is_trial=True)
            elif (
                name.is_unread or _steps_by_gradient(name, statement) or _holds_weights(name, frame)
            ):
                listeners.append(listener)
            else:
                frame.at_end.append(partial(_listen_if_weights, name, listeners, listener))

    def _before(self, name: _Name, frame: Frame, is_trial: bool = False) -> None:
        namespace, found = find(frame, name.path)
        under = () if found.rest else tensors_under(found.value, found.path, weights_in)
        is_looped = name.is_unread and not name.is_argument
        weights = [(p, t) for p, t in under if is_weight(t) or (is_looped and _is_detached(t))]
        if not weights:
            return
        is_single = weights[0][1] is found.value
        max_values = self._run.limits.max_values if is_single else 0
        before = _Before(
            name,
            frame.position(),
            namespace.token,
            found.path,
            {identity(tensor): path for path, tensor in weights},
            {identity(tensor): state_of(tensor, max_values) for _, tensor in weights},
            is_single,
            is_single and grad_of(found.value) is not None,
            torch.is_grad_enabled(),
        )
        frame.at_end.append(partial(self._after, before, is_trial))

    def _after(self, before: _Before, is_trial: bool, frame: Frame) -> None:
        name, old, clock = before.name, before.weights, before.position.clock
        now = tensors_under(find(frame, name.path)[1].value, before.path, weights_in)
        new = [(path, tensor) for path, tensor in now if identity(tensor) not in old]
        if not new:
            self._unchanged = before
            return
        if not name.is_assigned and {key[0] for key in old} <= {id(tensor) for _, tensor in now}:
            return  # `.to()` keeps the objects
        latest = self._latest
        if latest and latest.position.clock > clock and not latest.old.keys().isdisjoint(old):
            return  # a line inside this call did it
        kept = {identity(tensor) for _, tensor in now}
        gone = {key: path for key, path in old.items() if key not in kept}
        self._latest = rebinding = self._record(before, gone or old, new)
        if is_trial:
            before.position.site.listeners.append(partial(self._before, name))
        is_meant = before.is_single and (before.has_gradient or not name.is_argument)
        if name.is_unread and is_meant and _is_fresh(new[0][1], clock):
            self._report_discarded(rebinding)
            return
        for handler in self._handlers:
            handler(rebinding, [tensor for _, tensor in now], frame)

    def _record(
        self, before: _Before, gone: dict[Identity, Path], new: list[tuple[Path, Tensor]]
    ) -> Rebinding:
        run, name = self._run, before.name
        first, place = next(iter(gone.items()))
        successor = next((t for path, t in new if path == place), new[0][1] if new else None)
        state = None if successor is None else state_of(successor, run.limits.max_values)
        named = run.names.on(first[1]) if first[1] else ()
        holder = best_name([n for n in named if id(n.tensor) == first[0]], ())
        return Rebinding(
            before.position,
            before.scope,
            before.path if name.is_assigned else place,
            gone,
            {identity(tensor): path for path, tensor in new},
            (before.states[first], state),
            place,
            (holder,) if holder else (),
            name.is_assigned and _reads(before.position.site.statement, name.path),
            before.grad_enabled,
        )

    def _report_discarded(self, rebinding: Rebinding) -> None:
        run, key = self._run, ("rebound", rebinding.position.site.location)
        if not run.count_again(key):
            memory = next(iter(rebinding.old))[1]
            holder = memory and best_name(run.names.candidates(memory, search=True), ())
            rebinding.holders = rebinding.holders or ((holder,) if holder else ())
            run.report(key, lambda: rebinding.evidence(Symptom.DISCARDED))

    def _conclude(self, error: BaseException | None) -> None:
        if error is not None and self._unchanged and is_about_rejected_parameter(error):
            rebinding = self._record(self._unchanged, self._unchanged.weights, [])
            raised = innermost_user_place(error.__traceback__, self._run.user_code)
            statement = rebinding.position.site.location
            if raised is not None and raised.location == statement:
                evidence = rebinding.evidence(Symptom.REJECTED, raised=True)
                evidence.noticed = evidence.write.place
                self._run.report(("rebound", statement), lambda: evidence)


def _steps_by_gradient(name: _Name, statement: Statement) -> bool:
    return "grad" in statement.words and _reads(statement, name.path)


def _reads(statement: Statement, path: Path) -> bool:
    return any(load.words[: len(path.words)] == path.words for load in statement.loads)


def _holds_weights(name: _Name, frame: Frame) -> bool:
    found = find(frame, name.path)[1]
    if found.rest:
        return False
    if value_kind(found.value) is ValueKind.MODULE:
        return True
    # A function's own name for a weight, as in `weight = weight * mask`, ends with the call.
    if frame.code.is_function and not (name.path.links or frame.statement.loop_depth):
        return False
    return any(
        is_weight(tensor) for _, tensor in tensors_under(found.value, found.path, weights_in)
    )


def _listen_if_weights(name: _Name, listeners: list, listener: Callable, frame: Frame) -> None:
    if _holds_weights(name, frame):
        listeners.append(listener)


def _is_detached(tensor: Tensor) -> bool:
    """As the entries of a `state_dict()` are."""
    memory = memory_of(tensor)
    alias = memory.alias_of(tensor) if memory else None
    return alias is not None and alias.op == "detach" and alias.position.library is not None


def _is_fresh(tensor: Tensor, since: int) -> bool:
    """On memory that this statement made, so that a later write to it reaches nothing else."""
    memory, node = memory_of(tensor), base_of(tensor).grad_fn
    made = memory.origin[1] if memory and memory.origin else None
    if made is None and node is not None and (live := live_node(node)):
        made = live.position
    return made is not None and made.clock >= since
