"""An optimizer goes on with a parameter that was replaced, and nothing updates its successor."""

from __future__ import annotations

import dataclasses
import operator
import weakref
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from torch import Tensor
from torch.nn.parameter import is_lazy

from ...compat.errors import is_about_freed_graph
from ...compat.tensors import base_of, is_only_in_optimizer
from ...facts import Write
from ...findings.evidence import Evidence
from ...model import TensorState
from ...record.program.frames import Frame
from ...record.program.position import Position
from ...record.state.calls import Backward, Call, Target
from ...record.state.failures import Failure
from ...record.state.memory import Memory, memory_of
from ...record.state.names import best_name
from ...record.state.run import Run
from ...record.state.saves import LiveNode, live_node
from ...record.state.snapshots import state_of
from ..rule import Rule
from .assignments import Assignments
from .evidence import ReboundParameter
from .rebinding import Identity, Rebinding, identity, is_trainable
from .symptom import Symptom

MAX_PENDING = 64


@dataclasses.dataclass(eq=False, slots=True)
class _OptimizerStep:
    position: Position
    name: str | None


@dataclasses.dataclass(eq=False, slots=True)
class _Pending:
    """A rebinding, and what has since become of its old and its new tensors."""

    rebinding: Rebinding
    is_wrapped: bool  # the old parameters are still in use, beside the new
    is_frozen: bool  # a constant that was computed from the old one, with no `detach()` to say so
    node: weakref.ref[LiveNode] | None  # set if it was computed with history
    round: int  # the number of the one in which it happened
    old_gradients: set[Memory | None] | None = None  # their `.grad`s at the first step since
    old_is_reached: bool = False
    waiting: set[Memory] = dataclasses.field(default_factory=set)  # new, with a gradient
    trained: set[Memory | None] = dataclasses.field(default_factory=set)
    step: _OptimizerStep | None = None  # of an optimizer that has the old one

    @property
    def is_alive(self) -> bool:
        sides = self.rebinding.old, self.rebinding.new
        return all(any(m and m.storage() is not None for _, m in side) for side in sides)

    def is_used_by(self, backward: Backward) -> bool:
        """Whether a backward goes through the new tensor, after a step has updated the old one."""
        return bool(self.step and self.node and self.node() in backward.executed)


def _evidence(pending: _Pending, untrained: tuple[str, ...]) -> ReboundParameter:
    assert pending.step is not None
    place, optimizer = pending.step.position.place(), pending.step.name
    return pending.rebinding.evidence(
        Symptom.LEFT_OUT, noticed=place, untrained=untrained, optimizer=optimizer
    )


def _parameters(optimizer: Any) -> dict[Identity, Tensor]:
    return {identity(p): p for group in optimizer.param_groups for p in group["params"]}


def _orphan(optimizer: Any, max_values: int) -> TensorState | None:
    """The state of a parameter that nothing but the optimizer holds any more, if there is one."""
    for group in optimizer.param_groups:
        parameters = group["params"]
        for index in range(len(parameters)):
            # A lone number is a stand-in, as for an optimizer that only drives a scheduler.
            is_idle = parameters[index].grad is None and not is_lazy(parameters[index])
            is_idle = is_idle and parameters[index].numel() > 1
            if is_idle and is_only_in_optimizer(optimizer, parameters, index):
                return state_of(parameters[index], max_values)
    return None


def _may_replace(new: Tensor, old: TensorState) -> bool:
    shape = old.shape or ()
    return new.dim() == len(shape) and any(map(operator.eq, new.shape, shape))


class LeftOutRule(Rule):
    """Follows each replaced parameter through the backwards and the steps that come after."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._pending: dict[object, _Pending] = run.cross_cell.state_of(self, {})
        self._checked: set[int] = set()  # optimizers, by id
        self._orphaned: tuple[_OptimizerStep, TensorState, dict[Memory, Any]] | None = None
        self._fed: list[Memory | None] = []  # the leaves of the last backward
        run.shared(Assignments).handlers.append(self._on_rebinding)
        for pending in self._pending.values():
            pending.step = None
        self._tidy()

    def _tidy(self) -> None:
        for key, pending in list(self._pending.items()):
            if pending.step is None and (len(self._pending) > MAX_PENDING or not pending.is_alive):
                del self._pending[key]
        if self._pending:
            self.run.events.after_write.add(self._after_write)
        else:
            self.run.events.after_write.discard(self._after_write)

    def _rounds_since(self, pending: _Pending) -> int:
        return self.run.round.number - pending.round

    def explain(self, failure: Failure) -> Iterator[Evidence]:
        backward = failure.backward
        if backward is not None and is_about_freed_graph(failure.error):
            for pending in self._pending.values():
                if pending.is_used_by(backward):
                    place, names = backward.position.place(), (str(pending.rebinding.path),)
                    yield replace(_evidence(pending, names), raised=place, noticed=place)

    def _on_rebinding(self, rebinding: Rebinding, tensors: list[Tensor], frame: Frame) -> None:
        key = rebinding.position.site.location, rebinding.path
        if key in self._pending and self._pending[key].step is not None:
            return
        is_wrapped = any(identity(tensor) in rebinding.old for tensor in tensors)
        is_derived = rebinding.is_update and not (
            rebinding.holders or any(map(is_trainable, tensors))
        )
        node = base_of(tensors[0]).grad_fn if is_derived else None
        live = live_node(node) if node else None
        is_copy = {m for _, m in rebinding.old}.isdisjoint(m for _, m in rebinding.new)
        is_frozen = is_derived and is_copy and not live and not rebinding.grad_enabled
        is_meant = type(tensors[0]) is not Tensor or "detach" in frame.statement.method_names
        is_frozen = is_frozen and not is_meant
        self._pending[key] = _Pending(
            rebinding,
            is_wrapped,
            is_frozen,
            weakref.ref(live) if live else None,
            self.run.round.number,
        )
        self._tidy()

    def _after_write(self, call: Call, target: Target) -> None:
        for pending in self._pending.values():
            if target.memory in pending.waiting:
                pending.trained.add(target.memory)
            if call.op.sets:  # as `model.to(...)` does
                for side in pending.rebinding.old, pending.rebinding.new:
                    if path := side.pop((id(target.tensor), target.memory), None):
                        side[identity(target.tensor)] = path

    def backward_ends(self, backward: Backward) -> None:
        if backward.call.accumulates:
            self._fed = [live.memory for live in backward.wanted]
        if not self._pending:
            return
        reached = {(id(leaf), live.memory) for live, leaf in backward.wanted.items()}
        for pending in list(self._pending.values()):
            rebinding = pending.rebinding
            if pending.is_used_by(backward):
                self._report(pending, (str(rebinding.path),))
            if backward.error is None and backward.call.accumulates:
                pending.old_is_reached |= not reached.isdisjoint(rebinding.old)
                pending.waiting.update(m for _, m in reached.intersection(rebinding.new) if m)
        self._tidy()

    def optimizer_stepped(self, optimizer: Any) -> None:
        if id(optimizer) not in self._checked:
            self._checked.add(id(optimizer))
            self._look_for_orphans(optimizer)
        held = _parameters(optimizer) if self._pending else {}
        for pending in self._pending.values():
            pending.trained.update(m for _, m in held.keys() & pending.rebinding.new.keys())
            old = [held[key] for key in held.keys() & pending.rebinding.old.keys()]
            if not (old and self._rounds_since(pending)):
                continue
            gradients = {memory_of(p.grad) for p in old if p.grad is not None}
            if pending.old_gradients is None:
                pending.old_gradients = gradients
            if not gradients <= pending.old_gradients:
                pending.old_is_reached = True  # somebody sets its `.grad` by hand
            elif gradients and pending.rebinding.holders and not pending.is_wrapped:
                pending.old_is_reached = True  # and it is still in use under another name
            pending.step = pending.step or self._step(optimizer)

    def _step(self, optimizer: Any) -> _OptimizerStep:
        self.run.names.scan_open_frames()
        name = self.run.names.name_of_object(optimizer)
        frame = self.run.frame
        callers = [path for path in frame.statement.methods if path.links[-1][1] == "step"]
        text = str(name[1]) if name else str(callers[0]).removesuffix(".step") if callers else None
        return _OptimizerStep(frame.position(), text)

    def _look_for_orphans(self, optimizer: Any) -> None:
        """Note a parameter whose replacement was not watched."""
        if self._orphaned is None and (old := _orphan(optimizer, self.run.limits.max_values)):
            held = {memory for _, memory in _parameters(optimizer)}
            others = {m: m.recent[-1:] for m in self._fed if m and m not in held}
            self._orphaned = self._step(optimizer), old, others

    def run_ends(self, error: BaseException | None) -> None:
        is_explained = False
        for pending in self._pending.values():
            if pending.step is None or (pending.old_is_reached and not pending.is_wrapped):
                continue
            new, idle = pending.rebinding.new, pending.waiting - pending.trained
            untrained = [
                str(path) for (_, m), path in new.items() if m in idle or pending.is_frozen
            ]
            if untrained and (
                error is None or self._rounds_since(pending) > 1
            ):  # else its step was to come
                self._report(pending, tuple(untrained))
            is_explained |= bool(untrained)
        if self._orphaned and error is None and not is_explained:
            self._report_orphan(*self._orphaned)

    def _report(self, pending: _Pending, names: tuple[str, ...]) -> None:
        key = "rebound", pending.rebinding.position.site.location
        if key not in self.run.evidence:
            self.run.add(key, _evidence(pending, names))
        known = self.run.evidence[key]
        if isinstance(known, ReboundParameter):
            known.untrained = tuple(dict.fromkeys((*known.untrained, *names)))
            known.optimizer = pending.step.name if pending.step else None

    def _report_orphan(
        self, step: _OptimizerStep, old: TensorState, others: dict[Memory, Any]
    ) -> None:
        names = self.run.names
        idle = [memory for memory, recent in others.items() if memory.recent[-1:] == recent]
        idle = [m for m in idle if not (m.recent and m.recent[-1][1] == "step")]
        named = [names.candidates(memory, search=True) for memory in idle]
        weights = [[n for n in found if type(n.tensor) is not Tensor] for found in named]
        weights = [found for found in weights if found]
        alike = [found for found in weights if _may_replace(found[0].tensor, old)]
        if alike:
            new = state_of(alike[0][0].tensor, self.run.limits.max_values)
            untrained = tuple(sorted(best_name(found, ()) or "" for found in weights))
            write = Write(None, "=", best_name(alike[0], ()))
            evidence = ReboundParameter(write, Symptom.LEFT_OUT, old, new, untrained=untrained)
            evidence.noticed = step.position.place()
            evidence.optimizer, evidence.tensor_name = step.name, write.name
            self.run.add("orphan", evidence)
