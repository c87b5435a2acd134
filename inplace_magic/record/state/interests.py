"""What can make a write of interest, so that a rule hears only of those that concern it.

Each write gets a mask of these bits from its own facts, whatever its line did in earlier rounds.
They are plain integers, since an `IntFlag` would cost more than the calls that it saves.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from .calls import Call, Target

EVERY_WRITE = 1
SAVED = 2  # a node has saved some of its memory
KEPT = 4  # its memory has several names that may each be taken for a tensor of its own
PROTECTED = 512  # `protect()` was given some of its memory
INDICES = 1024  # it is a function's own write to whole numbers. Set only before it is done
# The rest are set only once it is done.
IN_CALL = 8  # it is inside a call of the user's, and is no module's update of its own state
RECORDED = 16  # by autograd
FROM_HISTORY = 32  # it took values from another tensor that requires grad, with no node to show it
FIRST = 64  # one of the first two writes to its memory, or a rebinding of `.data`
COLLECTIVE = 128
WHILE_CACHING = 256  # it may be to a weight, while casts or parametrized weights are cached
STATE = 2048  # it is the user's own, to no weight, and may go through an attribute or an item
PART = 4096  # it may be to a part of a tensor that has several elements at one address

OnWrite = Callable[[Call, Target], None]
F = TypeVar("F", bound=Callable[..., None])


def only_if(interest: int) -> Callable[[F], F]:
    """Mark a handler of writes as concerned only with those that have one of these bits."""

    def mark(handler: Any) -> Any:
        handler.interest = interest
        return handler

    return mark


class WriteEvent(dict[int, tuple[OnWrite, ...]]):
    """By a write's mask, the handlers that it concerns, in the order that they subscribed."""

    def __init__(self) -> None:
        self._interests: dict[OnWrite, int] = {}

    def __missing__(self, mask: int) -> tuple[OnWrite, ...]:
        self[mask] = tuple(handler for handler, bits in self._interests.items() if bits & mask)
        return self[mask]

    def add(self, handler: OnWrite, interest: int = 0) -> None:
        """Subscribe a handler, or change its interest from the one that `only_if` gave it."""
        interest = interest or getattr(handler, "interest", EVERY_WRITE)
        if self._interests.get(handler) != interest:
            self._interests[handler] = interest
            super().clear()

    def discard(self, handler: OnWrite) -> None:
        if self._interests.pop(handler, None):
            super().clear()

    def clear(self) -> None:
        self._interests.clear()
        super().clear()
