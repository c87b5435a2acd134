"""Gradient cuts: a value with history reaches a loss through a write that autograd did not see.

Weight loading, moving averages and target networks make such writes on purpose. So a cut counts
only if some parameter behind the value was asked for a gradient, and gets none at all.
"""

from __future__ import annotations

import dataclasses

import torch
from torch import Tensor

from ...facts import Cutter, GradientCut, Write
from ..program.position import Position
from ..state.calls import Backward, Call, Target
from ..state.history import History, history_of
from ..state.memory import Alias, Memory, memory_of
from ..state.names import best_name
from ..state.ops import tensors_in
from ..state.run import Run

MAX_LEAVES = 64


@dataclasses.dataclass(eq=False, slots=True)
class Cut:
    write: Write
    source: str | None
    target: Memory
    cutter: Cutter
    leaves: dict[Memory, bool] = dataclasses.field(default_factory=dict)  # True once asked for
    backward: Position | None = None
    times: int = 1
    trained_afterwards: bool = False

    @property
    def starved(self) -> list[Memory]:
        return [
            leaf for leaf, is_asked in self.leaves.items() if is_asked and not leaf.got_gradient
        ]


class Cuts:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._cuts: dict[object, Cut] = {}
        run.events.alias_made.add(self._on_alias)
        run.events.after_write.add(self._after_write)
        run.events.backward_ends.add(self._after_backward)
        run.events.run_ends.add(self._conclude)

    def _on_alias(self, call: Call, source: Tensor | None, _: Memory, alias: Alias | None) -> None:
        if alias and call.op.name == "data" and source is not None and source.requires_grad:
            alias.dropped = history_of(source)

    def _after_write(self, call: Call, target: Target) -> None:
        memory, thread, tensor = target.memory, self._run.thread, target.tensor
        if memory is None or (target.node and not (target.alias and target.alias.is_detached)):
            return
        for cut in memory.cuts or ():
            if cut.target is memory and cut.backward is not None:
                cut.trained_afterwards = True
        if not call.op.carries_values or thread.function_depth or thread.backwards:
            return
        # An optimizer's sources have no history, and a `foreach` op has a great many.
        for source in call.inputs if call.from_user or not call.in_optimizer else ():
            if source is not tensor and (history := _history_behind(source)):
                if tensor.is_floating_point() or tensor.is_complex():
                    self._consider(call, target, source, history)

    def _consider(self, call: Call, target: Target, source: Tensor, history: History) -> None:
        run = self._run
        memory = memory_of(target.tensor)  # not `target.memory`, after `t.data = ...`
        leaves = [m for m in history.leaves if not m.got_gradient and m is not target.memory]
        if not leaves or memory is None:
            return
        key = call.position.site, call.position.offset
        cut = self._cuts.get(key)
        if cut is None:
            write = run.describe.write(call, target)
            if write.is_parameter and history.only_copies:
                return  # loading one model's weights into another
            name = run.names.describe(source)
            cutter = Cutter.COLLECTIVE if call.op.is_collective else Cutter.UNRECORDED
            cut = self._cuts[key] = Cut(write, None if name == write.name else name, memory, cutter)
        elif cut.backward is not None:
            cut.times += 1
        for leaf in leaves:
            if len(cut.leaves) < MAX_LEAVES:
                cut.leaves.setdefault(leaf, False)
        memory.cuts = (memory.cuts or frozenset()) | {cut}
        run.events.after_call.add(self._follow)

    def _follow(self, call: Call) -> None:
        """Pass the mark on to what is computed from a cut value, unless that is meant to be cut."""
        cuts: frozenset[Cut] = frozenset()
        for tensor in call.inputs:
            if (memory := memory_of(tensor)) and memory.cuts:
                cuts |= memory.cuts
        if not cuts:
            return
        if call.node is not None:
            call.node.cuts = cuts
        elif torch.is_grad_enabled() and call.op.carries_values:
            for output in (*call.outputs, *(target.tensor for target in call.targets)):
                if output.is_floating_point() and (memory := memory_of(output)):
                    memory.cuts = (memory.cuts or frozenset()) | cuts

    def _after_backward(self, backward: Backward) -> None:
        if not self._cuts or backward.error is not None:
            return
        asked = {memory_of(tensor) for tensor in tensors_in(backward.call.inputs)}
        for cut in {cut for live in backward.executed if live.cuts for cut in live.cuts}:
            for leaf in cut.leaves:
                cut.leaves[leaf] |= leaf in asked or not backward.call.inputs
            cut.backward = cut.backward or backward.position
        if all(leaf.got_gradient for cut in self._cuts.values() for leaf in cut.leaves):
            self._run.events.after_call.discard(self._follow)

    def _conclude(self, error: BaseException | None) -> None:
        names = self._run.names
        for key, cut in () if isinstance(error, KeyboardInterrupt) else self._cuts.items():
            is_initialisation = cut.write.is_parameter and cut.trained_afterwards and cut.times == 1
            if cut.backward is None or not cut.starved or is_initialisation:
                continue
            found = [
                best_name(names.candidates(m, search=True), ()) or m.label for m in cut.starved
            ]
            starved = tuple(sorted(filter(None, found)))
            evidence = GradientCut(cut.write, cut.source, starved, cut.backward.place(), cut.cutter)
            self._run.report(("cut", key), lambda evidence=evidence: evidence)


def _history_behind(source: Tensor) -> History | None:
    if source.requires_grad:
        return history_of(source)
    memory = memory_of(source)
    alias = memory.alias_of(source) if memory and memory.aliases else None
    return alias.dropped if alias else None
