"""Writes that go wrong only among several ranks: a reduction with history, and a lost hook."""

from __future__ import annotations

import weakref

import torch
from torch import distributed

from ...compat.landmarks import is_sharding_hook
from ...compat.tensors import base_of
from ...facts import Cutter, GradientCut, Write
from ..state.calls import Backward, Call, Target
from ..state.memory import memory_of
from ..state.ops import REDUCTIONS
from ..state.run import Run
from ..state.saves import LiveNode, Save, live_saves


class Collectives:
    """`all_reduce` adds values and no history. That is harmless only if the rest is linear."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._reduced: dict[int, Write] = {}  # by memory, with all that is computed from it
        self._needing: list[tuple[weakref.ref[Save | LiveNode], Write, Cutter]] = []
        self._hooked_views: set[int] = set()  # by memory
        run.events.after_write.add(self._after_write)
        run.events.hook_added.add(self._on_hook)
        run.events.backward_ends.add(self._after_backward)

    def _after_write(self, call: Call, target: Target) -> None:
        if (memory := target.memory) is None:
            return
        if target.node is not None and memory.serial in self._hooked_views:
            self._hooked_views.remove(memory.serial)
            write = self._run.describe.write(call, target)
            self._needing.append((weakref.ref(target.node), write, Cutter.LOST_HOOK))
        if not call.op.is_collective or call.op.name not in REDUCTIONS:
            return
        if base_of(target.tensor).grad_fn is not None and target.tensor.requires_grad:
            is_plain = torch.is_grad_enabled() and not self._run.thread.function_depth
            if is_plain and distributed.get_world_size(call.kwargs.get("group")) > 1:
                self._reduced[memory.serial] = self._run.describe.write(call, target)
                self._run.events.after_call.add(self._follow)

    def _follow(self, call: Call) -> None:
        sources = [m for t in call.inputs if (m := memory_of(t)) and m.serial in self._reduced]
        if not sources or call.node is None:
            return
        write = self._reduced[sources[0].serial]
        written = [target.tensor for target in call.targets]
        results = [memory for t in (*call.outputs, *written) if (memory := memory_of(t))]
        for memory in (*sources, *results):
            self._reduced.setdefault(memory.serial, write)
            saves = [save for save in live_saves(memory) if save.position is call.position]
            self._needing += [(weakref.ref(save), write, Cutter.REDUCTION) for save in saves[:1]]

    def _on_hook(self, call: Call) -> None:
        view = call.inputs[0]
        if view._base is not None and is_sharding_hook(call.args[-1]) and (m := memory_of(view)):
            self._hooked_views.add(m.serial)

    def _after_backward(self, backward: Backward) -> None:
        if self._run.thread.backwards or not (self._needing or self._reduced or self._hooked_views):
            return
        needed = {*backward.saves, *backward.executed}
        for reference, write, cutter in self._needing:
            if reference() in needed and write.place:
                has_failed = isinstance(backward.error, RuntimeError | ValueError)
                raised = cutter is Cutter.LOST_HOOK and has_failed
                cut = GradientCut(write, None, (), backward.position.place(), cutter, raised)
                self._run.report((cutter, write.place.location), lambda cut=cut: cut)
                if raised:
                    self._run.explained = id(backward.error)
        self._needing = [item for item in self._needing if item[0]() not in {None, *needed}]
        self._reduced.clear()
        self._hooked_views.clear()
        self._run.events.after_call.discard(self._follow)
