"""A gradient is asked for with respect to a tensor that was written on the way to the output.

A tensor stands for its latest values, so the answer leaves out the write and all before it. That is
what one wants of `h += skip`. It is a fault if the line that caused the write takes `h` as an input
and gives the result another name, or if backward finds no way to the tensor at all.
"""

from __future__ import annotations

import dataclasses
import types

from torch import Tensor

from ...compat.errors import is_about_unused_input
from ...compat.frames import is_top_level
from ...compat.tensors import base_of
from ...facts import WrittenInput
from ..program.frames import Frame
from ..program.position import Position, Site
from ..program.user_code import TORCH_DIR
from ..state.calls import Backward
from ..state.memory import Memory, PastWrite, memory_of
from ..state.names import find
from ..state.ops import tensors_in
from ..state.run import Run
from ..state.saves import LiveNode, ancestors, live_node


def _recorded_writes(tensor: Tensor, memory: Memory) -> list[tuple[PastWrite, LiveNode]]:
    """Those at the end of its history, oldest first."""
    node = base_of(tensor).grad_fn
    live, found = node and live_node(node), []
    for past in reversed(memory.recent):
        if live and live.position is past[0]:
            found.append((past, live))
            live = live.parents[0]
    return found[::-1]


def _calls_torch(frame: Frame) -> bool:
    """Another library may hand a layer's output to `grad`, and mean its latest values."""
    callees = [find(frame, path)[1].value for path in frame.statement.callees]
    return any(
        type(callee) is types.FunctionType and callee.__code__.co_filename.startswith(TORCH_DIR)
        for callee in callees
    )


def _taken_as_input(write: Position, frame: Frame) -> set[str]:
    """The names that this frame's line handed to the write, if it kept the result under others."""
    site: Site | None = write.site
    is_top = is_top_level(frame.code.code)  # IPython compiles a cell's statements one by one
    while site and not (is_top_level(site.code) if is_top else site.code is frame.code.code):
        site = site.caller and site.caller[0]
    if site is None or not (is_top or write.clock >= frame.first_clock):
        return set()
    statement = site.statement
    if statement.assigns_into or not statement.stores:
        return set()
    read = {str(path) for path in statement.arguments}
    read |= {str(path).rpartition(".")[0] for path in statement.methods}
    return read - {str(path) for path in statement.stores}


class WrittenInputs:
    def __init__(self, run: Run) -> None:
        self._run = run
        run.events.backward_ends.add(self._after_backward)

    def _after_backward(self, backward: Backward) -> None:
        raised = is_about_unused_input(backward.error)
        if not backward.call.inputs or (backward.error and not raised):
            return
        for tensor in tensors_in(backward.call.inputs):
            memory = memory_of(tensor) if base_of(tensor).grad_fn else None
            if memory and (writes := _recorded_writes(tensor, memory)):
                self._judge(backward, tensor, memory, writes)

    def _judge(
        self,
        backward: Backward,
        tensor: Tensor,
        memory: Memory,
        writes: list[tuple[PastWrite, LiveNode]],
    ) -> None:
        run, frame = self._run, self._run.frame
        names = {str(named.path) for named in run.names.mentioned(frame) if named.tensor is tensor}
        if backward.error is not None:
            used = ancestors([live for root in backward.roots if (live := live_node(root))])
            culprits = [w for w in writes if w[1] not in used and w[1].parents[0] in used]
        else:
            is_inside = _calls_torch(frame)
            culprits = [
                (past, live)
                for past, live in writes
                if (is_inside and past[0].clock >= backward.position.clock)
                or names & _taken_as_input(past[0], frame)
            ]
        for past, live in culprits[:1]:
            write = run.describe.past_write(past, memory, tensor)
            name = min(names & _taken_as_input(past[0], frame) or names, default=write.name)
            write = dataclasses.replace(write, name=name, node=run.describe.node_id(live.shown))
            evidence = WrittenInput(write, backward.position.place(), backward.error is not None)
            run.report(("input", past[0].site.location), lambda evidence=evidence: evidence)
