"""The one notion of a round of training."""

from __future__ import annotations

from dataclasses import dataclass

from ..program.frames import next_clock
from ..program.position import Position
from .calls import Backward


@dataclass(slots=True)
class Round:
    """The stretch of the program since the last backward that ended a round. It outlives a cell.

    A backward that only builds a graph is part of a forward pass, as in MAML or a gradient
    penalty. So it ends no round, and nor does one that fails or that runs inside another.
    """

    number: int = 0
    began: int = 0  # the clock
    after: Position | None = None  # of the backward that ended the round before
    last_backward: int = 0  # the clock of the latest backward of any sort

    def note(self, backward: Backward) -> None:
        """Take in a backward that has returned or raised."""
        self.last_backward = backward.position.clock
        if backward.ends_round:
            self.number += 1
            self.began, self.after = next_clock(), backward.position

    def has_backward_since(self, clock: int) -> bool:
        return self.last_backward > clock
