"""Follows one thread's user code, and reports its statements and the landmarks that it passes.

The events come in the form that `sys.settrace` gives them. An adapter in `adapters/` supplies them.
"""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from bdb import Bdb
from collections.abc import Callable
from functools import partial
from types import CodeType, FrameType
from typing import Any, Protocol

from ...compat.frames import RESUMABLE, is_starting, is_yielding, running_frames
from ...compat.landmarks import Landmark, LandmarkEntry, landmark, stands_in_for_apply
from ...compat.resizing import keep_resize_unbound
from ..program.frames import CallPath, Frame, Namespace, UserFunction
from ..program.position import Site, Trigger
from ..state.run import Run
from ..state.thread import Thread

Leave = Callable[[Any, BaseException | None], None]
OnEvent = Callable[[FrameType, str, Any], Any]
BeginThread = Callable[[FrameType], "Tracer | None"]  # given a new thread's outermost frame
Role = UserFunction | LandmarkEntry | None

_FORWARD = LandmarkEntry(Landmark.FUNCTION_FORWARD, "", "")
_MODULE_CALL = Landmark.MODULE_CALL  # looking up an enum member is slow in Python 3.11
UNMET: Any = object()  # in place of the role of code that has not been called yet


class Landmarks(Protocol):
    """Where a tracer reports landmarks. Each method returns what to call as the frame returns."""

    def enter(self, entry: LandmarkEntry, native: FrameType) -> Leave | None:
        """Open a landmark's stretch of the run. This and its result run under `Run.guarded`."""

    def enter_known_module(self, native: FrameType) -> Leave | None:
        """`enter` for a known module's call, with no guard. None if it has to go through `enter`."""


class Codes:
    """What each code object is to one run: the user's, a landmark, or nothing."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self.roles: dict[int, Role] = {}  # by id, since hashing code is slow
        self._alive: list[CodeType] = []
        self.forwards: set[UserFunction] = set()  # those that stand in for `Function.apply`
        self.root_paths: dict[UserFunction, CallPath] = {}
        self.sites: list[Site] = []
        self.paused_turns: dict[int, list[int]] = {}  # of generators, by frame

    def role(self, native: FrameType, is_users: bool = False) -> Role:
        code = native.f_code
        role = self.roles.get(id(code), UNMET)
        if role is UNMET or (is_users and not isinstance(role, UserFunction)):
            role = landmark(code)
            if role is None and (is_users or self._run.user_code.has(native)):
                role = UserFunction(code, self._run.user_code.running_source(native))
                if stands_in_for_apply(native):
                    self.forwards.add(role)
            elif role is None and stands_in_for_apply(native):
                role = _FORWARD
            self.roles[id(code)] = role
            self._alive.append(code)
        return role

    def would_follow(self, native: FrameType) -> bool:
        """Whether a frame's code has a role. Asking does not count it as having run."""
        role = self.roles.get(id(native.f_code), UNMET)
        if role is not UNMET:
            return role is not None
        is_users = self._run.user_code.has(native)
        return is_users or landmark(native.f_code) is not None or stands_in_for_apply(native)

    def release(self) -> None:
        """Saves keep their sites into later cells, and those must not keep this run alive."""
        self.roles.clear()
        for site in self.sites:
            site.listeners.clear()
            site.children.clear()
            site.triggers.clear()
            site.call_triggers.clear()


class TracedFrame(Frame):
    __slots__ = ("begins", "count", "ends", "on_return", "sites", "tracer")

    def __init__(self, tracer: Tracer, native: FrameType, path: CallPath, parent: Frame | None):
        modules = tracer.run.names.modules
        module = modules.get(id(native.f_globals))
        if module is None:
            module = modules[id(native.f_globals)] = Namespace(native, is_global=True)
        Frame.__init__(self, native, path, parent, module)
        self.tracer = tracer
        self.sites = path.sites
        self.begins = tracer.run.events.statement_begins
        self.ends = tracer.run.events.statement_ends
        self.on_return: Leave | None = None
        self.count = 0  # of its statements

    def on_event(self, native: FrameType, event: str, arg: Any) -> None:
        """The trace function of one frame. With "line", `arg` may be the line's number.

        This runs for every line, so it does nothing more unless somebody has subscribed.
        """
        if event != "line":
            if event == "return":
                self.tracer.leave(self, arg)
            elif event == "opcode" and native.f_lasti in self.code.resize_lookups:
                keep_resize_unbound(native)
            return
        site = self.sites.get(arg or native.f_lineno) or self._first_visit()
        statement, previous = site.statement, self.site.statement
        if statement is previous and not (statement.is_one_line_loop and self.code.has_loops):
            self.site = site
            return
        if self.at_end or self.ends:
            self.tracer.guarded(self.end_statement)
        self.site = site
        self.clock = 0
        if statement.is_special:
            comes_back = statement.lineno <= previous.lineno <= statement.block_end
            if statement.is_loop:
                depth = statement.loop_depth - 1
                self.turns[depth] = turn = self.turns[depth] + 1 if comes_back else 1
                self.counted_loops = -1
                if not turn & 63 and self.tracer.run.events.heartbeat:
                    self.tracer.guarded(self.tracer.run.events.heartbeat.emit)
            elif comes_back if statement.is_with else self.code.is_class_body:
                return  # Python comes back to a `with` line to leave the block
        self.count += 1
        if site.listeners or self.begins:
            self.tracer.guarded(self._begin_statement)
        if site.triggers:
            self.try_triggers(site.triggers)
        if site.call_triggers:
            self.tracer.awaits_call = site

    def try_triggers(self, triggers: list[Trigger]) -> None:
        try:
            for test, listener in triggers:
                if test(self):
                    self.tracer.guarded(listener, self)
        except Exception as error:
            self.tracer.run.fail(error)

    def _first_visit(self) -> Site:
        return self.tracer.guarded(self.site_here) or self.site

    def site_here(self) -> Site:
        lineno = self.native.f_lineno or self.site.lineno
        if lineno not in self.sites:
            site = self.sites[lineno] = self.path.site(lineno)
            site.listeners.append(TracedFrame._announce_site)
            self.tracer.codes.sites += (site, self.path.entry)
        return self.sites[lineno]

    def _announce_site(self: Any) -> None:
        listeners = self.site.listeners
        listeners.clear()
        if self.code.resize_lookups and "resize" in self.statement.method_names:
            listeners.append(TracedFrame._trace_opcodes)
        self.tracer.run.events.site_found.emit(self)
        for listener in (*listeners,):
            listener(self)

    def _trace_opcodes(self: Any) -> None:
        """Ask for `opcode` events until this statement ends."""
        self.native.f_trace_opcodes = True
        self.at_end.append(lambda frame: setattr(frame.native, "f_trace_opcodes", False))

    def _begin_statement(self) -> None:
        for handler in (*self.begins, *self.site.listeners):
            handler(self)

    def end_statement(self) -> None:
        handlers, self.at_end = self.at_end, []
        for handler in (*self.ends, *reversed(handlers)):
            handler(self)


class Tracer(ABC):
    """One thread's stack of the user's frames. An adapter adds the way that events get here."""

    mutes_lines = False  # a landmark's lines are reported too, unless its frame says not to

    def __init__(self, run: Run, thread: Thread, codes: Codes, landmarks: Landmarks) -> None:
        self.run = run
        self.thread = thread
        self.codes = codes
        self.in_op = False  # user code that runs inside one torch call is part of that call
        self.awaits_call: Site | None = None  # whose `call_triggers` have not been tried yet
        self.on_stopped: Callable[[], None] = lambda: None
        self.guarded: Callable[..., Any] = partial(run.guarded, thread)
        self._roles = codes.roles
        self._enter_landmark = landmarks.enter
        self._enter_known_module = landmarks.enter_known_module
        self._landmarks: dict[FrameType, OnEvent] = {}  # that have yet to return
        self._older: list[FrameType] = []  # the frames that were running when we started

    @abstractmethod
    def take_over(self) -> Any:
        """Have this thread's new frames reported to `on_call`. Returns who got them before."""

    @abstractmethod
    def hand_back(self, displaced: Any) -> None:
        """Undo `take_over`, given what it returned."""

    @abstractmethod
    def follow(self, native: FrameType, on_event: OnEvent | None) -> None:
        """Have a running frame's events reported to `on_event`, or to nobody."""

    @abstractmethod
    def follower_of(self, native: FrameType) -> OnEvent | None:
        """Who gets a running frame's events."""

    @abstractmethod
    def look_away(self) -> None:
        """Hear of no new frame until `look_again`. Frames that are followed already stay so."""

    @abstractmethod
    def look_again(self) -> None:
        """Undo `look_away`."""

    @property
    def is_displaced(self) -> bool:
        """Whether another tool has taken this thread's events from us."""
        return False

    def share_events(self, debugger: Bdb) -> None:  # noqa: B027
        """Prepare for a debugger that is about to take this thread's trace function."""

    def stop_debugger(self, debugger: Bdb) -> None:
        """Do what its `continue` does."""
        debugger.set_continue()

    def start(self, root: FrameType | None) -> None:
        """Begin to follow this thread.

        `root` is a frame that is running already: the one that holds `with watch():`.
        """
        self._older = running_frames(sys._getframe())
        if root is not None:
            self._join(root, self.codes.role(root, is_users=True))

    def _join(self, native: FrameType, code: Any) -> None:
        """Follow a frame from the middle of a statement."""
        frame = self._push(native, code)
        frame.site = frame.site_here()
        self.follow(native, frame.on_event)

    def finish(self) -> None:
        for frame in reversed(self.thread.stack):
            if isinstance(frame, TracedFrame):
                frame.end_statement()

    def release(self) -> None:
        for frame in self.thread.stack:
            if getattr(self.follower_of(frame.native), "__self__", None) is frame:
                self.follow(frame.native, None)
            frame.close()
        self.thread.stack.clear()
        self._landmarks.clear()
        self._older.clear()

    @property
    def statements(self) -> int:
        return self.thread.statements + sum(getattr(f, "count", 0) for f in self.thread.stack)

    def before_call(self) -> None:
        """Try the triggers that wait for the running statement's first call."""
        site, self.awaits_call, stack = self.awaits_call, None, self.thread.stack
        if site and stack and isinstance(frame := stack[-1], TracedFrame):
            if frame.site.statement is site.statement:
                frame.try_triggers(site.call_triggers)

    def on_call(self, native: FrameType, event: str, arg: Any) -> Any:
        """The trace function of the thread. Returns that of the new frame, if it needs one."""
        role = self._roles.get(id(native.f_code), UNMET)
        if role is None:
            return None
        if not self.run.is_active:
            return self.on_stopped()
        try:
            if role is UNMET and (role := self.codes.role(native)) is None:
                return None
            if self.awaits_call is not None:
                self.before_call()
            if type(role) is UserFunction:
                return None if self.in_op else self._enter(native, role).on_event
            if self.in_op and role.mark is not Landmark.CHECKPOINT_PACK:
                return None
            if role.mark is _MODULE_CALL and (leave := self._enter_known_module(native)):
                return self.call_on_return(native, leave)
            leave = self.guarded(self._enter_landmark, role, native)
            return leave and self.call_on_return(native, partial(self.guarded, leave))
        except RecursionError:  # the program is about to get one too
            return None
        except Exception as error:
            self.run.fail(error)
            return None

    def _push(self, native: FrameType, code: UserFunction) -> TracedFrame:
        stack = self.thread.stack
        if stack:
            frame = TracedFrame(self, native, stack[-1].path_into(code), stack[-1])
        else:
            paths = self.codes.root_paths
            path = paths.get(code) or paths.setdefault(code, CallPath(code, None, ()))
            frame = TracedFrame(self, native, path, None)
            recording = self.run.recording
            recording.main_file = recording.main_file or code.source.filename
        stack.append(frame)
        return frame

    def _enter(self, native: FrameType, code: UserFunction) -> TracedFrame:
        is_forward = code in self.codes.forwards
        leave = self.guarded(self._enter_landmark, _FORWARD, native) if is_forward else None
        frame = self._push(native, code)
        frame.on_return = leave
        if code.resize_lookups and (code.is_comprehension or not code.source.lines):
            native.f_trace_opcodes = True  # it has no statements of its own that would tell
        if code.code.co_flags & RESUMABLE and not is_starting(native):
            frame.turns = self.codes.paused_turns.pop(id(native), frame.turns)
            frame.on_event(native, "line", None)  # the statement goes on, with no line event
        return frame

    def leave(self, frame: TracedFrame, result: Any) -> None:
        stack, native = self.thread.stack, frame.native
        if stack[-1:] != [frame] and frame not in stack:
            return
        if frame.at_end or frame.ends:
            self.guarded(frame.end_statement)
        if frame.code.code.co_flags & RESUMABLE and is_yielding(native):
            self.codes.paused_turns[id(native)] = frame.turns
        self.follow(native, None)
        frame.close()
        self.thread.statements += frame.count
        while stack.pop() is not frame:
            pass
        if frame.on_return is not None:
            self.guarded(frame.on_return, result, None)

    def call_on_return(self, native: FrameType, leave: Leave) -> OnEvent:
        """The trace function of a landmark's frame."""
        if self.mutes_lines:
            native.f_trace_lines = False
        error = None

        def on_event(native: FrameType, event: str, arg: Any) -> None:
            nonlocal error
            if event == "return":
                self._landmarks.pop(native, None)
                raised, error = error, None
                leave(arg, raised if arg is None else None)
            elif event == "exception":
                error = arg[1]

        self._landmarks[native] = on_event
        return on_event

    def leave_ended(self, innermost: FrameType | None) -> None:
        """Leave the frames whose return went unreported, as it may after an error in our own."""
        alive = set(running_frames(innermost))
        for native, on_event in reversed(list(self._landmarks.items())):
            if native not in alive:
                on_event(native, "exception", (None, RuntimeError(), None))
                on_event(native, "return", None)
                self.follow(native, None)
        for frame in self.thread.stack[::-1]:
            if isinstance(frame, TracedFrame) and frame.native not in alive:
                self.leave(frame, None)
