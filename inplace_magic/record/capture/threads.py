"""Puts a tracer and a mode on the watching thread and on each new one, and takes them off."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import Any, NamedTuple

from ...compat.frames import running_frames, thread_of
from ...compat.landmarks import Landmark, LandmarkEntry
from ...compat.modes import active_modes, allow_backward_threads, insert_mode, remove_mode
from ...compat.other_tracers import debugger_of
from ..program.frames import Frame
from ..state.run import Run
from ..state.thread import Thread
from .adapters import Adapter, Mode, follow_new_threads, forget_other_threads
from .calls import Calls
from .debuggers import Debuggers
from .mode import DISPLACED
from .regions import Regions
from .tracer import Codes, Leave, Tracer

_OF_THREADS = {Landmark.THREAD_START, Landmark.TASK_SUBMIT, Landmark.TASK_RUN}
_DEBUGGER = Landmark.DEBUGGER
_OLDER_THREAD = (
    "Could not see into a thread that was started before watching began. "
    "Start it, or make its pool, in the watched code."
)
_LOST_MODE = (
    "An interrupt or a signal's handler broke into the watching, and what ran after that was not "
    "checked."
)
_NESTED = "Part of the run was watched by another watch(), and is not in this trace."
_watching = threading.local()  # `watcher` is the one that gets this thread's events


HandOver = Callable[[list[Frame], Landmark, int], Leave | None]


class _Displaced(NamedTuple):
    tracing: Any  # as the tracer's `take_over` gave it
    allows_backward_threads: bool
    watcher: ThreadWatcher | None  # of another run, which waits for ours


class ThreadWatcher:
    """The tracer and the mode of one thread."""

    def __init__(
        self, run: Run, codes: Codes, calls: Calls, regions: Regions, hand_over: HandOver
    ) -> None:
        self.run = run
        self.thread = Thread()
        self._regions = regions
        self._hand_over = hand_over
        self.enter_known_module = partial(regions.owners.enter_known, self.thread)
        self.tracer = Adapter(run, self.thread, codes, self)
        self.mode = Mode(self.tracer, calls)
        self._debuggers = self.thread.debuggers = Debuggers(self.mode)
        self._successor: ThreadWatcher | None = None
        self._root: tuple[FrameType, Any] | None = None
        run.threads.append(self.thread)

    def enter(self, entry: LandmarkEntry, native: FrameType) -> Leave | None:
        stack = self.thread.stack
        if entry.mark in _OF_THREADS:
            return self._hand_over(stack, entry.mark, id(entry.read(native)))
        if entry.mark is _DEBUGGER:
            self._debuggers.adopt(debugger := entry.read(native))
            self._debuggers.share_events(debugger)
        elif stack:
            return self._regions.enter(self.mode, entry, native)
        return None

    def install(self, root: FrameType | None = None) -> None:
        other, _watching.watcher = getattr(_watching, "watcher", None), self
        if other is not None:
            other.run.gap(_NESTED)
            other._successor = self
            remove_mode(other.mode)
        self._root = root and (root, self.tracer.follower_of(root))
        self.tracer.guarded(self.tracer.start, root)
        # On a device's own thread, backward would have no tracer and other sequence numbers.
        allowed = allow_backward_threads(False)
        insert_mode(self.mode)
        self._displaced = _Displaced(self.tracer.take_over(), allowed, other)
        if debugger := debugger_of(sys.gettrace()):  # from Python 3.12, it steps on into the run
            self._debuggers.adopt(debugger)

    def uninstall(self) -> None:
        remove_mode(self.mode)
        self._debuggers.release(program_goes_on=self._root is not None)
        displaced, successor = self._displaced, self._successor
        if self._root is not None:
            self.tracer.follow(*self._root)
            self._root = None
        if successor is not None:  # two tasks' blocks overlapped, and the earlier ends first
            successor._displaced = displaced
        else:
            self.tracer.hand_back(displaced.tracing)
            allow_backward_threads(displaced.allows_backward_threads)
            _watching.watcher = displaced.watcher
        if displaced.watcher is not None:
            displaced.watcher._successor = successor
            if successor is None and displaced.watcher.run.is_active:
                insert_mode(displaced.watcher.mode)

    @property
    def is_displaced(self) -> bool:
        return self._successor is None and self.tracer.is_displaced

    @property
    def has_lost_mode(self) -> bool:
        """Whether an exception has landed between our taking the mode off and putting it back."""
        is_ours = self.run.is_active and self._successor is None
        return is_ours and not self.tracer.in_op and self.mode not in active_modes()


class Threads:
    def __init__(self, run: Run, calls: Calls, regions: Regions) -> None:
        self._run = run
        self._calls = calls
        self._regions = regions
        self._codes = Codes(run)
        self._watchers: list[ThreadWatcher] = []
        self._origins: dict[int, Frame] = {}  # the line that set each thread or task going, by id
        self._tasks: set[int] = set()  # that were submitted, and have not been seen to run
        self._has_seen_a_task = False

    @property
    def statements(self) -> int:
        return sum(watcher.tracer.statements for watcher in self._watchers)

    def _new_watcher(self) -> ThreadWatcher:
        watcher = ThreadWatcher(self._run, self._codes, self._calls, self._regions, self._hand_over)
        self._watchers.append(watcher)
        return watcher

    def start(self, root: FrameType | None) -> None:
        for ident, native in sys._current_frames().items():
            if ident != threading.get_ident() and self._runs_user_code(native):
                self._run.gap(_OLDER_THREAD)
        self._leave_new_threads = follow_new_threads(self._on_new_thread)
        self._new_watcher().install(root)

    def _runs_user_code(self, native: FrameType | None) -> bool:
        return any(map(self._run.user_code.has, running_frames(native)))

    def uninstall(self, was_interrupted: bool) -> None:
        """Stop following the thread that started the run, if this is it."""
        watcher = self._watchers[0]
        if threading.get_ident() == watcher.thread.ident:  # and not one that calls `os._exit`
            if watcher.is_displaced and not was_interrupted:
                self._run.gap(DISPLACED)
            if watcher.has_lost_mode and not was_interrupted:
                self._run.gap(_LOST_MODE)
            watcher.uninstall()
        is_only_queued = was_interrupted and self._has_seen_a_task
        if self._tasks and not is_only_queued:
            self._run.gap(_OLDER_THREAD)
        self._leave_new_threads()

    def finish(self) -> None:
        """End the statements that are still running."""
        for watcher in reversed(self._watchers):
            watcher.tracer.guarded(watcher.tracer.finish)
        self._run.switch_to(self._watchers[0].thread)

    def release(self) -> None:
        for watcher in self._watchers:
            for backward in watcher.thread.backwards:
                backward.remove_hooks()
            watcher.tracer.release()
            watcher.mode.callers.clear()
        self._codes.release()
        self._origins.clear()

    def _on_new_thread(self, outermost: FrameType) -> Tracer | None:
        if not self._run.is_active:
            return None
        watcher = self._new_watcher()
        if origin := self._origins.pop(id(thread_of(outermost)), None):
            watcher.thread.stack.append(origin)

        def on_last_event(native: FrameType, event: str, arg: Any) -> None:
            if event == "return":
                self._leave_thread(watcher)

        def on_stopped() -> None:
            if watcher.mode in active_modes():  # else it is in the middle of a torch call
                watcher.uninstall()

        watcher.tracer.on_stopped = on_stopped
        watcher.install()
        watcher.tracer.follow(outermost, on_last_event)
        return watcher.tracer

    def _leave_thread(self, watcher: ThreadWatcher) -> None:
        if getattr(_watching, "watcher", None) is watcher:
            watcher.uninstall()  # a mode that is left on a dying thread can hang Python's exit
        with self._run.lock:
            self._watchers[0].thread.statements += watcher.tracer.statements
            watcher.tracer.release()
            self._watchers.remove(watcher)
            self._run.threads.remove(watcher.thread)

    def _hand_over(self, stack: list[Frame], mark: Landmark, key: int) -> Leave | None:
        """Note the line that starts a thread or task, or begin a task's stack with it.

        Another thread's work counts as called from the line that set it going.
        """
        if mark is not Landmark.TASK_RUN:
            if stack:
                self._origins[key] = stack[-1].stand_in()
                if mark is Landmark.TASK_SUBMIT:
                    self._tasks.add(key)
            return None
        if key not in self._origins:
            return None
        self._tasks.discard(key)
        self._has_seen_a_task = True
        stack.append(self._origins.pop(key))
        return lambda result, error: stack.__delitem__(slice(-1, None))


def _stop_in_child() -> None:
    """Stop watching in a forked process.

    A forked DataLoader worker inherits the tracer and the mode.
    """
    forget_other_threads()
    while (watcher := getattr(_watching, "watcher", None)) is not None:
        watcher.run.is_active = False
        watcher.run.lock = threading.RLock()  # a thread that is gone may have held it
        watcher.uninstall()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_stop_in_child)
