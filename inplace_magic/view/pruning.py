"""Leaves out of the drawing what would only crowd it."""

from __future__ import annotations

import dataclasses
from collections import Counter

from ..model import GraphNode, NodeKind

SMALL_GRAPH = 24  # up to this many nodes, parameters and bookkeeping are drawn too


def prune(graph: list[GraphNode], pinned: set[int]) -> list[GraphNode]:
    """Unnamed temporaries that autograd ignores go, and their edges are joined around them."""
    is_small = len(graph) <= SMALL_GRAPH
    kept: dict[int, GraphNode] = {}
    stand_ins: dict[int, set[int]] = {}
    used = {parent for node in graph for parent in node.parents | node.unrecorded_parents}
    for node in graph:
        is_rebuilt_view = node.name == "AsStridedBackward0" and node.id not in used
        is_temporary = (node.kind is NodeKind.TENSOR or is_rebuilt_view) and node.variable is None
        is_bookkeeping = (
            node.kind is NodeKind.WRITE
            and node.is_group
            and bool(node.modules)
            and not node.modules[-1].is_optimizer
        )
        if node.id not in pinned and (is_temporary or (is_bookkeeping and not is_small)):
            sources = node.parents | node.unrecorded_parents
            stand_ins[node.id] = {s for p in sources for s in stand_ins.get(p, (p,))}
        else:
            kept[node.id] = node

    def joined(parents: set[int]) -> set[int]:
        return {s for p in parents for s in stand_ins.get(p, (p,)) if s in kept}

    nodes = []
    for node in kept.values():
        direct = {parent for parent in node.parents if parent in kept}
        around = joined(node.parents - direct)
        plain = {p for p in around if kept[p].kind is NodeKind.TENSOR}
        unrecorded = joined(node.unrecorded_parents) | around - plain
        nodes.append(
            dataclasses.replace(node, parents=direct | plain, unrecorded_parents=unrecorded)
        )
    return nodes if is_small else _without_loose_tensors(nodes, pinned)


def _without_loose_tensors(nodes: list[GraphNode], pinned: set[int]) -> list[GraphNode]:
    """In a graph with gradients, a plain tensor stays only if something else is made from it."""
    if not any(node.kind is NodeKind.OP for node in nodes):
        return nodes
    used = Counter(p for node in nodes for p in node.parents | node.unrecorded_parents)
    kept = []
    for node in reversed(nodes):
        if node.kind is NodeKind.TENSOR and not used[node.id] and node.id not in pinned:
            used.subtract(node.parents | node.unrecorded_parents)
        else:
            kept.append(node)
    return kept[::-1]
