"""A line now and then on how far a long run has got."""

from __future__ import annotations

import time
from collections.abc import Callable

from ..record.state.run import Run

FIRST_STATEMENTS = 1000  # each looks at the time; after them, only heartbeats and backwards do


class ProgressTicker:
    def __init__(
        self, run: Run, show: Callable[[str], None], statements: Callable[[], int], after: float
    ) -> None:
        self._run = run
        self._show = show
        self._statements = statements
        self._started = time.monotonic()
        self._next = self._started + after
        self._left = FIRST_STATEMENTS
        run.events.statement_begins.add(self._on_statement)
        run.events.heartbeat.add(self._tick)
        run.events.before_backward.add(self._tick)

    def _on_statement(self, frame: object) -> None:
        self._left -= 1
        if not self._left:
            self._run.events.statement_begins.discard(self._on_statement)
        self._tick()

    def _tick(self) -> None:
        now, run = time.monotonic(), self._run
        # A notebook shows another thread's output under whichever cell is running.
        if now >= self._next and run.thread is run.threads[0]:
            self._next = now + 1
            # In the past tense, since a kernel that is killed leaves it on the screen.
            self._show(
                f"Watched for {now - self._started:.0f} s: {self._statements():,} statements, "
                f"{run.recording.writes:,} in-place writes, last on line "
                f"{run.frame.site.location.lineno}"
            )
