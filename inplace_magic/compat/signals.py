"""What depends on how CPython handles signals."""

from __future__ import annotations

import ctypes
import os
import signal
import traceback


def is_from_a_signal_handler(error: BaseException) -> bool:
    """Whether one of the program's handlers raised it, as one can in the middle of any code."""
    handlers = map(signal.getsignal, signal.valid_signals())
    codes = {getattr(handler, "__code__", None) for handler in handlers}
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(f.f_code in codes or f.f_code is call_handler.__code__ for f in frames)


def call_handler(handler: object, *args: object) -> None:
    """Call a signal handler of the program's, so that an error of it is known as one."""
    assert callable(handler)
    handler(*args)


def die_of(number: int) -> None:
    """Have a signal take its default action. Unlike `signal.signal`, this works on any thread.

    It returns in a container's first process, which no such signal ends.
    """
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)
    set_handler = prototype(("PyOS_setsig", ctypes.pythonapi))
    previous = set_handler(number, signal.SIG_DFL.value)
    os.kill(os.getpid(), number)
    set_handler(number, previous)
