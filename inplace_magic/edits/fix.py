"""From edited texts to a `Fix`, and from a `Fix` to the lines that a card quotes."""

from __future__ import annotations

import difflib
import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ..model import Fix, Source
from ..source.cell_text import split_header
from .document import Edit, Replacement

_HUNK = re.compile(r"@@ -(\d+)(?:,(\d+))? \+\d+(?:,(\d+))? @@")


class Hunk(NamedTuple):
    label: str
    where: str  # such as "after line 3"
    code: str  # in backticks, or indented on lines of its own


def fix_of(
    texts: Mapping[Source, str], edits: Sequence[Edit], main_file: str | None, reason: str
) -> Fix:
    """An unverified fix. `texts` holds each source as it ran, and what `edits` made of it."""
    diff, sources, cell = "", {}, ""
    for source, text in texts.items():
        old = [line + "\n" for line in source.lines]
        new = [line + "\n" for line in text.split("\n")[:-1]]
        for edit in edits:
            for number in edit.lines_moved_away() if edit.source == source else ():
                old[number] = "\0" + old[number]  # or a swap could show as a move of the other line
        label = source.file_label
        diff += "".join(difflib.unified_diff(old, new, label, label, n=0)).replace("\0", "")
        body = sources[source.cell or source.filename] = split_header(text)[1]
        cell = body if source.filename == main_file or not cell else cell
    first, *rest = dict.fromkeys(edit.description for edit in edits)
    description = first + "".join(f"; {text[0].lower()}{text[1:]}" for text in rest)
    changes = " ".join(dict.fromkeys(edit.changes for edit in edits if edit.changes))
    reason = f"{reason} {changes}".strip()
    return Fix(description, diff, cell, False, reason, sources=sources, texts=dict(texts))


def proposal_of(edits: Sequence[Edit], main_file: str | None) -> Fix:
    """Edits that were each made on the source as it ran, and do not overlap."""
    texts = {}
    for source in dict.fromkeys(edit.source for edit in edits):
        changes = {r for edit in edits if edit.source == source for r in edit.replacements}
        # One edit may add the last of the lines that another adds.
        whole = [r for r in changes if not any(_is_part(r, other) for other in changes)]
        texts[source] = Edit("", source, tuple(whole)).apply()
    return fix_of(texts, edits, main_file, "Not run. `--fix` would check it.")


def _is_part(one: Replacement, other: Replacement) -> bool:
    return one != other and one[:2] == other[:2] and other[2].endswith("\n" + one[2])


class _Block(NamedTuple):
    label: str
    lineno: int
    old: list[str]
    new: list[str]

    @property
    def is_wrapped(self) -> bool:
        return bool(self.old) and self.new[:1] != [] and _bare(self.new[1:]) == _bare(self.old)


def _blocks(diff: str) -> list[_Block]:
    lines, label = iter(diff.split("\n")), ""
    blocks: list[_Block] = []
    for line in lines:
        if line.startswith("+++ "):
            label = line[4:]
        elif match := _HUNK.match(line):
            old = [next(lines)[1:] for _ in range(int(match[2] or 1))]
            new = [next(lines)[1:] for _ in range(int(match[3] or 1))]
            last = blocks[-1] if blocks and blocks[-1].label == label else None
            if last and last.is_wrapped and _bare(old) == _bare(new):  # below a comment or a gap
                gap = [""] * (int(match[1]) - last.lineno - len(last.old))
                blocks[-1] = last._replace(old=last.old + gap + old, new=last.new + gap + new)
            else:
                blocks.append(_Block(label, int(match[1]), old, new))
    return blocks


def hunks(fix: Fix) -> list[Hunk]:
    """The new code. Lines that only move are left out, since the description names them."""
    blocks = _blocks(fix.diff)
    removed = {line for block in blocks if not block.new for line in _bare(block.old)}
    added = {line for block in blocks for line in _bare(block.new)}
    sources = {source.file_label: source.lines for source in fix.texts}
    return [
        Hunk(block.label, *part)
        for block in blocks
        if not (set(_bare(block.new)) <= removed and set(_bare(block.old)) <= added)
        for part in _parts(block, sources.get(block.label, ()))
    ]


def _bare(lines: Iterable[str]) -> list[str]:
    return [line.strip() for line in lines]


def _depth(line: str) -> int:
    return len(line) - len(line.lstrip())


def _parts(block: _Block, source: Sequence[str]) -> list[tuple[str, str]]:
    _, lineno, old, new = block
    span = f"line {lineno}" if len(old) == 1 else f"lines {lineno}-{lineno + len(old) - 1}"
    if not old:  # name the neighbour that is indented alike
        below = "".join(source[lineno : lineno + 1])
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
    """Lines are joined only where that leaves valid Python."""
    bare = _bare(lines)
    if len(lines) > 2 or (len(lines) == 2 and bare[1].endswith(":")):
        block = textwrap.dedent("\n".join(lines)).split("\n")
        return "".join(f"\n    {line}" for line in block) + "\n"
    if bare[0].endswith(":"):
        return f"`{' '.join(bare)}`"
    return " and then ".join(f"`{line}`" for line in bare)
