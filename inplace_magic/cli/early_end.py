"""Ends a script that would train on for hours: for `--stop-after`, or to get on with `--fix`."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any, NoReturn

from ..compat.distributed import is_lost_peer, rank_and_world_size
from ..compat.landmarks import engine_call
from ..compat.nodes import in_backward
from ..compat.patches import wrapped_engine
from ..compat.shutdown import abandon_threads, end_idle_pools, lasting_threads
from ..model import Finding, Severity
from .ranks import OtherRanks

GRACE_SECONDS = 10.0  # under `--fix`, after the error. A script that ends by then is not touched
WIND_DOWN_SECONDS = 3.0  # for the threads and processes that a stopped script leaves waiting
# A backward that only builds a graph is part of a forward pass. Under `torch.func` there is no other.
MAX_GRAPH_ONLY = 1000
_WAKE = getattr(signal, "SIGURG", None)  # which is ignored by default, so a child may inherit it


class EarlyEnd:
    """Stops the script as a backward begins, with its `finally` blocks run.

    By then the optimizer has stepped after the pass before, and no file is half written.
    """

    def __init__(self, stop_after: int | None, is_for_fix: bool) -> None:
        self._stop_after = stop_after
        self._is_for_fix = is_for_fix and stop_after is None
        self._process = os.getpid()
        self._passes = self._graph_only = 0
        self._due: float | None = None
        self._stopped: set[threading.Thread] = set()
        self._other_ranks = OtherRanks(self._end_at_once)
        self._remark = ""
        self.has_stopped = False

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        with contextlib.ExitStack() as undo:
            if self._stop_after is not None or self._is_for_fix:
                undo.enter_context(wrapped_engine(self._backward))
                if _WAKE is not None:
                    undo.callback(signal.signal, _WAKE, signal.signal(_WAKE, self._on_wake))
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
        if self._is_for_fix:
            return (
                f"--fix ended the script after {self.progress()}, {GRACE_SECONDS:g} s after the "
                f"error had shown. Without --fix it runs to its end.{self._remark}"
            )
        return f"Stopped after {self.progress()}: the rest was not run.{self._remark}"

    def ending_for(self, error: BaseException) -> BaseException:
        """How the command ends, for an exception that has left the script."""
        if is_lost_peer(error) and (self.has_stopped or self._other_ranks.has_one_stopped()):
            if not self.has_stopped:
                self.has_stopped, self._remark = True, " Another rank had stopped."
            return SystemExit(0)
        return error

    def wind_down(self) -> None:
        """Wait for the stopped threads' `finally` blocks, and briefly for all that would linger."""
        while self._stopped.intersection(lasting_threads()):  # `join` is unsound after a signal
            time.sleep(0.01)
        end_idle_pools()
        deadline = time.monotonic() + WIND_DOWN_SECONDS
        while (lasting_threads() or _lasting_children()) and time.monotonic() < deadline:
            time.sleep(0.01)
        abandon_threads()
        for child in _lasting_children():
            child.terminate()

    def _backward(self, engine: Any, outputs: Any, *args: Any, **kwargs: Any) -> Any:
        if os.getpid() == self._process and not in_backward():
            self._before_backward(engine_call(outputs, args, kwargs).only_builds_graph)
        return engine(outputs, *args, **kwargs)

    def _before_backward(self, only_builds_graph: bool) -> None:
        if threading.current_thread() in self._stopped:
            if sys.exception() is None:  # else it is in a `finally` block, on the way out
                self._end_at_once(" The script caught the stop, so it was ended at once.")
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
        thread, main = threading.current_thread(), threading.main_thread()
        is_first, self.has_stopped = not self.has_stopped, True
        self._stopped.add(thread)
        if is_first:
            self._other_ranks.tell_of_stop()
            # The main thread would take this one's end for the end of training.
            if thread is not main and _WAKE is not None and main.ident is not None:
                signal.pthread_kill(main.ident, _WAKE)
        sys.exit(self._status)  # no `except Exception` catches it, and a thread ends silently

    def _on_wake(self, *_: object) -> None:
        if self.has_stopped and threading.main_thread() not in self._stopped:
            self._stop()

    def _end_at_once(self, remark: str) -> NoReturn:
        self.has_stopped, self._remark = True, remark
        os._exit(self._status)  # the job's own, which reports first

    @property
    def _status(self) -> int:
        return int(self._is_for_fix)


def _lasting_children() -> list[multiprocessing.process.BaseProcess]:
    return [child for child in multiprocessing.active_children() if not child.daemon]
