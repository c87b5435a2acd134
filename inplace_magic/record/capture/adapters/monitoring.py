"""From Python 3.12: events through `sys.monitoring`, beside any debugger or coverage tool.

Its events are for the whole process, so one `_Monitor` serves every thread and every run. Only the
user's code and the landmarks are instrumented. Any other function is reported once, and then runs
at full speed.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from sys import _getframe, gettrace
from threading import get_ident
from types import CodeType, FrameType
from typing import Any

from ....compat.frames import THREAD_CODE, span_at
from ....compat.modes import hide_from_compiler
from ....compat.other_tracers import is_at_prompt, is_debuggers
from ...state.ops import Args, Kwargs
from ...state.run import Run
from ...state.thread import Thread
from ..mode import AT_PROMPT, OPS, WatchMode, is_plain_leaf
from ..tracer import BeginThread, Codes, Landmarks, OnEvent, TracedFrame, Tracer
from .quiet_loops import MAX_UNCOUNTED_TURNS, QuietLoops

assert sys.version_info >= (3, 12)

monitoring = sys.monitoring
_EVENTS, _DISABLE = monitoring.events, monitoring.DISABLE
_tool_name, _DEBUGGER_ID = monitoring.get_tool, monitoring.DEBUGGER_ID
_EVERYWHERE = _EVENTS.PY_START | _EVENTS.PY_RESUME | _EVENTS.PY_THROW | _EVENTS.PY_UNWIND
_OF_LANDMARKS = _EVENTS.PY_RETURN | _EVENTS.PY_YIELD
_OF_USERS = _OF_LANDMARKS | _EVENTS.LINE | _EVENTS.JUMP
_TOOL_IDS = (4, 3, 5, 2)  # the first two are set aside for nobody; a debugger's is never taken


class _Monitor:
    """Our one tool. It is registered while any thread is watched."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.tracers: dict[int, MonitoringTracer] = {}  # by thread
        self.followers: dict[FrameType, OnEvent] = {}  # what `f_trace` is to `sys.settrace`
        self.on_new_thread: list[BeginThread] = []
        self.quiet = QuietLoops(self._switch_lines_on)
        self._tool: int | None = None
        self._instrumented: dict[int, tuple[CodeType, int]] = {}  # with its events, by its id
        self._turning_jumps: set[tuple[int, int]] = set()  # by the code's id, and the offset
        self._callbacks: dict[int, Any] = {
            _EVENTS.PY_START: self.on_start,
            _EVENTS.PY_RESUME: self.on_start,
            _EVENTS.PY_THROW: self.on_throw,
            _EVENTS.LINE: self.on_line,
            _EVENTS.JUMP: self.on_jump,
            _EVENTS.PY_RETURN: self.on_return,
            _EVENTS.PY_YIELD: self.on_return,
            _EVENTS.PY_UNWIND: self.on_unwind,
        }

    def register(self) -> int:
        """Our tool's id. Raises `RuntimeError` if other tools have all of them."""
        with self.lock:
            if self._tool is None:
                tool = next((n for n in _TOOL_IDS if monitoring.get_tool(n) is None), None)
                if tool is None:
                    raise RuntimeError("cannot watch: other tools use all of sys.monitoring's ids")
                monitoring.use_tool_id(tool, "inplace_magic")
                self._tool = tool
                for event, callback in self._callbacks.items():
                    hide_from_compiler(callback.__code__)
                    monitoring.register_callback(tool, event, callback)
                monitoring.set_events(tool, _EVERYWHERE)
            return self._tool

    def unregister_if_idle(self) -> None:
        with self.lock:
            if self._tool is None or self.tracers or self.on_new_thread:
                return
            tool, self._tool = self._tool, None
            monitoring.set_events(tool, 0)
            for code, _ in self._instrumented.values():
                monitoring.set_local_events(tool, code, 0)
            for event in self._callbacks:
                monitoring.register_callback(tool, event, None)
            monitoring.free_tool_id(tool)
            self._instrumented.clear()
            self._turning_jumps.clear()
            self.followers.clear()

    def follow(self, native: FrameType, on_event: OnEvent) -> None:
        self.followers[native] = on_event
        code = native.f_code
        is_users = type(getattr(on_event, "__self__", None)) is TracedFrame
        events = _OF_USERS if is_users else _OF_LANDMARKS
        known = self._instrumented.get(id(code))
        if known is None or known[1] < events:
            self._instrumented[id(code)] = code, events
            monitoring.set_local_events(self.register(), code, events)

    def _switch_lines_on(self, code: CodeType) -> None:
        """Undo `DISABLE` for one code object, and for no other tool."""
        if self._tool is not None:
            monitoring.set_local_events(self._tool, code, _OF_LANDMARKS)
            monitoring.set_local_events(self._tool, code, _OF_USERS)

    def _begin(self, native: FrameType) -> bool:
        """Report a frame that starts or resumes to its thread's tracer. True if that follows it."""
        tracer = self.tracers.get(get_ident())
        if tracer is None or tracer.is_looking_away:
            return False
        if (on_event := tracer.on_call(native, "call", None)) is not None:
            self.follow(native, on_event)
        return on_event is not None

    def on_start(self, code: CodeType, offset: int) -> Any:
        if self._begin(native := _getframe(1)):
            return None
        if code is THREAD_CODE:
            if self.on_new_thread:
                self.on_new_thread[-1](native)
            return None
        return None if self._is_wanted(native) else _DISABLE

    def _is_wanted(self, native: FrameType) -> bool:
        """Whether any run, on any thread, needs to hear of the calls of a frame's code."""
        try:
            tracers = list(self.tracers.values())
            return any(t.run.is_active and t.codes.would_follow(native) for t in tracers)
        except Exception:  # it is asked again, where a fault can be taken in
            return True

    def on_throw(self, code: CodeType, offset: int, error: BaseException) -> None:
        self._begin(_getframe(1))

    def on_line(self, code: CodeType, lineno: int) -> Any:
        native, quiet = _getframe(1), self.quiet
        if native is quiet.native:
            if lineno == quiet.header and quiet.turns < MAX_UNCOUNTED_TURNS:
                quiet.turns += 1
                return None
            if quiet.is_off(lineno):
                return _DISABLE
            quiet.catch_up(lineno, begins_line=True)
        if (on_event := self.followers.get(native)) is None:
            return None if self._is_wanted(native) else _DISABLE
        on_event(native, "line", lineno)
        frame = getattr(on_event, "__self__", None)
        if type(frame) is TracedFrame and frame.site.statement.is_loop and len(self.tracers) == 1:
            quiet.begin_turn(frame)
        return None

    def on_jump(self, code: CodeType, offset: int, destination: int) -> Any:
        """Report the next turn of a loop that is all on one line, and so begins no new line."""
        if destination > offset:
            return _DISABLE
        native = _getframe(1)
        frame = getattr(self.followers.get(native), "__self__", None)
        if type(frame) is not TracedFrame:
            return None
        if (id(code), offset) not in self._turning_jumps:
            stays = span_at(code, offset)[0] == span_at(code, destination)[0]
            if not (stays and frame.statement.is_one_line_loop):
                return _DISABLE
            self._turning_jumps.add((id(code), offset))
        return frame.on_event(native, "line", frame.site.lineno)

    def on_return(self, code: CodeType, offset: int, result: Any) -> None:
        native = _getframe(1)
        if native is self.quiet.native:
            self.quiet.interrupt(is_call=False)
        if (on_event := self.followers.pop(native, None)) is not None:
            on_event(native, "return", result)

    def on_unwind(self, code: CodeType, offset: int, error: BaseException) -> None:
        native = _getframe(1)
        if native is self.quiet.native:
            self.quiet.interrupt(is_call=False)
        if (on_event := self.followers.pop(native, None)) is not None:
            on_event(native, "exception", (type(error), error, None))
            on_event(native, "return", None)
        elif isinstance(error, KeyboardInterrupt) and (tracer := self.tracers.get(get_ident())):
            tracer.leave_ended(native.f_back)  # it may have landed in the middle of our callback


_monitor = _Monitor()


class MonitoringTracer(Tracer):
    def __init__(self, run: Run, thread: Thread, codes: Codes, landmarks: Landmarks) -> None:
        super().__init__(run, thread, codes, landmarks)
        self.is_looking_away = False
        thread.in_hook = self.guarded

    def take_over(self) -> MonitoringTracer | None:
        with _monitor.lock:
            _monitor.register()
            _monitor.quiet.wake_all()
            displaced = _monitor.tracers.get(get_ident())
            is_new_run = all(tracer.run is not self.run for tracer in _monitor.tracers.values())
            _monitor.tracers[get_ident()] = self
            if is_new_run:  # what was library code to the last run may be included in this one
                monitoring.restart_events()
        return displaced

    def hand_back(self, displaced: MonitoringTracer | None) -> None:
        with _monitor.lock:
            _monitor.quiet.wake_all()
            if displaced is None:
                _monitor.tracers.pop(get_ident(), None)
                _monitor.unregister_if_idle()
            else:
                _monitor.tracers[get_ident()] = displaced
            if _monitor.tracers and (displaced is not None or self.thread is self.run.threads[0]):
                monitoring.restart_events()  # for an outer run, or for threads that go on

    def follow(self, native: FrameType, on_event: OnEvent | None) -> None:
        if on_event is None:
            _monitor.followers.pop(native, None)
        else:
            _monitor.follow(native, on_event)

    def follower_of(self, native: FrameType) -> OnEvent | None:
        return _monitor.followers.get(native) if isinstance(native, FrameType) else None

    def before_call(self) -> None:
        _monitor.quiet.interrupt()
        super().before_call()

    def look_away(self) -> None:
        self.is_looking_away = True

    def look_again(self) -> None:
        self.is_looking_away = False


class MonitoringMode(WatchMode):
    def __torch_function__(
        self, func: Any, types: Any, args: Args = (), kwargs: Kwargs | None = None
    ) -> Any:
        op = OPS[func]
        if op.is_uneventful or (op.gets_grad and is_plain_leaf(args[0])):
            return func(*args, **kwargs) if kwargs else func(*args)
        native = _getframe(1)
        traced_by, thread = gettrace(), self.tracer.thread
        is_debugged = _tool_name(_DEBUGGER_ID) or (traced_by and is_debuggers(traced_by))
        self.uses_relays = not is_debugged  # a breakpoint would stop in its line's relay too
        if is_debugged and thread.stack and is_at_prompt(native, below=thread.stack[-1].native):
            return self.run_unchecked(AT_PROMPT, func, args, kwargs or {})  # no frame is reported
        if self.is_on_own_thread():
            return self.run_call(op, func, args, kwargs or {}, native)
        return self.relay_from(native)(func, args, kwargs or {})


def follow_new_threads(begin: BeginThread) -> Callable[[], None]:
    """Have each new thread call `begin` with its outermost frame. Returns the way to end that."""
    _monitor.register()
    _monitor.on_new_thread.append(begin)

    def remove() -> None:
        if begin in _monitor.on_new_thread:
            _monitor.on_new_thread.remove(begin)
        _monitor.unregister_if_idle()

    return remove


def forget_other_threads() -> None:
    """Drop what a fork has inherited from threads that it does not have."""
    _monitor.lock = threading.RLock()
    _monitor.tracers.clear()
    _monitor.on_new_thread.clear()
    _monitor.unregister_if_idle()
