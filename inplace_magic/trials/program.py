"""What a trial runs, and how it says that it could not."""

from __future__ import annotations

import re
from typing import Any, NamedTuple, Protocol

from ..model import Source

MAX_TEXT = 160
_COLOUR = re.compile(r"\x1b\[[\d;]*m")


class EarlierCell(NamedTuple):
    label: str
    names: set[str]  # that it makes


class Program(Protocol):
    """A cell or a script. Unpickling it in a spawned worker gives it empty variables there."""

    @property
    def source(self) -> Source: ...

    @property
    def variables(self) -> dict[str, Any]: ...

    @property
    def other_cells(self) -> dict[str, Source]:
        """The earlier cells that define functions, by the file name that their code bears."""

    def run(self) -> Any:
        """Gives the value that the user would be shown."""

    def edited(self, text: str) -> Program:
        """The same program with another text, under the same file name and variables."""

    def fall_silent(self) -> None:
        """In a trial's process, cut whatever leads to the user's screen other than a stream."""

    def cell_that_made(self, name: str) -> EarlierCell | None:
        """The cell to rerun, to have a variable anew."""


class TrialError(Exception):
    """A trial could not run. Its text is the reason that the user sees."""


def headline(error: BaseException) -> str:
    """An error in one line of plain text. torch colours some of its messages."""
    text = _COLOUR.sub("", str(error).partition("\n")[0])
    return f"{type(error).__name__}: {text[:MAX_TEXT]}{'…' * (len(text) > MAX_TEXT)}".rstrip(".: ")
