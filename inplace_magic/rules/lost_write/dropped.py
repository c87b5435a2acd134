"""An out-of-place op whose result is thrown away, where it has an in-place twin.

w.clamp(0, 1)
"""

from __future__ import annotations

import ast
from functools import partial

import torch
from torch import Tensor

from ...compat.modes import unobserved
from ...compat.op_table import TURNS
from ...compat.tensors import innermost
from ...facts import Write
from ...record.program.frames import Frame
from ...record.program.paths import Found, is_function, is_tensor
from ...record.program.syntax import leading_path, running_expression
from ...record.state.calls import Call
from ...record.state.memory import memory_of
from ...record.state.names import find
from ...record.state.run import Run
from ...record.state.snapshots import state_of
from ...source.expressions import callee_name, receivers
from ..rule import Rule
from .bare_calls import BareCalls
from .evidence import Loss, LostWrite
from .temporaries import is_set_by_hook


class DroppedResultRule(Rule):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._bare_calls = run.shared(BareCalls)

    def result_dropped(self, call: Call) -> None:
        name, frame = call.op.name, self.run.frame
        if not (_has_twin(name) or "inplace" in call.kwargs):
            return
        if not (call.args and is_tensor(call.args[0]) and is_tensor(call.result)):
            return
        node = running_expression(call.position)
        receiver = _receiver(node, frame) if isinstance(node, ast.Call) else None
        path = receiver and leading_path(receiver)
        found = find(frame, path)[1] if path else None
        if found is None or not is_tensor(found.value) or not (memory := memory_of(found.value)):
            return
        if _changes(name, call.args[0], call.result):
            self._bare_calls.left_unchanged(call, memory, partial(self._evidence, call, found))

    def _evidence(self, call: Call, found: Found) -> LostWrite:
        tensor, subject = found.value, str(found.path)
        state = state_of(tensor, self.run.limits.max_values)
        write = Write(
            call.position.place(),
            call.op.name,
            subject,
            before=state,
            holders=self.run.describe.mentioned(call.position, tensor),
            is_parameter=tensor.requires_grad and state.is_leaf is True,
            grad_enabled=torch.is_grad_enabled(),
        )
        loss = Loss.DROPPED_ON_COMPUTED if is_set_by_hook(found) else Loss.DROPPED_RESULT
        return LostWrite(write, loss, subject, state, has_flag="inplace" in call.kwargs)


def _has_twin(name: str) -> bool:
    """Whether the op has an in-place form.

    `bernoulli_` and `normal_` take nothing from their tensor, so they are other ops.
    """
    return hasattr(Tensor, f"{name}_") and name not in ("bernoulli", "normal")


def _changes(name: str, tensor: Tensor, result: Tensor) -> bool:
    """Whether the twin would have done anything."""
    if name == "detach":
        return tensor.requires_grad
    if tensor.is_meta or memory_of(tensor) is None or result.dtype != tensor.dtype:
        return False
    if result.shape != tensor.shape:
        return name in TURNS
    with unobserved():
        before, after = innermost(tensor), innermost(result)
        return before.shape != after.shape or not torch.equal(before, after)


def _receiver(call: ast.Call, frame: Frame) -> ast.expr | None:
    """What the op works on, if each step on the way there could have been in place."""
    path = leading_path(call.func)
    owner = find(frame, path)[1].value if path else None
    receiver = (
        next(iter(call.args), None) if is_function(owner) else getattr(call.func, "value", None)
    )
    steps = (
        [callee_name(step) for step in receivers(receiver) if isinstance(step, ast.Call)]
        if receiver
        else []
    )
    return receiver if all(_has_twin(step.removesuffix("_")) for step in steps) else None
