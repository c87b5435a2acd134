"""How a run's report names files, lines and limits, which depends on the door that began it."""

from __future__ import annotations

import contextlib
import os
from dataclasses import dataclass, field

from .model import Location, Source
from .settings import flag_of


def _working_folder() -> str | None:
    try:
        return os.getcwd()
    except FileNotFoundError:
        return None


@dataclass(frozen=True)
class Naming:
    """The names that a run's reader can act on: a place to click, or a limit to raise."""

    folder: str | None = field(default_factory=_working_folder)  # before the program can change it
    is_notebook: bool = False  # nothing can be clicked, so a sentence gives only a file's name
    has_flags: bool = False  # the limits are options of the command

    def path(self, filename: str) -> str:
        """A file's path from the working folder, or from the root if that is shorter."""
        if self.folder is not None and os.path.isabs(filename):
            with contextlib.suppress(ValueError):  # it is on another drive
                return min(os.path.relpath(filename, self.folder), filename, key=len)
        return filename

    def is_by_path(self, home: Location | Source) -> bool:
        return home.cell is None and not self.is_notebook

    def file(self, home: Location | Source) -> str:
        """A cell or a file, in a sentence."""
        return self.path(home.filename) if self.is_by_path(home) else home.file_label

    def lines(self, home: Location | Source, first: int, last: int = 0) -> str:
        """Lines of a cell or a file, in a sentence: "train.py:4", or "line 4 of In[2]"."""
        if self.is_by_path(home):
            return f"{self.file(home)}:{first}" + (f"-{last}" if last > first else "")
        return f"{numbered(first, last)} of {self.file(home)}"

    def line(self, location: Location) -> str:
        return self.lines(location, location.lineno)

    def place(self, location: Location) -> str:
        """A line on a row of its own, where a file is always `path:line`."""
        if location.cell is None:
            return f"{self.path(location.filename)}:{location.lineno}"
        return self.line(location)

    def setting(self, name: str) -> str:
        return flag_of(name) if self.has_flags else name


def numbered(first: int, last: int = 0) -> str:
    """Lines, where it is clear what they are lines of."""
    return f"line {first}" if last in (0, first) else f"lines {first}-{last}"
