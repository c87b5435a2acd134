"""What we know of the debuggers that may trace the program beside us."""

from __future__ import annotations

import bdb
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from .frames import running_frames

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
    modules = (str(each.f_globals.get("__name__")) for each in running_frames(frame, below))
    return any(module.partition(".")[0] in _DEBUGGERS for module in modules)
