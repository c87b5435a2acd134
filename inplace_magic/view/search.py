"""The words by which the page's search finds each box."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from ..model import GraphNode, NodeKind
from .folding import Box, Picture


def search_names(picture: Picture, graph: list[GraphNode]) -> dict[Box, list[str]]:
    """For each box: its variables, modules and ops, and those of what is not drawn next to it."""
    names: dict[Box, dict[str, None]] = {box: dict.fromkeys(box.uses) for box in picture.boxes}
    for number, boxes in _homes(picture, graph).items():
        words = dict.fromkeys(_words(graph[number]))
        for box in boxes:
            names[box].update(words)
    return {box: list(words) for box, words in names.items()}


def _words(node: GraphNode) -> Iterator[str]:
    yield from filter(None, (node.variable, node.via, *node.other_names, *node.reads))
    yield from (output.name for output in node.outputs.values())
    yield from (name for owner in node.modules for name in (owner.path, owner.class_name))
    if node.kind is NodeKind.OP:
        yield node.name


def _homes(picture: Picture, graph: list[GraphNode]) -> dict[int, set[Box]]:
    """Each node's box. One that has none goes with what uses it, or else with its sources."""
    users: dict[int, list[int]] = defaultdict(list)
    for node in graph:
        for parent in node.parents | node.unrecorded_parents:
            users[parent].append(node.id)
    homes = {number: {box} for number, box in picture.box_of.items()}
    left = [node for node in graph if node.id not in homes or node.id in picture.absorbed]
    # Leaves come last, since one may be newer than what reads it.
    for node in sorted(left, key=lambda node: (node.kind is NodeKind.LEAF, -node.id)):
        found = homes.setdefault(node.id, set())
        found.update(*(homes.get(user, ()) for user in users[node.id]))
    for node in left:
        if not homes[node.id]:
            sources = node.parents | node.unrecorded_parents
            homes[node.id].update(*(homes.get(source, ()) for source in sources))
    return dict(sorted(homes.items()))
