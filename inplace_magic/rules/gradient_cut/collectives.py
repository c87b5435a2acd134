"""Writes that go wrong only among several ranks: a reduction with history, and a lost hook.

`all_reduce` adds values and no history. A write to a view rebuilds its history, without the hook
that FSDP hung on it.

Left alone: a reduction after which all is linear, so that no op saves what comes of it.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field

import torch

from ...compat.distributed import REDUCTIONS, has_other_ranks, is_sharding_hook
from ...compat.tensors import base_of
from ...facts import Write
from ...findings.evidence import Evidence
from ...record.state.calls import Backward, Call, Target
from ...record.state.failures import Failure
from ...record.state.interests import COLLECTIVE, RECORDED, only_if
from ...record.state.memory import Memory, memory_of
from ...record.state.run import Run
from ...record.state.saves import LiveNode, Save, live_saves
from ...record.state.trails import Tag, Trails
from ..rule import Rule
from .evidence import Cutter, GradientCut


@dataclass(eq=False)
class _Reduction(Tag):
    """The result of one `all_reduce`, and all that autograd computes from it."""

    write: Write
    trails: Trails
    saves: list[weakref.ref[Save]] = field(default_factory=list)  # of any of those values

    def on_read(self, call: Call) -> bool:
        if call.node is None:
            return False
        sources = [m for m in map(memory_of, call.inputs) if self in self.trails.tags_on(m)]
        results = map(memory_of, call.results)
        for memory in filter(None, (*sources, *results)):
            self.saves += [
                weakref.ref(s) for s in live_saves(memory) if s.position is call.position
            ]
        return True


class CollectiveRule(Rule):
    """Notes such writes, and reports each once a backward runs what it has spoilt."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._reductions: list[_Reduction] = []
        self._hooked_views: set[Memory] = set()
        self._unhooked: list[tuple[weakref.ref[LiveNode], Write]] = []

    def hook_added(self, call: Call) -> None:
        view = call.inputs[0]
        if view._base is not None and is_sharding_hook(call.args[-1]):
            if memory := memory_of(view):
                self._hooked_views.add(memory)
                self.run.events.after_write.add(self.after_write, COLLECTIVE | RECORDED)

    @only_if(COLLECTIVE)
    def after_write(self, call: Call, target: Target) -> None:
        run, memory = self.run, target.memory
        if memory is None:
            return
        if target.node is not None and memory in self._hooked_views:
            self._hooked_views.remove(memory)
            self._unhooked.append((weakref.ref(target.node), run.describe.write(call, target)))
        if not (call.op.is_collective and call.op.name in REDUCTIONS):
            return
        has_history = base_of(target.tensor).grad_fn is not None and target.tensor.requires_grad
        is_plain = torch.is_grad_enabled() and not run.thread.function_depth
        if has_history and is_plain and has_other_ranks(call.kwargs.get("group")):
            self._reductions.append(_Reduction(run.describe.write(call, target), run.trails))
            run.trails.follow(memory, self._reductions[-1])

    def explain(self, failure: Failure) -> Iterator[Evidence]:
        backward = failure.backward
        if backward is not None and isinstance(failure.error, RuntimeError | ValueError):
            place = backward.position.place()
            for node, write in self._unhooked:
                if node() in backward.executed:
                    yield GradientCut(write, Cutter.LOST_HOOK, place, raised=place)

    def backward_ends(self, backward: Backward) -> None:
        if backward.is_nested or not (self._reductions or self._unhooked or self._hooked_views):
            return
        needed = {*backward.saves, *backward.executed}
        for node, write in self._unhooked:
            if node() in needed:
                self._report(write, Cutter.LOST_HOOK, backward)
        for reduction in self._reductions:
            self.run.trails.unfollow(reduction)
            if any(save() in needed for save in reduction.saves):
                self._report(reduction.write, Cutter.REDUCTION, backward)
        done = {None, *needed}
        self._unhooked = [(node, write) for node, write in self._unhooked if node() not in done]
        self._reductions = [r for r in self._reductions if any(s() not in done for s in r.saves)]
        self._hooked_views.clear()

    def _report(self, write: Write, cutter: Cutter, backward: Backward) -> None:
        if (key := (cutter, write.location)) not in self.run.evidence:
            self.run.add(key, GradientCut(write, cutter, backward.position.place()))
