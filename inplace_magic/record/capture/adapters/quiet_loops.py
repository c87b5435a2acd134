"""Switches off the line events of plain Python in a loop, which `sys.monitoring` allows.

    for word in line.split():
        word = word.strip().lower()
        ids.append(vocabulary[word])

NOTE [Quiet loops]
Only the statements at the start of a loop's body are switched off, and only while no rule listens
to them. Each runs once a turn, so the header's events still count turns and statements exactly.
Nothing is taken on trust: a torch op, a landmark or a call of the user's code is reported wherever
it is made. The first one brings the frame up to its line, and switches those lines on for good.
"""

from __future__ import annotations

import ast
from bisect import bisect_left
from collections.abc import Callable
from itertools import takewhile
from types import CodeType, FrameType
from typing import NamedTuple

from ....compat.frames import RESUMABLE
from ...program.frames import CallPath, next_clock
from ..tracer import TracedFrame

TURNS_BETWEEN_LOOKS = 251  # for a loop to make quiet. A prime, so that nested loops take turns
MAX_UNCOUNTED_TURNS = 4096
_STRAIGHT = (ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Expr)


class _Loop(NamedTuple):
    path: CallPath
    header: int
    last_line: int
    lines: tuple[int, ...]  # that are switched off


class QuietLoops:
    """The quiet loops of the one thread that is watched, and the one that it is running."""

    __slots__ = (
        "_frame",
        "_looked_at",
        "_loop",
        "_loops",
        "_switch_on",
        "_woken",
        "header",
        "_until_look",
        "native",
        "turns",
    )

    def __init__(self, switch_on: Callable[[CodeType], None]) -> None:
        self._switch_on = switch_on
        self._loops: dict[tuple[int, int], _Loop] = {}  # by the code's id, and the header's line
        self._woken: set[tuple[int, int]] = set()
        self._looked_at = 0  # the clock
        self._frame: TracedFrame | None = None
        self._loop: _Loop | None = None
        self._until_look = TURNS_BETWEEN_LOOKS
        # The monitor counts the running loop's turns here, and the frame hears of them later.
        self.native: FrameType | None = None
        self.header = 0
        self.turns = 0

    def is_off(self, lineno: int) -> bool:
        """Whether this line of the running loop's frame is to be switched off."""
        return self._loop is not None and lineno in self._loop.lines

    def _look_at(self, frame: TracedFrame) -> None:
        """Make the loop quiet whose turn the frame is beginning, if nothing has needed its lines."""
        self._until_look = TURNS_BETWEEN_LOOKS
        since, self._looked_at = self._looked_at, next_clock()
        key = id(frame.code.code), frame.site.lineno
        if key in self._woken or key in self._loops or frame.code.code.co_flags & RESUMABLE:
            return
        if sum(other.code is frame.code for other in frame.tracer.thread.stack) > 1:
            return
        is_idle = _idle_lines(frame, since)
        lines = tuple(takewhile(is_idle, _leading_lines(frame)))
        if lines and is_idle(frame.site.lineno):
            self._loops[key] = _Loop(frame.path, key[1], frame.statement.block_end, lines)

    def begin_turn(self, frame: TracedFrame) -> None:
        """Take in a turn that the frame has heard of. If its loop is quiet, count from here on."""
        self._until_look -= 1
        if self._until_look <= 0:
            frame.tracer.guarded(self._look_at, frame)
        key = id(frame.code.code), frame.site.lineno
        if (loop := self._loops.get(key)) is None:
            return
        if frame.path is not loop.path or frame.begins or frame.ends or frame.at_end:
            self._wake(key)
            return
        self._frame, self._loop = frame, loop
        self.native, self.header, self.turns = frame.native, loop.header, 0
        frame.tracer.awaits_call = frame.site

    def catch_up(self, lineno: int, begins_line: bool) -> None:
        """Tell the running loop's frame of all that it has run before this line."""
        frame, loop, turns = self._frame, self._loop, self.turns
        if frame is None or loop is None:
            return
        self._frame = self._loop = self.native = None
        frame.turns[frame.statement.loop_depth - 1] += turns
        frame.counted_loops = -1
        if lineno == loop.header:
            passed = len(loop.lines) if begins_line else 0
        else:
            passed = bisect_left(loop.lines, lineno) if lineno <= loop.last_line else 0
        frame.count += turns * (1 + len(loop.lines)) + passed
        if passed:
            frame.site = frame.sites[loop.lines[passed - 1]]
        if turns >= MAX_UNCOUNTED_TURNS:
            frame.tracer.guarded(frame.tracer.run.events.heartbeat.emit)

    def interrupt(self, is_call: bool = True) -> None:
        """Bring the running loop's frame up to the line that it is in the middle of."""
        frame, loop = self._frame, self._loop
        if frame is None or loop is None:
            return
        lineno = frame.native.f_lineno or loop.header
        self.catch_up(lineno, begins_line=False)
        if is_call or lineno in loop.lines:
            self._wake((id(frame.code.code), loop.header))
        if lineno in loop.lines:
            frame.on_event(frame.native, "line", lineno)

    def wake_all(self) -> None:
        self.interrupt()
        for key in list(self._loops):
            self._wake(key)
        self._woken.clear()

    def _wake(self, key: tuple[int, int]) -> None:
        self._woken.add(key)
        if loop := self._loops.pop(key, None):
            self._switch_on(loop.path.code.code)


def _leading_lines(frame: TracedFrame) -> list[int]:
    """The lines that start the body of the frame's loop, and run exactly once in each turn."""
    header, lines = frame.statement, []
    loop = header.nodes[0] if len(header.nodes) == 1 else None
    if not isinstance(loop, ast.For | ast.While) or loop.orelse:
        return []
    if header.lineno != header.end_lineno:
        return []
    for node in loop.body:
        statement = frame.code.statement_at(node.lineno)
        is_one_line = len(statement.nodes) == 1 and statement.lineno == statement.end_lineno
        if is_one_line and isinstance(node, (*_STRAIGHT, ast.If)):
            lines.append(node.lineno)
        if not (is_one_line and isinstance(node, _STRAIGHT)):
            break
    return lines


def _idle_lines(frame: TracedFrame, since: int) -> Callable[[int], bool]:
    """A test of whether a line has run, nobody listens to it, and it has lately called nothing."""

    def is_idle(lineno: int) -> bool:
        site = frame.sites.get(lineno)
        if site is None or site.listeners or site.triggers or site.children:
            return False
        return site.last_clock < since

    return is_idle
