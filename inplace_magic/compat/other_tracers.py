"""What we know of the debuggers that may trace the program beside us."""

from __future__ import annotations

import bdb
import contextlib
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, Protocol

from .frames import running_frames

_DEBUGGERS = ("bdb", "pdb", "pydevd", "_pydevd_bundle", "_pydevd_sys_monitoring")


class DebuggerHost(Protocol):
    """What a watched thread does for a debugger of pdb's kind."""

    def adopt(self, debugger: bdb.Bdb) -> None:
        """Keep it out of our frames, and what is typed at its prompt out of the record."""

    def share_events(self, debugger: bdb.Bdb) -> None:
        """Go on watching after the `set_trace` that it is about to run."""

    def is_in_program(self, frame: FrameType) -> bool:
        """Whether a running frame is the user's or called by one, and so is not the shell's."""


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


def debugger_of(trace_function: object) -> bdb.Bdb | None:
    owner = getattr(trace_function, "__self__", None)
    return owner if isinstance(owner, bdb.Bdb) else None


def is_debuggers(trace_function: object) -> bool:
    """Whether a trace function may stop at a line, which that of a coverage tool does not."""
    return debugger_of(trace_function) is not None or is_pydevd_attached()


def is_at_prompt(frame: FrameType | None, below: object) -> bool:
    """Whether a debugger's own code stands between `frame` and the one that it runs `below`."""
    modules = (str(each.f_globals.get("__name__")) for each in running_frames(frame, below))
    return any(module.partition(".")[0] in _DEBUGGERS for module in modules)


def is_tracing(debugger: Any) -> bool:
    """Whether its last command leaves it waiting for a line, a return or a breakpoint."""
    if getattr(debugger, "quitting", True):
        return False
    has_continued = debugger.stoplineno == -1 and debugger.stopframe is debugger.botframe
    return bool(debugger.breaks) or not has_continued


def hide_frames(debugger: Any, is_hidden: Callable[[FrameType], bool]) -> None:
    """Have a debugger neither stop in some frames nor list them."""
    usual = type(debugger)

    def stop_here(frame: FrameType) -> bool:
        if not is_hidden(frame):
            return usual.stop_here(debugger, frame)
        if frame is debugger.stopframe and debugger.stoplineno != -1:
            debugger.set_step()  # `return` has led here, so it stops at the next line in sight
        return False

    def get_stack(frame: FrameType | None, traceback: Any) -> tuple[list[Any], int]:
        stack, index = usual.get_stack(debugger, frame, traceback)
        shown = [at for at, entry in enumerate(stack) if at == index or not is_hidden(entry[0])]
        return [stack[at] for at in shown], sum(at < index for at in shown)

    debugger.stop_here, debugger.get_stack = stop_here, get_stack
    debugger.break_here = lambda f: not is_hidden(f) and usual.break_here(debugger, f)
    debugger.break_anywhere = lambda f: not is_hidden(f) and usual.break_anywhere(debugger, f)


@contextlib.contextmanager
def surround_prompts(debugger: Any, block: Callable[[], Any]) -> Iterator[None]:
    """While entered, each of the debugger's prompts opens within `with block():`."""

    def interaction(*args: Any, **kwargs: Any) -> Any:
        with block():
            return type(debugger).interaction(debugger, *args, **kwargs)

    debugger.interaction = interaction
    try:
        yield
    finally:
        vars(debugger).pop("interaction", None)
