"""What one thread of the program is in the middle of."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from threading import get_ident
from typing import Any, NamedTuple

from ...compat.nodes import sequence_nr
from ...compat.other_tracers import DebuggerHost
from ..program.frames import Frame
from ..program.position import Position
from .calls import Backward


class Unseen(NamedTuple):
    """Nodes' sequence numbers that went by with no op to show for them."""

    numbers: range
    position: Position
    is_sure: bool  # else they may be from any statement since the last op
    maker: str | None  # None if nothing was expected to make nodes


class Thread:
    in_hook: Callable[..., Any]  # `Run.guarded` for a hook on a node, where the tracer is on
    debuggers: DebuggerHost

    def __init__(self) -> None:
        self.ident = get_ident()
        self.stack: list[Frame] = []
        self.backwards: list[Backward] = []
        self.function_depth = 0  # of custom Functions' `forward`
        self.statements = 0  # of the frames that have returned
        self.traces_ops = 0  # torch calls may run landmarks, as under checkpointing
        self.waiting: list[Callable[[], None]] = []  # work that is due before the next event
        self.next_number: int = sequence_nr()  # of the first node that nothing accounts for yet
        self.last_clock = 0  # of the statement that accounted for the one before
        self.unseen: deque[Unseen] = deque(maxlen=256)
        self._passed_over: list[range] = []

    def pass_over_nodes(self) -> None:
        """Leave the nodes so far with no line and no maker. A gap says why."""
        first, self.next_number = self.next_number, sequence_nr()
        if self._passed_over and self._passed_over[-1].stop == first:
            first = self._passed_over.pop().start
        self._passed_over.append(range(first, self.next_number))

    def has_passed_over(self, number: int) -> bool:
        return any(number in numbers for numbers in self._passed_over)

    def catch_up(self) -> None:
        while self.waiting:
            self.waiting.pop(0)()
