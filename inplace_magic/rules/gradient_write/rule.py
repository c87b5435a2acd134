"""Finds a write to a gradient that another path is still waiting to use."""

from __future__ import annotations

from functools import partial

from ...compat.modes import unobserved
from ...compat.nodes import is_built_in, sequence_nr
from ...compat.tensors import has_hooks
from ...facts import GraphPoint, Harm, Write
from ...record.program.frames import Frame
from ...record.state.calls import Backward, Call, Target
from ...record.state.distance import distance
from ...record.state.run import Run
from ...record.state.saves import LiveNode
from ..rule import Rule
from .evidence import GradientWrite
from .forks import Delivery, Forks


class GradientWriteRule(Rule):
    """Follows the forks of each backward in which the user's code can run."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._has_hooks = False
        self._first_number = sequence_nr()
        self._passes: dict[Backward, Forks] = {}
        self._endangered: list[Delivery] = []

    def hook_added(self, call: Call) -> None:
        self._has_hooks = True

    def site_found(self, frame: Frame) -> None:
        self._has_hooks |= "register_prehook" in frame.statement.method_names  # no mode sees it

    def _may_run_python(self, backward: Backward) -> bool:
        if self._has_hooks:
            return True
        for live in backward.executed:
            if live.sequence_nr < self._first_number:
                return True  # it may have got its hooks in an earlier cell
            if not is_built_in(live.name):
                return True
        return any(has_hooks(live.leaf) for live in backward.wanted if live.leaf is not None)

    def backward_begins(self, backward: Backward) -> None:
        if self._may_run_python(backward):
            self._passes[backward] = Forks(self.run, backward)
            events = self.run.events
            events.before_write.add(self._before_write)
            events.after_write.add(self._after_write)
            events.backward_ends.add(self._after_backward)

    def _current(self) -> Forks | None:
        backwards = self.run.thread.backwards
        return self._passes.get(backwards[-1]) if backwards else None

    def _before_write(self, call: Call, target: Target) -> None:
        current, memory, self._endangered = self._current(), target.memory, []
        if current is None or memory is None or call.op.sets:
            return
        self._endangered = current.waiting_on(target.tensor)
        with unobserved():
            for delivery in self._endangered:
                if delivery.old is None:
                    values = memory.tensor_at(delivery.region, delivery.dtype)
                    delivery.old = None if values is None else values.clone()
                    current.hit.append(delivery)

    def _after_write(self, call: Call, target: Target) -> None:
        endangered, self._endangered = self._endangered, []
        for delivery in endangered:
            with unobserved():
                now = target.memory and target.memory.tensor_at(delivery.region, delivery.dtype)
                before = delivery.old
                if now is None or before is None or now.is_meta:
                    continue
                if delivery.write is None and not distance(now, before).error:
                    continue
            delivery.write = write = delivery.write or self._describe(call, target)
            self.run.events.gradient_overwritten.emit(
                write, delivery.receiver, delivery.index, before, now
            )

    def _describe(self, call: Call, target: Target) -> Write:
        known = self.run.evidence.get(("gradient", call.position.site.location))
        if isinstance(known, GradientWrite):
            return known.write
        return self.run.describe.write(call, target)

    def _after_backward(self, backward: Backward) -> None:
        current, events = self._passes.pop(backward, None), self.run.events
        if not self._passes:
            events.before_write.discard(self._before_write)
            events.after_write.discard(self._after_write)
        if current:
            for delivery in current.hit:
                write = delivery.write
                line = write and write.place and write.place.location
                if write and (harm := backward.harms.get((line, delivery.receiver))):
                    evidence = partial(self._evidence, write, delivery, backward)
                    self.run.report_harm(("gradient", line), harm, evidence)

    def _evidence(
        self, write: Write, delivery: Delivery, backward: Backward, harm: Harm
    ) -> GradientWrite:
        fork, other = self._point(delivery.fork), self._point(delivery.receiver)
        return GradientWrite(write, fork, other, harm, backward.position.place())

    def _point(self, live: LiveNode) -> GraphPoint:
        place = live.position and live.position.place()
        return GraphPoint(live.name, place, self.run.describe.node_id(live.shown))
