"""The `autograd_watch` marker."""

from __future__ import annotations

from typing import Any

import pytest

MARKER = "autograd_watch"


def read_marker(item: pytest.Item) -> tuple[bool, Any]:
    """Whether to watch a test, and the kinds that it accepts."""

    def autograd_watch(enabled: bool = True, *, ignore: Any = ()) -> tuple[bool, Any]:
        if not isinstance(enabled, bool):
            raise ValueError(f"the marker takes True or False, not {enabled!r}")
        return enabled, ignore

    if marker := item.get_closest_marker(MARKER):
        return autograd_watch(*marker.args, **marker.kwargs)
    return item.config.option.autograd_watch, ()


def asks_to_be_watched(item: pytest.Item) -> bool:
    """Whether a test needs the watcher, which is also what reports a bad marker."""
    try:
        return read_marker(item)[0]
    except (TypeError, ValueError):
        return True
