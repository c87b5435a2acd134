"""A rule's own state on a record of the core."""

from __future__ import annotations

from typing import Any, Generic, TypeVar

T = TypeVar("T")


class HasSlots:
    """A record that rules can hang state on: a `Memory`, an `Alias` or a `LiveNode`."""

    __slots__ = ("slots",)
    slots: dict[Slot[Any], Any] | None


class Slot(Generic[T]):
    """One value for each record, which lives and dies with that record, also across cells."""

    def get(self, record: HasSlots | None) -> T | None:
        return record.slots.get(self) if record is not None and record.slots else None

    def set(self, record: HasSlots, value: T) -> None:
        if record.slots is None:
            record.slots = {}
        record.slots[self] = value
