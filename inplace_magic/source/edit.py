"""An edit: exact ranges of one text, and what replaces them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

from ..model import Source

Replacement = tuple[int, int, str]  # a range of the text, and its new code
# For each line of a new text, the index of the old line that it is. None for a new or changed line.
LineMap = tuple[int | None, ...]


class Check(Enum):
    """What must stay as it was for an edit to count as a repair."""

    EVERYTHING = auto()
    LOSSES_AND_GRADIENTS = auto()  # a variable that was overwritten by accident may differ
    FIRST_LOSS = auto()  # gradients change on purpose, and so does whatever follows from them
    NOTHING = auto()  # the values were the fault


class FlagBuiltOff(NamedTuple):
    """The live side of an edit that makes a call build its module with `inplace=False`."""

    call: tuple[int, int]  # its range in the text


class FlagSetOff(NamedTuple):
    """The live side of an edit that adds lines which set `inplace = False`."""

    statement: tuple[int, int]  # the range of the one that they go before
    module: str  # as code
    class_name: str | None = None  # if it is each module of this class inside that one


class OwnMemory(NamedTuple):
    """The live side of an edit that makes an `__init__` clone an attribute's tensor."""

    offset: int  # in the text, inside that `__init__`
    attribute: str


@dataclass(frozen=True, slots=True)
class Edit:
    """A change to one cell or file, with what a card and a trial need to know of it."""

    description: str
    source: Source
    replacements: tuple[Replacement, ...]
    check: Check = Check.EVERYTHING
    changes: str = ""  # what it changes on purpose
    leaves: str = ""  # a doubtful effect of the write that it does not remove
    spares: frozenset[str] = frozenset()  # the variables that it keeps the write from
    meaning: str = ""  # set where a line can be read in two ways, so that its card shows both
    is_guess: bool = False  # worth a trial, but not worth suggesting without one
    is_last_resort: bool = False  # worth a trial only if nothing else works
    rebinds: bool = False  # the written name moves on to a new tensor
    rebinds_local: bool = False  # in a function, so no variable that outlives it need show that
    loses_write: bool = False  # and nothing reads that name
    moves_lines: bool = False  # the description says it all, with no need to quote code
    copies_save: bool = False  # it cures one op that saved the tensor, and no other
    is_vetted: bool = False  # the run showed that no other holder of the tensor would miss it
    live: FlagBuiltOff | FlagSetOff | OwnMemory | None = None  # what it means for live objects

    def apply(self) -> str:
        return replaced(self.source.text, self.replacements)

    def new_starts(self) -> Iterator[tuple[Replacement, int]]:
        """Each replacement in order, with where its code starts in the new text."""
        shift = 0
        for change in sorted(self.replacements, key=_position):
            start, end, new = change
            yield change, start + shift
            shift += len(new) - (end - start)

    def line_map(self) -> LineMap:
        """Where each line of the new text comes from."""
        text, old = self.source.text, self.source.lines
        origins: list[int | None] = []
        done = 0
        for first, last, changes in _by_lines(text, self.replacements):
            origins += range(done, first)
            offset = sum(len(line) + 1 for line in old[:first])
            before = "".join(f"{line}\n" for line in old[first:last])
            after = replaced(before, changes, offset).split("\n")[:-1]
            origins += _origins(old[first:last], after, first)
            done = min(last, len(old))
        return (*origins, *range(done, len(old)))


def _position(change: Replacement) -> tuple[int, int, bool, int, str]:
    """A key that puts replacements in the order of the text.

    At one place, the end of an inner block comes first, then new lines, then new words.
    """
    start, end, new = change
    return start, end, not new.endswith("\n"), len(new.lstrip()) - len(new), new


def replaced(text: str, changes: Iterable[Replacement], offset: int = 0) -> str:
    """The text with the changes made. `offset` is where it starts in the text that they are for."""
    for start, end, new in sorted(changes, key=_position, reverse=True):
        text = text[: start - offset] + new + text[end - offset :]
    return text


def _by_lines(
    text: str, changes: Iterable[Replacement]
) -> list[tuple[int, int, list[Replacement]]]:
    """The changes in groups that share no line, each with its range of lines."""
    groups: list[tuple[int, int, list[Replacement]]] = []
    for change in sorted(changes):
        first, last = text.count("\n", 0, change[0]), text.count("\n", 0, change[1]) + 1
        earlier: list[Replacement] = []
        if groups and first < groups[-1][1]:
            first, _, earlier = groups.pop()
        groups.append((first, last, [*earlier, change]))
    return groups


def _origins(old: Sequence[str], new: list[str], first: int) -> list[int | None]:
    """The line map of one group: the lines at either end may be as they were."""
    same = min(len(old), len(new))
    tail = next((n for n in range(same) if old[-1 - n] != new[-1 - n]), same)
    head = next((n for n in range(same - tail) if old[n] != new[n]), same - tail)
    end = first + len(old)
    return [
        *range(first, first + head),
        *[None] * (len(new) - head - tail),
        *range(end - tail, end),
    ]


def on_purpose(edits: Iterable[Edit], check: Check, changes: str) -> Iterator[Edit]:
    """The edits, labelled as meant to change a result. `changes` tells the user which."""
    return (
        replace(edit, check=check, changes=f"{changes} {edit.changes}".strip()) for edit in edits
    )


def read_as(meaning: str, edits: Iterable[Edit]) -> list[Edit]:
    """The edits, labelled as taking the line in one of two ways."""
    return [replace(edit, meaning=meaning) for edit in edits]


def as_guesses(edits: Iterable[Edit]) -> list[Edit]:
    """The edits, labelled as worth a trial but not a place on a card."""
    return [replace(edit, is_guess=True) for edit in edits]
