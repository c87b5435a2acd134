"""A value with history reaches a loss through a write that autograd did not record.

    canvas.data[:2] = (x * 2).data

Left alone:
- a write after which every parameter behind the value gets a gradient anyway, as a moving average;
- a plain copy of weights into a parameter;
- one write to a parameter that is trained afterwards, which is its initialisation.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from ...facts import Write
from ...record.program.position import Position, Site
from ...record.state.calls import Backward, Call, Target
from ...record.state.history import History, history_of
from ...record.state.interests import EVERY_WRITE, FROM_HISTORY, only_if
from ...record.state.memory import Alias, Memory, memory_of
from ...record.state.names import best_name
from ...record.state.ops import tensors_in
from ...record.state.run import Run
from ...record.state.slots import Slot
from ...record.state.trails import GraphTag, tags_behind
from ..rule import Rule
from .evidence import Cutter, GradientCut

MAX_LEAVES = 64
LONGEST_CYCLE = 200  # of backward passes, within which each optimizer is taken to step


_LEFT_BEHIND: Slot[History] = Slot()  # on what `.data` gave: the history of its tensor


@dataclass(eq=False)
class Cut(GraphTag):
    """One call that writes values with history, and the leaves behind those values."""

    write: Write
    source: str | None
    target: Memory
    cutter: Cutter
    leaves: dict[Memory, bool] = field(default_factory=dict)  # True once asked for
    backward: Position | None = None  # the first whose loss the values went into
    times: int = 1
    backwards: int = 0  # that its values went into
    trained_afterwards: bool = False

    @property
    def starved(self) -> list[Memory]:
        return [
            leaf for leaf, is_asked in self.leaves.items() if is_asked and not leaf.got_gradient
        ]

    def on_read(self, call: Call) -> bool:
        # What is computed under `no_grad` is meant to be cut.
        return super().on_read(call) and torch.is_grad_enabled()


class UnrecordedWriteRule(Rule):
    """Follows the written values to a loss, and at the end asks who got no gradient."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._cuts: dict[tuple[Site, int], Cut] = {}
        self._stepped: dict[int, set[Memory | None]] = {}  # what each optimizer holds, by its id
        # The leaves behind each `.data` that was taken. Such a tensor does not require grad.
        self._left_behind: set[Memory] = run.cross_cell.state_of(self, set())
        self._forget_fed_leaves()
        if self._left_behind:
            self._hear_of_every_write()

    def _forget_fed_leaves(self) -> None:
        self._left_behind -= {m for m in self._left_behind if m.got_gradient or m.storage() is None}

    def _hear_of_every_write(self) -> None:
        self.run.events.after_write.add(self.after_write, EVERY_WRITE)

    def alias_made(self, call: Call, source: Tensor | None, _: Memory, alias: Alias | None) -> None:
        if alias and call.op.name == "data" and source is not None and source.requires_grad:
            if history := history_of(source):
                _LEFT_BEHIND.set(alias, history)
                if history.leaves:
                    self._left_behind.update(history.leaves)
                    self._hear_of_every_write()

    @only_if(FROM_HISTORY)
    def after_write(self, call: Call, target: Target) -> None:
        memory, thread, tensor = target.memory, self.run.thread, target.tensor
        if memory is None or (target.node and not (target.alias and target.alias.is_detached)):
            return
        for cut in self._cuts.values():
            if cut.target is memory and cut.backward is not None:
                cut.trained_afterwards = True
        if not call.op.carries_values or thread.function_depth or thread.backwards:
            return
        if call.in_optimizer and not call.from_user:
            return  # its sources have no history, and a `foreach` op has a great many
        for source in call.inputs:
            if source is not tensor and (history := _history_behind(source)):
                if tensor.is_floating_point() or tensor.is_complex():
                    self._consider(call, target, source, history)

    def _consider(self, call: Call, target: Target, source: Tensor, history: History) -> None:
        run = self.run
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
            self._hear_of_every_write()
        elif cut.backward is not None:
            cut.times += 1
        for leaf in leaves:
            if len(cut.leaves) < MAX_LEAVES:
                cut.leaves.setdefault(leaf, False)
        run.trails.follow(memory, cut)

    def backward_ends(self, backward: Backward) -> None:
        if self._left_behind:
            self._forget_fed_leaves()
            if not (self._left_behind or self._cuts):
                self.run.events.after_write.add(self.after_write, FROM_HISTORY)
        if not self._cuts or backward.error is not None:
            return
        asked = {memory_of(tensor) for tensor in tensors_in(backward.call.inputs)}
        reached = tags_behind(backward)
        for cut in self._cuts.values():
            if cut not in reached:
                continue
            for leaf in cut.leaves:
                cut.leaves[leaf] |= leaf in asked or not backward.call.inputs
            cut.backward = cut.backward or backward.position
            cut.backwards += 1
            if all(leaf.got_gradient for leaf in cut.leaves):
                self.run.trails.unfollow(cut)

    def optimizer_stepped(self, optimizer: Any) -> None:
        if self._cuts and id(optimizer) not in self._stepped:
            groups = optimizer.param_groups
            self._stepped[id(optimizer)] = {memory_of(p) for g in groups for p in g["params"]}

    def _may_yet_be_fed(self, cut: Cut) -> bool:
        """Whether a run that is cut short has not seen a whole cycle of these leaves' training.

        A critic takes several steps on a generator's detached output before the generator's own.
        """
        if self._stepped and cut.backwards < LONGEST_CYCLE:
            return all(held.isdisjoint(cut.starved) for held in self._stepped.values())
        return cut.times == cut.backwards == 1

    def run_ends(self, error: BaseException | None) -> None:
        names = self.run.names
        for key, cut in self._cuts.items():
            is_initialisation = cut.write.is_parameter and cut.trained_afterwards and cut.times == 1
            if cut.backward is None or not cut.starved or is_initialisation:
                continue
            if isinstance(error, KeyboardInterrupt) and self._may_yet_be_fed(cut):
                line = self.run.limits.naming.line(key[0].location)
                self.run.gap(
                    f"The run was too short to tell whether {line} cuts a gradient: the parameters "
                    "behind its values had none yet. Let it run for longer."
                )
                continue
            found = [
                best_name(names.candidates(m, search=True), ()) or m.label for m in cut.starved
            ]
            starved = tuple(sorted(filter(None, found)))
            evidence = GradientCut(cut.write, cut.cutter, cut.backward.place(), cut.source, starved)
            self.run.add(("cut", key), evidence)


def _history_behind(source: Tensor) -> History | None:
    """The history of a tensor, or of the one that it is the `.data` of."""
    if source.requires_grad:
        return history_of(source)
    memory = memory_of(source)
    alias = memory.alias_of(source) if memory and memory.aliases else None
    if alias is None:
        return None
    return next(filter(None, map(_LEFT_BEHIND.get, reversed(alias.lineage()))), None)
