"""Custom autograd Functions. The mode does not see `apply`, but the tracer does."""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any

from torch import Tensor

from ....compat.landmarks import FunctionCall
from ....compat.nodes import CustomNode, Node, sequence_nr, sequence_nr_of
from ....compat.tensors import version_of
from ....facts import Bypass
from ...program.frames import CallPath
from ...program.position import Position
from ...program.walk import items, tensors_under
from ...state.calls import Call
from ...state.memory import memory_of
from ...state.ops import Op, tensors_in
from ...state.run import Run
from ...state.saves import LiveNode
from ..calls import Calls
from ..nodes import Nodes
from ..tracer import Leave
from ..writes import Writes


class Functions:
    def __init__(self, run: Run, nodes: Nodes, writes: Writes, calls: Calls) -> None:
        self._run = run
        self._nodes = nodes
        self._writes = writes
        self._calls = calls

    def enter(self, applied: FunctionCall, native: FrameType) -> Leave:
        thread, frame, node = self._run.thread, self._run.frame, applied.node
        from_user = native.f_back is frame.native
        call = Call(Op(applied.name), None, applied.args, {}, frame.position(), from_user)
        if node is not None:
            call.first_number = sequence_nr_of(node)
        self._nodes.account_for(call.first_number, call.position)
        thread.next_number += 1  # the node is numbered before `forward` runs
        self._nodes.read_histories(call.inputs)
        versions = [version_of(tensor) for tensor in call.inputs]
        thread.function_depth += 1

        def leave(result: Any, error: BaseException | None) -> None:
            thread.function_depth -= 1
            if node is None:
                self._leave(call, versions, result, error)
            elif (outputs := result if applied.outputs is None else applied.outputs) is not None:
                # Only `forward` has returned. The node is whole by the time of the next event.
                thread.waiting.append(lambda: self._leave(call, versions, outputs, None, node))
                frame.at_end.append(lambda _: thread.catch_up())

        return leave

    def _leave(
        self,
        call: Call,
        versions: list[int | None],
        result: Any,
        error: BaseException | None,
        node: Node = None,
    ) -> None:
        self._run.thread.next_number = sequence_nr()
        call.result, call.outputs = result, tensors_in((result,))
        if node is not None and any(parent is not None for parent, _ in node.next_functions):
            call.node = self._nodes.read(node, call)
        for tensor, version in zip(call.inputs, versions, strict=True):
            if error is not None or any(tensor is output for output in call.outputs):
                self._note_dirty(call, tensor, version)
        if error is not None:
            self._calls.failed(call, error)
            return
        self._calls.after(call, result)
        if call.node is not None:
            nodes = (node,) if node else (output.grad_fn for output in call.outputs)
            if custom := next((n for n in nodes if isinstance(n, CustomNode)), None):
                self._watch_attributes(call, custom, call.node)
                self._calls.captured.by_function(call, custom, call.node)

    def _note_dirty(self, call: Call, tensor: Tensor, version: int | None) -> None:
        """Count it as a write if the Function has moved an input's version.

        `mark_dirty` bumps the version of an input that `forward` returns.
        """
        if version is not None and version != tensor._version:
            if call.node is not None and tensor._base is not None:
                self._nodes.note_hidden(call)  # torch 2.14 is only about to hide the node
            memory = memory_of(tensor)
            last = memory.recent[-1][3] if memory and memory.recent else None
            since = last if last is not None and version < last < tensor._version else version
            self._writes.add_late(call, tensor, since)

    def _watch_attributes(self, call: Call, node: Node, live: LiveNode) -> None:
        """Make saves of the tensors on `ctx`.

        `ctx.x = tensor` keeps a tensor for backward with no version check.
        """
        array_type = getattr(sys.modules.get("numpy"), "ndarray", None)
        for attribute, value in list(vars(node).items()):
            position = _where_stored(call.position, attribute)
            if type(value) is array_type:
                remedy = "A later write to that array was not checked."
                self._run.blind_spot(f"the NumPy array `ctx.{attribute}`", position, remedy)
            slot, op = f"ctx.{attribute}", call.op.name
            for _, tensor in tensors_under(value, parts=items):
                for save in self._nodes.unchecked(slot, op, position, tensor, Bypass.CTX):
                    save.shown = live.shown
                    live.saves += (save,)


def _where_stored(call: Position, attribute: str) -> Position:
    """The line of the user's `forward` or `setup_context` that set the attribute."""
    for path in call.site.children.values():
        if isinstance(path, CallPath):
            for site in path.sites.values():
                if any(
                    store.links and store.links[0][1] == attribute
                    for store in site.statement.stores
                ):
                    return Position(site, 0, call.iterations, max(site.last_clock, call.clock))
    return call
