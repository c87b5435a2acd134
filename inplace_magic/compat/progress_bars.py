"""What we know of progress bars: tqdm's, and those of rich."""

from __future__ import annotations

import contextlib
import importlib
import io
import sys
from collections.abc import Iterator
from typing import IO, Any


@contextlib.contextmanager
def clear_of_bars(stream: IO[str]) -> Iterator[IO[str]]:
    """Where to write whole lines that are meant for `stream`, so that they tear no bar on it."""
    tqdm = sys.modules.get("tqdm.std")
    if getattr(sys.stderr, "rich_proxied_file", None) is stream:
        yield sys.stderr  # a live display stands in for it, and prints above itself
    elif tqdm is not None and hasattr(tqdm, "tqdm"):
        # Its lock may be held by a thread that waits for ours.
        with tqdm.tqdm.external_write_mode(stream, nolock=True):
            yield stream
    else:
        yield stream


def close_bars(stream: IO[str]) -> None:
    """Close the tqdm bars that a program has left open on a stream, as its exit would later."""
    if (tqdm := sys.modules.get("tqdm.std")) is not None:
        for bar in list(tqdm.tqdm._instances):
            if is_progress_bar(bar) and getattr(bar, "fp", None) == stream:
                bar.close()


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
