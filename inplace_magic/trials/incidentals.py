"""What differs between two runs and is no result: an `id()`, an address, the name of a node."""

from __future__ import annotations

import re
from functools import cache

import torch

from ..compat.modes import hidden_from_modes

ALIGNMENT = 16  # of objects and of tensors' memory
MAX_DISTANCE = 2**38  # between two addresses in one region of a process's memory
LOWEST_HASH = 2**32  # a lower number that could be an object's hash is more likely a count
_IN_TEXT = re.compile(r"grad_fn=<\w+>|\w+Backward\d*|0x[0-9a-f]+|(?<![\w.])(\d{8,15})(?![\w.])")


@cache
def _known_addresses() -> tuple[int, int]:
    """One where Python puts its objects, and one where torch puts its values."""
    with hidden_from_modes():
        return id(object()), torch.empty(1, device="cpu").data_ptr()


def _is_address(number: int) -> bool:
    distances = ((abs(number - known), known) for known in _known_addresses())
    is_near = any(distance < min(known // 2, MAX_DISTANCE) for distance, known in distances)
    return is_near and number % ALIGNMENT == 0


def is_identity(value: object) -> bool:
    """Whether it is an integer that tells where something lies: an address, or an object's hash."""
    if type(value) is not int:
        return False
    return _is_address(value) or (value >= LOWEST_HASH and _is_address(value * ALIGNMENT))


def without_incidentals(text: str) -> str:
    """A text without what any right repair may change in a printed tensor or object."""

    def replacement(match: re.Match[str]) -> str:
        is_plain_number = match[1] and not is_identity(int(match[1]))
        return match[0] if is_plain_number else ""

    return _IN_TEXT.sub(replacement, text)
