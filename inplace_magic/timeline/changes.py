"""Decides what, if anything, a statement has done to the tensor under a name."""

from __future__ import annotations

from ..model import Change, ChangeKind, TensorState
from ..record.program.paths import Path
from ..record.state.names import Name, Names, lookup


def change_kind(
    before: TensorState | None, after: TensorState | None, written: bool
) -> ChangeKind | None:
    """What a difference between two states is. `written` says that a write was seen."""
    if before is None or after is None:
        return ChangeKind.CREATED if after else ChangeKind.DELETED if before else None
    if before.object_id != after.object_id:
        return ChangeKind.REBOUND
    if written or before.version != after.version:
        return ChangeKind.WRITTEN
    if before.memory != after.memory:
        return ChangeKind.REBOUND  # a new object at a reused id, or `swap_tensors`
    if before.values != after.values and repr(before.values) != repr(after.values):
        return ChangeKind.WRITTEN
    if (before.address, before.requires_grad) != (after.address, after.requires_grad):
        return ChangeKind.ADJUSTED
    return None


def is_only_a_new_route(
    name: Name, changes: dict[Name, Change], stored: set[Name], names: Names
) -> bool:
    """Whether a name has changed only since the object that it goes through got another name.

    for layer in layers:    # `layer.weight` is `layers[0].weight`, to which nothing happened
    """
    (namespace, path), change = name, changes[name]
    if not path.links or change.kind in (ChangeKind.WRITTEN, ChangeKind.ADJUSTED):
        return False
    starts = (Path(path.root, path.links[:depth]) for depth in range(len(path.links)))
    if not any((namespace, start) in stored for start in starts):
        return False

    def unchanged_names(state: TensorState) -> list[Name]:
        found = [] if state.memory is None else names.on_serial(state.memory)
        return [other[:2] for other in found if other[:2] not in changes]

    if change.before is not None and not unchanged_names(change.before):
        return False  # the old tensor has lost its last name
    if change.after is None:
        return True
    return any(_is_same_slot(name, other) for other in unchanged_names(change.after))


def _is_same_slot(one: Name, other: Name) -> bool:
    """Whether two names end in the same attribute or item of the same object."""
    if one[1].links[-1:] != other[1].links[-1:]:
        return False
    first, second = (
        lookup((space, Path(path.root, path.links[:-1]))) for space, path in (one, other)
    )
    return first is second
