"""What lies behind a value: the leaves that still lack a gradient, and an earlier round's graph."""

from __future__ import annotations

from typing import NamedTuple

from torch import Tensor

from ...compat.nodes import only_copies
from ...compat.tensors import base_of
from ...facts import OlderGraph
from .calls import Backward
from .memory import Memory, memory_of
from .saves import LiveNode, Save, live_node

MAX_OLDER_PLACES = 256
MAX_VIEWS_OF_VIEWS = 4


class History(NamedTuple):
    leaves: tuple[Memory, ...]
    only_copies: bool  # nothing was computed on the way


def history_of(tensor: Tensor) -> History | None:
    base = base_of(tensor)
    if base.grad_fn is None:
        memory = memory_of(base) if base.requires_grad and base.grad is None else None
        return History((memory,), True) if memory and not memory.got_gradient else None
    if (root := live_node(base.grad_fn)) is None:
        return None
    leaves: dict[Memory, None] = {}
    copies, seen, pending = True, {None, root}, [root]
    for live in pending:
        if live.history is not None:  # so a chain that grows is walked only once
            leaves.update(dict.fromkeys(live.history.leaves))
            copies &= live.history.only_copies
            continue
        copies = copies and only_copies(live.name)
        if live.leaf is not None and live.memory is not None and live.leaf.grad is None:
            leaves[live.memory] = None
        pending += [
            parent for parent in dict.fromkeys(live.parents) if parent and parent not in seen
        ]
        seen.update(live.parents)
    root.history = History(tuple(leaf for leaf in leaves if not leaf.got_gradient), copies)
    return root.history


def older_graph(save: Save, backward: Backward) -> OlderGraph | None:
    write = next((write for write, _ in (*save.noticed, *save.unnoticed)), None)
    if not save.ran or write is None or write.place is None or save.position is None:
        return None
    clock = write.place.clock
    placed = [(live, live.position) for live in backward.executed if live.position]
    older = {live: position for live, position in placed if position.clock < clock}
    newer = [(live, position) for live, position in placed if live not in older]
    joints = {parent for live, _ in newer for parent in live.parents if parent in older}
    numbers = {live.sequence_nr for live in joints if live}
    # A view is known by its base's node, which lies a little behind its own.
    behind = {live.sequence_nr for joint in joints for live in _single_file(joint)}
    carriers = [
        holder
        for number, holder in write.scene.histories
        if number in (behind if holder.is_view else numbers)
    ]
    saving = save.position.site.code, save.position.offset
    positions = list({(p.site, p.offset): p for p in older.values()}.values())
    return OlderGraph(
        tuple(p.place() for p in positions) if len(positions) <= MAX_OLDER_PLACES else (),
        tuple(carriers),
        any((position.site.code, position.offset) == saving for _, position in newer),
    )


def _single_file(live: LiveNode | None) -> list[LiveNode]:
    found: list[LiveNode] = []
    while live is not None and len(found) <= MAX_VIEWS_OF_VIEWS:
        found.append(live)
        live = live.parents[0] if len(live.parents) == 1 else None
    return found
