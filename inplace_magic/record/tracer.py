"""Follows the user's code line by line through `sys.settrace`, and reports statements."""

from __future__ import annotations

import dis
import inspect
import sys
from collections.abc import Callable
from itertools import count
from types import CodeType, FrameType
from typing import Any, NamedTuple, Protocol

from ..model import Owner, Source
from .namespaces import SNAPSHOTS_LOCALS, Namespace, sees_own_locals
from .position import Moment, Site, Spot, Turn
from .statements import Statement, StatementTable, statement_table
from .torch_private import Landmark, landmark, stands_in_for_apply
from .user_code import is_top_level, is_user_frame, location_in, source_of

RELAY_NAME = "<torch call>"
MAX_CALL_DEPTH = 48  # deeper calls share their sites, so that recursion cannot multiply them
_COMPREHENSIONS = {"<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>"}
_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_YIELD = dis.opmap["YIELD_VALUE"]
_RESUME = dis.opmap["RESUME"]
next_clock = count(1).__next__

Leave = Callable[[Any, BaseException | None], None]


class Listener(Protocol):
    def begin_statement(self, activation: Activation) -> None: ...
    def end_statement(self, activation: Activation) -> None: ...
    def enter_landmark(self, mark: Landmark, frame: FrameType) -> Leave | None: ...
    def fail(self) -> None: ...


class UserCode(NamedTuple):
    table: StatementTable
    source: Source
    local_names: frozenset[str]
    is_comprehension: bool
    is_lambda: bool
    sees_own_locals: bool
    stands_in_for_apply: bool


class Activation:
    """One running frame of the user's code."""

    __slots__ = (
        "base_turn",
        "caller",
        "clock",
        "depth",
        "first_clock",
        "frame",
        "globals",
        "info",
        "locals",
        "modules",
        "moment",
        "on_return",
        "outer_moment",
        "sites",
        "statement",
        "step",
        "tracer",
        "turn",
    )

    def __init__(self, tracer: Tracer, frame: FrameType, info: UserCode) -> None:
        self.tracer = tracer
        self.frame = frame
        self.info = info
        self.statement: Statement | None = None
        self.step: Any = None
        self.on_return: Leave | None = None
        self.outer_moment = outer = tracer.moment
        self.moment: Moment | None = None
        self.globals = tracer.globals_of(frame)
        is_function = frame.f_code.co_flags & inspect.CO_OPTIMIZED
        has_locals = is_function or frame.f_locals is not frame.f_globals
        self.locals = Namespace(frame, False, info.sees_own_locals) if has_locals else self.globals
        self.turn = self.base_turn = outer.turn if outer else None
        self.clock = outer.clock if outer else 0
        self.first_clock = next_clock()
        self.modules: tuple[Owner, ...] = outer.site.modules if outer else ()
        self.caller: tuple[Site, int] | None = None
        self.depth: int = 0
        self.sites: dict[int, Site]
        if outer is None:
            self.sites = tracer.root_sites.setdefault(id(frame.f_code), {})
            return
        parent = tracer.stack[-1]
        offset = parent.frame.f_lasti
        self.depth = parent.depth + (not info.is_comprehension)
        self.caller = parent.caller if info.is_comprehension else (outer.site, offset)
        for other in tracer.stack[:MAX_CALL_DEPTH]:
            if other.frame.f_code is frame.f_code and (
                other.modules is self.modules or self.depth > MAX_CALL_DEPTH
            ):
                self.sites, self.caller, self.modules = other.sites, other.caller, other.modules
                return
        self.sites = outer.site.children.setdefault((offset, id(frame.f_code)), {})

    def namespace_for(self, name: str) -> Namespace:
        if name in self.info.local_names:
            return self.locals
        is_exec = self.locals is not self.globals and is_top_level(self.frame.f_code)
        if is_exec and (name in self.locals.variables() or name not in self.globals.mapping):
            return self.locals
        return self.globals

    def on_event(self, frame: FrameType, event: str, arg: Any) -> None:
        tracer = self.tracer
        if not tracer.active:
            return
        try:
            if event == "line":
                self.on_line(frame.f_lineno)
            elif event == "return":
                tracer.leave(self)
                if self.on_return is not None:
                    self.on_return(arg, None)
        except Exception:
            tracer.listener.fail()

    def _new_site(self, lineno: int) -> Site:
        info, code = self.info, self.frame.f_code
        table = info.table
        statement = table.lambda_at(code.co_firstlineno) if info.is_lambda else table.at(lineno)
        location = location_in(info.source, lineno)
        site = self.sites[lineno] = Site(code, location, statement, self.caller, self.modules)
        site.shift = info.source.shift
        return site

    def on_line(self, lineno: int) -> None:
        tracer = self.tracer
        site = self.sites.get(lineno) or self._new_site(lineno)
        statement, previous = site.statement, self.statement
        if SNAPSHOTS_LOCALS and self.locals.was_read:
            self.locals.variables()  # or the last snapshot would keep old tensors alive
        if (statement is previous and not statement.is_one_line_loop) or self.info.is_comprehension:
            tracer.moment = self.moment = Moment(site, self.turn, self.clock)
            return
        if previous is not None:
            tracer.listener.end_statement(self)
        turn = self.turn
        while (
            turn is not self.base_turn
            and turn
            and not (turn.loop.lineno <= lineno <= turn.loop.block_end)
        ):
            turn = turn.outer
        if statement.is_loop:
            if turn is not None and turn is not self.base_turn and turn.loop is statement:
                turn = Turn(statement, turn.index + 1, turn.outer)
            else:
                turn = Turn(statement, 1, turn)
        last_line = self.moment.site.statement.lineno if self.moment else 0
        self.turn = turn
        self.clock = next_clock()
        tracer.moment = self.moment = Moment(site, turn, self.clock)
        self.statement = statement
        # Python comes back to a `with` line to leave the block, which is no second execution.
        if not (statement.is_with and statement.lineno < last_line <= statement.block_end):
            tracer.listener.begin_statement(self)


class Tracer:
    def __init__(self, listener: Listener) -> None:
        self.listener = listener
        self.active = False
        self.in_op = False  # user code that runs inside one torch call is part of that call
        self.stack: list[Activation] = []
        self.moment: Moment | None = None
        self.root_sites: dict[int, dict[int, Site]] = {}
        self.sources: dict[str, Source] = {}
        self.main_file: str | None = None
        self._globals: dict[int, Namespace] = {}
        # By id, since hashing a code object is slow; each entry keeps its code alive.
        self._codes: dict[int, tuple[UserCode | Landmark | None, CodeType]] = {}
        self._ignored: set[int] = set()
        self._suspended_turns: dict[int, tuple[Turn | None, Turn | None]] = {}
        self.trace_function = self.on_call
        self._displaced: Any = None
        self._root: tuple[FrameType, Any] | None = None

    def start(self, root: FrameType | None) -> None:
        """`root` is a frame that is running already: the one that holds `with watch():`."""
        self._displaced = sys.gettrace()
        self.active = True
        if root is not None:
            self._root = root, root.f_trace
            info = self._user_code(root)
            self._codes[id(root.f_code)] = info, root.f_code
            activation = self._enter(root, info)
            site = activation._new_site(root.f_lineno)
            self.moment = activation.moment = Moment(site, None, next_clock())
            root.f_trace = activation.on_event
        sys.settrace(self.trace_function)

    def stop(self) -> bool:
        """Put back the trace function that we displaced. False if another has displaced ours."""
        undisturbed = sys.gettrace() in (self.trace_function, getattr)
        sys.settrace(self._displaced)
        self.active = False
        for activation in self.stack:
            activation.frame.f_trace = None
        if self._root:
            self._root[0].f_trace = self._root[1]
        return undisturbed

    def release(self) -> None:
        for activation in self.stack:
            activation.locals.close()
        self.stack.clear()
        for namespace in self._globals.values():
            namespace.close()
        self._globals.clear()
        self._root = None

    def look_away(self) -> None:
        # `getattr(frame, "call", None)` is a trace function with no Python frame of its own,
        # which dynamo would try to compile. Frames that are traced already stay traced.
        sys.settrace(getattr)

    def look_back(self) -> None:
        sys.settrace(self.trace_function)

    def spot(self) -> Spot:
        assert self.moment is not None
        return self.moment, self.stack[-1].frame.f_lasti

    def globals_of(self, frame: FrameType) -> Namespace:
        namespace = self._globals.get(id(frame.f_globals))
        if namespace is None:
            namespace = self._globals[id(frame.f_globals)] = Namespace(frame, is_global=True)
        return namespace

    def namespaces(self) -> list[Namespace]:
        local = [a.locals for a in self.stack if not a.locals.is_global]
        return [*self._globals.values(), *local]

    def source(self, filename: str) -> Source:
        if filename not in self.sources:
            self.sources[filename] = source_of(filename)
        return self.sources[filename]

    def _user_code(self, frame: FrameType) -> UserCode:
        code = frame.f_code
        return UserCode(
            statement_table(code.co_filename),
            self.source(code.co_filename),
            frozenset((*code.co_varnames, *code.co_cellvars, *code.co_freevars)),
            code.co_name in _COMPREHENSIONS,
            code.co_name == "<lambda>",
            sees_own_locals(code),
            stands_in_for_apply(frame),
        )

    def _classify(self, frame: FrameType) -> UserCode | Landmark | None:
        code = frame.f_code
        is_class_body = not is_top_level(code) and not code.co_flags & inspect.CO_OPTIMIZED
        if code.co_name == RELAY_NAME or is_class_body:
            return None
        if is_user_frame(frame):
            return self._user_code(frame)
        return Landmark.FUNCTION_FORWARD if stands_in_for_apply(frame) else landmark(code)

    def on_call(self, frame: FrameType, event: str, arg: Any) -> Any:
        if id(frame.f_code) in self._ignored or not self.active:
            return None
        try:
            known = self._codes.get(id(frame.f_code))
            if known is None:
                known = self._codes[id(frame.f_code)] = self._classify(frame), frame.f_code
            role = known[0]
            if isinstance(role, UserCode):
                if self.in_op:
                    return None
                leave = None
                if role.stands_in_for_apply and self.moment is not None:
                    leave = self.listener.enter_landmark(Landmark.FUNCTION_FORWARD, frame)
                activation = self._enter(frame, role)
                activation.on_return = leave
                return activation.on_event
            if role is None:
                self._ignored.add(id(frame.f_code))
            if role is None or self.moment is None:
                return None
            if self.in_op and role is not Landmark.CHECKPOINT_PACK:
                return None
            leave = self.listener.enter_landmark(role, frame)
            return leave and self._call_on_return(frame, leave)
        except Exception:
            self.listener.fail()
            return None

    def _enter(self, frame: FrameType, info: UserCode) -> Activation:
        activation = Activation(self, frame, info)
        self.stack.append(activation)
        self.main_file = self.main_file or frame.f_code.co_filename
        if frame.f_code.co_flags & _RESUMABLE and not _is_starting(frame):
            turn, old_base = self._suspended_turns.pop(id(frame), (None, None))
            activation.turn = _rebased(turn, old_base, activation.base_turn)
            activation.on_line(frame.f_lineno)  # the statement goes on, with no line event
        return activation

    def leave(self, activation: Activation) -> None:
        if activation.statement is not None:
            self.listener.end_statement(activation)
        frame = activation.frame
        if frame.f_code.co_flags & _RESUMABLE and _is_yielding(frame):
            self._suspended_turns[id(frame)] = activation.turn, activation.base_turn
        frame.f_trace = None
        if not activation.locals.is_global:
            activation.locals.close()
        while self.stack and self.stack.pop() is not activation:
            pass
        self.moment = activation.outer_moment

    def enter_owner(self, owner: Owner) -> Leave:
        """Count what follows as the work of a module or optimizer."""
        outer, offset = self.spot()
        key = offset, owner.path, owner.class_name, min(outer.made, 64)
        outer.made += 1
        self.moment = Moment(outer.site.inside(owner, key), outer.turn, outer.clock)

        def leave(result: Any, error: BaseException | None) -> None:
            self.moment = outer

        return leave

    def _call_on_return(self, frame: FrameType, leave: Leave) -> Any:
        frame.f_trace_lines = False
        errors: list[BaseException] = []

        def on_event(frame: FrameType, event: str, arg: Any) -> None:
            if event == "exception":
                errors[:] = [arg[1]]
            elif event == "return":
                frame.f_trace = None
                try:
                    if self.active:
                        leave(arg, errors[0] if errors and arg is None else None)
                except Exception:
                    self.listener.fail()
                errors.clear()

        return on_event


def _is_starting(frame: FrameType) -> bool:
    opcode, argument = frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2]
    return frame.f_lineno is None or (opcode == _RESUME and argument & 3 == 0)


def _is_yielding(frame: FrameType) -> bool:
    return frame.f_code.co_code[frame.f_lasti] in (_YIELD, _RESUME)


def _rebased(turn: Turn | None, old_base: Turn | None, new_base: Turn | None) -> Turn | None:
    """A generator's own loops, now under the loops of whoever resumed it."""
    if turn is None or turn is old_base:
        return new_base
    return Turn(turn.loop, turn.index, _rebased(turn.outer, old_base, new_base))
