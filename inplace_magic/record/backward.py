"""Follows each backward pass: which nodes it runs, and which gradients it writes."""

from __future__ import annotations

from collections import deque
from types import FrameType
from typing import TYPE_CHECKING, Any

from torch import Tensor

from .calls import Call
from .memory import Memory, memory_of
from .ops import Op, tensors_in
from .paths import grad_of
from .position import Spot
from .saves import LiveNode, Save, ancestors
from .silent import SilentChecks
from .torch_private import (
    Node,
    hidden_from_modes,
    insert_mode,
    remove_mode,
    sequence_nr,
    version_of,
)
from .tracer import Leave

if TYPE_CHECKING:
    from .recorder import Recorder

_ACCUMULATION = Op("backward")


class Run:
    """One call of the engine."""

    def __init__(self, spot: Spot, roots: list[Node]) -> None:
        self.spot = spot
        self.roots = roots
        self.inputs: tuple[Any, ...] = ()
        self.accumulates = False
        self.is_skimmed = False  # `executed` then lacks the nodes that were only skimmed
        self.executed: set[LiveNode] = set()
        self.stubs: list[dict] = []
        self.wanted: dict[LiveNode, Tensor] = {}
        self.hooked: set[LiveNode] = set()
        self.handles: list[Any] = []

    def remove_hooks(self) -> None:
        while self.handles:
            self.handles.pop().remove()


def _leading_to(wanted: set[LiveNode], reachable: set[LiveNode]) -> set[LiveNode]:
    children: dict[LiveNode | None, list[LiveNode]] = {}
    for live in reachable:
        for parent in live.parents:
            children.setdefault(parent, []).append(live)
    leading: set[LiveNode] = set()
    pending = list(wanted)
    while pending:
        for child in children.get(pending.pop(), ()):
            if child not in leading:
                leading.add(child)
                pending.append(child)
    return leading


class Backwards:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._silent = SilentChecks(recorder)
        self.running: list[Run] = []
        self.retaining: deque[Memory] = deque(maxlen=64)

    def enter(self, frame: FrameType) -> Leave:
        recorder = self._recorder
        variables = frame.f_locals
        _, keep_graph, create_graph, inputs = variables["args"][:4]
        accumulates = variables["kwargs"].get("accumulate_grad", False)
        spot = recorder.tracer.spot()
        recorder.nodes.account_for(sequence_nr(), spot)
        if recorder.copies.polled:
            recorder.hits.poll(spot, forced=True)
        run = Run(spot, [n for output in variables["t_outputs"] if (n := _node_of(output))])
        run.inputs, run.accumulates = inputs, accumulates
        if recorder.skimming.stubs and not (keep_graph or inputs or recorder.copies.polled):
            # All of it will run and be freed, so there is no need to read it first.
            run.executed, run.stubs = recorder.nodes.known_behind(run.roots)
            run.is_skimmed = True
            run.wanted = {live: live.leaf for live in run.executed if live.leaf is not None}
        else:
            self._plan(run)
        stale_at_start, copied = self._inspect(run)
        accumulation = self._before_accumulation(run, create_graph) if accumulates else None
        if copied and run.is_skimmed:
            self._plan(run)
        if copied:
            self._silent.hook(run, copied)
        self.running.append(run)
        recorder.copies.on_copy = self._on_copy
        # The mode is off inside its own handler. The engine hands this stack to its threads.
        position = remove_mode(recorder.mode)
        insert_mode(recorder.mode)

        def leave(result: Any, error: BaseException | None) -> None:
            remove_mode(recorder.mode)
            if position is not None:
                insert_mode(recorder.mode, position)
            self.running.pop()
            run.remove_hooks()
            recorder.shadow = None
            with hidden_from_modes():
                recorder.nodes.account_for(sequence_nr(), spot, expected=True)
                if accumulation is not None:
                    self._after_accumulation(accumulation)
                if error is None:
                    self._succeeded(run, keep_graph)
                else:
                    if run.is_skimmed:
                        self._plan(run)
                        stale_at_start.update(self._inspect(run)[0])
                    recorder.stale.failed(run, stale_at_start, error)
                if create_graph and error is None:
                    grads = [grad_of(leaf) for leaf in run.wanted.values()]
                    for tensor in tensors_in((result, grads)):
                        recorder.nodes.read_history(tensor)

        return leave

    def plan_again(self) -> None:
        for run in self.running:
            if run.is_skimmed:
                self._plan(run)

    def _plan(self, run: Run) -> None:
        nodes, inputs = self._recorder.nodes, run.inputs
        run.is_skimmed = False
        if self._recorder.skimming.has_skimmed:
            nodes.complete(run.roots)
        reachable = ancestors([nodes.read(root) for root in run.roots])
        leaves = {live: live.leaf for live in reachable if live.leaf is not None}
        if not inputs:
            run.executed, run.wanted = reachable, leaves
            return
        asked = {id(tensor) for tensor in inputs}
        run.wanted = {live: leaf for live, leaf in leaves.items() if id(leaf) in asked}
        for item in inputs:
            if (node := _node_of(item)) is not None:
                run.wanted[nodes.read(node)] = item
        run.executed = _leading_to(set(run.wanted), reachable)
        if run.accumulates:
            run.executed |= reachable & set(run.wanted)

    def _inspect(self, run: Run) -> tuple[set[Save], set[LiveNode]]:
        stale, copied = set(), set()
        for live in run.executed:
            for save in live.saves:
                if save.old is not None:
                    copied.add(live)
                if save.probe is not None and save.probe._version != save.version:
                    stale.add(save)
        return stale, copied

    def _on_copy(self, save: Save) -> None:
        for run in self.running:
            self._silent.hook(run, {live for live in run.executed if save in live.saves})

    def _before_accumulation(self, run: Run, create_graph: bool) -> Call | None:
        """Backward adds to an existing `.grad` in place, which no op shows."""
        recorder = self._recorder
        detailed = recorder.graph.detailed
        grads = []
        for live, leaf in run.wanted.items():
            if live.memory is None:
                continue
            if detailed:
                recorder.steps.before_grad_change(leaf, live.memory)
            grad = None if create_graph else leaf.grad
            memory = None if grad is None else memory_of(grad)
            if memory is not None and (detailed or memory.saves or memory.keeps):
                grads.append(grad)
        for memory in self.retaining if detailed else ():
            recorder.steps.before_grad_change(None, memory)
        if not grads:
            return None
        call = Call(_ACCUMULATION, None, (), {}, run.spot, from_user=True)
        call.targets = recorder.writes.begin(call, tensors_in(grads))
        return call

    def _after_accumulation(self, call: Call) -> None:
        for target in call.targets:
            if version_of(target.tensor) == target.version:
                self._recorder.steps.cancel_write(target.memory)
            else:
                self._recorder.writes.finish(call, target)

    def _succeeded(self, run: Run, keep_graph: bool) -> None:
        if run.is_skimmed:
            self._recorder.skimming.note_freed(run.stubs)
        for live in run.executed:
            if live.cuts:
                self._recorder.cuts.reached_loss(live.cuts, run.spot)
            if live.saves:
                for save in live.saves:
                    save.ran = True
                    if not keep_graph:
                        save.release()
                if not keep_graph:
                    live.saves, live.checkpoint = (), None
        for live in run.wanted:
            if live.memory is not None:
                live.memory.got_gradient = True
        self._recorder.stale.passed_by(run)


def _node_of(item: Any) -> Node | None:
    try:
        return item.grad_fn if isinstance(item, Tensor) else item.node
    except RuntimeError:  # a protected view whose base was written; the engine says so next
        return None
