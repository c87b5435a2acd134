"""Follows one thread's user code through `sys.settrace`, and reports statements and landmarks."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from types import CodeType, FrameType
from typing import Any

from ...compat.frames import RESUMABLE, is_starting, is_yielding
from ...compat.landmarks import Landmark, LandmarkEntry, landmark, stands_in_for_apply
from ...compat.resizing import keep_resize_unbound
from ..program.frames import CallPath, Frame, Namespace, UserFunction
from ..program.position import Site, Trigger
from ..state.run import Run, Thread

Leave = Callable[[Any, BaseException | None], None]
EnterLandmark = Callable[[LandmarkEntry, FrameType], Leave | None]

_FORWARD = LandmarkEntry(Landmark.FUNCTION_FORWARD, "", "")
_NEW: Any = object()


class Codes:
    """What each code object is to one run: the user's, a landmark, or nothing."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self.roles: dict[
            int, UserFunction | LandmarkEntry | None
        ] = {}  # by id, since hashing code is slow
        self._alive: list[CodeType] = []
        self.forwards: set[UserFunction] = set()  # those that stand in for `Function.apply`
        self.root_paths: dict[UserFunction, CallPath] = {}
        self.sites: list[Site] = []
        self.paused_turns: dict[int, list[int]] = {}  # of generators, by frame

    def role(
        self, native: FrameType, is_users: bool = False
    ) -> UserFunction | LandmarkEntry | None:
        code = native.f_code
        role = self.roles.get(id(code), _NEW)
        if role is _NEW or (is_users and not isinstance(role, UserFunction)):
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
        """The trace function of one frame.

        This runs for every line, so it does nothing more unless somebody has subscribed.
        """
        if event != "line":
            if event == "return":
                self.tracer.leave(self, arg)
            elif event == "opcode" and native.f_lasti in self.code.resize_lookups:
                keep_resize_unbound(native)
            return
        site = self.sites.get(native.f_lineno) or self._first_visit()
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


class Tracer:
    def __init__(self, run: Run, thread: Thread, codes: Codes, enter: EnterLandmark) -> None:
        self.run = run
        self.thread = thread
        self.codes = codes
        self.in_op = False  # user code that runs inside one torch call is part of that call
        self.awaits_call: Site | None = None  # whose `call_triggers` have not been tried yet
        self.function = self.on_call
        self.owner: Any = None  # what installed it, for the next one to find
        self.on_stopped: Callable[[], None] = lambda: None
        self.guarded: Callable[..., Any] = partial(run.guarded, thread)
        self._roles = codes.roles
        self._enter_landmark = enter
        self._landmarks: dict[FrameType, Callable[..., None]] = {}  # that have yet to return
        self._older: list[FrameType] = []  # the frames that were running when we started

    def start(self, root: FrameType | None) -> None:
        """Begin to follow this thread.

        `root` is a frame that is running already: the one that holds `with watch():`.
        """
        self._older = _running_frames(sys._getframe())
        if root is not None:
            self._join(root, self.codes.role(root, is_users=True))

    def _join(self, native: FrameType, code: Any) -> None:
        """Follow a frame from the middle of a statement."""
        frame = self._push(native, code)
        frame.site = frame.site_here()
        native.f_trace = frame.on_event

    def finish(self) -> None:
        for frame in reversed(self.thread.stack):
            if isinstance(frame, TracedFrame):
                frame.end_statement()

    def release(self) -> None:
        for frame in self.thread.stack:
            if getattr(frame.native.f_trace, "__self__", None) is frame:
                frame.native.f_trace = None
            frame.close()
        self.thread.stack.clear()
        self._landmarks.clear()
        self._older.clear()

    @property
    def statements(self) -> int:
        return self.thread.statements + sum(getattr(f, "count", 0) for f in self.thread.stack)

    def on_call(self, native: FrameType, event: str, arg: Any) -> Any:
        if (site := self.awaits_call) is not None:  # our mode's handler is a call too
            self.awaits_call, stack = None, self.thread.stack
            if stack and isinstance(frame := stack[-1], TracedFrame):
                if frame.statement is site.statement:
                    frame.try_triggers(site.call_triggers)
        role = self._roles.get(id(native.f_code), _NEW)
        if role is None:
            return None
        if not self.run.is_active:
            return self.on_stopped()
        try:
            if role is _NEW:
                role = self.codes.role(native)
            if isinstance(role, UserFunction):
                return None if self.in_op else self._enter(native, role).on_event
            if role is None or (self.in_op and role.mark is not Landmark.CHECKPOINT_PACK):
                return None
            leave = self.guarded(self._enter_landmark, role, native)
            return leave and self.call_on_return(native, leave)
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
        native.f_trace = None
        frame.close()
        self.thread.statements += frame.count
        while stack.pop() is not frame:
            pass
        if frame.on_return is not None:
            self.guarded(frame.on_return, result, None)

    def call_on_return(self, native: FrameType, leave: Leave) -> Any:
        native.f_trace_lines = False
        errors: list[BaseException] = []

        def on_event(native: FrameType, event: str, arg: Any) -> None:
            if event == "exception":
                errors[:] = [arg[1]]
            elif event == "return":
                native.f_trace = None
                self._landmarks.pop(native, None)
                error = errors.pop() if errors else None
                self.guarded(leave, arg, error if arg is None else None)

        self._landmarks[native] = on_event
        return on_event

    def catch_up(self, innermost: FrameType) -> None:
        """Rebuild the stack after a time with no events: a debugger's, or after an overflow."""
        running = _running_frames(innermost)
        alive, stack = set(running), self.thread.stack
        for native, on_event in reversed(list(self._landmarks.items())):
            if native in alive:
                native.f_trace = on_event
            else:
                on_event(native, "exception", (None, RuntimeError(), None))
                on_event(native, "return", None)
        known = [frame for frame in stack if isinstance(frame, TracedFrame)]
        for frame in reversed(known):
            if frame.native not in alive:
                self.leave(frame, None)
                continue
            frame.native.f_trace = frame.on_event
            if frame is stack[-1] and frame.native.f_lineno != frame.site.lineno:
                frame.on_event(frame.native, "line", None)
        followed = {*self._older, *self._landmarks, *(frame.native for frame in known)}
        for native in reversed(running):
            role = None if native in followed else self.codes.role(native)
            if isinstance(role, UserFunction):
                self._join(native, role)
            elif role is not None and role.mark is Landmark.MODULE_CALL:
                native.f_trace = self.on_call(native, "call", None)
            elif role is not None and role.mark is not Landmark.MODULE_INIT:
                self.run.gap("Tracing was off as a part of torch began, so that was not checked.")


def _running_frames(native: FrameType | None) -> list[FrameType]:
    """A frame and its callers, innermost first."""
    frames = []
    while native is not None:
        frames.append(native)
        native = native.f_back
    return frames
