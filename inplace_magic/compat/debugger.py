"""`--break`: a prompt in the user's frame, just before a harmful write."""

from __future__ import annotations

import pdb
import sys
from types import FrameType

from .other_tracers import settrace


def stop_before_write(frame: FrameType, sentence: str, kind: type[pdb.Pdb] = pdb.Pdb) -> None:
    """Open the debugger's prompt in the user's frame, just before a write.

    `set_trace` would stop only at the next line, when the write is done, so we prompt at once.
    """

    class Prompt(kind):  # type: ignore[valid-type, misc]
        """Only notes how it was left. The usual `continue` removes every trace function."""

        goes_on = False

        def set_continue(self) -> None:
            self.goes_on = not self.breaks

        def set_quit(self) -> None:
            self.quitting = True

    tracing = sys.gettrace()
    settrace(None)  # what is typed at the prompt is no part of the run
    try:
        print(sentence, flush=True)
        prompt = Prompt(nosigint=True)
        prompt.reset()
        prompt.interaction(frame, None)
    finally:
        settrace(tracing)
    if prompt.quitting:
        raise KeyboardInterrupt("left the debugger before the write")
    if not prompt.goes_on:
        _stop_after_write(frame, kind)


def _stop_after_write(frame: FrameType, kind: type[pdb.Pdb]) -> None:
    """Stop in the debugger at the user's next line.

    As if `breakpoint()` stood there. Our frames and torch's still have to return first.
    """

    class Stepper(kind):  # type: ignore[valid-type, misc]
        has_arrived = False

        def stop_here(self, current: FrameType) -> bool:
            self.has_arrived |= current is frame
            return self.has_arrived and super().stop_here(current)

        def user_opcode(self, current: FrameType) -> None:
            """From Python 3.13 on, `set_trace` would stop on the same line once more."""

    Stepper().set_trace(frame)
