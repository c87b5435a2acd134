"""Finds out what overwrites do to the gradients. See NOTE [The right gradient].

It leaves its verdicts in `Backward.harms`, of which the rules make evidence.
"""

from __future__ import annotations

from typing import Any

from torch import Tensor

from ...compat.modes import beside_backward
from ...compat.nodes import is_built_in, running_node
from ...facts import Write
from ..state.calls import Backward, Call
from ..state.run import Run
from ..state.saves import LiveNode, Save, live_node
from .late_reads import LateReads
from .right_pass import RightPass
from .visit import Visit


class Measuring:
    """Gives a backward a `RightPass` once it needs one, and hands it the events that concern it."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._passes: dict[Backward, tuple[RightPass, LateReads]] = {}
        run.events.backward_begins.add(self._begin)
        run.events.before_inner_call.add(self._before_call)
        run.events.after_inner_call.add(self._after_call)
        run.events.save_copied.add(self._on_copy)
        run.events.gradient_overwritten.add(self._on_gradient_write)
        run.events.recomputed.add(self._on_recomputed)
        run.events.backward_returns.add(self._finish)

    def _of(self, backward: Backward) -> tuple[RightPass, LateReads]:
        if backward not in self._passes:
            self._passes[backward] = RightPass(self._run, backward), LateReads(self._run, backward)
        return self._passes[backward]

    def _begin(self, backward: Backward) -> None:
        copied = {save for save in backward.saves if save.old is not None}
        if not (copied or self._run.has_users_functions):
            return
        right_pass, _ = self._of(backward)
        if any(save.unnoticed for save in copied):
            right_pass.carry(is_late=False)
            return
        suspects = {live for live in backward.executed if _is_suspect(live, copied)}
        guarded = set(filter(_is_only_guarded, suspects))
        right_pass.follow(suspects - guarded)
        right_pass.follow_if_changed(guarded)

    def _on_copy(self, save: Save) -> None:
        for thread in self._run.threads:
            for backward in thread.backwards:
                right_pass, _ = self._of(backward)
                if not right_pass.is_carrying:
                    right_pass.follow({live for live in backward.executed if save in live.saves})

    def _current(self) -> tuple[RightPass, LateReads] | None:
        backwards = self._run.thread.backwards
        return self._of(backwards[-1]) if backwards else None

    def _running_visit(self) -> Visit | None:
        current, node = self._current(), running_node()
        live = node and live_node(node)
        return current[0].visits.get(live) if current and live else None

    def _before_call(self, call: Call) -> None:
        """Follow a call that a hook or a custom backward makes."""
        current, node = self._current(), running_node()
        if current is None or node is None or (live := live_node(node)) is None:
            return
        right_pass, late_reads = current
        late = late_reads.of(call, node, live)
        if late:
            right_pass.follow_node(node, live)
        if right_pass.is_following(live):
            visit = right_pass.visit(live)
            for save in late:
                visit.suspect(save)
            with beside_backward():
                visit.before_call(call)

    def _after_call(self, call: Call) -> None:
        if visit := self._running_visit():
            with beside_backward():
                visit.after_call(call)

    def _on_recomputed(self, holder: Any, tensor: Tensor) -> None:
        if visit := self._running_visit():
            visit.note_recomputed(holder, tensor)

    def _on_gradient_write(
        self, write: Write, receiver: LiveNode, index: int, before: Tensor, now: Tensor
    ) -> None:
        if current := self._current():
            current[0].overwritten(write, receiver, index, before, now)

    def _finish(self, backward: Backward, result: Any) -> None:
        if backward in self._passes or backward.error is not None:
            right_pass, _ = self._of(backward)
            del self._passes[backward]
            right_pass.finish(result)


def _is_only_guarded(live: LiveNode) -> bool:
    """Whether a node is under suspicion only because code outside torch can reach what it saved."""
    if live.python_since or live.checkpoint or not is_built_in(live.name):
        return False
    return all(save.is_guarded and not save.bypass for save in live.saves if save.old is not None)


def _is_suspect(live: LiveNode, copied: set[Save]) -> bool:
    """Whether a node has a copied save, or is a Function of the user's.

    A node takes no hook while it runs, so such a Function has to be followed from the start.
    """
    return not copied.isdisjoint(live.saves) or bool(
        live.python_since and not is_built_in(live.name)
    )
