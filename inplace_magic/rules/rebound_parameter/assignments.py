"""Finds the statements that put something else in the place of a weight, or of a borrowed tensor."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from ...compat.errors import is_about_rejected_parameter
from ...compat.tensors import base_of
from ...findings.evidence import Evidence
from ...model import Location, TensorState
from ...record.program.frames import Frame
from ...record.program.paths import Path, grad_of, is_tensor
from ...record.program.position import Position
from ...record.program.tracebacks import innermost_user_place
from ...record.program.walk import tensors_under, weights_in
from ...record.state.calls import Call
from ...record.state.failures import Failure
from ...record.state.memory import memory_of
from ...record.state.names import best_name, find
from ...record.state.run import Run
from ...record.state.saves import live_node
from ...record.state.snapshots import state_of
from ...record.state.trails import Tag
from ..rule import Rule
from .rebinding import Identity, Rebinding, identity, is_weight
from .symptom import Symptom
from .targets import AssignedName, assigned_names, names_handed_over, reads

Handler = Callable[[Rebinding, list[Tensor], Frame], None]


class _Before(NamedTuple):
    """What a name led to as its statement began. It keeps no tensor alive."""

    name: AssignedName
    position: Position
    scope: int
    path: Path
    weights: dict[Identity, Path]
    states: dict[Identity, TensorState]
    is_single: bool
    has_gradient: bool
    grad_enabled: bool
    is_trained: bool


class _StillRead(Tag):
    """On the tensors that one line has left as they were, until another line reads one."""

    def __init__(
        self, run: Run, first: Rebinding, report: Callable[[Rebinding, Call], None]
    ) -> None:
        self._run = run
        self._first = first
        self._report = report

    def on_read(self, call: Call) -> bool:
        own = self._first.position.site.location
        is_elsewhere = all(frame.site.location != own for frame in self._run.thread.stack)
        if is_elsewhere and call.op.carries_values and call.op.reads_target:
            self._run.trails.unfollow(self)
            self._report(self._first, call)
        return False


class Assignments(Rule):
    """Compares what a name leads to before and after each run of a statement that assigns it."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.handlers: list[Handler] = []  # of the rules that wait for a consequence
        self._latest: Rebinding | None = None
        self._awaited: dict[Location, _StillRead] = {}
        self._unchanged: _Before | None = None  # an assignment that may have raised

    def site_found(self, frame: Frame) -> None:
        for name in (*assigned_names(frame), *names_handed_over(frame)):
            # Most lines of plain Python make no such call, and so cost no look at their variables.
            triggers = frame.site.call_triggers if name.needs_call else frame.site.triggers
            triggers.append((name.may_hold_weights, partial(self._before, name)))

    def _before(self, name: AssignedName, frame: Frame) -> None:
        namespace, found = find(frame, name.path)
        if found.rest:
            return
        under = tensors_under(found.value, found.path, weights_in)
        is_looped = name.is_unread and not name.is_argument
        weights = [(p, t) for p, t in under if is_weight(t) or (is_looped and _is_detached(t))]
        is_trained = bool(weights)
        if name.is_unread and not weights and is_tensor(found.value):
            weights = under
        if not weights:
            return
        is_single = weights[0][1] is found.value
        max_values = self.run.limits.max_values if is_single else 0
        position = frame.position()
        if name.offset is not None:
            position.offset = name.offset
        before = _Before(
            name,
            position,
            namespace.token,
            found.path,
            {identity(tensor): path for path, tensor in weights},
            {identity(tensor): state_of(tensor, max_values) for _, tensor in weights},
            is_single,
            is_single and grad_of(found.value) is not None,
            torch.is_grad_enabled(),
            is_trained,
        )
        frame.at_end.append(partial(self._after, before))

    def _after(self, before: _Before, frame: Frame) -> None:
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
        rebinding = self._record(before, gone or old, new)
        made = _made_at(new[0][1])
        is_fresh = made is not None and made.clock >= clock
        is_elsewhere = all(memory is not memory_of(new[0][1]) for _, memory in old)
        is_lost = (
            name.is_unread and before.is_single and (is_fresh or name.is_unused and is_elsewhere)
        )
        if not before.is_trained:
            # A call of a module may only be there to warm it up, or to be timed.
            if is_lost and not (made and is_fresh and made.site.modules != frame.site.modules):
                self._await_read(rebinding)
            return
        self._latest = rebinding
        if is_lost and (before.has_gradient or not name.is_argument):
            self._report_discarded(rebinding)
            return
        for handler in self.handlers:
            handler(rebinding, [tensor for _, tensor in now], frame)

    def _record(
        self, before: _Before, gone: dict[Identity, Path], new: list[tuple[Path, Tensor]]
    ) -> Rebinding:
        run, name = self.run, before.name
        first, place = next(iter(gone.items()))
        successor = next((t for path, t in new if path == place), new[0][1] if new else None)
        state = None if successor is None else state_of(successor, run.limits.max_values)
        named = run.names.on(first[1]) if first[1] else ()
        holder = best_name([n for n in named if id(n.tensor) == first[0]], ())
        return Rebinding(
            before.position,
            name.assignment,
            before.scope,
            before.path if name.is_assigned else place,
            gone,
            {identity(tensor): path for path, tensor in new},
            (before.states[first], state),
            place,
            (holder,) if holder else (),
            name.is_assigned and reads(before.position.site.statement, name.path),
            before.grad_enabled,
        )

    def _await_read(self, rebinding: Rebinding) -> None:
        """Report a rebinding of any other tensor once the old one is seen to be used still."""
        location, memory = rebinding.position.site.location, next(iter(rebinding.old))[1]
        old, new = rebinding.states
        if memory is None or memory.storage() is None or new is None or old.shape != new.shape:
            return
        if not self.run.count_again(("rebound", location)):
            if location not in self._awaited:
                self._awaited[location] = _StillRead(self.run, rebinding, self._report_discarded)
            self.run.trails.follow(memory, self._awaited[location])

    def _report_discarded(self, rebinding: Rebinding, read: Call | None = None) -> None:
        run, key = self.run, ("rebound", rebinding.position.site.location)
        if not run.count_again(key):
            memory = next(iter(rebinding.old))[1]
            holder = memory and best_name(run.names.candidates(memory, search=True), ())
            rebinding.holders = rebinding.holders or ((holder,) if holder else ())
            noticed = read.position.place() if read else None
            run.report(key, lambda: rebinding.evidence(Symptom.DISCARDED, noticed=noticed))

    def explain(self, failure: Failure) -> Iterator[Evidence]:
        error, before = failure.error, self._unchanged
        if failure.ends_run and before and is_about_rejected_parameter(error):
            raised = innermost_user_place(error.__traceback__, self.run.user_code)
            if raised is not None and raised.location == before.position.site.location:
                place = before.position.place()
                rebinding = self._record(before, before.weights, [])
                yield rebinding.evidence(Symptom.REJECTED, raised=place, noticed=place)


def _is_detached(tensor: Tensor) -> bool:
    """Whether a library made it with `detach()`, as the entries of a `state_dict()` are."""
    memory = memory_of(tensor)
    alias = memory.alias_of(tensor) if memory else None
    return alias is not None and alias.op == "detach" and alias.position.library is not None


def _made_at(tensor: Tensor) -> Position | None:
    """Where its memory was made. If that is this statement, a later write reaches nothing else."""
    memory, node = memory_of(tensor), base_of(tensor).grad_fn
    if memory and memory.origin:
        return memory.origin[1]
    return live.position if node is not None and (live := live_node(node)) else None
