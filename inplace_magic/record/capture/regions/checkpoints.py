"""Activation checkpointing: follows a block's first run, and looks away from its second."""

from __future__ import annotations

from typing import Any

from ....compat.landmarks import CheckpointCall, Packing
from ....compat.nodes import REENTRANT_NODE
from ....compat.tensors import base_of
from ...state.blocks import CheckpointBlock
from ...state.calls import Call
from ...state.ops import tensors_in
from ...state.run import Run
from ...state.saves import checked_save, live_node
from ..mode import WatchMode
from ..nodes import Nodes
from ..tracer import Leave


class Checkpoints:
    def __init__(self, run: Run, nodes: Nodes) -> None:
        self._run = run
        self._blocks = nodes.blocks

    def enter(self, checkpoint: CheckpointCall) -> Leave:
        run, thread, position = self._run, self._run.thread, self._run.frame.position()
        arguments = []
        # The reentrant kind is a custom Function, which saves its arguments itself.
        if not checkpoint.is_reentrant:
            for tensor in tensors_in(checkpoint.args):
                if not tensor.is_inference():
                    if save := checked_save("input", "checkpoint", position, tensor):
                        save.is_ignored = True  # its values are followed as an input of the block
                        arguments.append(save)
        block = CheckpointBlock(run, arguments)
        self._blocks.setdefault(thread, []).append(block)
        thread.traces_ops += 1
        run.events.before_call.add(self._before_call)
        run.events.after_call.add(self._after_call)

        def leave(result: Any, error: BaseException | None) -> None:
            self._run.thread.catch_up()
            thread.traces_ops -= 1
            self._blocks[thread].pop()
            if not self._blocks[thread]:
                del self._blocks[thread]
            if not self._blocks:
                run.events.before_call.discard(self._before_call)
                run.events.after_call.discard(self._after_call)
            nodes = [base_of(output).grad_fn for output in tensors_in((result,))]
            lives = [live for node in nodes if node and (live := live_node(node))]
            block.close(next((live for live in lives if live.name == REENTRANT_NODE), None))

        return leave

    def _before_call(self, call: Call) -> None:
        for block in self._blocks.get(self._run.thread, ())[-1:]:
            block.before(call)

    def _after_call(self, call: Call) -> None:
        for block in self._blocks.get(self._run.thread, ())[-1:]:
            block.after(call)
            if not self._run.thread.function_depth:
                block.packed.clear()

    def enter_pack(self, packing: Packing) -> Leave:
        def leave(holder: Any, error: BaseException | None) -> None:
            for block in self._blocks.get(self._run.thread, ())[-1:]:
                block.packed[id(holder)] = holder, packing

        return leave

    def enter_unpack(self, mode: WatchMode, holder: Any) -> Leave:
        resume = mode.suspend()  # the block's lines were shown when it first ran

        def leave(tensor: Any, error: BaseException | None) -> None:
            resume(tensor, error)
            if tensor is not None:
                self._run.events.recomputed.emit(holder, tensor)

        return leave
