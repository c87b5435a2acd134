"""A cell's text: its lines, and where the magics at its top end."""

from __future__ import annotations

import re
from collections.abc import Iterator

MAGIC = "%%autograd_watch"


def split_lines(text: str) -> list[str]:
    """A text's lines as Python counts them. `str.splitlines` also splits at U+2028 and form feeds."""
    return re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff")).removesuffix("\n").split("\n")


def bodies(lines: list[str]) -> Iterator[int]:
    """Where the cell starts, and then the body of each cell magic that is stacked at its top."""
    yield 0
    for number, line in enumerate(lines, 1):
        if line.lstrip().startswith("%%"):
            yield number
        elif line.strip():
            return


def split_header(text: str) -> tuple[str, str]:
    """A cell down to our magic's line, and the rest. With no such line, the first is empty."""
    lines = split_lines(text)
    for start in bodies(lines):
        if start and lines[start - 1].split()[0] == MAGIC:
            return "\n".join(lines[:start]), "".join(line + "\n" for line in lines[start:])
    return "", text
