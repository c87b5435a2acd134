"""What the run as meant must do, beyond keeping saved tensors, for one kind of fault or another."""

from __future__ import annotations

from collections.abc import Iterable
from enum import Enum, auto
from typing import NamedTuple

from ..model import Place


class Landing(Enum):
    """How a write is made to land where it was aimed."""

    COPY = auto()  # a write to this op's result is written back
    SET_DATA = auto()  # `.data =` copies the values in
    SET_ENTRY = auto()  # so does setting an entry of a `state_dict()`
    ADD_UP = auto()  # the updates to repeated indices
    KEEP_RESULT = auto()  # the op runs in place
    REFUSED = auto()  # the tensor takes the dtype or shape that it needs, and `out=` is recorded
    RECORD_DATA = auto()  # `.data` is the tensor itself
    RECORD_LEAF = auto()  # the leaf takes on the history of what is written


class Aim(NamedTuple):
    """One expression that a landing is for. Its line is known by its text, since numbers shift."""

    landing: Landing
    line: str
    end: int | None  # the column at which it ends. None for the whole line


class Meant(NamedTuple):
    """The extra measures of a run as meant, each taken only for a fault that calls for it."""

    copy_expansions: bool = False  # `expand` gives memory of its own
    keep_captured: bool = False  # a hook reads what it had within reach at the start
    keep_graphs: bool = False  # no backward frees what it ran through
    aims: frozenset[Aim] = frozenset()


def aiming(landing: Landing, *places: Place | None) -> Meant:
    """The run in which the writes at these places land."""
    is_whole_line = landing in (Landing.SET_ENTRY, Landing.RECORD_DATA)
    aims = [
        Aim(
            landing,
            p.location.source,
            p.span.end_col_offset if p.span and not is_whole_line else None,
        )
        for p in places
        if p is not None
    ]
    return Meant(aims=frozenset(aims))


def merged(several: Iterable[Meant]) -> Meant:
    """The run that does all that any of these does."""
    each = list(several)
    return Meant(
        any(meant.copy_expansions for meant in each),
        any(meant.keep_captured for meant in each),
        any(meant.keep_graphs for meant in each),
        frozenset(aim for meant in each for aim in meant.aims),
    )
