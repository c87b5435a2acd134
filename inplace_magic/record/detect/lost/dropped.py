"""An out-of-place op whose result is thrown away, where it has an in-place twin."""

from __future__ import annotations

import ast
from functools import partial

import torch
from torch import Tensor

from ....compat.frames import drops_result
from ....compat.modes import unobserved
from ....compat.op_table import TURNS
from ....compat.tensors import innermost
from ....facts import Loss, LostWrite, Write
from ....source.expressions import callee_name, receivers
from ...program.frames import Frame
from ...program.paths import ValueKind, is_tensor, value_kind
from ...program.syntax import end_of, leading_path, running_end, simple_parts
from ...state.calls import Call
from ...state.elementwise import ACTIVATIONS
from ...state.memory import memory_of
from ...state.names import find
from ...state.run import Run
from ...state.snapshots import state_of
from .measuring import Measuring
from .temporaries import is_set_by_hook


def _has_twin(name: str) -> bool:
    """`bernoulli_` and `normal_` take nothing from their tensor, so they are other ops."""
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


class DroppedResults:
    def __init__(self, run: Run, measuring: Measuring) -> None:
        self._run = run
        self._measuring = measuring
        run.events.site_found.add(self._on_site_found)

    def _on_site_found(self, frame: Frame) -> None:
        for part in simple_parts(frame.statement):
            if isinstance(part, ast.Expr) and isinstance(node := part.value, ast.Call):
                if _has_twin(callee_name(node)) or callee_name(node) in ACTIVATIONS:
                    path = leading_path(node.func)
                    if path and type(find(frame, path)[1].value) not in (set, dict, list, str):
                        frame.site.listeners.append(partial(self._listen, node))

    def _listen(self, node: ast.Call, frame: Frame) -> None:
        after_call, site = self._run.events.after_call, frame.site

        def on_call(call: Call) -> None:
            position = call.position
            if call.from_user and position.site.statement is site.statement and not call.targets:
                if running_end(position) == end_of(node):
                    self._judge(call, node, frame)

        after_call.add(on_call)
        frame.at_end.append(lambda _: after_call.discard(on_call))

    def _judge(self, call: Call, node: ast.Call, frame: Frame) -> None:
        name, position = call.op.name, call.position
        if not (_has_twin(name) or "inplace" in call.kwargs):
            return
        if not (call.args and is_tensor(call.args[0]) and is_tensor(call.result)):
            return
        if not drops_result(position.site.code, position.offset):
            return
        receiver = _receiver(node, frame)
        path = receiver and leading_path(receiver)
        found = find(frame, path)[1] if path else None
        if found is None or not is_tensor(tensor := found.value):
            return
        if not _changes(name, call.args[0], call.result):
            return

        def evidence() -> LostWrite:
            state = state_of(tensor, self._run.limits.max_values)
            write = Write(
                position.place(),
                name,
                str(found.path),
                before=state,
                scene=self._run.describe.mentioned(position, tensor),
                is_parameter=tensor.requires_grad and state.is_leaf is True,
                grad_enabled=torch.is_grad_enabled(),
            )
            loss = Loss.DROPPED_ON_COMPUTED if is_set_by_hook(found) else Loss.DROPPED_RESULT
            return LostWrite(loss, write, str(found.path), state)

        self._measuring.report_unless_idle(call, tensor, evidence)


def _receiver(call: ast.Call, frame: Frame) -> ast.expr | None:
    """What the op works on, if each step on the way there could have been in place."""
    path = leading_path(call.func)
    owner = find(frame, path)[1].value if path else None
    is_function = value_kind(owner) is ValueKind.ATOM and callable(owner)
    receiver = next(iter(call.args), None) if is_function else getattr(call.func, "value", None)
    steps = (
        [callee_name(step) for step in receivers(receiver) if isinstance(step, ast.Call)]
        if receiver
        else []
    )
    return receiver if all(_has_twin(step.removesuffix("_")) for step in steps) else None
