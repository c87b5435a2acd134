"""Tensors that a hook or a custom backward can reach with no help from autograd.

    y.register_hook(lambda g: g * mask)
    ctx.layer = layer

Each becomes a save of its node, so that a later write to it is copied first and can be measured.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import islice
from types import FunctionType, MethodType
from typing import Any

from torch import Tensor

from ...compat.nodes import Node, backward_of
from ...compat.op_table import MODULE_HOOK_NODE
from ...facts import FUNCTION_SLOT, HOOK_SLOT, OUTSIDE_SLOT, Bypass
from ..program.frames import next_clock
from ..program.paths import ValueKind
from ..program.position import Position
from ..program.user_code import is_library_file
from ..program.walk import bound_values, walk
from ..state.calls import Call
from ..state.memory import memory_of
from ..state.run import Run
from ..state.saves import LiveNode, unchecked_save
from .nodes import Nodes

MAX_ITEMS = 64  # under one variable. A read of any other is still noticed, by `late_reads.py`


class Captured:
    def __init__(self, run: Run, nodes: Nodes) -> None:
        self._run = run
        self._nodes = nodes

    def by_function(self, call: Call, node: Node, live: LiveNode) -> None:
        """Make saves of what a Function's backward can reach, beyond plain `ctx` attributes."""
        backward = backward_of(node)
        if not (is_users(backward) or live.name == MODULE_HOOK_NODE):
            return
        live.python_since = next_clock()
        self._run.has_users_functions = True
        for value in values_used_by(backward):
            self._add(live, OUTSIDE_SLOT, call.op.name, call.position, value)
        for value in vars(node).values():
            self._add(live, FUNCTION_SLOT, call.op.name, call.position, value)

    def by_hook(self, call: Call) -> None:
        """Make saves of what the hook that `call` has registered can reach."""
        tensor, hook = call.args[0], (*call.args[1:], *call.kwargs.values())[0]
        node = tensor.grad_fn
        if node is None or not is_users(hook):  # a leaf's hook serves every later round too
            return
        live = self._nodes.read(node)
        live.python_since = next_clock()
        for value in values_used_by(hook):
            self._add(live, HOOK_SLOT, call.op.name, call.position, value)

    def _add(self, live: LiveNode, slot: str, op: str, position: Position, value: object) -> None:
        """Make saves of the tensors under `value`."""
        for tensor in tensors_within_reach(value):
            if _has(live, tensor):
                continue
            if save := unchecked_save(slot, op, position, tensor, Bypass.CAPTURED):
                save.shown = live.shown
                self._run.copies.guard(save, tensor, is_being_read=False)
                live.saves += (save,)


def tensors_within_reach(value: object) -> Iterator[Tensor]:
    """The tensors under a value, other than gradients, which are meant to move on."""
    for path, item, kind in islice(walk(value), MAX_ITEMS):
        if kind is ValueKind.TENSOR and "grad" not in path.words:
            yield item


def _has(live: LiveNode, tensor: Tensor) -> bool:
    """Whether it is already among the node's unchecked saves."""
    memory = memory_of(tensor)
    return any(s.bypass and s.memory is memory and s.object_id == id(tensor) for s in live.saves)


def function_of(callee: Any) -> FunctionType | None:
    """The Python function that a callable runs, if it runs one."""
    while type(callee) in (partial, MethodType):
        callee = callee.func if type(callee) is partial else callee.__func__
    if type(callee) is not FunctionType:
        callee = next(
            (vars(c)["__call__"] for c in type(callee).__mro__ if "__call__" in vars(c)), None
        )
    return callee if type(callee) is FunctionType else None


def is_users(callee: object) -> bool:
    """Whether calling it runs a function of the user's."""
    function = function_of(callee)
    return function is not None and not is_library_file(function.__code__.co_filename)


def values_used_by(callee: Any) -> list[object]:
    """A callable, what it has bound, and the variables around it that its code names."""
    return [callee, *bound_values(callee, with_globals=True)]
