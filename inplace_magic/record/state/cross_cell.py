"""What one recording hands to the next."""

from __future__ import annotations

import weakref
from dataclasses import dataclass, field
from typing import Any, TypeVar

from ..program.position import Position
from .rounds import Round
from .saves import Copy, Save

T = TypeVar("T")


@dataclass
class CrossCellState:
    """What one recording hands to the next, since graphs and models outlive a cell.

    All references are weak and have no callback, in which a Ctrl-C would be lost.
    """

    copies: list[tuple[weakref.ref[Copy], int]] = field(default_factory=list)  # and their bytes
    polled: list[weakref.ref[Save]] = field(default_factory=list)  # NumPy can reach these
    built: dict[int, tuple[weakref.ref, Position]] = field(default_factory=dict)  # modules, by id
    round: Round = field(default_factory=Round)
    by_rule: dict[type, Any] = field(default_factory=dict)

    def state_of(self, rule: object, first: T) -> T:
        """A rule's own state: `first` for the first recording, and that same object from then on."""
        return self.by_rule.setdefault(type(rule), first)
