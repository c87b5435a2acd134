"""Activation checkpointing. A block runs again in backward, and no version guards what it reads.

Two things can go wrong. A write inside the block is repeated, and spoils a tensor that was saved
earlier in it. Or a tensor that the block reads from outside has changed by then.
"""

from __future__ import annotations

from types import FrameType
from typing import TYPE_CHECKING, Any

from torch import Tensor

from ..evidence import Bypass
from .memory import memory_of
from .ops import tensors_in
from .position import Spot
from .saves import LiveNode, Save, live_node
from .torch_private import base_of, hidden_from_modes
from .tracer import Leave

if TYPE_CHECKING:
    from .calls import Call
    from .recorder import Recorder

REENTRANT_NODE = "CheckpointFunctionBackward"
# A reentrant block builds no nodes at first, so what its backward will need is judged by the op:
# these need none of their inputs' values, and those never need their bias.
_NEEDS_NO_VALUES = frozenset(
    "add add_ sub sub_ __rsub__ neg sum mean cat stack view reshape flatten permute transpose t T "
    "squeeze unsqueeze contiguous clone detach to float __getitem__ expand chunk split dropout "
    "copy_ __setitem__ embedding".split()
)
_BIAS_POSITION = {"linear": 2, "conv1d": 2, "conv2d": 2, "conv3d": 2}


class Block:
    def __init__(self, arguments: list[Save]) -> None:
        self.arguments = arguments
        self.inputs: list[Save] = []
        self.sources: dict[int, int] = {}  # by memory: a bit for each input that its values use
        self.needed = 0
        self.inner_saves: list[Save] = []

    def inputs_in(self, bits: int) -> list[Save]:
        return [save for position, save in enumerate(self.inputs) if bits >> position & 1]


class Checkpoints:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self.open: list[Block] = []
        self._packed: dict[int, tuple[Any, Tensor, Any]] = {}  # holder, tensor, torch's frame
        self._bits = 0  # the inputs behind what the node being read has saved
        self.recomputed: dict[int, Tensor] | None = None  # by holder, while a suspect node runs

    def enter(self, frame: FrameType) -> Leave:
        nodes, spot = self._recorder.nodes, self._recorder.tracer.spot()
        self._recorder.skimming.end()
        arguments = []
        if frame.f_locals.get("use_reentrant") is False:  # the other kind is a custom Function
            for tensor in tensors_in(frame.f_locals["args"]):
                if not tensor.is_inference():
                    if save := nodes.checked_save("input", "checkpoint", spot, tensor):
                        save.is_ignored = True  # its values are followed as an input of the block
                        arguments.append(save)
        block = Block(arguments)
        self.open.append(block)

        def leave(result: Any, error: BaseException | None) -> None:
            self._recorder.functions.finish_returning()
            self.open.pop()
            self._packed.clear()
            for save in block.inner_saves:
                save.listening = False  # from here on, a write does not reach the recomputed one
            with hidden_from_modes():
                for output in tensors_in((result,)):
                    node = base_of(output).grad_fn
                    live = node and live_node(node)
                    if live and live.name == REENTRANT_NODE:
                        for save in live.saves:
                            save.is_ignored, save.old = True, None
                        live.saves += tuple(block.inputs_in(block.needed))
                        break

        return leave

    def on_pack(self, frame: FrameType) -> Leave:
        tensor, torch_frame = frame.f_locals["x"], frame.f_locals["frame"]

        def leave(holder: Any, error: BaseException | None) -> None:
            self._packed[id(holder)] = holder, tensor, torch_frame

        return leave

    def on_unpack(self, frame: FrameType) -> Leave:
        holder = frame.f_locals["holder"]
        resume = self._recorder.suspend()  # the block's lines were shown when it first ran

        def leave(tensor: Any, error: BaseException | None) -> None:
            resume(tensor, error)
            if self.recomputed is not None and tensor is not None:
                self.recomputed[id(holder)] = tensor

        return leave

    def before(self, call: Call) -> None:
        block = self.open[-1]
        written = [target.memory for target in call.targets]
        for tensor in call.inputs:
            memory = memory_of(tensor)
            if memory is None or memory.serial in block.sources or memory in written:
                continue
            nodes = self._recorder.nodes
            whole = base_of(tensor) if call.op.may_alias else tensor
            save = nodes.unchecked_save("input", call.op.name, call.spot, whole, Bypass.CHECKPOINT)
            if save is not None:
                save.is_replayed = True
                block.sources[memory.serial] = 1 << len(block.inputs)
                block.inputs.append(save)

    def _sources(self, tensors: list[Tensor]) -> int:
        bits, sources = 0, self.open[-1].sources
        for tensor in tensors:
            if memory := memory_of(tensor):
                bits |= sources.get(memory.serial, 0)
        return bits

    def after(self, call: Call, outputs: list[Tensor]) -> None:
        block = self.open[-1]
        bits = self._sources(call.inputs)
        if call.op.name not in _NEEDS_NO_VALUES:
            block.needed |= self._sources(call.inputs[: _BIAS_POSITION.get(call.op.name)])
        results = [t.tensor for t in call.targets if call.op.bypass is not Bypass.STATISTICS]
        for tensor in outputs + results:
            if memory := memory_of(tensor):
                block.sources[memory.serial] = block.sources.get(memory.serial, 0) | bits
        if not self._recorder.functions.depth:
            self._packed.clear()

    def saves_for(
        self, live: LiveNode, slot: str, op: str, spot: Spot | None, holder: Any
    ) -> list[Save] | None:
        """None if `holder` is not checkpoint's."""
        if type(holder).__module__ != "torch.utils.checkpoint":
            return None
        if id(holder) not in self._packed or not self.open:
            live.checkpoint = live.checkpoint or NotImplemented
            return []
        _, tensor, live.checkpoint = self._packed.pop(id(holder))
        block = self.open[-1]
        save = self._recorder.nodes.unchecked_save(slot, op, spot, tensor, Bypass.CHECKPOINT)
        if save is None:
            return []
        save.holder, save.shown, save.is_result = holder, live.shown, slot.startswith("result")
        if not any(source.memory is save.memory for source in block.inputs):
            block.inner_saves.append(save)
            known = save.memory.serial in block.sources
            self._bits |= self._sources([tensor]) if known else -1
        return [save]

    def hidden_saves(self, live: LiveNode, call: Call) -> list[Save]:
        holders = [holder for holder, _, _ in self._packed.values()]
        op = call.op.name
        return [s for h in holders for s in self.saves_for(live, "result", op, call.spot, h) or ()]

    def extend(self, live: LiveNode, call: Call) -> None:
        """Add what the node needs by way of the block: its arguments and the inputs behind it."""
        block, bits, self._bits = self.open[-1], self._bits, 0
        if bits < 0:  # made by this very call, so from all of its inputs
            bits = self._sources(call.inputs)
        if live.checkpoint is not None:
            for save in (*block.inputs_in(bits), *block.arguments):
                save.shown = save.shown or live.shown
                live.saves += (save,)
