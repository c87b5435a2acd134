"""The user's running frames, their variables, and the sites that they pass."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache
from itertools import count
from threading import get_ident
from types import CodeType, FrameType, SimpleNamespace
from typing import Any

from ...compat.frames import (
    call_offsets,
    is_comprehension,
    is_function,
    is_top_level,
    locals_are_fragile,
    variables_of,
)
from ...compat.resizing import resize_lookups
from ...model import Owner, Source
from ...source.liveness import binder_of
from .position import LibraryLine, Position, Site, function_name
from .statements import Statement, statement_table
from .user_code import file_source

MAX_CALL_DEPTH = 48  # deeper calls share their sites, so that recursion cannot multiply them
MAX_LOOP_DEPTH = 22  # the compiler allows no more
next_clock = count(1).__next__
_binder_of = lru_cache(maxsize=1024)(binder_of)


class Namespace:
    """The variables of one module or one running function."""

    __slots__ = ("frame", "function", "is_global", "mapping", "owner", "scanned", "thread", "token")

    def __init__(self, frame: FrameType, is_global: bool, is_readable: bool = True) -> None:
        self.is_global = is_global
        self.function = None if is_global else function_name(frame.f_code)
        self.token = id(frame.f_globals) if is_global else next_clock()
        self.mapping: Mapping[str, Any] = frame.f_globals if is_global else {}
        self.frame = frame if is_readable and not is_global else None
        self.scanned = False
        self.owner: Frame | None = None  # of a function's variables
        self.thread = get_ident()

    def variables(self) -> Mapping[str, Any]:
        if self.frame is None:
            return self.mapping
        if self.owner is None or self.thread == get_ident():
            return variables_of(self.frame)
        if _drop_snapshot not in self.owner.at_end:  # only the frame's own thread can do that
            self.owner.at_end.append(_drop_snapshot)
        return self.frame.f_locals

    def close(self) -> None:
        self.frame, self.owner, self.mapping = None, None, {}


def _drop_snapshot(frame: Frame) -> None:
    frame.locals.variables()


class UserFunction:
    """What is known of one of the user's code objects."""

    def __init__(self, code: CodeType, source: Source) -> None:
        self.code = code
        self.name = function_name(code)
        self.source = source
        self.table = statement_table(file_source(code.co_filename) if source.lines else source)
        self.local_names = frozenset((*code.co_varnames, *code.co_cellvars, *code.co_freevars))
        self.is_function = is_function(code)
        self.is_class_body = not (self.is_function or is_top_level(code))
        self.is_comprehension = is_comprehension(code)
        self.has_loops = not self.is_comprehension  # whose turns we count
        self.has_readable_locals = not locals_are_fragile(code)
        self.resize_lookups = resize_lookups(code)

    @cached_property
    def call_offsets(self) -> dict[tuple[int | None, int | None], int]:
        return call_offsets(self.code)

    def statement_at(self, lineno: int) -> Statement:
        if self.code.co_name == "<lambda>":
            return self.table.lambda_at(self.code.co_firstlineno)
        if self.is_class_body and lineno == self.code.co_firstlineno:
            return Statement(lineno, lineno, is_special=True, is_definition=True)
        return self.table.at(lineno)


class CallPath:
    """A function as reached by one chain of calls, with a site for each line that has run."""

    def __init__(
        self, code: UserFunction, caller: tuple[Site, int] | None, modules: tuple[Owner, ...]
    ) -> None:
        self.code = code
        self.caller = caller
        self.modules = modules
        self.sites: dict[int, Site] = {}
        first = code.code.co_firstlineno
        # A comprehension is part of its statement. Any other frame starts before its first.
        self.entry = self.site(first, None if code.is_comprehension else Statement(0, 0))

    def site(self, lineno: int, statement: Statement | None = None) -> Site:
        code = self.code
        statement = statement or code.statement_at(lineno)
        return Site(code.code, code.source, lineno, statement, self.caller, self.modules)


class Frame:
    """One running frame of the user's code.

    A line that touches no tensor only moves `site` and `turns`. Its clock and iterations are
    worked out when something asks for a position.
    """

    __slots__ = (
        "_locals",
        "at_end",
        "clock",
        "code",
        "counted_loops",
        "depth",
        "first_clock",
        "globals",
        "is_kept",
        "iterations",
        "native",
        "parent",
        "path",
        "site",
        "turns",
    )

    def __init__(
        self, native: FrameType, path: CallPath, parent: Frame | None, module: Namespace
    ) -> None:
        self.native = native
        self.path = path
        self.code = code = path.code
        self.parent = parent
        self.globals = module
        self._locals: Namespace | None = None
        self.site = path.entry
        self.turns = [0] * MAX_LOOP_DEPTH  # of each enclosing loop; 0 where we came in late
        self.clock = 0
        self.iterations: tuple[int, ...] = ()
        self.counted_loops = -1  # how many of its own are in `iterations`, or -1 after a turn
        self.first_clock = next_clock()
        self.at_end: list[Callable[[Frame], None]] = []  # run last first, as the statement ends
        self.depth: int = 0 if parent is None else parent.depth + (not code.is_comprehension)
        self.is_kept: bool = bool(code.is_comprehension and parent and parent.is_kept)  # as a step

    @property
    def statement(self) -> Statement:
        return self.site.statement

    @property
    def locals(self) -> Namespace:
        if self._locals is None:
            code, native = self.code, self.native
            if code.is_function or code.is_class_body or native.f_locals is not native.f_globals:
                is_readable = code.has_readable_locals
                if is_readable and code.is_class_body:
                    is_readable = type(native.f_locals) is dict  # an enum's runs code
                self._locals = Namespace(native, False, is_readable)
                self._locals.owner = self
            else:
                self._locals = self.globals
        return self._locals

    def close(self) -> None:
        if self._locals is not None and not self._locals.is_global:
            self._locals.close()

    def namespace_for(self, name: str) -> Namespace:
        if name in self.code.local_names:
            return self.locals
        if self.code.is_function or (own := self.locals) is self.globals:
            return self.globals
        return own if name in own.variables() or name not in self.globals.mapping else self.globals

    def value_of(self, name: str) -> Any:
        """What a variable holds, as this frame's code would find it, or None."""
        if self._locals is self.globals:
            return self.globals.mapping.get(name)
        return self.namespace_for(name).variables().get(name)

    def binder_of(self, name: str) -> ast.AST | None:
        """The loop or function around the running statement that hands a variable its value."""
        nodes = self.statement.nodes
        return _binder_of(self.code.table.doc, nodes[0], name) if nodes else None

    def position(self, library: LibraryLine | None = None) -> Position:
        """Where the frame is. The first call during a statement gives that its clock."""
        site = self.site
        if not self.clock:
            if (parent := self.parent) is not None and not parent.clock:
                self._give_callers_a_clock()
            if (loops := site.statement.loop_depth) != self.counted_loops:
                own = (*filter(None, self.turns[:loops]),) if loops else ()
                self.iterations = own if parent is None else parent.iterations + own
                self.counted_loops = loops
            is_part = self.code.is_comprehension
            self.clock = site.last_clock = parent.clock if is_part and parent else next_clock()
        return Position(site, self.native.f_lasti, self.iterations, self.clock, library)

    def _give_callers_a_clock(self) -> None:
        waiting, frame = [], self.parent
        while frame is not None and not frame.clock:
            waiting.append(frame)
            frame = frame.parent
        for frame in reversed(waiting):
            frame.position()

    def path_into(self, code: UserFunction) -> CallPath:
        """The call path of the function that this frame is calling."""
        site, offset = self.site, self.native.f_lasti
        path = site.children.get((offset, code))
        if path is None:
            path = site.children[offset, code] = self._recursive_path(code) or CallPath(
                code, self.path.caller if code.is_comprehension else (site, offset), site.modules
            )
        return path

    def _recursive_path(self, code: UserFunction) -> CallPath | None:
        frame: Frame | None = self
        while frame is not None:
            is_alike = frame.path.modules is self.site.modules or self.depth >= MAX_CALL_DEPTH
            if frame.code is code and is_alike:
                return frame.path
            frame = frame.parent
        return None

    def stand_in(self) -> Frame:
        """This frame, held at its line: the start of the stack of a thread that it sets going."""
        position = self.position()
        held: Any = SimpleNamespace(f_lasti=position.offset, f_code=self.code.code, f_trace=None)
        other = Frame(held, self.path, None, self.globals)
        other.site, other.clock, other.iterations = self.site, self.clock, self.iterations
        other.depth, other._locals = self.depth, Namespace(held, False, is_readable=False)
        return other
