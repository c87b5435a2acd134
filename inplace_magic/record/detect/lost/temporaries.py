"""A write to a copy that dies unread. The syntax picks the suspects, and the memory's fate decides."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch

from ....compat.frames import drops_result
from ....compat.op_table import MAY_COPY, VIEW_ATTRIBUTES
from ....compat.tensors import base_of, is_recomputed_by_hook, stored_behind_hook
from ....facts import AliasLink, Loss, LostWrite, Write
from ....source.expressions import in_place_method, keyword, receivers, targets_of
from ....source.liveness import Liveness, liveness
from ...program.frames import Frame
from ...program.paths import (
    Access,
    Found,
    Path,
    ValueKind,
    is_tensor,
    module_attributes,
    value_kind,
)
from ...program.position import Position
from ...program.syntax import end_of, leading_path, running_end, running_expression, simple_parts
from ...state.calls import Call, Target
from ...state.memory import Memory, memory_of
from ...state.names import find
from ...state.run import Run
from ...state.snapshots import state_of
from .measuring import Measuring

_INITIALISERS = torch.nn.init.__file__


class _Unused(NamedTuple):
    """A write whose statement does nothing more with what it wrote."""

    receiver: ast.expr
    path: Path
    is_call: bool
    is_last_use: bool  # of a function's variable


def _receiver_in(part: ast.stmt, call: Call, frame: Frame) -> ast.expr | None:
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
    if value_kind(callee) is ValueKind.ATOM and callable(callee):
        return next(iter(node.args), None)
    return getattr(node.func, "value", None) if call.from_user else None


def _unused(call: Call, frame: Frame) -> _Unused | None:
    statement = frame.statement
    for part in simple_parts(statement):
        if (receiver := _receiver_in(part, call, frame)) is not None:
            root = [*receivers(receiver)][-1]
            if not isinstance(root, ast.Name) or (path := leading_path(receiver)) is None:
                return None
            is_local = frame.code.is_function and root.id in frame.code.local_names
            is_last = is_local and (
                liveness(frame.code.table.doc, part, root.id, past_writes=True) is Liveness.GONE
            )
            if is_last or receiver is not root:
                return _Unused(receiver, path, isinstance(part, ast.Expr), is_last)
    return None


def _property_in(found: Found) -> property | None:
    if found.rest and found.rest[0][0] is Access.ATTRIBUTE and not is_tensor(found.value):
        member = inspect.getattr_static(type(found.value), found.rest[0][1], None)
        return member if isinstance(member, property) else None
    return None


def is_set_by_hook(found: Found) -> bool:
    if not (found.owners and value_kind(found.owners[-1]) is ValueKind.MODULE):
        return False
    return is_recomputed_by_hook(found.owners[-1], found.path.links[-1][1])


class Temporaries:
    def __init__(self, run: Run, measuring: Measuring) -> None:
        self._run = run
        self._measuring = measuring
        self._unused: dict[object, _Unused | None] = {}
        self._unread: set[Memory] = set()
        run.events.after_write.add(self._after_write)

    def _after_write(self, call: Call, target: Target) -> None:
        memory, position = target.memory, call.position
        # A temporary is met at its first write, or at the second half of `t[i] += 1`.
        if memory is None or (len(memory.recent) > 2 and not call.op.sets):
            return
        if not (call.from_user or (position.library and position.library[0] == _INITIALISERS)):
            return
        key, frame = (position.site, position.offset), self._run.frame
        if key not in self._unused:
            self._unused[key] = _unused(call, frame)
        if (unused := self._unused[key]) is not None:
            self._consider(call, target, memory, unused, find(frame, unused.path)[1])

    def _consider(
        self, call: Call, target: Target, memory: Memory, unused: _Unused, found: Found
    ) -> None:
        run, frame = self._run, self._run.frame
        key = "lost", call.position.site.location
        evidence = partial(self._evidence, call, target)
        if member := _property_in(found):
            computed = evidence(Loss.COMPUTED, str(found.path.then(found.rest[0])))
            if member.fset and not _is_lost_twice(call, target, memory):
                computed.stored_as = found.rest[0][1]
            if not call.op.sets:
                self._if_it_dies(frame, memory, lambda: run.report(key, lambda: computed))
            elif _was_just_computed(call, target, memory):
                run.report(key, lambda: computed)
        elif not is_tensor(found.value):
            if call.op.sets and _is_on_temporary(call, target):
                subject = ast.unparse(unused.receiver)
                run.report(key, lambda: evidence(Loss.TEMPORARY_DATA, subject))
        elif is_set_by_hook(found):
            module, name = found.owners[-1], found.path.links[-1][1]
            stored = module_attributes(module)["_parameters"].values()
            if call.op.sets or all(p is None or memory_of(p) is not memory for p in stored):
                lost = evidence(Loss.COMPUTED, str(found.path))
                if not _is_lost_twice(call, target, memory):
                    lost.stored_as = stored_behind_hook(module, name)
                run.report(key, lambda: lost)
        elif call.op.sets:
            if found.value is not target.tensor and _is_on_temporary(call, target):
                run.report(key, lambda: evidence(Loss.TEMPORARY_DATA, str(found.path), found))
        elif memory.origin is not None:
            self._consider_copy(call, target, memory, unused, *memory.origin)

    def _consider_copy(
        self, call: Call, target: Target, memory: Memory, unused: _Unused, op: str, made: Position
    ) -> None:
        run, frame = self._run, self._run.frame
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
        if is_here and unused.is_call:
            # Nothing else can hold a result that was made and dropped in one expression.
            self._measuring.report_unless_idle(call, source.value, lambda: lost)
            return
        report = partial(run.report, ("lost", call.position.site.location), lambda: lost)
        if is_here or frame.parent is not None:
            self._if_it_dies(frame if is_here else frame.parent, memory, report)  # type: ignore[arg-type]

    def _if_it_dies(self, frame: Frame, memory: Memory, report: Callable[[], None]) -> None:
        """Unread, and by the end of that frame's statement."""
        if memory in self._unread:
            return
        self._unread.add(memory)
        self._run.events.after_call.add(self._after_call)

        def at_end(frame: Frame) -> None:
            if memory in self._unread and memory.storage() is None:
                report()
            self._unread.discard(memory)
            if not self._unread:
                self._run.events.after_call.discard(self._after_call)

        frame.at_end.append(at_end)

    def _after_call(self, call: Call) -> None:
        passed_on = [*map(memory_of, call.outputs), *(target.memory for target in call.targets)]
        for memory in map(memory_of, () if call.op.sets else call.inputs):
            if memory is not None and memory not in passed_on:
                self._unread.discard(memory)

    def _evidence(
        self, call: Call, target: Target, loss: Loss, subject: str, found: Found | None = None
    ) -> LostWrite:
        run = self._run
        tensor = found and found.value
        state = None if tensor is None else state_of(tensor, run.limits.max_values)
        write = Write(
            call.position.place(),
            call.spelling,
            scene=run.describe.mentioned(call.position, target.tensor),
            is_parameter=bool(state and state.requires_grad and state.is_leaf),
            node=run.describe.node_id(target.shown),
            grad_enabled=torch.is_grad_enabled() or not call.from_user,  # `init` turns it off
        )
        return LostWrite(loss, write, subject, state)


def _is_on_temporary(call: Call, target: Target) -> bool:
    """`.data =` changes one object, and this statement has only just made it."""
    alias = target.alias
    if alias is None or alias.position.clock != call.position.clock:
        return False
    return alias.op in ("detach", "data") or target.tensor._base is not None


def _was_just_computed(call: Call, target: Target, memory: Memory) -> bool:
    if memory.origin is not None:
        return memory.origin[1].clock >= call.position.clock
    return base_of(target.tensor).grad_fn is not None


def _is_lost_twice(call: Call, target: Target, memory: Memory) -> bool:
    """As in `pruned.weight[mask].zero_()`, which would miss a stored tensor too."""
    if call.op.sets:
        return _is_on_temporary(call, target)
    if memory.origin is None or (made := memory.origin[1]).clock != call.position.clock:
        return False
    return running_expression(made) is not None  # a call or an index made it, not the attribute
