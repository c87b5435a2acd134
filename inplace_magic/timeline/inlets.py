"""Counts the gradients that one backward pass adds up for each output of each node."""

from __future__ import annotations

from collections.abc import Iterator

from ..compat.nodes import Node
from ..model import Inlet
from ..record.state.calls import Backward
from ..record.state.saves import LiveNode, live_node


class OpenInlet:
    """An `Inlet` whose `terms` may still fall, since an edge may carry no gradient."""

    __slots__ = ("number", "output", "terms")

    def __init__(self, number: int, output: int) -> None:
        self.number = number
        self.output = output
        self.terms = 0

    def finished(self) -> Inlet:
        return Inlet(self.number, self.output, self.terms)


class Inlets(dict[tuple[LiveNode | None, int], OpenInlet]):
    """The inlets of one pass, by node and `output_nr`."""

    def __init__(self, backward: Backward, numbers: Iterator[int]) -> None:
        self._numbers = numbers
        for root, output in zip(backward.roots, backward.call.outputs, strict=False):
            self[live_node(root), output.output_nr].terms += 1

    def __missing__(self, key: tuple[LiveNode | None, int]) -> OpenInlet:
        inlet = self[key] = OpenInlet(next(self._numbers), key[1])
        return inlet

    def add_edges(self, node: Node, live: LiveNode) -> list[OpenInlet | None]:
        """Count the edges of a node that is going to run. Returns where each leads."""
        targets: list[OpenInlet | None] = []
        for parent, (_, output) in zip(live.parents, node.next_functions, strict=False):
            targets.append(inlet := None if parent is None else self[parent, output])
            if inlet is not None:
                inlet.terms += 1
        return targets
