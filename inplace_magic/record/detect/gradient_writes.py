"""A hook or a custom backward writes a gradient that another path is still waiting to use.

The backward of `a + b` hands one tensor to both parents. In a graph where the user's code can
run, we note such forks as they happen, and follow the tensor through nodes that only pass it on.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from functools import partial
from operator import attrgetter

import torch
from torch import Tensor

from ...compat.modes import unobserved
from ...compat.nodes import (
    Node,
    input_shape,
    is_built_in,
    may_pass_gradient_on,
    running_node,
    sequence_nr,
)
from ...compat.tensors import has_hooks, storage_address
from ...facts import GradientWrite, GraphPoint, Harm, Write
from ...model import Region
from ..program.frames import Frame
from ..state.calls import Backward, Call, Target
from ..state.distance import distance
from ..state.memory import region_of
from ..state.run import Run
from ..state.saves import LiveNode, live_node

_NUMBER = attrgetter("sequence_nr")


@dataclasses.dataclass(eq=False, slots=True)
class _Delivery:
    """A gradient that waits at one input of a node."""

    fork: LiveNode
    receiver: LiveNode
    index: int
    region: Region
    dtype: torch.dtype
    old: Tensor | None = None
    write: Write | None = None


class _Pass:
    def __init__(self, run: Run, backward: Backward) -> None:
        self._run = run
        self._backward = backward
        self._hooked: set[LiveNode] = set()
        self._started: set[LiveNode] = set()
        self._senders: dict[LiveNode, list[tuple[int, int]]] | None = None
        self.shared: dict[int | None, list[_Delivery]] = {}  # by the address of the storage
        self.hit: list[_Delivery] = []
        forks = {n for n in backward.executed if len(n.parents) - n.parents.count(None) > 1}
        for node, live in backward.nodes(forks):
            self._follow(node, live)

    def _follow(self, node: Node, live: LiveNode) -> None:
        if live not in self._hooked and live.leaf is None and may_pass_gradient_on(node):
            self._hooked.add(live)
            hook = partial(self._run.guarded, self._run.thread, self._after_node, node, live)
            self._backward.handles.append(node.register_hook(hook))

    def _after_node(
        self, node: Node, live: LiveNode, outgoing: Sequence[Tensor | None], incoming: object
    ) -> None:
        sent: dict[int, list[tuple[Node, LiveNode, int, Tensor]]] = {}
        edges = zip(node.next_functions, live.parents, outgoing, strict=False)
        for (parent, index), receiver, gradient in edges:
            if gradient is not None and receiver and self._backward.needs(receiver):
                # After a broadcast, the engine sums it into a tensor of its own.
                address = storage_address(gradient)
                if address and [*gradient.shape] == input_shape(parent, index):
                    sent.setdefault(address, []).append((parent, receiver, index, gradient))
        for address, found in sent.items():
            arrived = [d for d in self.shared.get(address, ()) if d.receiver is live]
            if len(found) < 2 and not arrived:
                continue
            fork = arrived[0].fork if arrived else live
            for parent, receiver, index, gradient in found:
                maker = live if len(found) > 1 else fork
                delivery = _Delivery(maker, receiver, index, region_of(gradient), gradient.dtype)
                self.shared.setdefault(address, []).append(delivery)
                started = partial(self._note_start, receiver)
                self._backward.handles.append(parent.register_prehook(started))
                self._follow(parent, receiver)

    def _note_start(self, live: LiveNode, incoming: object) -> None:
        self._started.add(live)

    def waiting_on(self, tensor: Tensor) -> list[_Delivery]:
        """The deliveries that a write to `tensor` would reach before their node has run."""
        node = running_node()
        running = node and live_node(node)
        return [
            delivery
            for delivery in self.shared.get(storage_address(tensor), ())
            if running
            and delivery.receiver is not running
            and delivery.receiver not in self._started
            and delivery.region.may_overlap(region_of(tensor))
            and not self._is_summed(delivery, running)
        ]

    def _is_summed(self, delivery: _Delivery, running: LiveNode) -> bool:
        """A second arrival makes the engine add both into a new tensor. Newer nodes run first."""
        if self._senders is None:
            self._senders = {}
            for node, live in self._backward.nodes(self._backward.executed):
                for (_, index), parent in zip(node.next_functions, live.parents, strict=True):
                    if parent is not None:
                        self._senders.setdefault(parent, []).append((live.sequence_nr, index))
        first_done = running.sequence_nr + 1
        if running.leaf is not None:  # it runs as soon as its last sender has
            first_done = min((number for number, _ in self._senders.get(running, ())), default=0)
        senders = self._senders[delivery.receiver]
        return sum(n >= first_done and index == delivery.index for n, index in senders) > 1


class GradientWrites:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._has_hooks = False
        self._first_number = sequence_nr()
        self._passes: dict[Backward, _Pass] = {}
        self._endangered: list[_Delivery] = []
        run.events.hook_added.add(self._on_hook)
        run.events.site_found.add(self._on_site_found)
        run.events.backward_begins.add(self._before_backward)

    def _on_hook(self, call: Call) -> None:
        self._has_hooks = True

    def _on_site_found(self, frame: Frame) -> None:
        self._has_hooks |= "register_prehook" in frame.statement.method_names  # no mode sees it

    def _may_run_python(self, backward: Backward) -> bool:
        if self._has_hooks or any(has_hooks(n.leaf) for n in backward.wanted if n.leaf is not None):
            return True
        if min(map(_NUMBER, backward.executed), default=math.inf) < self._first_number:
            return True  # it may have got its hooks in an earlier cell
        return not all(map(is_built_in, {live.name for live in backward.executed}))

    def _before_backward(self, backward: Backward) -> None:
        if self._may_run_python(backward):
            self._passes[backward] = _Pass(self._run, backward)
            events = self._run.events
            events.before_write.add(self._before_write)
            events.after_write.add(self._after_write)
            events.backward_ends.add(self._after_backward)

    def _current(self) -> _Pass | None:
        backwards = self._run.thread.backwards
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
            self._run.events.gradient_overwritten.emit(
                write, delivery.receiver, delivery.index, before, now
            )

    def _describe(self, call: Call, target: Target) -> Write:
        known = self._run.evidence.get(("gradient", call.position.site.location))
        if isinstance(known, GradientWrite):
            return known.write
        return self._run.describe.write(call, target)

    def _after_backward(self, backward: Backward) -> None:
        current, events = self._passes.pop(backward, None), self._run.events
        if not self._passes:
            events.before_write.discard(self._before_write)
            events.after_write.discard(self._after_write)
        for delivery in current.hit if current else ():
            write = delivery.write
            line = write and write.place and write.place.location
            if write and (harm := backward.harms.get((line, delivery.receiver))):
                evidence = partial(self._evidence, write, delivery, backward)
                self._run.report_harm(("gradient", line), harm, evidence)

    def _evidence(
        self, write: Write, delivery: _Delivery, backward: Backward, harm: Harm
    ) -> GradientWrite:
        fork, other = self._point(delivery.fork), self._point(delivery.receiver)
        return GradientWrite(write, fork, other, harm, backward.position.place())

    def _point(self, live: LiveNode) -> GraphPoint:
        place = live.position and live.position.place()
        return GraphPoint(live.name, place, self._run.describe.node_id(live.shown))
