"""Follows one write from before to after, and tells each part that it concerns."""

from __future__ import annotations

from typing import TYPE_CHECKING

from torch import Tensor

from ..evidence import Bypass
from .memory import Memory, memory_of, region_of
from .ops import tensors_in
from .states import state_of
from .targets import Target, has_own_counter, runs_in_place_module, written_region
from .torch_private import is_held_elsewhere, version_of
from .write_nodes import draw

if TYPE_CHECKING:
    from .calls import Call
    from .recorder import Recorder


class Writes:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._graph = recorder.graph
        self._names = recorder.names
        self._steps = recorder.steps
        self._hits = recorder.hits
        self.last_clock = 0

    def begin(self, call: Call, tensors: list[Tensor]) -> list[Target]:
        if call.op.sets and _changes_nothing(call):
            return []  # the second half of `t.data -= x`
        self.last_clock = call.spot[0].clock
        call.needed_grad = tuple([source.requires_grad for source in call.inputs])
        return [self._begin(call, tensor) for tensor in tensors]

    def _begin(self, call: Call, tensor: Tensor) -> Target:
        if tensor.requires_grad:
            self._recorder.nodes.read_history(tensor)
        memory = memory_of(tensor)
        target = Target(tensor, memory, version_of(tensor))
        if memory is None:
            return target
        skimming = self._recorder.skimming
        if skimming.allowed:
            if call.op.bypass is Bypass.STATISTICS and not is_held_elsewhere(tensor):
                pass
            elif call.op.bypass or (memory.aliases and has_own_counter(tensor, memory)):
                skimming.end()
            elif call.op.name != "backward" and not _is_repeat(call):
                skimming.catch_up(call)
        if not call.from_user and memory.origin is not None and not memory.saves:
            # A library filling a tensor that it made in this very statement is not news.
            moment, made = call.spot[0], memory.origin[1][0]
            is_fresh = made.clock == moment.clock and not self._names.knows(memory)
            target.is_scratch = is_fresh and not runs_in_place_module(call)
        if self._steps.open and not target.is_scratch:
            self._show_in_steps(call, target, memory)
        if memory.saves and (saves := memory.live_saves()):
            target.saves = saves
            skimming.eventful = True
            target.before = state_of(tensor, self._recorder.limits.max_values)
            self._hits.copy_endangered(call, target, memory)
        return target

    def begin_late(self, tensor: Tensor, version: int) -> Target:
        """For a write that only a moved version counter has given away."""
        memory = memory_of(tensor)
        target = Target(tensor, memory, version)
        if memory is not None:
            target.saves = memory.live_saves()
            for current in self._steps.open:
                current.memories.add(memory.serial)
        return target

    def _show_in_steps(self, call: Call, target: Target, memory: Memory) -> None:
        if self._graph.detailed and (call.from_user or not _runs_in_bookkeeping(call, target)):
            self._names.scan_open_frames()
            target.names = self._names.candidates(memory)
            target.name = self._names.written_name(memory, target.tensor, target.names)
        elif self._steps.wants(memory):
            target.names = self._names.on(memory)
        else:
            return
        names = target.names
        if call.op.bypass is Bypass.REBINDING:
            names = [named for named in names if named.tensor is target.tensor]
        self._steps.before_write(memory, names, target.name, written_region(call, target.tensor))

    def finish(self, call: Call, target: Target) -> None:
        recorder, memory = self._recorder, target.memory
        if target.is_scratch and target.node is None:
            return
        # Adding to `.grad` is followed only where it matters, and so cannot be counted.
        is_echo = call.op.name == "backward" or _writes_itself_back(call, target)
        if not is_echo:
            recorder.count_writes(1)
        if memory is None:
            return
        version = version_of(target.tensor)
        memory.note_write((call.spot, call.op.name, target.version, version))
        if target.node is not None or not is_echo:
            draw(recorder, call, target, memory)
        if call.op.sets:
            self._hits.move_saves(target)
        for save in target.saves:
            self._hits.hit(call, target, save)
        if (target.node is None or memory.aliases) and not _runs_in_optimizer(call, memory):
            recorder.cuts.on_write(call, target)
        if memory.keeps or not call.from_user or len(recorder.tracer.stack) > 1:
            recorder.sharing.on_write(call, target)


def _is_repeat(call: Call) -> bool:
    """Whether this line has written before, here or through the same library call."""
    offsets, offset = call.spot[0].site.written_at, call.spot[1]
    is_repeat = offset in offsets
    offsets.add(offset)
    return is_repeat


def _writes_itself_back(call: Call, target: Target) -> bool:
    """The second half of `x[i] += 1`, which bumps the version again and changes no value."""
    value = call.args[-1] if call.op.name == "__setitem__" else None
    if (
        not isinstance(value, Tensor)
        or target.memory is None
        or memory_of(value) is not target.memory
    ):
        return False
    return region_of(value) == written_region(call, target.tensor)


def _changes_nothing(call: Call) -> bool:
    tensors = tensors_in(call.args)
    if len(tensors) != 2 or (memory := memory_of(tensors[0])) is None:
        return False
    return memory is memory_of(tensors[1]) and region_of(tensors[0]) == region_of(tensors[1])


def _runs_in_bookkeeping(call: Call, target: Target) -> bool:
    """An optimizer, or a module that updates its buffers: many writes, none named by a line."""
    modules = call.spot[0].site.modules
    return bool(modules) and (
        modules[-1].is_optimizer or not (target.tensor.requires_grad or modules[-1].inplace)
    )


def _runs_in_optimizer(call: Call, memory: Memory) -> bool:
    """Its sources have no history, and a `foreach` op would make looking at them quadratic."""
    modules = call.spot[0].site.modules
    return bool(modules) and modules[-1].is_optimizer and not memory.cuts
