"""What Python does about threads once a script's last line has run, done while we still watch."""

from __future__ import annotations

import sys
import threading
from typing import Any

_threading: Any = threading
# A thread whose innermost frame is in one of these is blocked on a lock, a queue or a pipe.
_MODULES_THAT_WAIT = ("threading", "queue", "selectors", "concurrent.futures", "multiprocessing")


def lasting_threads() -> list[threading.Thread]:
    """The other threads that Python would wait for before it exits."""
    return [t for t in threading.enumerate() if not (t.daemon or t is threading.main_thread())]


def is_waiting(thread: threading.Thread) -> bool:
    """Whether a thread waits for another, or has ended."""
    frame = sys._current_frames().get(thread.ident or 0)
    module = frame and f"{frame.f_globals.get('__name__')}."
    return not module or module.startswith(tuple(f"{name}." for name in _MODULES_THAT_WAIT))


def wait_for_threads() -> None:
    """Wait as Python does. Unlike a plain `join`, it ends idle pools and the main thread first."""
    _threading._shutdown()
    while lasting_threads():  # on 3.11, a `join` that a signal has broken into marks one as ended
        threading.Event().wait(0.01)


def abandon_threads() -> None:
    """Let Python exit without waiting for any thread, as if all were daemons."""
    _threading._shutdown = lambda: None
