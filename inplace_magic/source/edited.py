"""A cell or file after one or more edits, and which of its lines became which."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ..model import Source
from .edit import Edit, LineMap, Replacement


class ChangedLines(NamedTuple):
    """Lines of the old text, and the lines that stand in their place. Both count from 0."""

    old: range
    new: range


class Touch(NamedTuple):
    """One replacement, by the old line at which it starts."""

    lineno: int
    description: str  # of its edit
    is_inline: bool  # it adds no line, and takes none away


@dataclass(frozen=True)
class EditedSource:
    """A source as it ran, and what edits have made of it."""

    source: Source
    text: str
    origins: LineMap = field(compare=False)
    # Each edit, with the line map of the text that it was made on.
    steps: tuple[tuple[Edit, LineMap], ...] = field(default=(), compare=False)

    @classmethod
    def unchanged(cls, source: Source) -> EditedSource:
        return cls(source, source.text, tuple(range(len(source.lines))))

    @classmethod
    def by(cls, *edits: Edit) -> EditedSource:
        """The result of edits that were each made on one and the same text, and do not overlap."""
        changes = {change for edit in edits for change in edit.replacements}
        whole = [change for change in changes if not any(_is_part(change, c) for c in changes)]
        both, start = replace(edits[0], replacements=tuple(whole)), cls.unchanged(edits[0].source)
        steps = tuple((edit, start.origins) for edit in edits)
        return cls(start.source, both.apply(), both.line_map(), steps)

    def then(self, edit: Edit) -> EditedSource:
        """The result of one more edit, which was made on `self.text`."""
        origins = tuple(None if line is None else self.origins[line] for line in edit.line_map())
        return EditedSource(self.source, edit.apply(), origins, (*self.steps, (edit, self.origins)))

    @property
    def lines(self) -> list[str]:
        return self.text.split("\n")[:-1]

    @property
    def result(self) -> Source:
        numbers = [
            line_as_run(self.origins, n) if old is None else old + 1
            for n, old in enumerate(self.origins, 1)
        ]
        return Source(
            self.source.filename,
            self.source.cell,
            tuple(self.lines),
            numbers=tuple(map(self.source.users_line, numbers)),
        )

    def changes(self) -> Iterator[ChangedLines]:
        old = new = 0
        for number, origin in enumerate((*self.origins, len(self.source.lines))):
            if origin is not None:
                if (old, new) != (origin, number):
                    yield ChangedLines(range(old, origin), range(new, number))
                old, new = origin + 1, number + 1

    def new_lines(self) -> set[int]:
        """The lines that were changed or added, counted from 0."""
        return {line for change in self.changes() for line in change.new}

    def lines_touched(self) -> Iterator[Touch]:
        """Where in the old text each replacement starts."""
        for edit, origins in self.steps:
            for start, end, new in edit.replacements:
                lineno = edit.source.text.count("\n", 0, start) + 1
                is_inline = "\n" not in new + edit.source.text[start:end]
                old = line_as_run(origins, lineno) + (lineno > len(origins))
                yield Touch(old, edit.description, is_inline)

    def became(self, lineno: int) -> range:
        """The numbers of the lines that an old line has become. Empty if it was taken away."""
        if lineno - 1 in self.origins:
            number = self.origins.index(lineno - 1) + 1
            return range(number, number + 1)
        new = next((change.new for change in self.changes() if lineno - 1 in change.old), range(0))
        return range(new.start + 1, new.stop + 1)

    def diff(self, label: str = "") -> str:
        """A unified diff with no context. `difflib` would guess, and can show a swap the wrong way."""
        label, lines = label or self.source.file_label, self.lines
        rows = [f"--- {label}", f"+++ {label}"]
        for old, new in self.changes():
            rows.append(f"@@ -{_diff_range(old)} +{_diff_range(new)} @@")
            rows += [f"-{self.source.lines[n]}" for n in old] + [f"+{lines[n]}" for n in new]
        return "".join(f"{row}\n" for row in rows)


def line_as_run(origins: LineMap, lineno: int) -> int:
    """The number of the old line that a line is, or that it took the place of or came before."""
    index = min(lineno, len(origins)) - 1
    kept = [(number, origin) for number, origin in enumerate(origins) if origin is not None]
    number, above = max((pair for pair in kept if pair[0] <= index), default=(-1, -1))
    below = next((origin for number, origin in kept if number > index), above + 2)
    return 1 + min(above + index - number, max(below - 1, above + 1))


def _diff_range(lines: range) -> str:
    if len(lines) == 1:
        return str(lines.start + 1)
    return f"{lines.start + bool(lines)},{len(lines)}"


def _is_part(one: Replacement, other: Replacement) -> bool:
    """Whether one change adds only the last of the lines that another adds."""
    return one != other and one[:2] == other[:2] and other[2].endswith("\n" + one[2])
