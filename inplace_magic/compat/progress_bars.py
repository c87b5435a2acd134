"""What a trial needs to know of tqdm."""

from __future__ import annotations

import importlib
import io
import sys
from typing import Any


def is_progress_bar(value: object) -> bool:
    """Whether it is of one of tqdm's own classes, and so does nothing but count and draw."""
    module = sys.modules.get("tqdm.std")
    kind = type(value)
    return bool(module and issubclass(kind, module.tqdm) and kind.__module__.startswith("tqdm."))


def reduce_progress_bar(bar: Any) -> tuple[Any, ...]:
    """How to pickle a bar: as one that counts alike. Its stream or widget leads to the kernel."""
    return _unseen_bar, (bar.iterable, bar.total, bar.n, bar.disable)


def _unseen_bar(iterable: Any, total: float | None, initial: float, disable: bool) -> Any:
    tqdm = importlib.import_module("tqdm.std").tqdm
    start_no_monitor()
    return tqdm(iterable, total=total, initial=initial, disable=disable, file=io.StringIO())


def start_no_monitor() -> None:
    """Keep tqdm from starting its thread, for which a spawned worker would have to be replaced."""
    if module := sys.modules.get("tqdm.std"):
        module.tqdm.monitor_interval = 0
