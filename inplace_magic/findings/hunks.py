"""The changed lines of a fix, as its card quotes them."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..model import Fix, Source
from ..source.edited import EditedSource, Touch


class Where(NamedTuple):
    """Where new code goes, as in "after line 3"."""

    preposition: str
    first: int
    last: int = 0


class Hunk(NamedTuple):
    source: Source
    where: Where
    code: str  # in backticks, or indented on lines of its own
    lines: range  # of the user's text, that it replaces or goes before


class _Changed(NamedTuple):
    source: Source
    lineno: int  # of the first old line, or of the line above if there is none
    old: list[str]
    new: list[str]

    @property
    def is_wrapped(self) -> bool:
        return bool(self.old) and self.new[:1] != [] and _bare(self.new[1:]) == _bare(self.old)


def hunks_by_edit(fix: Fix) -> dict[tuple[str, ...], list[Hunk]]:
    """The new code, under the descriptions of the edits that make it.

    Lines that only move are left out, since their description names them.
    """
    blocks = {edited: list(_changed_in(edited)) for edited in fix.edited}
    everywhere = [block for each in blocks.values() for block in each]
    removed = {line for block in everywhere if not block.new for line in _bare(block.old)}
    added = {line for block in everywhere for line in _bare(block.new)}
    found: dict[tuple[str, ...], list[Hunk]] = {}
    for edited, each in blocks.items():
        touched = list(edited.lines_touched())
        for block in each:
            if not (set(_bare(block.new)) <= removed and set(_bare(block.old)) <= added):
                for hunk in _hunks(block):
                    found.setdefault(_makers(hunk, touched), []).append(hunk)
    for text in (edit.description for edited in fix.edited for edit, _ in edited.steps):
        if not any(text in texts for texts in found):
            found[text,] = []
    return found


def _makers(hunk: Hunk, touched: list[Touch]) -> tuple[str, ...]:
    """The descriptions of the edits on a hunk's lines, or else of the nearest."""
    distances = [(min(abs(line - own) for own in hunk.lines), text) for line, text, _ in touched]
    nearest = min(distances)[0]
    return tuple(dict.fromkeys(text for distance, text in distances if distance == nearest))


def _hunks(block: _Changed) -> Iterator[Hunk]:
    first = block.lineno if block.old else block.lineno + 1
    parts = _parts(block)
    for number, part in enumerate(parts, first):
        size = len(block.old) if len(parts) == 1 else 1
        yield Hunk(block.source, *part, range(number, number + max(size, 1)))


def _changed_in(edited: EditedSource) -> Iterator[_Changed]:
    before, after = edited.source.lines, edited.lines
    touched = list(edited.lines_touched())
    inline = {t.lineno - 1 for t in touched} - {t.lineno - 1 for t in touched if not t.is_inline}
    for change in edited.changes():
        for old, new in _apart(*change, inline):
            lineno = old.start + 1 if old else old.start
            yield _Changed(edited.source, lineno, [before[n] for n in old], [after[n] for n in new])


def _apart(old: range, new: range, inline: set[int]) -> list[tuple[range, range]]:
    """A change, with each line at its ends that only an edit of its own has changed as another."""
    if len(old) == len(new) or not (old and new):
        return [(old, new)]
    if old[0] in inline:
        return [(old[:1], new[:1]), *_apart(old[1:], new[1:], inline)]
    if old[-1] in inline:
        return [*_apart(old[:-1], new[:-1], inline), (old[-1:], new[-1:])]
    return [(old, new)]


def _bare(lines: Iterable[str]) -> list[str]:
    return [line.strip() for line in lines]


def _depth(line: str) -> int:
    return len(line) - len(line.lstrip())


def _parts(block: _Changed) -> list[tuple[Where, str]]:
    source, lineno, old, new = block
    span = Where("on", lineno, lineno + len(old) - 1)
    if not old:  # name the neighbour that is indented alike
        below = "".join(source.lines[lineno : lineno + 1])
        is_before = not lineno or (below.strip() and _depth(below) == _depth(new[0]))
        return [
            (Where("before", lineno + 1) if is_before else Where("after", lineno), _quoted(new))
        ]
    if not new:
        return [(span, "delete it")]
    if _bare(old) == _bare(new):
        is_deeper = _depth(new[0]) > _depth(old[0])
        return [(span, "indent it into the block above" if is_deeper else "unindent it")]
    if len(old) == len(new):
        return [(Where("on", number), _quoted([line])) for number, line in enumerate(new, lineno)]
    if len(old) > 1 and block.is_wrapped:
        return [(span._replace(preposition="around"), _quoted(new[:1]))]
    return [(span, _quoted(new))]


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
