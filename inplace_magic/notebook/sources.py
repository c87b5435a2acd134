"""Finds the cell, as it was typed, behind each file name that IPython makes up."""

from __future__ import annotations

import contextlib
import linecache
import warnings
from collections.abc import Iterator
from typing import Any

from ..compat.ipython import (
    cell_number,
    is_cell_file,
    mend_cached_lines,
    naming_timed_code,
    running_number,
)
from ..model import Source
from ..source.cell_text import MAGIC, bodies, split_header, split_lines
from ..source.cells import line_map


class CellSources:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._watched: dict[str, Source] = {}
        self._by_text: dict[str, Source] = {}
        self._running: str | None = None  # as typed
        self._outer_number: int | None = None

    def begin(self, text: str) -> bool:
        """Note that a cell starts. False if it runs within another, as under `%%capture`."""
        if self._running is not None:
            self._outer_number = self.running_number()  # the shell is about to forget it
            return False
        self._running = text
        return True

    def is_outermost(self, text: str | None) -> bool:
        """Whether this is the cell that the user ran.

        `text` is None if the shell lost track of its cell, as when an `await` is cancelled.
        """
        return text is None or text == self._running

    def is_body(self, text: str) -> bool:
        """Whether a cell that ran within the outermost one was the rest of it."""
        return (self._running or "").rstrip().endswith(text.strip())

    def end(self) -> None:
        self._running = self._outer_number = None

    def running_number(self) -> int:
        return self._outer_number or running_number(self._shell)

    def header(self, options: str) -> str:
        """The running cell down to the magic's line. IPython passes on nothing above that."""
        return split_header(self._running or "")[0] or f"{MAGIC} {options}".rstrip()

    def typed(self) -> str | None:
        """The running cell to the last character, if it is one that starts with our magic."""
        return self._running if split_header(self._running or "")[0] else None

    def add(self, source: Source) -> None:
        self._watched[source.filename] = self._by_text[source.text.rstrip()] = source

    def following(self, text: str) -> contextlib.AbstractContextManager[None]:
        """Enter this while the cell runs, so that the body of its `%%time` can be described."""
        is_timed = any(line.split()[:1] == ["%%time"] for line in split_lines(text))
        return naming_timed_code(self._shell) if is_timed else contextlib.nullcontext()

    def describe(self, filename: str) -> Source | None:
        """The body of a cell magic is given as its whole cell, under that cell's file name."""
        if filename in self._watched:
            return self._watched[filename]
        if not is_cell_file(self._shell, filename):
            return None
        number = cell_number(self._shell, filename)
        cached = "".join(linecache.getlines(filename))
        for typed_number, text in self._candidates(number):
            lines = split_lines(text)
            for start in bodies(lines):
                if python := self._python_if_same(lines[start:], cached):
                    mend_cached_lines(filename, python)
                    key = "\n".join(lines).rstrip()
                    whole = Source(filename, _label(typed_number), tuple(lines))
                    if start == 0:
                        self._by_text[key] = whole
                    whole = self._by_text.get(key, whole)
                    shift, joined = line_map(lines[start:], python)
                    return Source(whole.filename, whole.cell, whole.lines, start + shift, joined)
        return Source(filename, _label(number), tuple(split_lines(cached)))

    def with_functions(self) -> dict[str, Source]:
        """The cells whose code may still be called, by the file name that this code bears."""
        names = [
            name
            for name in list(linecache.cache)
            if is_cell_file(self._shell, name)
            and any("def" in line or "lambda" in line for line in linecache.getlines(name))
        ]
        return {name: source for name in names if (source := self.describe(name))}

    def _candidates(self, number: int | None) -> Iterator[tuple[int | None, str]]:
        history = self._shell.history_manager.input_hist_raw
        # IPython 9 gives a cell within a cell the next number.
        if number:
            for each in (number, number - 1):
                if each < len(history):
                    yield each, history[each]
        if self._running is not None:
            yield number, self._running
        if self._watched:
            yield number, next(reversed(self._watched.values())).text

    def _python_if_same(self, lines: list[str], cached: str) -> str | None:
        try:
            with warnings.catch_warnings(action="ignore"):  # the shell gave them already
                python = self._shell.transform_cell("\n".join(lines) + "\n")
        except Exception:  # a cell that failed in the same way when it was run
            return None
        return python if python.rstrip().splitlines() == cached.rstrip().splitlines() else None


def _label(number: int | None) -> str:
    return "an earlier cell" if number is None else f"In[{number}]"
