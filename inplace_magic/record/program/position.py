"""Where the program is. A `Site` is a line, and a `Position` one visit to it."""

from __future__ import annotations

import ast
import linecache
from collections.abc import Callable
from dataclasses import replace
from types import CodeType
from typing import Any, final

from ...compat.frames import is_top_level, span_at
from ...model import Location, Owner, Place, Source, Span
from .statements import Statement, writing_part
from .user_code import is_third_party, location_in

LibraryLine = tuple[str, int]
# A quick test of the frame, which no mode may see, and a listener for when it holds.
Trigger = tuple[Callable[[Any], bool], Callable[[Any], None]]


class Site:
    """A line, reached by one chain of calls. A loop revisits its sites, so they stay few."""

    def __init__(
        self,
        code: CodeType,
        source: Source,
        lineno: int,
        statement: Statement,
        caller: tuple[Site, int] | None,
        modules: tuple[Owner, ...],
        in_library: bool = False,
    ) -> None:
        self.code = code
        self.source = source
        self.lineno = lineno
        self.location = location_in(source, lineno)
        self.statement = statement
        self.caller = caller  # and the bytecode offset of the call
        self.modules = modules
        self.in_library = in_library  # the last module is running, and this line only called it
        self.called_at: LibraryLine | None = None  # of a single layer, in another library
        self.listeners: list[Callable[[Any], None]] = []  # get the frame as the statement begins
        self.triggers: list[Trigger] = []  # tried as the statement begins
        self.call_triggers: list[Trigger] = []  # at its first op, landmark or call of user code
        self.children: dict[Any, Any] = {}  # the sites of what it calls
        self.last_clock = 0
        self.plain_writes: set[int] = set()  # offsets seen to write through a plain variable
        self._owners_entered = (0, 0)  # a clock, and how many during it
        self._places: dict[int, Place] = {}
        self._writing_parts: dict[int, Statement] = {}

    def inside(self, owner: Owner, offset: int, clock: int, called_at: LibraryLine | None) -> Site:
        """The same line, while a module or optimizer that it called is running."""
        last, count = self._owners_entered
        count = min(count + 1, 64) if last == clock else 0
        self._owners_entered = clock, count
        key = offset, owner.path, owner.class_name, count, called_at
        child = self.children.get(key)
        if child is None:
            line = self.code, self.source, self.lineno, self.statement, self.caller
            child = self.children[key] = Site(*line, (*self.modules, owner), in_library=True)
            child.called_at = called_at
        return child

    def writing_part(self, offset: int) -> Statement:
        """The part of its statement that names what an instruction writes."""
        if not self.statement.has_rival_names:
            return self.statement
        if offset not in self._writing_parts:
            self._writing_parts[offset] = writing_part(self.statement, span_at(self.code, offset))
        return self._writing_parts[offset]

    def place_at(self, offset: int) -> Place:
        if offset not in self._places:
            line, end_line, column, end_column = span_at(self.code, offset)
            span, shown = None, self.source.editor_line
            if not (line is None or end_line is None or column is None or end_column is None):
                span = Span(shown(line), column, shown(end_line), end_column)
            owner = self.modules[-1] if self.modules else None
            function = function_name(self.code)
            self._places[offset] = Place(self.location, span, function, (), owner, self.in_library)
        return self._places[offset]


@final
class Position:
    """One visit to a site.

    Cheap enough to make for every call. `place()` gives its plain data, for evidence.
    """

    __slots__ = ("clock", "iterations", "library", "offset", "site")

    def __init__(
        self,
        site: Site,
        offset: int,
        iterations: tuple[int, ...],
        clock: int,
        library: LibraryLine | None = None,
    ) -> None:
        self.site = site
        self.offset = offset  # in the bytecode, which pins down the expression
        self.iterations = iterations
        self.clock = clock  # the same throughout one execution of a statement
        self.library = library

    def place(self) -> Place:
        callers = []
        link = self.site.caller
        while link is not None:
            callers.append(link[0].place_at(link[1]))
            link = link[0].caller
        location = self.site.location
        if (library := self.library) is not None:
            if not is_third_party(library[0]):  # the model's line says more than `nn.Linear`'s
                library = self.site.called_at or library
            text = linecache.getline(*library).strip()
            location = replace(location, library=Location(*library, text))
        return replace(
            self.site.place_at(self.offset),
            location=location,
            callers=tuple(callers),
            iterations=self.iterations,
            clock=self.clock,
        )

    def place_of(self, part: ast.stmt | None) -> Place:
        """The place of one statement on this line, which several may share."""
        if part is None:
            return self.place()
        first, last = map(
            self.site.source.editor_line, (part.lineno, part.end_lineno or part.lineno)
        )
        return replace(
            self.place(), span=Span(first, part.col_offset, last, part.end_col_offset or 0)
        )


def function_name(code: CodeType) -> str | None:
    return None if is_top_level(code) else code.co_qualname.rpartition("<locals>.")[2]
