"""Tells whether what was written has died with nothing reading it."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ...record.program.frames import Frame
from ...record.state.calls import Call
from ...record.state.memory import Memory, memory_of
from ...record.state.run import Run
from ...record.state.trails import Tag


@dataclass(eq=False)
class _UntilRead(Tag):
    memory: Memory
    was_read: bool = False

    def on_read(self, call: Call) -> bool:
        passed_on = [*map(memory_of, call.outputs), *(target.memory for target in call.targets)]
        self.was_read |= not call.op.sets and self.memory not in passed_on
        return False


def if_dead_unread(
    run: Run, frame: Frame, memory: Memory, holder: weakref.ref[Any], report: Callable[[], None]
) -> None:
    """Call `report` as the frame's statement ends, if `holder` is dead and no op has read `memory`."""
    if any(isinstance(tag, _UntilRead) for tag in run.trails.tags_on(memory)):
        return
    tag = _UntilRead(memory)
    run.trails.follow(memory, tag)

    def at_end(frame: Frame) -> None:
        run.trails.unfollow(tag)
        if holder() is None and not tag.was_read:
            report()

    frame.at_end.append(at_end)
