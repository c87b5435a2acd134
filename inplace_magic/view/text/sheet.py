"""Rows of text, laid out for a terminal. Whatever is put on one stays text."""

from __future__ import annotations

import io
import re
import shutil
from typing import IO

from rich.cells import cell_len
from rich.console import Console
from rich.segment import Segments
from rich.text import Text

from ...findings.wording import printable

UNLIMITED = 100_000
MIN_ROOM = 20  # columns, that a row's text gets however narrow the terminal is
_CODE = re.compile(r"`[^`]+`")
_GLUE = "\ue000"  # a space at which no row is broken. `printable` leaves none of these in a text


class Sheet:
    """Rows that fit the terminal's width, or `COLUMNS`. `str()` gives them.

    They have colour only if they are for a `stream` that is a terminal. With no stream, terminal
    or `COLUMNS`, they are not broken, since a log is searched and a notebook wraps them itself.
    """

    def __init__(self, stream: IO[str] | None = None, width: int | None = None) -> None:
        if stream is None and width is None:
            width = shutil.get_terminal_size((UNLIMITED, 0)).columns
        # With no height, rich takes a dumb terminal to be 80 wide, whatever `COLUMNS` says.
        self._console = console = Console(
            file=stream or io.StringIO(), width=width, height=25, force_jupyter=False
        )
        self._has_colour = stream is not None and not (console.no_color or console.legacy_windows)
        self._rows: list[Text] = []

    def room_after(self, lead: Text | str) -> int:
        """The columns that are left for a row's text."""
        return max(self._console.width - cell_len(str(lead)), MIN_ROOM)

    def prose(
        self, text: str, lead: Text | str = "", style: str = "", hang: int | None = None
    ) -> None:
        """Add a paragraph after a `lead`. Its later rows are indented by `hang`, or as the first.

        Code in backticks is kept on one row, if it fits on one.
        """
        indent = " " * (cell_len(str(lead)) if hang is None else hang)
        room = self.room_after(indent)

        def glued(code: re.Match[str]) -> str:
            return code[0].replace(" ", _GLUE) if cell_len(code[0]) < room else code[0]

        # What a lead has beyond the indentation is wrapped as the paragraph's first words.
        whole_lead = Text.assemble(lead)
        lead = whole_lead[: len(indent)]
        words = Text.assemble(whole_lead[len(indent) :], (_CODE.sub(glued, printable(text)), style))
        for row in words.wrap(self._console, room, overflow="fold"):
            row.plain = row.plain.replace(_GLUE, " ")
            self._add(lead, row)
            lead = indent

    def whole(self, text: str, lead: Text | str = "", style: str = "") -> None:
        """Add a row that is never broken: a place to click, or code to copy."""
        self._add(lead, Text(printable(text, but="\t"), style))

    def _add(self, lead: Text | str, text: Text) -> None:
        row = Text.assemble(lead, text)
        row.rstrip()
        self._rows.append(row)

    def blank(self) -> None:
        """End a paragraph."""
        if self._rows and self._rows[-1]:
            self._rows.append(Text())

    def __str__(self) -> str:
        text = Text("\n").join(self._rows)
        text.rstrip()
        if not self._has_colour:
            return text.plain
        with self._console.capture() as capture:
            # As segments, since printing a text would expand the tabs of a diff.
            self._console.print(Segments(text.render(self._console)), end="", crop=False)
        return capture.get()
