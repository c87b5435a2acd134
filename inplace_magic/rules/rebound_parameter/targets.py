"""The names through which a statement could put something else in the place of a weight."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Iterator
from typing import NamedTuple

from torch.nn import Module

from ...compat.modes import hidden_from_modes
from ...record.program.frames import Frame
from ...record.program.paths import (
    PLAIN_TYPES,
    Access,
    Path,
    ValueKind,
    is_container,
    is_tensor,
    value_kind,
)
from ...record.program.statements import Statement, bare_paths, path_of
from ...record.program.syntax import simple_parts
from ...record.program.user_code import is_library_function
from ...record.state.names import find
from ...source.expressions import targets_of
from ...source.liveness import Liveness, binder_of, liveness
from .rebinding import is_weight

_COMPUTED = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.JoinedStr)
# These methods of `nn.Module` replace nothing, and training loops call them all the time.
_HARMLESS = frozenset(
    getattr(Module, name)
    for name in "parameters named_parameters buffers named_buffers modules named_modules children "
    "named_children state_dict train eval zero_grad requires_grad_".split()
)


class AssignedName(NamedTuple):
    path: Path
    assignment: ast.Assign | ast.AnnAssign | None  # None if a library is handed it, to change
    only_modules: bool = False  # a tensor under this name is of no interest
    is_unread: bool = False  # a loop's variable or an argument, which nothing reads afterwards
    is_argument: bool = False
    is_unused: bool = False  # nothing writes it afterwards either
    offset: int | None = None  # of the call that it is handed to, since a line may have several

    @property
    def is_assigned(self) -> bool:
        return self.assignment is not None

    @property
    def needs_call(self) -> bool:
        """Whether the statement can matter only if it makes a call that the tracer hears of.

        Without one, a variable can only become a second name for something, which is no fault.
        """
        value = self.assignment and self.assignment.value
        if value is None:
            return False  # a library may rearrange a module with no op
        if isinstance(value, _COMPUTED):
            return True
        return not (self.path.links or any(bare_paths(value)))

    def may_hold_weights(self, frame: Frame) -> bool:
        """A quick test, made each time that the statement runs."""
        root, links = self.path
        value = frame.value_of(root)
        if id(type(value)) in PLAIN_TYPES:
            return False
        if self.only_modules and not links:
            return value_kind(value) is ValueKind.MODULE
        with hidden_from_modes():
            if links:
                found = find(frame, self.path)[1]
                value = None if found.rest else found.value
            if self.only_modules:
                return value_kind(value) is ValueKind.MODULE
            if is_tensor(value):
                return self.is_unread or is_weight(value)
        return value_kind(value) is ValueKind.MODULE or is_container(value)


def assigned_names(frame: Frame) -> Iterator[AssignedName]:
    for part in simple_parts(frame.statement):
        if not isinstance(part, ast.Assign | ast.AnnAssign) or part.value is None:
            continue
        for path in filter(None, map(path_of, targets_of(part))):
            if path.links:
                access, key = path.links[-1]
                if access is not Access.UNKNOWN and key not in ("grad", "data", "requires_grad"):
                    yield AssignedName(path, part)
            elif (name := _assigned_variable(frame, part, path)) is not None:
                yield name


def _assigned_variable(
    frame: Frame, part: ast.Assign | ast.AnnAssign, path: Path
) -> AssignedName | None:
    doc, statement = frame.code.table.doc, frame.statement
    binder = binder_of(doc, part, path.root)
    is_unread, is_unused = (
        binder is not None
        and liveness(doc, part, path.root, within=binder, past_writes=past_writes) is Liveness.GONE
        for past_writes in (True, False)
    )
    if part.value and path_of(part.value) and not is_unused:
        return None  # a mere second name
    is_argument = binder is not None and not isinstance(binder, ast.For)
    # A function's own name for a weight, as in `w = w * mask`, ends with the call.
    is_passing = frame.code.is_function and not (statement.loop_depth or is_unread)
    is_step = "grad" in statement.words and reads(statement, path)
    return AssignedName(path, part, is_passing and not is_step, is_unread, is_argument, is_unused)


def names_handed_over(frame: Frame) -> Iterator[AssignedName]:
    """The receiver of a library's method of a module, and the arguments of a library's function."""
    for callee in frame.statement.callees:
        found = find(frame, callee)[1]
        if value_kind(found.value) is ValueKind.MODULE and len(found.rest) == 1:
            method = inspect.getattr_static(type(found.value), str(found.rest[0][1]), None)
            if is_library_function(method) and method not in _HARMLESS:
                receiver = Path(callee.root, callee.links[:-1])
                yield AssignedName(receiver, None, True, offset=_offset_of(callee, frame))
        elif callee == Path("setattr", ()) or is_library_function(found.value):
            for path in frame.statement.arguments:
                yield AssignedName(path, None, True, offset=_offset_of(callee, frame, path))


def _offset_of(callee: Path, frame: Frame, argument: Path | None = None) -> int | None:
    """Where the running statement calls `callee`, with this argument if one is given."""
    nodes = (node for part in simple_parts(frame.statement) for node in ast.walk(part))
    for call in nodes:
        if isinstance(call, ast.Call) and path_of(call.func) == callee:
            given = map(path_of, (*call.args, *(keyword.value for keyword in call.keywords)))
            if argument is None or argument in given:
                return frame.code.call_offsets.get((call.end_lineno, call.end_col_offset))
    return None


def reads(statement: Statement, path: Path) -> bool:
    return any(load.words[: len(path.words)] == path.words for load in statement.loads)
