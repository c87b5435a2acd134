"""`--break`: a prompt in the user's frame, just before a harmful write."""

from __future__ import annotations

import pdb
import sys
from types import FrameType
from typing import Any

from .frames import running_frames
from .other_tracers import DebuggerHost, is_tracing, settrace


def stop_before_write(
    frame: FrameType, sentence: str, host: DebuggerHost, kind: type[pdb.Pdb] = pdb.Pdb
) -> None:
    """Open the debugger's prompt in the user's frame, and carry out the command that ends it.

    `set_trace` would stop only at the next line, when the write is done, so we prompt at once.
    """
    prompt = _new_prompt(kind, frame, host)
    host.adopt(prompt)
    tracing = sys.gettrace()
    settrace(None)  # what is typed at the prompt is no part of the run
    try:
        print(sentence, flush=True)
        prompt.reset()
        prompt.botframe = running_frames(frame)[-1]  # as `set_trace` has it
        prompt.interaction(frame, None)
    finally:
        settrace(tracing)
    if is_tracing(prompt):
        command = prompt.stopframe, prompt.returnframe, prompt.stoplineno
        host.share_events(prompt)
        prompt.set_trace(frame)
        prompt._set_stopinfo(*command)


def _new_prompt(kind: type[pdb.Pdb], frame: FrameType, host: DebuggerHost) -> Any:
    class Prompt(kind):  # type: ignore[valid-type, misc]
        """Raises `KeyboardInterrupt` unless it is left by a command that goes on."""

        is_set = False  # as the trace function
        is_past_write = False

        def interaction(self, *where: Any) -> None:
            self.quitting = True  # until such a command. IPython's swallows an interrupt
            super().interaction(*where)
            if self.quitting:
                raise KeyboardInterrupt("left the debugger")

        def cmdloop(self, intro: Any = None) -> None:
            try:
                super().cmdloop(intro)
            except (KeyboardInterrupt, NotImplementedError):  # or the front end takes no input
                self.message("")
                self.set_quit()

        def set_trace(self, start: FrameType) -> None:
            super().set_trace(start)
            self.is_set = True

        def set_stepinstr(self) -> None:
            """From Python 3.13 on, `set_trace` would stop on the same line once more."""

        def set_quit(self) -> None:
            self.quitting = True

        def set_continue(self) -> None:
            if self.is_set:
                super().set_continue()
            else:  # that would remove the trace function of another
                self._set_stopinfo(self.botframe, None, -1)

        def stop_here(self, current: FrameType) -> bool:
            """The first `step` passes over the rest of a library's call that makes the write."""
            self.is_past_write |= self.is_set and frame in (current, current.f_back)
            return self.is_past_write and host.is_in_program(current) and super().stop_here(current)

    return Prompt(nosigint=True)
