"""Finds the rounds of a loop that runs inside one statement, as that of `trainer.train()` does."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter

from ..model import GraphNode, NodeKind, Step


def fold_rounds(graph: list[GraphNode], step: Step, ends: list[int]) -> None:
    """Give the repeats of an op one `fold_key`. `ends` has the graph's size after each backward."""
    seen: Counter[tuple[object, ...]] = Counter()
    keys: dict[tuple[object, ...], int] = {}
    renamed: dict[int, int] = {}
    for node in graph[: step.graph_size]:
        if node.clock >= step.clock and node.kind is not NodeKind.LEAF:
            op = node.location, node.kind, node.name, *(owner.path for owner in node.modules)
            turn = bisect_right(ends, node.id), op
            seen[turn] += 1
            first = keys.setdefault((op, seen[turn]), node.fold_key)
            node.fold_key = renamed.setdefault(node.fold_key, first)
