"""Where the program is: line, callers, module and loop iteration, cheap enough for every op."""

from __future__ import annotations

import dataclasses
from itertools import islice
from types import CodeType
from typing import Any

from ..model import GraphNode, Location, Owner, Place, Span
from .statements import Statement
from .user_code import is_top_level


class Site:
    """A line, reached by one chain of calls. A loop revisits its sites, so they stay few."""

    in_library = False
    room_at_last_turn = 0  # of a loop's header: how many more steps could be kept then
    shift = 0  # from the line numbers of `code` to those of `location`

    def __init__(
        self,
        code: CodeType,
        location: Location,
        statement: Statement,
        caller: tuple[Site, int] | None,
        modules: tuple[Owner, ...],
    ) -> None:
        self.code = code
        self.location = location
        self.statement = statement
        self.caller = caller
        self.modules = modules
        self.children: dict[Any, Any] = {}
        self.nodes: dict[Any, GraphNode] = {}
        self.written_at: set[int] = set()  # bytecode offsets
        self.routines: dict[int, Any] = {}
        self.last_clock = 0  # of the last statement that began here

    def inside(self, owner: Owner, key: object) -> Site:
        """The same line, while a module or optimizer that it called is running."""
        child = self.children.get(key)
        if child is None:
            modules = (*self.modules, owner)
            child = Site(self.code, self.location, self.statement, self.caller, modules)
            child.in_library, child.shift = True, self.shift
            self.children[key] = child
        return child


class Turn:
    """One iteration of a loop."""

    __slots__ = ("index", "loop", "outer")

    def __init__(self, loop: Statement, index: int, outer: Turn | None) -> None:
        self.loop = loop
        self.index = index
        self.outer = outer


class Moment:
    """One visit to a site. `made` numbers the nodes and calls that the visit makes."""

    __slots__ = ("clock", "made", "site", "turn")

    def __init__(self, site: Site, turn: Turn | None, clock: int) -> None:
        self.site = site
        self.turn = turn
        self.clock = clock
        self.made = 0


# A moment and the bytecode offset in its frame, which pins down the expression.
Spot = tuple[Moment, int]


def iterations(turn: Turn | None) -> tuple[int, ...]:
    indexes = []
    while turn is not None:
        indexes.append(turn.index)
        turn = turn.outer
    return tuple(reversed(indexes))


def function_name(code: CodeType) -> str | None:
    return None if is_top_level(code) else code.co_qualname.rpartition("<locals>.")[2]


def _line_place(site: Site, offset: int) -> Place:
    place = site.children.get(offset)
    if place is None:
        start = next(islice(site.code.co_positions(), max(offset, 0) // 2, None), (None,) * 4)
        line, end_line, column, end_column = start
        span = None
        if not (line is None or end_line is None or column is None or end_column is None):
            span = Span(line + site.shift, column, end_line + site.shift, end_column)
        owner = site.modules[-1] if site.modules else None
        place = Place(site.location, span, function_name(site.code), (), owner, site.in_library)
        site.children[offset] = place
    return place


def place_of(spot: Spot) -> Place:
    moment, offset = spot
    callers = []
    link = moment.site.caller
    while link is not None:
        callers.append(_line_place(*link))
        link = link[0].caller
    return dataclasses.replace(
        _line_place(moment.site, offset),
        callers=tuple(callers),
        iterations=iterations(moment.turn),
        clock=moment.clock,
    )
