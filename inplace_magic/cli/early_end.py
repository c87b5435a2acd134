"""Under `--fix`, ends a script that would train on for hours with a wrong gradient."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from ..compat.distributed import rank_and_world_size
from ..compat.patches import wrapped_engine
from ..trials.stop_after import StopReached

GRACE_SECONDS = 10.0  # after the error. A script that ends by then is not touched
LOOK_EVERY_SECONDS = 1.0
ENDED_EARLY = (
    f"--fix ended the script before a backward, {GRACE_SECONDS:g} s after this error had shown. "
    "Without --fix it runs to its end."
)


@contextlib.contextmanager
def ending_after(needs_repair: Callable[[], bool]) -> Iterator[None]:
    """End the script soon after it `needs_repair`.

    It raises `StopReached` only as a backward begins, when no file is half written.
    """
    owner, due, is_wrong = (os.getpid(), threading.get_ident()), time.monotonic(), False

    def run(engine: Any, *args: Any, **kwargs: Any) -> Any:
        nonlocal due, is_wrong
        is_due = time.monotonic() >= due and owner == (os.getpid(), threading.get_ident())
        if is_due and not rank_and_world_size():  # the other ranks would wait for this one
            if is_wrong:
                raise StopReached
            with contextlib.suppress(Exception):  # a fault of ours shows when the run ends
                is_wrong = needs_repair()
            due = time.monotonic() + (GRACE_SECONDS if is_wrong else LOOK_EVERY_SECONDS)
        return engine(*args, **kwargs)

    with wrapped_engine(run):
        yield
