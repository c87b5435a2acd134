"""A line of source as a card quotes it, with the columns of the expression that ran."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size

from ...findings.wording import printable
from ...model import Location, Source, Span

_CUT = "..."


class Excerpt(NamedTuple):
    code: str
    start: int  # in columns of the terminal
    size: int  # 0 if the expression is not known


def excerpt_of(
    location: Location, span: Span | None, sources: Mapping[str, Source], room: int
) -> Excerpt:
    """The line without its indentation, cut to `room` columns around the expression."""
    parts = _split(location, span, sources.get(location.filename))
    before, marked, after = (printable(part.replace("\t", " ")) for part in parts)
    if cell_len(before + marked + after) > room:
        before = _tail(before, max(room - cell_len(marked + after[: room // 6]), room // 4))
    code, start = before + marked + after, cell_len(before)
    if cell_len(code) > room:
        code = set_cell_size(code, room - len(_CUT)) + _CUT
    return Excerpt(code, start, min(cell_len(marked), room - start))


def _split(location: Location, span: Span | None, source: Source | None) -> tuple[str, str, str]:
    """The text before the expression, its part of this line, and the text after it."""
    lineno = location.lineno
    is_known = source is not None and 0 < lineno <= len(source.lines)
    if not (source and is_known and span and span.lineno <= lineno <= span.end_lineno):
        return "", "", location.source
    line = source.lines[lineno - 1].rstrip().encode(errors="replace")  # a span counts bytes
    indent = len(line) - len(line.lstrip())
    start = max(span.col_offset, indent) if span.lineno == lineno else indent
    end = span.end_col_offset if span.end_lineno == lineno else len(line)
    before, marked, after = (
        part.decode(errors="replace") for part in (line[indent:start], line[start:end], line[end:])
    )
    return before, marked, after


def _tail(text: str, room: int) -> str:
    if cell_len(text) <= room:
        return text
    return _CUT + set_cell_size(text[::-1], room - len(_CUT))[::-1]
