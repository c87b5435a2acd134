"""Follows each backward pass: which nodes it runs, and which gradients it writes."""

from __future__ import annotations

import sys
from operator import attrgetter
from typing import Any

from torch import Tensor

from ....compat.frames import running_frames
from ....compat.landmarks import EngineCall
from ....compat.modes import insert_mode, remove_mode
from ....compat.nodes import Node
from ....compat.tensors import version_of
from ...program.paths import grad_of
from ...program.position import LibraryLine
from ...program.user_code import is_third_party
from ...state.calls import Backward, Call
from ...state.failures import Failure
from ...state.ops import Op, tensors_in
from ...state.run import Run
from ...state.saves import ancestors, leading_to
from ..mode import WatchMode
from ..nodes import Nodes
from ..tracer import Leave
from ..writes import Writes

_ACCUMULATION = Op("backward")
_POSITION = attrgetter("position")
_UNWATCHED_GRAPH = (
    "A backward ran through ops that were not watched, so a silent write before this run would "
    "be missed. Watch the forward pass too."
)


class Backwards:
    def __init__(self, run: Run, nodes: Nodes, writes: Writes) -> None:
        self._run = run
        self._nodes = nodes
        self._writes = writes

    def enter(self, mode: WatchMode, engine: EngineCall) -> Leave:
        run, thread = self._run, self._run.thread
        mode.engine_calls += 1
        position = run.frame.position(_library_below(run.frame.native))
        roots = [node for output in engine.outputs if (node := _node_of(output))]
        self._nodes.account_until_now(position)
        backward = Backward(engine, position, roots)
        backward.is_nested = bool(thread.backwards)
        self._plan(backward)
        run.events.before_backward.emit()
        backward.stale = [save for save in backward.saves if save.is_stale]
        thread.backwards.append(backward)
        run.events.backward_begins.emit(backward)
        accumulation = self._before_accumulation(backward)
        # The mode is off inside its own handler, and hooks and custom nodes must be seen.
        place = remove_mode(mode)
        insert_mode(mode)

        def leave(result: Any, error: BaseException | None) -> None:
            remove_mode(mode)
            if place is not None:
                insert_mode(mode, place)
            thread.backwards.pop()
            backward.remove_hooks()
            backward.error = error
            self._nodes.account_until_now(position, "")
            if accumulation:
                targets = accumulation.targets
                accumulation.targets = [t for t in targets if version_of(t.tensor) != t.version]
                self._writes.finish(accumulation)
            self._end(backward, result)

        return leave

    def _plan(self, backward: Backward) -> None:
        inputs = backward.call.inputs
        executed = reachable = ancestors([self._nodes.read(root) for root in backward.roots])
        wanted = {live: live.leaf for live in reachable if live.leaf is not None}
        if inputs:
            asked = {id(tensor) for tensor in inputs}
            wanted = {live: leaf for live, leaf in wanted.items() if id(leaf) in asked}
            of_leaf = {id(leaf): live for live, leaf in wanted.items()}
            for number, item in enumerate(inputs):
                live = of_leaf.get(id(item))
                if (node := _node_of(item)) is not None:
                    wanted[live := self._nodes.read(node)] = item
                if live is not None:
                    backward.asked.setdefault(live, []).append(number)
            executed = leading_to(set(wanted), reachable)
            if backward.call.accumulates:
                executed |= reachable & set(wanted)
        backward.executed, backward.wanted = executed, wanted
        backward.saves = [save for live in executed for save in live.saves]

    def _before_accumulation(self, backward: Backward) -> Call | None:
        """A call that stands for backward's writes to `.grad`, if it will make any.

        Backward adds to an existing `.grad` in place, which no op shows.
        """
        if backward.call.create_graph or not backward.call.accumulates:
            return None
        grads = []
        for live in backward.wanted:
            if live.leaf is not None and (grad := live.leaf.grad) is not None:
                grads.append(grad)
        if not grads:
            return None
        call = Call(_ACCUMULATION, None, (), {}, backward.position, from_user=True)
        self._writes.begin(call, grads)
        return call

    def _end(self, backward: Backward, result: Any) -> None:
        self._run.events.backward_returns.emit(backward, result)
        if backward.error is None:
            for save in backward.saves:
                save.ran = True
            for live in backward.wanted:
                if live.memory is not None:
                    live.memory.got_gradient = live.memory.is_weight = True
        else:
            self._run.explain(Failure(backward.error, backward=backward))
        if None in map(_POSITION, backward.saves) and not backward.met_left_over_graph:
            unplaced = (live for live in backward.executed if None in map(_POSITION, live.saves))
            if not all(self._run.thread.has_passed_over(live.sequence_nr) for live in unplaced):
                self._run.gap(_UNWATCHED_GRAPH)
        self._run.events.backward_ends.emit(backward)
        self._run.round.note(backward)
        if backward.error is not None:
            return
        if not backward.call.keep_graph:
            for save in backward.saves:
                save.release()
            for live in backward.executed:
                if live.saves:
                    live.saves, live.checkpoint = (), None
        if backward.call.create_graph:
            grads = [grad_of(leaf) for leaf in tensors_in(backward.wanted.values())]
            self._nodes.read_histories(tensors_in((result, grads)))


def _library_below(users: object) -> LibraryLine | None:
    """Where installed code, such as a trainer, asks torch for this backward."""
    for native in running_frames(sys._getframe(2), below=users):
        filename = native.f_code.co_filename
        if is_third_party(filename):
            return filename, native.f_lineno
    return None


def _node_of(item: Any) -> Node | None:
    try:
        return item.grad_fn if isinstance(item, Tensor) else item.node
    except RuntimeError:  # a protected view whose base was written; the engine says so next
        return None
