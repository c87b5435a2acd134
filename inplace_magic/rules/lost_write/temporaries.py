"""A write to a copy that dies unread. The syntax picks the suspects, and the run decides.

t[mask][:, 0] = 1
layer.weight.float().add_(delta)
"""

from __future__ import annotations

import ast
import inspect
from functools import partial
from typing import NamedTuple

import torch

from ...compat.frames import drops_result
from ...compat.op_table import CASTS, MAY_COPY, VIEW_ATTRIBUTES
from ...compat.tensors import base_of, is_recomputed_by_hook, stored_behind_hook
from ...facts import AliasLink, Write
from ...record.program.frames import Frame
from ...record.program.paths import (
    Access,
    Found,
    Path,
    ValueKind,
    is_function,
    is_tensor,
    module_attributes,
    value_kind,
)
from ...record.program.position import Position
from ...record.program.syntax import (
    end_of,
    is_last_use,
    leading_path,
    running_end,
    running_expression,
    simple_parts,
)
from ...record.state.calls import Call, Target
from ...record.state.interests import FIRST, only_if
from ...record.state.memory import Memory, memory_of
from ...record.state.names import find
from ...record.state.run import Run
from ...record.state.snapshots import state_of
from ...source.expressions import in_place_method, keyword, receivers, targets_of
from ..rule import Rule
from .bare_calls import BareCalls
from .evidence import Loss, LostWrite
from .unread import if_dead_unread

_INITIALISERS = torch.nn.init.__file__


class _Unused(NamedTuple):
    """A write whose statement does nothing more with what it wrote."""

    receiver: ast.expr
    path: Path
    is_call: bool
    is_last_use: bool  # of a function's variable


def _receiver_in(part: ast.stmt, call: Call, frame: Frame) -> ast.expr | None:
    """The expression that the call writes, if this statement does nothing more with it."""
    position, end = call.position, running_end(call.position)
    if call.op.name in ("__setitem__", "data=") and call.from_user:
        ends = (target for target in targets_of(part) if end_of(target) == end)
        return getattr(next(ends, None), "value", None)
    if isinstance(part, ast.AugAssign) and call.from_user and end_of(part) == end:
        is_stored_back = isinstance(part.target, ast.Subscript) or (
            isinstance(part.target, ast.Attribute) and part.target.attr not in VIEW_ATTRIBUTES
        )
        return None if is_stored_back else part.target
    if not isinstance(part, ast.Expr) or not isinstance(node := part.value, ast.Call):
        return None
    if end_of(node) == end and not drops_result(position.site.code, position.offset):
        if call.op.reads_target and "out" not in call.kwargs:
            return None  # it computes something to display
    while end_of(node) != end:  # `t.mul_(2).add_(1)`
        if not (in_place_method(node) and isinstance(node := node.func.value, ast.Call)):  # type: ignore[attr-defined]
            return None
    if out := keyword(node, "out"):
        return out.value
    path = leading_path(node.func)
    callee = find(frame, path)[1].value if path else None
    if is_function(callee):
        return next(iter(node.args), None)
    return getattr(node.func, "value", None) if call.from_user else None


def _unused(call: Call, frame: Frame) -> _Unused | None:
    """The write of a call, if no later code can name what it wrote."""
    statement = frame.statement
    for part in simple_parts(statement):
        if (receiver := _receiver_in(part, call, frame)) is not None:
            root = [*receivers(receiver)][-1]
            if not isinstance(root, ast.Name) or (path := leading_path(receiver)) is None:
                return None
            is_last = is_last_use(frame, part, root.id)
            if is_last or receiver is not root:
                return _Unused(receiver, path, isinstance(part, ast.Expr), is_last)
    return None


def _property_in(found: Found) -> property | None:
    """The property at which a path stops, if it stops at one."""
    if found.rest and found.rest[0][0] is Access.ATTRIBUTE and not is_tensor(found.value):
        member = inspect.getattr_static(type(found.value), found.rest[0][1], None)
        return member if isinstance(member, property) else None
    return None


def is_set_by_hook(found: Found) -> bool:
    """Whether a path ends in a weight that a hook works out before each forward pass."""
    if not (found.owners and value_kind(found.owners[-1]) is ValueKind.MODULE):
        return False
    return is_recomputed_by_hook(found.owners[-1], found.path.links[-1][1])


class TemporaryRule(Rule):
    """Looks at the first writes to each memory, and follows those that may be to a temporary."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._bare_calls = run.shared(BareCalls)
        self._unused: dict[object, _Unused | None] = {}

    @only_if(FIRST)  # a temporary is met at its first write, or at the second half of `t[i] += 1`
    def after_write(self, call: Call, target: Target) -> None:
        memory, position = target.memory, call.position
        if memory is None:
            return
        if not (call.from_user or (position.library and position.library[0] == _INITIALISERS)):
            return
        key = position.site, position.offset
        if key not in self._unused:
            self._unused[key] = _unused(call, self.run.frame)
        if (unused := self._unused[key]) is not None:
            self._consider(call, target, memory, unused, find(self.run.frame, unused.path)[1])

    def _consider(
        self, call: Call, target: Target, memory: Memory, unused: _Unused, found: Found
    ) -> None:
        run, frame = self.run, self.run.frame
        evidence = partial(self._evidence, call, target)
        if member := _property_in(found):
            computed = evidence(Loss.COMPUTED, str(found.path.then(found.rest[0])))
            if member.fset and not _is_lost_twice(call, target, memory):
                computed.stored_as = found.rest[0][1]
            if not call.op.sets:
                if_dead_unread(run, frame, memory, memory.storage, partial(self._report, computed))
            elif _was_just_computed(call, target, memory):
                self._report(computed)
        elif not is_tensor(found.value):
            if call.op.sets and _is_on_temporary(call, target):
                subject = ast.unparse(unused.receiver)
                self._report(evidence(Loss.TEMPORARY_DATA, subject))
        elif is_set_by_hook(found):
            module, name = found.owners[-1], found.path.links[-1][1]
            stored = module_attributes(module)["_parameters"].values()
            if call.op.sets or all(p is None or memory_of(p) is not memory for p in stored):
                lost = evidence(Loss.COMPUTED, str(found.path))
                if not _is_lost_twice(call, target, memory):
                    lost.stored_as = stored_behind_hook(module, name)
                self._report(lost)
        elif call.op.sets:
            if found.value is not target.tensor and _is_on_temporary(call, target):
                self._report(evidence(Loss.TEMPORARY_DATA, str(found.path), found))
        elif memory.origin is not None:
            self._consider_copy(call, target, memory, unused, *memory.origin)

    def _consider_copy(
        self, call: Call, target: Target, memory: Memory, unused: _Unused, op: str, made: Position
    ) -> None:
        run, frame = self.run, self.run.frame
        is_here = made.clock == call.position.clock
        if is_here and (op in ("clone", "__deepcopy__") or op.startswith("new_")):
            return  # nobody takes these for the tensor itself
        if memory.exposed or not (is_here or (unused.is_last_use and op in MAY_COPY)):
            return
        maker = next(
            (f for f in (frame, frame.parent) if f and f.code.code is made.site.code), None
        )
        node = running_expression(made) if maker and made.clock >= maker.first_clock else None
        path = node and leading_path(node)
        if maker is None or not path or not is_tensor((source := find(maker, path)[1]).value):
            return
        # `x = x.float()` leaves no name for the original, and `sparse._values()` is no copy.
        if memory_of(source.value) in (memory, None):
            return
        lost = self._evidence(call, target, Loss.COPY, str(source.path), source)
        lost.copy, lost.copy_shape = AliasLink(op, made.place()), (*base_of(target.tensor).shape,)
        if (
            op in CASTS
            and target.tensor.is_floating_point()
            and not source.value.is_floating_point()
        ):
            holders = run.holders(memory_of(source.value) or memory) or ()
            lost.would_truncate, lost.has_one_name = True, len({h.slot for h in holders}) == 1
        if is_here and unused.is_call:
            # Nothing else can hold a result that was made and dropped in one expression.
            # An index may pick other elements each time, so its copy is never a repeat.
            copied = target.tensor if op == "__getitem__" else source.value
            self._bare_calls.lost_values(call, copied, lambda: lost)
        elif last := frame if is_here else frame.parent:
            if_dead_unread(run, last, memory, memory.storage, partial(self._report, lost))

    def _report(self, lost: LostWrite) -> None:
        self.run.add(lost.key, lost)

    def _evidence(
        self, call: Call, target: Target, loss: Loss, subject: str, found: Found | None = None
    ) -> LostWrite:
        run = self.run
        tensor = found and found.value
        state = None if tensor is None else state_of(tensor, run.limits.max_values)
        write = Write(
            call.position.place(),
            call.spelling,
            holders=run.describe.mentioned(call.position, target.tensor),
            is_parameter=bool(state and state.requires_grad and state.is_leaf),
            node=run.describe.node_id(target.shown),
            grad_enabled=torch.is_grad_enabled() or not call.from_user,  # `init` turns it off
        )
        return LostWrite(write, loss, subject, state)


def _is_on_temporary(call: Call, target: Target) -> bool:
    """Whether `.data =` is set on an object that this statement has only just made."""
    alias = target.alias
    if alias is None or alias.position.clock != call.position.clock:
        return False
    return alias.op in ("detach", "data") or target.tensor._base is not None


def _was_just_computed(call: Call, target: Target, memory: Memory) -> bool:
    if memory.origin is not None:
        return memory.origin[1].clock >= call.position.clock
    return base_of(target.tensor).grad_fn is not None


def _is_lost_twice(call: Call, target: Target, memory: Memory) -> bool:
    """Whether the write would miss a stored tensor too, as `pruned.weight[mask].zero_()` does."""
    if call.op.sets:
        return _is_on_temporary(call, target)
    if memory.origin is None or (made := memory.origin[1]).clock != call.position.clock:
        return False
    return running_expression(made) is not None  # a call or an index made it, not the attribute
