"""Keeps `--stop-after` from leaving a rank waiting for one that has stopped."""

from __future__ import annotations

import _thread
import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any

from ..compat.distributed import shared_store

LOOK_EVERY_SECONDS = 0.25
PATIENCE_SECONDS = 20.0  # for this rank to get to its own stop, once another has


class OtherRanks:
    """Tells the other ranks of our stop, and hears of theirs, through the store that all share.

    Ranks that make the same backward passes stop at the same place. One that makes fewer may be in
    a collective that will never end, so a thread of ours ends it.
    """

    def __init__(self, end_at_once: Callable[[str], None]) -> None:
        self._end_at_once = end_at_once
        self._key = f"inplace_magic/stopped/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}"
        self._store: Any = None  # kept, since a `finally` block may destroy the process group
        self._has_heard = False
        self._is_over = threading.Event()

    @contextlib.contextmanager
    def followed(self) -> Iterator[None]:
        running, process = threading.Lock(), os.getpid()
        running.acquire()
        _thread.start_new_thread(self._follow, (running,))  # which `threading` does not list
        try:
            yield
        finally:
            self._is_over.set()
            if os.getpid() == process:
                running.acquire()  # a thread that is in torch's code as Python exits aborts it

    def tell_of_stop(self) -> None:
        self._is_over.set()
        with contextlib.suppress(RuntimeError):  # the rank that has the store has left
            if (store := shared_store()) is not None:
                store.set(self._key, "1")

    def has_one_stopped(self) -> bool:
        if (store := shared_store()) is not None:
            self._store = store
        if self._store is not None and not self._has_heard:
            with contextlib.suppress(RuntimeError):
                self._has_heard = self._store.check([self._key])
        return self._has_heard

    def _follow(self, running: threading.Lock) -> None:
        try:
            while not self._is_over.wait(LOOK_EVERY_SECONDS):
                if self.has_one_stopped() and not self._is_over.wait(PATIENCE_SECONDS):
                    self._end_at_once("Another rank had stopped, so this one was ended at once.")
        finally:
            running.release()
