"""Python 3.11: one trace function that serves both our tracer and pdb."""

from __future__ import annotations

from bdb import Bdb
from collections.abc import Callable
from sys import _getframe, gettrace
from types import FrameType, MethodType
from typing import Any

from ....compat.frames import running_frames
from ....compat.other_tracers import debugger_of
from ..tracer import OnEvent

OnGone = Callable[[Any], None]  # given the trace function that the debugger has removed


class SharedTrace:
    """Takes the place of a debugger's trace function, which `set_trace` then puts on every frame.

    `on_gone` is called as the debugger takes that away again, on `continue` or `quit`.
    """

    def __init__(self, debugger: Bdb, on_call: OnEvent, on_gone: OnGone) -> None:
        self.followers: dict[FrameType, OnEvent] = {  # what each frame's `f_trace` would be
            native: native.f_trace
            for native in running_frames(_getframe())
            if native.f_trace is not None and debugger_of(native.f_trace) is None
        }
        self._ours: tuple[OnEvent, OnGone] | None = on_call, on_gone
        self.function = vars(debugger)["trace_dispatch"] = MethodType(self.on_event, debugger)

    def close(self) -> None:
        """Serve only the debugger from now on."""
        self._ours = None
        self.followers.clear()

    def on_event(self, debugger: Bdb, native: FrameType, event: str, arg: Any) -> Any:
        if self._ours is None:
            return type(debugger).trace_dispatch(debugger, native, event, arg)
        on_call, on_gone = self._ours
        if event == "call":
            follower = on_call(native, event, arg)
            if self._ours is None:  # `--break` has stopped there, with a debugger of its own
                return follower
            if follower is not None:
                self.followers[native] = follower
        elif (follower := self.followers.get(native)) is not None:
            follower(native, event, arg)
            if event == "return":
                self.followers.pop(native, None)
        if self._ours is None or event == "opcode":  # Python 3.11's debuggers know no opcodes
            return None
        traced_by = gettrace()
        theirs: Any = type(debugger).trace_dispatch(debugger, native, event, arg)
        if gettrace() is None:
            on_gone(traced_by)
            return None
        return self.function if theirs or follower else None
