"""Python 3.11: events through `sys.settrace`, and all that comes of a thread having only one.

A debugger or coverage's trace function is set aside while we watch. pdb shares ours if it starts
meanwhile. Any other displaces ours, and Python unsets a trace function that raised. So each torch
call checks that ours is still there. It also switches tracing off until it returns, since traced
code runs slowly.
"""

from __future__ import annotations

import threading
from bdb import Bdb
from collections.abc import Callable
from sys import _getframe, gettrace
from types import FrameType
from typing import Any

from ....compat.frames import running_frames
from ....compat.landmarks import Landmark
from ....compat.other_tracers import settrace
from ...program.frames import UserFunction
from ...state.ops import Args, Kwargs
from ...state.run import Run
from ...state.thread import Thread
from ..mode import DISPLACED, OPS, WatchMode, is_plain_leaf
from ..tracer import BeginThread, Codes, Landmarks, OnEvent, TracedFrame, Tracer
from .shared_trace import SharedTrace


class SetTraceTracer(Tracer):
    mutes_lines = True

    def __init__(self, run: Run, thread: Thread, codes: Codes, landmarks: Landmarks) -> None:
        super().__init__(run, thread, codes, landmarks)
        self.function: OnEvent = self.on_call
        self._shared: SharedTrace | None = None
        thread.in_hook = self._untraced

    def take_over(self) -> Any:
        displaced = gettrace()
        settrace(self.function)
        return displaced

    def hand_back(self, displaced: Any) -> None:
        if self._shared is not None and gettrace() is self.function:
            self._shared.close()  # the debugger steps on
            self._shared = None
        else:
            self._stop_sharing()
            settrace(displaced)

    def follow(self, native: FrameType, on_event: OnEvent | None) -> None:
        if self._shared is None:
            native.f_trace = on_event
        elif on_event is None:
            self._shared.followers.pop(native, None)
        else:
            self._shared.followers[native] = on_event

    def follower_of(self, native: FrameType) -> OnEvent | None:
        if self._shared is None or not isinstance(native, FrameType):
            return native.f_trace
        return self._shared.followers.get(native)

    def look_away(self) -> None:
        # `getattr(frame, "call", None)` is a trace function with no Python frame of its own,
        # which dynamo would try to compile.
        settrace(getattr)

    def look_again(self) -> None:
        settrace(self.function)

    @property
    def is_displaced(self) -> bool:
        return gettrace() not in (self.function, getattr, None)

    def _untraced(self, action: Callable[..., Any], *args: Any) -> Any:
        traced_by, ours = gettrace(), self.function
        try:
            settrace(None)
            return self.guarded(action, *args)
        finally:
            settrace(self.function if traced_by is ours else traced_by)

    def regain(self, innermost: FrameType) -> None:
        """Put our trace function back if it is gone. Another's is left where it is."""
        if self.run.is_active and gettrace() is None:
            self._stop_sharing()
            self.guarded(self._catch_up, innermost)
            settrace(self.function)

    def share_events(self, debugger: Bdb) -> None:
        self._stop_sharing()
        self._shared = SharedTrace(debugger, self.on_call, self._go_on_alone)
        self.function, self.mutes_lines = self._shared.function, False

    def stop_debugger(self, debugger: Bdb) -> None:
        traced_by = gettrace()
        super().stop_debugger(debugger)
        if gettrace() is None:  # else it waits for a breakpoint
            self._go_on_alone(traced_by)

    def _go_on_alone(self, traced_by: Any) -> None:
        was_ours = traced_by is self.function
        self._stop_sharing()
        settrace(self.function if was_ours else traced_by)

    def _stop_sharing(self) -> None:
        shared, self._shared = self._shared, None
        if shared is not None:
            for native in running_frames(_getframe()):
                native.f_trace = shared.followers.get(native) or self._landmarks.get(native)
            shared.close()
            self.function, self.mutes_lines = self.on_call, True

    def _catch_up(self, innermost: FrameType) -> None:
        """Rebuild the stack after a time with no events: another tracer's, or after an error."""
        self.leave_ended(innermost)
        for native, on_event in self._landmarks.items():
            native.f_trace = on_event
        stack = self.thread.stack
        known = [frame for frame in stack if isinstance(frame, TracedFrame)]
        for frame in known:
            frame.native.f_trace = frame.on_event
            if frame is stack[-1] and frame.native.f_lineno != frame.site.lineno:
                frame.on_event(frame.native, "line", None)
        followed = {*self._older, *self._landmarks, *(frame.native for frame in known)}
        for native in reversed(running_frames(innermost)):
            role = None if native in followed else self.codes.role(native)
            if isinstance(role, UserFunction):
                self._join(native, role)
            elif role is not None and role.mark is Landmark.MODULE_CALL:
                native.f_trace = self.on_call(native, "call", None)
            elif role is not None and not role.is_passing:
                self.run.gap("Tracing was off as a part of torch began, so that was not checked.")


class SetTraceMode(WatchMode):
    tracer: SetTraceTracer

    def __torch_function__(
        self, func: Any, types: Any, args: Args = (), kwargs: Kwargs | None = None
    ) -> Any:
        op = OPS[func]
        if op.is_uneventful or (op.gets_grad and is_plain_leaf(args[0])):
            return func(*args, **kwargs) if kwargs else func(*args)
        tracer = self.tracer
        if gettrace() is not tracer.function:
            if not self.is_on_own_thread():
                return self.relay_from(_getframe(1))(func, args, kwargs or {})
            tracer.regain(_getframe(1))
            if gettrace() is not tracer.function:
                relay = self.relay_from(_getframe(1))
                return self.run_unchecked(DISPLACED, func, args, kwargs or {}, relay)
        try:
            settrace(None)
            return self.run_call(op, func, args, kwargs or {}, _getframe(1))
        finally:
            if gettrace() is None:
                settrace(tracer.function)  # which a debugger may have joined or left meanwhile

    def before_frames(self) -> None:
        settrace(self.tracer.function)


class _NewThreadHook:
    """A function for `threading.settrace`, which knows the one that it has displaced."""

    def __init__(self, begin: BeginThread) -> None:
        self.begin: BeginThread | None = begin
        self.displaced: Any = threading.gettrace()

    def __call__(self, native: FrameType, event: str, arg: Any) -> Any:
        settrace(None)
        tracer = self.begin(native.f_back) if self.begin and native.f_back else None
        return tracer and tracer.on_call(native, event, arg)

    def remove(self) -> None:
        self.begin = None
        hook: Any = threading.gettrace()
        while isinstance(hook, _NewThreadHook) and hook.begin is None:
            hook = hook.displaced
        threading.settrace(hook)


def follow_new_threads(begin: BeginThread) -> Callable[[], None]:
    """Have each new thread call `begin` with its outermost frame. Returns the way to end that."""
    hook = _NewThreadHook(begin)
    threading.settrace(hook)
    return hook.remove


def forget_other_threads() -> None:
    """Nothing to do after a fork: a trace function goes with its thread."""
