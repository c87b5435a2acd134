"""What the magic shows in the shell: the view, progress, and errors like a plain cell's."""

from __future__ import annotations

import linecache
import os
import re
import sys
import traceback
from typing import Any

from IPython.display import display

from .cells import blank_lines_at_top
from .model import Source
from .record.tracebacks import below_our_frames, hide_our_frames
from .trace import STRICT_VARIABLE, Trace


def has_frontend(shell: Any) -> bool:
    return getattr(shell, "kernel", None) is not None


def show(shell: Any, trace: Trace, view: str) -> None:
    try:
        if view == "text" or (view == "auto" and not has_frontend(shell)):
            print(trace)
        elif view == "widget":
            display(trace.widget)
        elif view != "none":
            display(trace._bundle(linked=view == "auto"), raw=True)
    except Exception:  # the cell's own result or error must still come through
        if os.environ.get(STRICT_VARIABLE):
            raise
        print(
            f"inplace_magic could not draw this trace:\n{traceback.format_exc()}", file=sys.stderr
        )


class Progress:
    """One line that rewrites itself, and is gone at the end."""

    def __init__(self, shell: Any, enabled: bool) -> None:
        self._in_notebook = has_frontend(shell)
        self.enabled = enabled
        self._handle: Any = None
        self._stream = sys.stderr
        self._width = 0

    def show(self, text: str) -> None:
        if not self.enabled:
            return
        if not self._in_notebook:
            print("\r" + text.ljust(self._width), end="", file=self._stream, flush=True)
        elif self._handle is None:
            self._handle = display({"text/plain": text}, raw=True, display_id=True)
        else:
            self._handle.update({"text/plain": text}, raw=True)
        self._width = len(text)

    def clear(self) -> None:
        if self._handle is not None:
            self._handle.update({"text/html": "", "text/plain": ""}, raw=True)
        elif self._width:
            print("\r" + " " * self._width + "\r", end="", file=self._stream, flush=True)


class CellSources:
    """The text and number of each cell, by the name of its made-up file."""

    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._watched: dict[str, Source] = {}

    def add(self, source: Source) -> None:
        self._watched[source.filename] = source

    def running_number(self) -> int:
        result = self._shell.displayhook.exec_result
        return (result and result.execution_count) or self._shell.execution_count

    def describe(self, filename: str) -> Source | None:
        if filename in self._watched:
            return self._watched[filename]
        number = getattr(self._shell.compile, "_filename_map", {}).get(filename)
        if number is None and (match := re.match(r"<ipython-input-(\d+)-", filename)):
            number = int(match[1])
        if number is None and (os.sep + "ipykernel_") not in filename:
            return None
        lines = [line.rstrip("\r\n") for line in linecache.getlines(filename)]
        history = self._shell.history_manager.input_hist_raw
        typed = history[number].splitlines() if number and number < len(history) else []
        shift = blank_lines_at_top(typed)
        label = "an earlier cell" if number is None else f"In[{number}]"
        # What was typed reads better than `get_ipython().run_line_magic(...)`.
        if len(typed) - shift <= len(lines) and any(map(str.__eq__, typed[shift:], lines)):
            return Source(filename, label, tuple(typed), shift)
        return Source(filename, label, tuple(lines))


def show_as_plain_error(shell: Any, error: BaseException) -> None:
    """When the shell comes to show `error`, leave out the frames that lead to the magic."""
    had_own = "showtraceback" in vars(shell)
    usual = shell.showtraceback
    # Holding the exception itself would keep the user's frames alive.
    identity, is_syntax = id(error), error.__traceback__ is None

    def restore(*_: Any) -> None:
        if vars(shell).get("showtraceback") is showtraceback:
            shell.showtraceback = usual
            if not had_own:
                del shell.showtraceback

    def showtraceback(*args: Any, **kwargs: Any) -> Any:
        restore()
        current = sys.exc_info()[1]
        if current is None or id(current) != identity or current.__traceback__ is None:
            return usual(*args, **kwargs)
        first = current.__traceback__  # the shell's own, which it skips
        first.tb_next = below_our_frames(first)
        hide_our_frames(current)
        if is_syntax:
            return shell.showsyntaxerror()
        return usual((type(current), current, first), *args[1:], **kwargs)

    shell.showtraceback = showtraceback
