"""Tells when a stopped script has done its cleaning up, and what is left would linger for ever."""

from __future__ import annotations

import multiprocessing
import threading
import time
from collections.abc import Collection
from multiprocessing.process import BaseProcess

from ..compat.shutdown import is_waiting, lasting_threads

IDLE_SECONDS = 2.0  # for threads that only wait for one another
BUSY_SECONDS = 10.0  # for those that go on with other work, and for child processes
LOOK_EVERY_SECONDS = 0.02


def lasting_children() -> list[BaseProcess]:
    """The processes that Python would wait for before it exits."""
    return [child for child in multiprocessing.active_children() if not child.daemon]


def wait_until_idle(thread: threading.Thread) -> None:
    """Give a thread time to finish what it is doing, such as writing a file."""
    deadline = time.monotonic() + BUSY_SECONDS
    while not is_waiting(thread) and time.monotonic() < deadline:
        time.sleep(LOOK_EVERY_SECONDS)


def lingers(bystanders: Collection[threading.Thread], is_over: threading.Event) -> bool:
    """Wait until the script `is_over`, or until it is clear that it will not be, which gives True.

    `bystanders` were running at the stop, and know nothing of it. Any other thread is in a `finally`
    block, or was started by one, and has all the time that it needs for its work.
    """
    cleaned_at = worked_at = time.monotonic()
    while not is_over.wait(LOOK_EVERY_SECONDS):
        now = time.monotonic()
        busy = [t for t in (threading.main_thread(), *lasting_threads()) if not is_waiting(t)]
        if any(thread not in bystanders for thread in busy):
            cleaned_at = now
        if busy or lasting_children():
            worked_at = now
        if now - worked_at > IDLE_SECONDS or now - cleaned_at > BUSY_SECONDS:
            return True
    return False
