"""A checkpointed block while it first runs. It runs again in backward, with no version check.

Three things can go wrong. A write inside the block spoils a tensor that was saved earlier in it.
A tensor that the block reads from outside has changed by the second run. Or the block itself
updates such a tensor, and so does it twice.
"""

from __future__ import annotations

from typing import Any

from torch import Tensor

from ...compat.landmarks import Packing
from ...compat.tensors import base_of
from ...facts import Bypass
from ..program.position import Position
from .calls import Call, Target
from .memory import memory_of
from .run import Run
from .saves import LiveNode, Save, unchecked_save

# A reentrant block builds no nodes at first, so what its backward will need is judged by the op:
# these need none of their inputs' values, and those never need their bias.
_NEEDS_NO_VALUES = frozenset(
    "add add_ sub sub_ __rsub__ neg sum mean cat stack view reshape flatten permute transpose t T "
    "squeeze unsqueeze contiguous clone detach to float __getitem__ expand chunk split dropout "
    "copy_ __setitem__ embedding".split()
)
_BIAS_POSITION = {"linear": 2, "conv1d": 2, "conv2d": 2, "conv3d": 2}


class CheckpointBlock:
    def __init__(self, run: Run, arguments: list[Save]) -> None:
        self._run = run
        self._arguments = arguments
        self._inputs: list[Save] = []
        self._sources: dict[int, int] = {}  # by memory: a bit for each input that its values use
        self._needed = 0
        self._inner_saves: list[Save] = []
        self._bits = 0  # the inputs behind what the node being read has saved
        self.packed: dict[int, tuple[Any, Packing]] = {}  # by holder

    def _inputs_in(self, bits: int) -> list[Save]:
        return [save for position, save in enumerate(self._inputs) if bits >> position & 1]

    def _bits_of(self, tensors: list[Tensor]) -> int:
        bits = 0
        for tensor in tensors:
            if memory := memory_of(tensor):
                bits |= self._sources.get(memory.serial, 0)
        return bits

    def _save(self, slot: str, op: str, at: Position | None, tensor: Tensor) -> Save | None:
        if save := unchecked_save(slot, op, at, tensor, Bypass.CHECKPOINT):
            self._run.copies.guard(save, tensor)
        return save

    def _add_input(self, call: Call, tensor: Tensor) -> Save | None:
        if save := self._save("input", call.op.name, call.position, tensor):
            save.is_replayed = True
            known = self._sources.get(save.memory.serial, 0)
            self._sources[save.memory.serial] = known | 1 << len(self._inputs)
            self._inputs.append(save)
        return save

    def before(self, call: Call) -> None:
        written = [target.memory for target in call.targets]
        for tensor in call.inputs:
            memory = memory_of(tensor)
            if not (memory is None or memory.serial in self._sources or memory in written):
                self._add_input(call, base_of(tensor) if call.op.may_alias else tensor)

    def after(self, call: Call) -> None:
        bits = self._bits_of(call.inputs)
        if call.op.name not in _NEEDS_NO_VALUES:
            self._needed |= self._bits_of(call.inputs[: _BIAS_POSITION.get(call.op.name)])
        targets = [] if call.op.bypass is Bypass.STATISTICS else call.targets
        for target in targets:
            if target.memory and target.memory.serial not in self._sources and call.op.reads_target:
                self._add_update(call, target)
        for tensor in (*call.outputs, *(target.tensor for target in targets)):
            if memory := memory_of(tensor):
                self._sources[memory.serial] = self._sources.get(memory.serial, 0) | bits

    def _add_update(self, call: Call, target: Target) -> None:
        if save := self._add_input(call, base_of(target.tensor)):
            save.is_rewritten, save.slipped_by = True, Bypass.REPEATED
            save.unnoticed = (self._run.describe.hit(call, target, save),)

    def saves_for(self, live: LiveNode, slot: str, op: str, holder: Any) -> list[Save]:
        if id(holder) not in self.packed:
            return []
        tensor, live.checkpoint = self.packed.pop(id(holder))[1]
        if (save := self._save(slot, op, live.position, tensor)) is None:
            return []
        save.holder, save.is_result = holder, slot.startswith("result")
        sources = [source for source in self._inputs if source.memory is save.memory]
        if not sources:
            self._inner_saves.append(save)
        if not sources or sources[0].is_rewritten:
            self._bits |= self._sources.get(save.memory.serial, -1)
        return [save]

    def extend(self, live: LiveNode, call: Call) -> None:
        """Add what the node needs by way of the block: its arguments and the inputs behind it."""
        bits, self._bits = self._bits, 0
        if live.checkpoint is None:
            return
        if bits < 0:  # made by this very call, so from all of its inputs
            bits = self._bits_of(call.inputs)
        inputs = self._inputs_in(bits)
        if update := next((save for save in inputs if save.is_rewritten), None):
            for save in live.saves:  # backward compares these with what the block then computes
                if self._run.copies.copy(save):
                    save.unnoticed, save.slipped_by = update.unnoticed, Bypass.REPEATED
        for save in (*inputs, *self._arguments):
            if not save.is_rewritten:
                save.shown = save.shown or live.shown
                live.saves += (save,)

    def close(self, reentrant: LiveNode | None) -> None:
        for save in self._inner_saves:
            save.listening = False  # from here on, a write does not reach the recomputed one
        if reentrant is not None:
            for save in reentrant.saves:
                save.is_ignored, save.old = True, None
            needed = self._inputs_in(self._needed)
            reentrant.saves += tuple(needed)
            for save in needed:
                if save.is_rewritten:
                    self._run.copies.copy(save)
