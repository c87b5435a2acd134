"""The changed lines of a fix, as its card quotes them."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..model import Fix, Source
from ..source.edited import EditedSource


class Hunk(NamedTuple):
    label: str
    where: str  # such as "after line 3"
    code: str  # in backticks, or indented on lines of its own


class _Changed(NamedTuple):
    source: Source
    lineno: int  # of the first old line, or of the line above if there is none
    old: list[str]
    new: list[str]

    @property
    def is_wrapped(self) -> bool:
        return bool(self.old) and self.new[:1] != [] and _bare(self.new[1:]) == _bare(self.old)


def hunks(fix: Fix) -> list[Hunk]:
    """The new code. Lines that only move are left out, since the description names them."""
    blocks = [block for edited in fix.edited for block in _changed_in(edited)]
    removed = {line for block in blocks if not block.new for line in _bare(block.old)}
    added = {line for block in blocks for line in _bare(block.new)}
    return [
        Hunk(block.source.file_label, *part)
        for block in blocks
        if not (set(_bare(block.new)) <= removed and set(_bare(block.old)) <= added)
        for part in _parts(block)
    ]


def _changed_in(edited: EditedSource) -> Iterator[_Changed]:
    before, after = edited.source.lines, edited.lines
    for old, new in edited.changes():
        lineno = old.start + 1 if old else old.start
        yield _Changed(edited.source, lineno, [before[n] for n in old], [after[n] for n in new])


def _bare(lines: Iterable[str]) -> list[str]:
    return [line.strip() for line in lines]


def _depth(line: str) -> int:
    return len(line) - len(line.lstrip())


def _parts(block: _Changed) -> list[tuple[str, str]]:
    source, lineno, old, new = block
    span = f"line {lineno}" if len(old) == 1 else f"lines {lineno}-{lineno + len(old) - 1}"
    if not old:  # name the neighbour that is indented alike
        below = "".join(source.lines[lineno : lineno + 1])
        is_before = not lineno or (below.strip() and _depth(below) == _depth(new[0]))
        return [
            (f"before line {lineno + 1}" if is_before else f"after line {lineno}", _quoted(new))
        ]
    if not new:
        return [(f"on {span}", "delete it")]
    if _bare(old) == _bare(new):
        is_deeper = _depth(new[0]) > _depth(old[0])
        return [(f"on {span}", "indent it into the block above" if is_deeper else "unindent it")]
    if len(old) == len(new):
        return [(f"on line {number}", _quoted([line])) for number, line in enumerate(new, lineno)]
    if len(old) > 1 and block.is_wrapped:
        return [(f"around {span}", _quoted(new[:1]))]
    return [(f"on {span}", _quoted(new))]


def _quoted(lines: list[str]) -> str:
    """Lines of code as a card quotes them.

    Lines are joined only where that leaves valid Python.
    """
    bare = _bare(lines)
    if len(lines) > 2 or (len(lines) == 2 and bare[1].endswith(":")):
        block = textwrap.dedent("\n".join(lines)).split("\n")
        return "".join(f"\n    {line}" for line in block) + "\n"
    if bare[0].endswith(":"):
        return f"`{' '.join(bare)}`"
    return " and then ".join(f"`{line}`" for line in bare)
