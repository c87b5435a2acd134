"""Follows a gradient that one node hands to several others, until each has used it.

The backward of `a + b` hands one tensor to both parents. We note such forks as they happen, and
follow the tensor through nodes that only pass it on.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from ...compat.nodes import Node, input_shape, may_pass_gradient_on, running_node
from ...compat.tensors import storage_address
from ...facts import Write
from ...model import Region
from ...record.state.calls import Backward
from ...record.state.memory import region_of
from ...record.state.run import Run
from ...record.state.saves import LiveNode, live_node


@dataclasses.dataclass(eq=False, slots=True)
class Delivery:
    """A gradient that waits at one input of a node."""

    fork: LiveNode
    receiver: LiveNode
    index: int
    region: Region
    dtype: torch.dtype
    old: Tensor | None = None
    write: Write | None = None


class Forks:
    """The shared gradients of one backward."""

    def __init__(self, run: Run, backward: Backward) -> None:
        self._run = run
        self._backward = backward
        self._hooked: set[LiveNode] = set()
        self._started: set[LiveNode] = set()
        self._senders: dict[LiveNode, list[tuple[int, int]]] | None = None
        self.shared: dict[int | None, list[Delivery]] = {}  # by the address of the storage
        self.hit: list[Delivery] = []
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
                delivery = Delivery(maker, receiver, index, region_of(gradient), gradient.dtype)
                self.shared.setdefault(address, []).append(delivery)
                started = partial(self._note_start, receiver)
                self._backward.handles.append(parent.register_prehook(started))
                self._follow(parent, receiver)

    def _note_start(self, live: LiveNode, incoming: object) -> None:
        self._started.add(live)

    def waiting_on(self, tensor: Tensor) -> list[Delivery]:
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

    def _is_summed(self, delivery: Delivery, running: LiveNode) -> bool:
        """Whether a second gradient has arrived at the same input, so that this one is no longer used.

        The engine then adds both into a new tensor. Newer nodes run first.
        """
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
