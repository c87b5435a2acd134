"""Which of a node's saved tensors have changed, and the old values that stand in for them."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from ...compat import nodes
from ...compat.modes import unobserved
from ...compat.tensors import innermost
from ...facts import Unmeasured
from ..state.calls import Backward
from ..state.copies import differs, has_changed
from ..state.saves import LiveNode, Save

Recomputed = dict[int, tuple[Any, Tensor]]  # checkpoint's holders and their tensors, by id


def edges_reading(backward: Backward, live: LiveNode, save: Save) -> list[int]:
    """The outputs that this backward needs, and that may be computed from a save."""
    known = None if save.is_replayed else nodes.edges_reading(live.name, save.slot)
    return [
        edge for edge in known or range(len(live.parents)) if backward.needs(live.parents[edge])
    ]


def changed_saves(
    backward: Backward, live: LiveNode, recomputed: Recomputed, only_recomputed: bool = False
) -> list[Save]:
    """The changed saves that a node reads. For a checkpointed one, call it afterwards."""
    suspects = [
        save
        for save in live.saves
        if save.old is not None and not save.is_captured and edges_reading(backward, live, save)
    ]
    read = [s for s in suspects if s.is_replayed or (s.holder is None and not only_recomputed)]
    changed = [save for save in read if has_changed(save)]
    held = [save for save in suspects if save.holder is not None and save.unnoticed]
    if any(save.is_replayed for save in changed):
        # What the block made itself is recomputed differently, whatever else wrote it.
        held = [save for save in held if save.listening]
    return changed + [save for save in held if not _came_out_the_same(save, recomputed)]


def _came_out_the_same(save: Save, recomputed: Recomputed) -> bool:
    if save.old is None or id(save.holder) not in recomputed:
        return False
    with unobserved():
        again = recomputed[id(save.holder)][1].detach()
        if again.shape != save.shape:
            return False
        return not differs(save.old, again[tuple(map(slice, save.region.shape))])


def old_values(save: Save) -> Tensor | None:
    """What the tensor was when it was saved, if we have a copy."""
    if save.old is None or save.old.values is None:
        return None
    return save.old.values.expand(save.old.shape)


def why_not_restorable(save: Save) -> Unmeasured | None:
    """Why the old values cannot stand in for a save, or None if they can."""
    if save.is_replayed:
        return Unmeasured.RECOMPUTED
    if save.old is None:
        return Unmeasured.NO_COPY
    return Unmeasured.BUDGET if save.old.values is None else None


def lies_at(tensor: Tensor, save: Save) -> bool:
    """Whether a tensor on a save's memory has the very same elements."""
    plain = innermost(tensor)
    place = plain.storage_offset(), plain.shape, plain.stride(), plain.dtype
    return place == (save.offset, save.shape, save.stride, save.dtype)
