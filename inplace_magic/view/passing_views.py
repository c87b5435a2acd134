"""Finds the views that only lie on the way from one box to the next, and can go into that edge."""

from __future__ import annotations

from collections import Counter

from ..compat.op_table import is_view_node
from ..model import GraphNode


def passing_views(nodes: list[GraphNode], pinned: set[int]) -> set[int]:
    """The views with one source and one user, and no name, write or finding.

    A view with several users stays, since their gradients are added up there.
    """
    users = Counter(parent for node in nodes for parent in node.parents)
    written = {parent for node in nodes for parent in node.unrecorded_parents}
    return {
        node.id
        for node in nodes
        if is_view_node(node.name)
        and len(node.parents) == users[node.id] == 1
        and not (node.variable or node.write or node.unrecorded_parents)
        and not (node.id in pinned or node.id in written or node.id in node.parents)
    }
