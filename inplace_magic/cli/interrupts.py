"""Breaks into the main thread as a signal does, but never in the middle of the recorder's work."""

from __future__ import annotations

import _thread
import contextlib
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from types import FrameType

from ..compat.frames import running_frames
from ..compat.modes import DISPATCHER_CODE
from ..record.program.user_code import PACKAGE_DIR, RELAY_NAME, is_user_frame

RETRY_SECONDS = 0.001
MAX_RETRIES = 500
_RECORDER_DIR = os.path.join(PACKAGE_DIR, "record", "")
_WAKE = getattr(signal, "SIGURG", None)  # which is ignored by default, so a child may inherit it

Action = Callable[[FrameType | None], None]


def is_in_recorder(frame: FrameType | None) -> bool:
    """Whether the recorder is at work there, so that an exception would leave it half done."""
    for each in running_frames(frame):
        # torch's dispatcher takes our mode off the stack, and puts it back.
        if each.f_code.co_filename.startswith(_RECORDER_DIR) or each.f_code is DISPATCHER_CODE:
            return True
        if each.f_code.co_name == RELAY_NAME or is_user_frame(each):
            break
    return False


class Interrupts:
    """Has the main thread run actions, which may raise, also while it sleeps or waits."""

    def __init__(self) -> None:
        self._pending: deque[Action] = deque()
        self._retries = 0

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        with contextlib.ExitStack() as undo:
            if _WAKE is not None:
                undo.callback(signal.signal, _WAKE, signal.signal(_WAKE, self._on_wake))
            yield

    def call_soon(self, action: Action) -> bool:
        """Have the main thread call this with its frame. False if it cannot, as on Windows."""
        if _WAKE is None or signal.getsignal(_WAKE) != self._on_wake:
            return False
        self._pending.append(action)
        if threading.get_ident() == threading.main_thread().ident:
            _thread.start_new_thread(_wake, (RETRY_SECONDS,))
        else:
            _wake(0)
        return True

    def _on_wake(self, number: int, frame: FrameType | None) -> None:
        if self._pending and self._retries < MAX_RETRIES and is_in_recorder(frame):
            self._retries += 1
            _thread.start_new_thread(_wake, (RETRY_SECONDS,))
            return
        self._retries = 0
        while self._pending:
            self._pending.popleft()(frame)


def _wake(after: float) -> None:
    time.sleep(after)
    main = threading.main_thread().ident
    assert main is not None and _WAKE is not None
    signal.pthread_kill(main, _WAKE)
