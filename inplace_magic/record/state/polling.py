"""Compares memory that NumPy can reach after each line, to find the line that changed it.

NOTE [Polling]
A write through NumPy or a raw pointer passes no function mode and moves no version. So such memory
is compared with a copy or a checksum whenever a statement ends. The first statement after which it
differs is the writer. Comparing costs time, so each statement earns a fixed credit in bytes and each
look spends it. Out of credit, only statements that assign into an array get a look on each side, and
a change found elsewhere has no line. There is always a look before a saved tensor is used, and at
the end of a protection, so rationing can lose the line, and never the finding.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..program.frames import Frame
from ..program.paths import is_array
from .events import Events
from .names import find

# Comparing is paid for in bytes, so that its cost stays bounded and runs stay reproducible.
CREDIT_PER_STATEMENT = 64 << 10
COST_PER_TENSOR = 8 << 10
MAX_CREDIT = 32 << 20
RESERVED_LOOKS = 4  # at a tensor too large for any credit, around assignments into arrays


class Polling:
    """Decides when to call `compare`, which gets the frame of the one statement that can be to blame."""

    def __init__(
        self,
        events: Events,
        compare: Callable[[Frame | None], None],
        concerns: Callable[[Any], bool] = lambda array: True,
    ) -> None:
        self._events = events
        self._compare = compare
        self._concerns = concerns
        self._credit = MAX_CREDIT
        self._reserve = 0
        self._cost = 0
        self._is_behind = False  # a statement has ended with no look after it

    def add_cost(self, cost: int) -> None:
        self._cost += cost
        if self._cost > MAX_CREDIT // 2:
            self._reserve += RESERVED_LOOKS * cost
        self._events.statement_ends.add(self._after_statement)

    def set_cost(self, cost: int) -> None:
        """Lower the cost of one look. At 0, there are no more."""
        self._cost = cost
        self._reserve = min(self._reserve, RESERVED_LOOKS * cost)
        if not cost:
            self._is_behind = False
            self._events.statement_ends.discard(self._after_statement)
            self._events.statement_begins.discard(self._before_statement)

    def look(self, frame: Frame | None) -> None:
        """Compare now, whatever the credit. `frame` is at the statement that is running."""
        is_behind, self._is_behind = self._is_behind, False
        self._compare(None if is_behind else frame)

    def _after_statement(self, frame: Frame) -> None:
        self._credit = min(self._credit + CREDIT_PER_STATEMENT, MAX_CREDIT)
        if self._credit >= self._cost:
            self._credit -= self._cost
            self.look(frame)
        elif not self._is_behind:
            self._is_behind = True
            self._events.statement_begins.add(self._before_statement)

    def _before_statement(self, frame: Frame) -> None:
        """When out of credit, still look on each side of a statement that assigns into an array."""
        statement = frame.statement
        if not statement.assigns_into:
            return
        written = (*statement.updates, *statement.stores, *statement.arguments)
        values = (find(frame, path)[1].value for path in written)
        if not any(is_array(value) and self._concerns(value) for value in values):
            return
        price = 2 * self._cost
        if self._reserve >= price:
            self._reserve -= price
        elif self._credit + MAX_CREDIT >= price:
            self._credit -= price
        else:
            return
        self.look(None)
        frame.at_end.append(self._after_assignment)

    def _after_assignment(self, frame: Frame) -> None:
        self._is_behind = False
        self._compare(frame)
