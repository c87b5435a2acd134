"""Living beside debuggers, and `--break`: a prompt in the user's frame before a harmful write."""

from __future__ import annotations

import bdb
import pdb
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

_DEBUGGERS = ("bdb", "pdb", "pydevd", "_pydevd_bundle", "_pydevd_sys_monitoring")


def _builtin_settrace() -> Callable[[Any], None]:
    """Python's own `sys.settrace`.

    pydevd, the debugger of Jupyter, VS Code and PyCharm, replaces it with one that warns.
    """
    holder = getattr(sys.modules.get("pydevd_tracing"), "TracingFunctionHolder", None)
    return getattr(holder, "_original_tracing", None) or sys.settrace


settrace = _builtin_settrace()


def is_pydevd_attached() -> bool:
    constants = sys.modules.get("_pydevd_bundle.pydevd_constants")
    return constants is not None and constants.get_global_debugger() is not None


def is_debuggers(trace_function: object) -> bool:
    """Whether a trace function may stop at a line, which that of a coverage tool does not."""
    return isinstance(getattr(trace_function, "__self__", None), bdb.Bdb) or is_pydevd_attached()


def is_at_prompt(frame: FrameType | None, below: object) -> bool:
    """Whether a debugger's own code stands between `frame` and the one that it runs `below`."""
    while frame is not None and frame is not below:
        if str(frame.f_globals.get("__name__")).partition(".")[0] in _DEBUGGERS:
            return True
        frame = frame.f_back
    return False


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
