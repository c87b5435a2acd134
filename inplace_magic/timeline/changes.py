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


def without_new_routes(
    changes: dict[Name, Change], stored: set[Name], names: Names
) -> list[Change]:
    """The changes, but for those that come only of another name for the object that holds them.

    In `for layer in layers:`, `layer.weight` is `layers[0].weight`, to which nothing happened.
    """
    by_memory: dict[int | None, list[Name]] = {None: []}

    def unchanged_names(memory: int | None) -> list[Name]:
        if memory is not None and memory not in by_memory:
            found = (named[:2] for named in names.on_serial(memory))
            by_memory[memory] = [name for name in found if name not in changes]
        return by_memory[memory]

    def is_only_a_route(name: Name, change: Change) -> bool:
        if change.kind in (ChangeKind.WRITTEN, ChangeKind.ADJUSTED) or not _is_under(name, stored):
            return False
        if change.before is not None and not unchanged_names(change.before.memory):
            return False  # the old tensor has lost its last name
        if change.after is None:
            return True
        return any(_is_same_slot(name, other) for other in unchanged_names(change.after.memory))

    return [change for name, change in changes.items() if not is_only_a_route(name, change)]


def _is_under(name: Name, stored: set[Name]) -> bool:
    namespace, (root, links) = name
    return any((namespace, Path(root, links[:depth])) in stored for depth in range(len(links)))


def _is_same_slot(one: Name, other: Name) -> bool:
    """Whether two names end in the same attribute or item of the same object."""
    if one[1].links[-1:] != other[1].links[-1:]:
        return False
    first, second = (
        lookup((space, Path(path.root, path.links[:-1]))) for space, path in (one, other)
    )
    return first is second
