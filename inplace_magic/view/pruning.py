"""Leaves out of the drawing what would only crowd it."""

from __future__ import annotations

import dataclasses
from collections import Counter

from ..model import GraphNode, NodeKind

SMALL_GRAPH = 24  # up to this many nodes, parameters and bookkeeping are drawn too


def join_indexed_updates(graph: list[GraphNode]) -> tuple[list[GraphNode], dict[int, int]]:
    """Python runs `p[0] *= 2` as an index, a write and a store. The write stands for them all.

    Also gives the id of that write for each node that went into it.
    """
    joined: dict[int, int] = {}
    versions: dict[int, int | None] = {}
    update: GraphNode | None = None
    for node in graph:
        if node.write is None:
            continue
        if update and node.write == "[...] =" and _are_of_one_line(node, update):
            sources = update.unrecorded_parents | node.parents | node.unrecorded_parents
            views = [n for n in sources if _is_passing_view(graph[n], update)]
            joined.update(dict.fromkeys([*views, node.id], update.id))
            versions[update.id] = node.version
        update = node if _updates_an_index(node, graph) else None
    if not joined:
        return graph, joined

    def renamed(parents: set[int], child: int) -> set[int]:
        return {joined.get(parent, parent) for parent in parents} - {child}

    nodes = {
        node.id: dataclasses.replace(
            node,
            parents=renamed(node.parents, node.id),
            unrecorded_parents=renamed(node.unrecorded_parents, node.id),
            version=versions.get(node.id, node.version),
        )
        for node in graph
        if node.id not in joined
    }
    return list(nodes.values()), joined


def _updates_an_index(node: GraphNode, graph: list[GraphNode]) -> bool:
    if not (node.write and node.write.endswith("=") and node.write[0] not in "[."):
        return False
    if node.via:
        return node.via.endswith("[…]")
    # Past the detail limit, a write has no name.
    return any(_is_passing_view(graph[parent], node) for parent in node.unrecorded_parents)


def _are_of_one_line(node: GraphNode, other: GraphNode) -> bool:
    return (node.location, node.clock) == (other.location, other.clock)


def _is_passing_view(node: GraphNode, update: GraphNode) -> bool:
    is_plain_op = node.kind is NodeKind.OP and not (node.variable or node.write)
    return is_plain_op and node.id not in update.parents and _are_of_one_line(node, update)


def prune(graph: list[GraphNode], pinned: set[int]) -> list[GraphNode]:
    """Leave out the unnamed temporaries that autograd ignores, and join the edges around them."""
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
