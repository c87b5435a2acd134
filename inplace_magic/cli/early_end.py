"""Ends a script that would train on for hours: for `--stop-after`, or to get on with `--fix`."""

from __future__ import annotations

import _thread
import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any, NoReturn

from ..compat.distributed import is_lost_peer, rank_and_world_size
from ..compat.landmarks import engine_call
from ..compat.nodes import in_backward
from ..compat.patches import wrapped_engine
from ..compat.shutdown import abandon_threads, lasting_threads, wait_for_threads
from ..findings.wording import listed
from ..model import Finding, Severity
from .interrupts import Interrupts
from .ranks import OtherRanks
from .wind_down import lasting_children, lingers, wait_until_idle

GRACE_SECONDS = 10.0  # under `--fix`, after the error. A script that ends by then is not touched
# A backward that only builds a graph is part of a forward pass. Under `torch.func` there is no other.
MAX_GRAPH_ONLY = 1000


class EarlyEnd:
    """Stops the script as a backward begins, with its `finally` blocks run.

    By then the optimizer has stepped after the pass before, and that thread is writing no file.
    The stop is a `SystemExit`: no `except Exception` catches it, and a thread ends on it silently.
    """

    def __init__(self, stop_after: int | None, is_for_fix: bool, interrupts: Interrupts) -> None:
        self.has_stopped = False
        self._stop_after = stop_after
        self._is_for_fix = is_for_fix and stop_after is None
        self._status = int(self._is_for_fix)
        self._interrupts = interrupts
        self._process = os.getpid()
        self._passes = self._graph_only = 0
        self._due: float | None = None
        self._stopped: set[threading.Thread] = set()
        self._other_ranks = OtherRanks(self._end_at_once)
        self._remarks: list[str] = []
        self._is_over = threading.Event()  # nothing more of the script's is waited for

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        with contextlib.ExitStack() as undo:
            undo.callback(self._is_over.set)
            if self._stop_after is not None or self._is_for_fix:
                undo.enter_context(wrapped_engine(self._backward))
            if self._stop_after is not None:
                undo.enter_context(self._other_ranks.followed())
            yield

    def note(self, finding: Finding) -> None:
        """Take in an error or a warning, as it is found."""
        needs_repair = finding.severity is Severity.ERROR or finding.off_by
        if self._is_for_fix and needs_repair and self._due is None:
            self._due = time.monotonic() + GRACE_SECONDS

    def progress(self) -> str:
        count = self._passes or self._graph_only
        return f"{count:,} backward pass{'' if count == 1 else 'es'}"

    def extent(self) -> str:
        """Sentences on how far a stopped script got."""
        stop = f"Stopped after {self.progress()}, so the rest was not checked."
        if self._is_for_fix:
            stop = (
                f"--fix ended the script after {self.progress()}, {GRACE_SECONDS:g} s after the "
                "error had shown. Without --fix it runs to its end."
            )
        return " ".join([stop, *self._remarks])

    def ending_for(self, error: BaseException | None) -> BaseException | None:
        """How the command ends, given what has left the script's own code."""
        if error is None and threading.main_thread() in self._stopped:
            self._remarks.append("The script caught the stop, and ran the lines after it.")
        elif error is not None and is_lost_peer(error):
            if not self.has_stopped and self._other_ranks.has_one_stopped():
                self._remarks.append("Another rank had stopped.")
                self._begin_stop()
            if self.has_stopped:
                return SystemExit(self._status)
        return error

    def wind_down(self) -> None:
        """Wait for a stopped script's threads and child processes, but not for ever."""
        with contextlib.suppress(KeyboardInterrupt):
            while (lasting_threads() or lasting_children()) and not self._is_over.is_set():
                with contextlib.suppress(SystemExit):  # a stop, or our giving up
                    wait_for_threads()
                    threading.Event().wait(0.01)
        self._is_over.set()
        abandon_threads()
        for child in lasting_children():
            child.terminate()

    def _backward(self, engine: Any, outputs: Any, *args: Any, **kwargs: Any) -> Any:
        if os.getpid() == self._process and not in_backward():
            self._before_backward(engine_call(outputs, args, kwargs).only_builds_graph)
        return engine(outputs, *args, **kwargs)

    def _before_backward(self, only_builds_graph: bool) -> None:
        if threading.current_thread() in self._stopped:
            if sys.exception() is None:  # else it is in a `finally` block, on the way out
                self._end_at_once("The script caught the stop, so it was ended at once.")
        elif self.has_stopped or self._is_due():
            self._stop()
        elif only_builds_graph:
            self._graph_only += 1
        else:
            self._passes += 1

    def _is_due(self) -> bool:
        if self._stop_after is not None:
            has_no_pass = not self._passes and self._graph_only >= MAX_GRAPH_ONLY
            return has_no_pass or self._passes >= self._stop_after
        is_late = self._due is not None and time.monotonic() >= self._due
        return is_late and not rank_and_world_size()  # the other ranks would wait for this one

    def _stop(self) -> NoReturn:
        """Stop this thread, and the main one, which would take this one's end for training's."""
        thread, main = threading.current_thread(), threading.main_thread()
        self._stopped.add(thread)
        if not self.has_stopped:
            self._begin_stop()
            if thread is not main:
                wait_until_idle(main)
                self._interrupts.call_soon(self._stop_main_thread)
        sys.exit(self._status)

    def _stop_main_thread(self, frame: object) -> None:
        if not (threading.main_thread() in self._stopped or self._is_over.is_set()):
            self._stop()

    def _begin_stop(self) -> None:
        self.has_stopped = True
        self._other_ranks.tell_of_stop()
        _thread.start_new_thread(self._end_what_lingers, (set(lasting_threads()) - self._stopped,))

    def _end_what_lingers(self, bystanders: set[threading.Thread]) -> None:
        if not lingers(bystanders, self._is_over):
            return
        names = [t.name for t in lasting_threads()] + [child.name for child in lasting_children()]
        remark = f"It was ended without waiting for {listed(names) if names else 'its own end'}."

        def give_up(frame: object) -> None:
            if not self._is_over.is_set():
                self._is_over.set()
                self._remarks.append(remark)
                sys.exit(self._status)

        if not self._interrupts.call_soon(give_up):
            self._end_at_once(remark)

    def _end_at_once(self, remark: str) -> NoReturn:
        self.has_stopped = True
        self._remarks.append(remark)
        os._exit(self._status)  # the job's own, which reports first
