"""What Python does about threads once a script's last line has run, done while we still watch."""

from __future__ import annotations

import threading
from typing import Any

_threading: Any = threading


def lasting_threads() -> list[threading.Thread]:
    """The other threads that Python would wait for before it exits."""
    return [t for t in threading.enumerate() if not (t.daemon or t is threading.main_thread())]


def wait_for_threads() -> None:
    """Wait as Python does. Unlike a plain `join`, it ends idle pools and the main thread first."""
    _threading._shutdown()


def end_idle_pools() -> None:
    """Have each executor of `concurrent.futures` finish its tasks, and end its workers."""
    while _threading._threading_atexits:
        _threading._threading_atexits.pop()()


def abandon_threads() -> None:
    """Let Python exit without waiting for any thread, as if all were daemons."""
    _threading._shutdown = lambda: None
