"""Reports on SIGTERM, and then lets the signal do what it would have done."""

from __future__ import annotations

import _thread
import contextlib
import os
import signal
import socket
import time
import traceback
from collections.abc import Callable, Iterator
from signal import SIG_DFL, SIGTERM
from types import FrameType
from typing import Any

from ..compat.patches import patched
from ..compat.signals import call_handler, die_of
from .interrupts import Interrupts, is_in_recorder

# Python runs a handler only when the main thread is back from native code, which in a collective
# whose peer has died is never. After this long, another thread steps in.
PATIENCE_SECONDS = 1.0


class Sigterm:
    """Keeps our handler in front of the script's. The script sees only its own.

    It must not see ours, since a trainer calls the handler that it finds from its own.
    """

    def __init__(
        self, report: Callable[[], None], before_dying: Callable[[], None], interrupts: Interrupts
    ) -> None:
        self.has_come = False
        self._report = report
        self._interrupts = interrupts
        self._before_dying = before_dying
        self._set, self._get, self._set_wakeup = (
            signal.signal,
            signal.getsignal,
            signal.set_wakeup_fd,
        )
        self._scripts_handler: Any = signal.getsignal(SIGTERM)
        self._is_installed = False
        self._is_held = self._is_pending = False
        self._handled_at = 0.0
        self._masks: dict[int, Any] = {}  # of each thread that is in the middle of a fork

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        heard, self._wakeup = socket.socketpair()
        self._wakeup.setblocking(False)
        self._is_installed = True
        self._set_wakeup_fd(-1)
        self._signal(SIGTERM, self._scripts_handler)
        _thread.start_new_thread(self._stand_by, (heard,))  # which `threading` does not list
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=self._block, after_in_parent=self._unblock, after_in_child=self._leave_child
            )
        try:
            with (
                patched(signal, "signal", self._signal),
                patched(signal, "getsignal", self._getsignal),
                patched(signal, "set_wakeup_fd", self._set_wakeup_fd),
            ):
                yield
        finally:
            self._uninstall()

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Put the signal off until the block has ended."""
        was_held, self._is_held = self._is_held, True
        try:
            yield
        finally:
            self._is_held = was_held
            if self._is_pending and not was_held:
                self._is_pending = False
                signal.raise_signal(SIGTERM)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if not (is_in_recorder(frame) and self._interrupts.call_soon(self._handle_now)):
            self._handle_now(frame)

    def _handle_now(self, frame: FrameType | None) -> None:
        self._handled_at = time.monotonic()
        if self._is_held:
            self._is_pending = True
            return
        with self.held():
            self._report_or_die()
        if callable(self._scripts_handler):
            call_handler(self._scripts_handler, int(SIGTERM), frame)

    def _report_or_die(self) -> None:
        """Report, and end the process if the script has no handler."""
        self.has_come = True
        try:
            self._report()
        except Exception:  # a fault of ours must not keep the signal from the script
            traceback.print_exc()
        if self._scripts_handler == SIG_DFL:
            self._before_dying()
            die_of(SIGTERM)

    def _stand_by(self, heard: socket.socket) -> None:
        with heard, contextlib.suppress(OSError):
            while numbers := heard.recv(64):
                if SIGTERM in numbers:
                    came = time.monotonic()
                    time.sleep(PATIENCE_SECONDS)
                    is_stuck = self._handled_at < came - PATIENCE_SECONDS
                    if is_stuck and self._is_installed and not self._is_held:
                        self._report_or_die()

    def _signal(self, signalnum: int, handler: Any) -> Any:
        if signalnum != SIGTERM or not self._is_installed:
            return self._set(signalnum, handler)
        stands_behind = callable(handler) or handler == SIG_DFL  # an ignored one ends nothing
        if handler is not None:  # as `getsignal` gives for one that native code has set
            self._set(SIGTERM, self._handle if stands_behind else handler)
        previous, self._scripts_handler = self._scripts_handler, handler
        return previous

    def _getsignal(self, signalnum: int) -> Any:
        is_ours = signalnum == SIGTERM and self._is_installed
        return self._scripts_handler if is_ours else self._get(signalnum)

    def _set_wakeup_fd(self, descriptor: int, **options: Any) -> int:
        if not self._is_installed:
            return self._set_wakeup(descriptor, **options)
        ours = self._wakeup.fileno()
        previous = self._set_wakeup(ours if descriptor == -1 else descriptor, **options)
        return -1 if previous == ours else previous

    def _uninstall(self) -> None:
        if self._is_installed:
            self._is_installed = False
            if self._get(SIGTERM) == self._handle:
                self._set(SIGTERM, self._scripts_handler)
            if (descriptor := self._set_wakeup(-1)) != self._wakeup.fileno():
                self._set_wakeup(descriptor)
            self._wakeup.close()

    # A child that is terminated as soon as it is forked must not get our handler.
    def _block(self) -> None:
        self._masks[_thread.get_ident()] = signal.pthread_sigmask(signal.SIG_BLOCK, [SIGTERM])

    def _unblock(self) -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, self._masks.pop(_thread.get_ident()))

    def _leave_child(self) -> None:
        self._uninstall()
        self._unblock()
