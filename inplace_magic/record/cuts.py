"""Gradient cuts: a value with history reaches a loss through a write that autograd did not see.

Weight loading, moving averages and target networks make such writes on purpose. So a cut counts
only if some parameter behind the value gets no gradient at all.
"""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ..evidence import GradientCut, Write
from .memory import Memory, memory_of
from .names import best_name
from .position import Spot, place_of
from .saves import LiveNode, ancestors
from .torch_private import base_of

if TYPE_CHECKING:
    from .calls import Call
    from .recorder import Recorder
    from .targets import Target

_COPYING_NODES = tuple(
    "AccumulateGrad Clone ToCopy View UnsafeView ReshapeAlias Slice Select Index Cat Stack "
    "TBackward Transpose Permute Expand Repeat Squeeze Unsqueeze Alias AsStrided Split "
    "Unbind".split()
)


@dataclasses.dataclass(frozen=True, slots=True)
class History:
    """The leaves behind a value."""

    leaves: tuple[Memory, ...]
    only_copies: bool


@dataclasses.dataclass(eq=False, slots=True)
class Cut:
    write: Write
    source: str | None
    leaves: list[Memory]
    target: Memory
    backward: Spot | None = None
    times: int = 1
    trained_afterwards: bool = False


class Cuts:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self.active: dict[object, Cut] = {}
        self._histories: dict[object, History] = {}

    def leaves_behind(self, tensor: Tensor) -> tuple[History, ...]:
        base = base_of(tensor)
        if base.grad_fn is None:
            memory = memory_of(base)
            fresh = memory and base.requires_grad and base.grad is None and not memory.got_gradient
            return (History((memory,), only_copies=True),) if memory and fresh else ()
        live = self._recorder.nodes.read(base.grad_fn)
        # A loop repeats its nodes, so one walk serves all of its iterations.
        key = (live.shown.location, live.shown.fold_key) if live.shown else live.sequence_nr
        if key not in self._histories:
            self._recorder.nodes.complete([base.grad_fn])
            self._histories[key] = _history(ancestors([live]))
        return (self._histories[key],)

    def on_write(self, call: Call, target: Target) -> None:
        recorder, memory = self._recorder, target.memory
        assert memory is not None
        for cut in memory.cuts or ():
            if cut.target is memory and cut.backward is not None:
                cut.trained_afterwards = True
        sources = [t for t in call.inputs if t is not target.tensor and may_have_history(t)]
        if not sources or recorder.functions.depth or recorder.backwards.running:
            return
        if not call.op.carries_values:
            return
        recorder.skimming.eventful = True
        if target.node is not None:
            alias = memory.alias_of(target.tensor)
            if not alias or all(link.op not in ("data", "detach") for link in alias.lineage()):
                return
        if not (target.tensor.is_floating_point() or target.tensor.is_complex()):
            return
        for source in sources:
            source_memory = memory_of(source)
            if source_memory is None:
                continue
            if source.requires_grad:
                histories = self.leaves_behind(source)
            else:
                alias = source_memory.alias_of(source)
                histories = alias.leaves if alias else ()
            for history in histories:
                self._consider(call, target, source, history)

    def _consider(self, call: Call, target: Target, source: Tensor, history: History) -> None:
        recorder = self._recorder
        memory = memory_of(target.tensor)  # not `target.memory`, after `t.data = ...`
        leaves = [m for m in history.leaves if not m.got_gradient and m is not target.memory]
        if not leaves or memory is None:
            return
        recorder.skimming.end()  # the cut value has to be followed op by op
        key = call.spot[0].site, call.spot[1]
        cut = self.active.get(key)
        if cut is None:
            write = recorder.hits.evidence(call, target)
            if write.is_parameter and history.only_copies:
                return  # loading one model's weights into another
            write = dataclasses.replace(write, node=target.shown.id if target.shown else None)
            name = recorder.names.describe(source)
            cut = self.active[key] = Cut(write, None if name == write.name else name, [], memory)
        elif cut.backward is not None:
            cut.times += 1
        cut.leaves += [leaf for leaf in leaves[:64] if leaf not in cut.leaves][
            : 64 - len(cut.leaves)
        ]
        memory.cuts = (memory.cuts or frozenset()) | {cut}

    def follow(self, call: Call, outputs: list[Tensor]) -> None:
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
            for output in (*outputs, *(target.tensor for target in call.targets)):
                if output.is_floating_point() and (memory := memory_of(output)):
                    memory.cuts = (memory.cuts or frozenset()) | cuts

    def reached_loss(self, cuts: frozenset[Cut], spot: Spot) -> None:
        for cut in cuts:
            cut.backward = cut.backward or spot

    def report(self) -> None:
        names = self._recorder.names
        for key, cut in self.active.items():
            starved = [leaf for leaf in cut.leaves if not leaf.got_gradient]
            is_initialisation = cut.write.is_parameter and cut.trained_afterwards and cut.times == 1
            if cut.backward is None or not starved or is_initialisation:
                continue
            found = [best_name(names.candidates(m, search=True), ()) or m.label for m in starved]
            evidence = GradientCut(
                cut.write, cut.source, tuple(sorted(filter(None, found))), place_of(cut.backward)
            )
            self._recorder.report(("cut", key), lambda evidence=evidence: evidence)


def may_have_history(tensor: Tensor) -> bool:
    return tensor.requires_grad or bool((memory := memory_of(tensor)) and memory.aliases)


def _history(nodes: set[LiveNode]) -> History:
    leaves = [
        live.memory
        for live in nodes
        if live.leaf is not None and live.memory is not None and live.leaf.grad is None
    ]
    return History(tuple(leaves), all(live.name.startswith(_COPYING_NODES) for live in nodes))
