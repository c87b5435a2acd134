"""Carries the right gradient beside the real one through one backward.

NOTE [The right gradient]
The right gradient is the one that backward would compute had nothing been overwritten. Until an
overwrite makes a difference it is the real one, and only the nodes under suspicion are followed.
From there on every node is. Each gets the right incoming gradient and the values that it saved, and
what it gives is added up at its parents. So each node is handled once, however many saves changed,
and errors that compound or cancel are judged where it counts: at the gradients that were asked for.
"""

from __future__ import annotations

import threading
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

from torch import Tensor

from ...compat.modes import beside_backward
from ...compat.nodes import Node
from ...facts import Unmeasured, Write
from ..state.calls import Backward, Measured, Right
from ..state.distance import distance, rounding_floor
from ..state.run import Run
from ..state.saves import LiveNode, live_node
from .arrival import Arrival
from .causes import Causes
from .changes import changed_saves
from .cut_short import spread_past_error
from .rights import Grads, merged, unknown
from .visit import Visit

_LOST_ON_THE_WAY = (
    "A hook read a tensor that was written after the forward pass. Could not tell whether that "
    "changed a gradient."
)


class RightPass:
    def __init__(self, run: Run, backward: Backward) -> None:
        self._run = run
        self._backward = backward
        self._thread = next((t for t in run.threads if backward in t.backwards), run.thread)
        self._causes = Causes()
        self._arrivals: dict[LiveNode, dict[int, Arrival]] = defaultdict(dict)
        self._followed: set[LiveNode] = set()
        self._done: set[LiveNode] = set()
        self._is_carrying = False
        self._is_late = False  # some nodes had run before the rest were followed
        self.visits: dict[LiveNode, Visit] = {}  # of the nodes that have not finished

    def follow(self, among: set[LiveNode]) -> None:
        for node, live in self._backward.nodes(among - self._followed):
            self.follow_node(node, live)

    def follow_if_changed(self, among: set[LiveNode]) -> None:
        """Follow each of these built-in nodes only if, as its turn comes, a copied save differs."""
        for node, live in self._backward.nodes(among):
            hook = partial(self._hook, self._follow_if_changed, node, live)
            self._backward.handles.append(node.register_prehook(hook))

    def _follow_if_changed(self, node: Node, live: LiveNode, incoming: Grads) -> None:
        if live not in self._followed and changed_saves(self._backward, live, {}):
            self.follow_node(node, live)  # too late for its pre-hook, but not for its post-hook
            self._before(node, live, incoming)

    def follow_node(self, node: Node, live: LiveNode) -> None:
        if live not in self._followed:
            self._followed.add(live)
            self._backward.handles += (
                node.register_prehook(partial(self._hook, self._before, node, live)),
                node.register_hook(partial(self._hook, self._after, node, live)),
            )

    def carry(self, is_late: bool = True) -> None:
        """Follow every node from now on."""
        if not self._is_carrying:
            self._is_carrying, self._is_late = True, is_late
            self.follow(self._backward.executed)

    @property
    def is_carrying(self) -> bool:
        return self._is_carrying

    def is_following(self, live: LiveNode) -> bool:
        """Whether a node's turn is followed, and is not over."""
        return (self._is_carrying or live in self._followed) and live not in self._done

    def visit(self, live: LiveNode) -> Visit:
        if live not in self.visits:
            arrivals = self._arrivals.pop(live, {})
            self.visits[live] = Visit(self._run, self._backward, self._causes, live, arrivals)
        return self.visits[live]

    def _hook(self, action: Callable[..., None], node: Node, live: LiveNode, *grads: Grads) -> None:
        # An inner pass, or another thread's, can run the same leaf.
        is_ours = live.leaf is None or threading.get_ident() == self._thread.ident
        if is_ours and self._thread.backwards[-1:] == [self._backward]:
            self._thread.in_hook(action, node, live, *grads)

    def _before(self, node: Node, live: LiveNode, incoming: Grads) -> None:
        visit = self.visit(live)
        with beside_backward():
            visit.begin(node, incoming, self._may_miss_terms(live))
        for _, item in self._asked_at(live):
            self._causes.reach(item, visit.incoming[item.output_nr])

    def _may_miss_terms(self, live: LiveNode) -> bool:
        """Whether part of its gradient may have come unseen: too early, or from the caller."""
        return self._is_late or live in self._roots

    @cached_property
    def _roots(self) -> set[LiveNode | None]:
        return set(map(live_node, self._backward.roots))

    def _asked_at(self, live: LiveNode) -> list[tuple[int, Any]]:
        """The gradients that are wanted at a node, each with its place among the inputs."""
        backward = self._backward
        if live not in backward.wanted:
            return []
        if not backward.asked:
            return [(0, backward.wanted[live])]
        found = {id(backward.call.inputs[n]): n for n in backward.asked[live]}
        return [(number, backward.call.inputs[number]) for number in found.values()]

    def _after(self, node: Node, live: LiveNode, outgoing: Grads, incoming: Grads) -> None:
        visit = self.visit(live)
        if not visit.has_begun:  # it was first followed from one of the user's own hooks
            self._before(node, live, incoming)
        with beside_backward():
            rights = visit.end(node, outgoing, incoming)
            if any(rights):
                self.carry()
            edges = zip(node.next_functions, live.parents, outgoing, rights, strict=False)
            for (_, index), parent, real, right in edges:
                if self._is_carrying and real is not None and self._backward.needs(parent):
                    self._send(parent, index, real, right)
            self._announce(live, visit, rights)
        del self.visits[live]
        self._done.add(live)

    def _announce(self, live: LiveNode, visit: Visit, rights: list[Right | None]) -> None:
        if visit.changed or any(visit.incoming) or any(rights):
            measured = Measured(visit.incoming, rights, visit.changed, visit.is_at_fault(rights))
            self._run.events.node_measured.emit(self._backward, live, measured)

    def _send(self, receiver: Any, index: int, real: Tensor, right: Right | None) -> None:
        arrivals = self._arrivals[receiver]
        if index in arrivals:
            arrivals[index].add(real, right)
        elif self._senders[receiver] > 1:
            # The engine adds the next term in place only if nobody else holds this one.
            arrivals[index] = Arrival(real.clone(), right)
        else:
            arrivals[index] = Arrival(real, right)

    @cached_property
    def _senders(self) -> Counter[LiveNode | None]:
        edges = (parent for live in self._backward.executed for parent in live.parents)
        return Counter((*edges, *self._roots))

    def overwritten(
        self, write: Write, receiver: LiveNode, index: int, before: Tensor, now: Tensor
    ) -> None:
        """A gradient that waits at `receiver` has been written."""
        self.carry()
        with beside_backward():
            strength = distance(now, before).relative / rounding_floor(now.dtype)
            now = now.clone()
        line = write.place.location if write.place else None
        arrival = self._arrivals[receiver].setdefault(index, Arrival(now, None))
        arrival.overwritten(before, now, self._causes.add((line, receiver), line, strength))

    def finish(self, result: Any) -> None:
        """Judge the wanted gradients. `result` is what the engine returned."""
        with beside_backward():
            if self._backward.error is None:
                self._reach_returned(result)
            elif isinstance(self._backward.error, Exception) and self._has_suspects():
                self._reach_past_error()
        self._causes.judge(self._backward, self._run.names)
        self._arrivals.clear()
        self.visits.clear()

    def _reach_returned(self, result: Any) -> None:
        """Note the gradients that `autograd.grad` took from nodes that it did not run."""
        backward = self._backward
        for live in (self._arrivals.keys() | self.visits.keys()) - self._done:
            if self.visit(live).taint and live not in backward.wanted:
                self._run.gap(_LOST_ON_THE_WAY)
        for live in backward.wanted:
            if live in self.visits and not self.visits[live].has_begun:
                for number, item in self._asked_at(live):
                    self._causes.reach(item, self._returned(live, item, result, number))

    def _returned(self, live: LiveNode, item: Any, result: Any, number: int) -> Right | None:
        visit = self.visits[live]
        if self._backward.call.accumulates:  # we did not see it run
            return unknown(visit.waiting)
        return visit.arrived(item.output_nr, result[number], self._may_miss_terms(live))

    def _has_suspects(self) -> bool:
        return bool(self._followed) or any(save.unnoticed for save in self._backward.saves)

    def _reach_past_error(self) -> None:
        backward = self._backward
        wrong = {live: merged(a.right for a in at.values()) for live, at in self._arrivals.items()}
        for live, visit in self.visits.items():
            wrong[live] = visit.taint
            self._announce(live, visit, [])
        unfinished = (backward.executed | backward.wanted.keys()) - self._done
        reached = spread_past_error(self._run, backward, self._causes, unfinished, wrong)
        for live in backward.wanted:
            if live in reached and not (live in self.visits and self.visits[live].has_begun):
                for _, item in self._asked_at(live):
                    self._causes.reach(item, unknown(reached[live], Unmeasured.RAISED))
