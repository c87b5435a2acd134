"""One node's turn in a measured backward: its hooks, its own work, and what comes out."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from ...compat.nodes import REENTRANT_NODE, CustomNode, Node, op_of
from ...facts import Unmeasured
from ..state.calls import Backward, Call, Right
from ..state.copies import has_changed
from ..state.memory import memory_of, region_of
from ..state.run import Run
from ..state.saves import LiveNode, Save
from .arrival import Arrival
from .causes import Causes
from .changes import (
    Recomputed,
    changed_saves,
    edges_reading,
    lies_at,
    old_values,
    why_not_restorable,
)
from .rerun import Rerun
from .rights import Grads, Rights, merged, settled, unknown
from .shadow import Shadow

MEASURED_BUDGETS = 4  # a node whose outputs are larger than this many copy budgets is not rerun


class Visit:
    def __init__(
        self,
        run: Run,
        backward: Backward,
        causes: Causes,
        live: LiveNode,
        arrivals: dict[int, Arrival],
    ) -> None:
        self._run = run
        self._backward = backward
        self._causes = causes
        self._live = live
        self._arrivals = arrivals
        self._taken: set[int] = set()  # the arrivals that a hook has been seen to read
        self._shadow: Shadow | None = None
        self._suspects = [save for save in live.saves if save.is_captured and save.old is not None]
        self._late: set[Save] = set()  # suspects that are known to be written, and have no copy
        self._bits: dict[Save, int] = {}  # of the suspects that a call has read. 0: unchanged
        self._recomputed: Recomputed = {}
        self._rerun: Rerun | None = None
        self._rights: Rights = [None] * len(live.parents)
        self._own_causes = 0
        self.has_begun = False
        self.incoming: Rights = []
        self.changed: list[Save] = []

    @property
    def waiting(self) -> Right | None:
        """What is wrong with the gradients that the node has not taken yet."""
        return merged(arrival.right for arrival in self._arrivals.values())

    @property
    def taint(self) -> Right | None:
        """All that is known to be wrong at this node."""
        return merged((self.waiting, *self.incoming, self._shadow.taint if self._shadow else None))

    def suspect(self, save: Save) -> None:
        self._suspects.append(save)
        self._late.add(save)

    def note_recomputed(self, holder: Any, tensor: Tensor) -> None:
        """Keep what a holder first unpacks to. A later unpacking is ours, with old values."""
        self._recomputed.setdefault(id(holder), (holder, tensor))
        if self._shadow is not None:
            self._shadow.give(tensor)

    def before_call(self, call: Call) -> None:
        if self._live.name == REENTRANT_NODE and self.has_begun:
            return  # it computes its gradients in a backward of its own
        if self._shadow is None and (self._suspects or self.taint or any(self._rights)):
            self._shadow = Shadow(self._source)
        if self._shadow is not None:
            self._shadow.before(call)

    def after_call(self, call: Call) -> None:
        if self._shadow is not None and not (self._live.name == REENTRANT_NODE and self.has_begun):
            self._shadow.after(call)

    def _source(self, tensor: Tensor) -> Right | None:
        """The right values of a tensor that the user's code reads."""
        memory = memory_of(tensor)
        for index, arrival in self._arrivals.items():
            is_engines = tensor is arrival.real or memory is None or memory.origin is None
            if arrival.right and index not in self._taken and is_engines:
                if arrival.is_the_same_as(tensor):
                    self._taken.add(index)
                    return arrival.total()
        saves = [save for save in self._suspects if save.memory is memory]
        if exact := next((save for save in saves if lies_at(tensor, save)), None):
            if not (bit := self._bit_of(exact)):
                return None
            old = old_values(exact)
            if old is not None and tensor.is_conj():
                old = old.conj()
            return Right(old, bit, why_not_restorable(exact))
        near = [save for save in saves if region_of(tensor).may_overlap(save.region)]
        return unknown(merged(Right(None, self._bit_of(save)) for save in near))

    def _bit_of(self, save: Save) -> int:
        if save not in self._bits:
            self._bits[save] = 0
            if save in self._late or has_changed(save):
                self._bits[save] = self._causes.add_unweighed(save)
                self._own_causes |= self._bits[save]
                self.changed += [] if save in self.changed else [save]
        return self._bits[save]

    def arrived(self, index: int, real: Tensor | None, may_miss_terms: bool) -> Right | None:
        """The right value of an incoming gradient, now that the user's hooks have had it."""
        if real is None:
            return None
        arrival, shadow = self._arrivals.get(index), self._shadow
        if arrival is None or arrival.right is None or index in self._taken:
            return settled(real, shadow.right_of(real) if shadow else None)
        if shadow is not None and shadow.has_made(real):
            return unknown(merged((arrival.right, shadow.taint)))
        if arrival.is_the_same_as(real):
            return arrival.total()
        return arrival.completed(real) if may_miss_terms else unknown(arrival.right)

    def begin(self, node: Node, incoming: Grads, may_miss_terms: bool) -> None:
        self.incoming = [self.arrived(n, real, may_miss_terms) for n, real in enumerate(incoming)]
        # The engine moves a gradient into `.grad` only if nobody else holds it.
        self._arrivals.clear()
        self._shadow, self.has_begun = None, True
        if isinstance(node, CustomNode):
            self._begin_function(incoming)
        elif self._live.leaf is None and self._live.checkpoint is None:
            self._run_again(node, incoming)

    def _begin_function(self, incoming: Grads) -> None:
        for save in self._live.saves:
            is_direct = save.holder is None and not (save.is_replayed or save.is_captured)
            if (
                is_direct
                and save.old is not None
                and (save.memory.may_vanish() or has_changed(save))
            ):
                self._suspects.append(save)
        if self._suspects or any(self.incoming):
            self._shadow = Shadow(self._source)
            for real, right in zip(incoming, self.incoming, strict=True):
                if real is not None:
                    self._shadow.give(real, right)
            self._shadow.begin_function()

    def _run_again(self, node: Node, incoming: Grads) -> None:
        if all(real is None for real in incoming):
            return
        changed = changed_saves(self._backward, self._live, self._recomputed)
        if not (changed or any(self.incoming)):
            return
        self.changed += changed
        inherited = merged(self.incoming)
        restorable = [save for save in changed if why_not_restorable(save) is None]
        why = inherited.why if inherited else None
        if why is None and (restorable or inherited):
            rerun = Rerun(self._backward, node, self._live, self._recomputed)
            why = rerun.obstacle(
                incoming, MEASURED_BUDGETS * self._run.limits.copy_budget_mb * 2**20
            )
            try:
                if why is None:
                    self._rights = rerun.rights(incoming, self.incoming, restorable, self._causes)
                    self._rerun, self._own_causes = rerun, self._own_causes | rerun.own_causes
            except (RuntimeError, IndexError):  # it is stale, or the device is full
                why = Unmeasured.OPAQUE
        if why is not None:
            self._rights = [unknown(inherited, why)] * len(self._rights)
        for save in changed:
            if reason := why_not_restorable(save) or why:
                self._give_up_on(save, reason)

    def _give_up_on(self, save: Save, why: Unmeasured) -> None:
        bit = self._causes.add_unweighed(save)
        self._own_causes |= bit
        for edge in edges_reading(self._backward, self._live, save):
            self._rights[edge] = merged((self._rights[edge], Right(None, bit, why)))

    def end(self, node: Node, outgoing: Grads, incoming: Grads) -> Rights:
        """The right value of each output."""
        if isinstance(node, CustomNode):
            self._end_function(node, outgoing)
        elif self._live.checkpoint is not None:
            self._run_again(node, incoming)
        rights = []
        for edge, (real, right) in enumerate(zip(outgoing, self._rights, strict=False)):
            # A node that the error has reached shows all its outputs, needed or not.
            counts = self._backward.needs(self._live.parents[edge]) or any(self.incoming)
            if real is not None and self._shadow and not isinstance(node, CustomNode):
                if self._shadow.has_made(real):  # by a hook that runs after the node
                    right = unknown(merged((right, self._shadow.taint)))
            right = settled(real, right) if counts else None
            rights.append(None if self._rerun and self._rerun.is_noise(edge, right) else right)
        self._shadow = self._rerun = None  # they hold real gradients
        return rights

    def _end_function(self, node: Node, outgoing: Grads) -> None:
        live = self._live
        for edge, real in enumerate(outgoing):
            if live.name == REENTRANT_NODE:
                self._rights[edge] = unknown(merged(self.incoming), Unmeasured.RECOMPUTED)
            elif real is not None and self._shadow is not None:
                self._rights[edge] = self._shadow.right_of_result(real)
        for save in changed_saves(self._backward, live, self._recomputed, only_recomputed=True):
            self.changed.append(save)
            self._give_up_on(save, Unmeasured.RECOMPUTED)
        unread = [save for save in self._suspects if save not in self._bits and save.bypass is None]
        if any(save.unnoticed or not save.memory.may_vanish() for save in unread):
            self._run.gap(
                f"A tensor that {op_of(node)} saved changed unnoticed. No torch op in its "
                "backward read it; could not tell whether other code did."
            )

    def is_at_fault(self, outgoing: Rights) -> bool:
        """Whether something that this node read has a part in a wrong gradient."""
        return any(
            right and right.causes & self._own_causes for right in (*self.incoming, *outgoing)
        )
