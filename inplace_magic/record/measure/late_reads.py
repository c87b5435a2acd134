"""The user's code in backward reads a tensor that was written after its node was made.

What such code is seen to capture becomes a save beforehand (`capture/captured.py`). This finds the
rest as it is read, when it is too late for a copy:

    y.register_hook(lambda g: g * current_mask())
    masks.fill_(0)
"""

from __future__ import annotations

from functools import cached_property

from torch import Tensor

from ...compat.nodes import REENTRANT_NODE, op_of
from ...facts import OUTSIDE_SLOT, Bypass
from ..program.position import Position
from ..state.calls import Backward, Call
from ..state.memory import Memory, PastWrite, memory_of, region_of
from ..state.ops import SHAPE_ONLY_WRITES
from ..state.run import Run
from ..state.saves import LiveNode, Save, unchecked_save

# Gradients and running statistics are meant to move on.
_EXPECTED_WRITES = SHAPE_ONLY_WRITES | {"backward", "batch_norm", "instance_norm"}


class LateReads:
    def __init__(self, run: Run, backward: Backward) -> None:
        self._run = run
        self._backward = backward
        self._found: set[tuple[LiveNode, Memory]] = set()

    def of(self, call: Call, node: object, live: LiveNode) -> list[Save]:
        """A save for each input of a call that was written after `node` was made."""
        is_users = call.position.clock > self._backward.position.clock
        if not is_users or live.name == REENTRANT_NODE:
            return []
        saves = []
        for tensor in call.inputs:
            memory = memory_of(tensor)
            if memory is None or not memory.recent or (live, memory) in self._found:
                continue
            writes = self._writes_since(memory, live)
            if writes and not any(save.memory is memory for save in live.saves):
                self._found.add((live, memory))
                saves += self._save(tensor, op_of(node), live, writes[0])
        return saves

    def _writes_since(self, memory: Memory, live: LiveNode) -> list[PastWrite]:
        if memory.recent[-1][0].clock >= self._backward.position.clock:
            return []  # backward keeps its own state there
        made = self._latest_uses.get(live) if live.leaf is not None else live.position
        if made is None:
            return []
        since = max(made.clock, live.python_since)
        if memory.origin is not None and memory.origin[1].clock > since:
            return []  # it was made for this backward, and filled
        return [w for w in memory.recent if w[0].clock > since and w[1] not in _EXPECTED_WRITES]

    @cached_property
    def _latest_uses(self) -> dict[LiveNode | None, Position]:
        """Where each node was last used. That stands for the making of a long-lived leaf's."""
        placed = [(live.position, live) for live in self._backward.executed if live.position]
        placed.sort(key=lambda pair: pair[0].clock)
        return {parent: position for position, live in placed for parent in live.parents}

    def _save(self, tensor: Tensor, op: str, live: LiveNode, write: PastWrite) -> list[Save]:
        position = live.position or self._latest_uses[live]
        save = unchecked_save(OUTSIDE_SLOT, op, position, tensor, Bypass.CAPTURED)
        if save is None:
            return []
        storage = save.memory.storage()
        start, end = region_of(tensor).byte_range()
        save.listening, save.shown = False, live.shown
        save.may_be_unwritten = storage is None or end - start < storage.nbytes()
        save.unnoticed = ((self._run.describe.past_write(write, save.memory, tensor), None),)
        save.slipped_by = save.bypass
        return [save]
