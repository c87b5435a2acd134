"""Follows each tensor's chain of recorded writes from round to round.

Each recorded write has the tensor's history so far as its first parent, so the writes form a chain.
"""

from __future__ import annotations

import copy
import weakref
from collections.abc import Iterator
from dataclasses import replace

from ...compat.errors import is_about_freed_graph
from ...compat.nodes import is_freed
from ...facts import Write
from ...findings.evidence import Evidence
from ...model import Location
from ...record.program.position import Position
from ...record.state.calls import Backward, Call, Target
from ...record.state.failures import Failure
from ...record.state.interests import RECORDED, only_if
from ...record.state.memory import Memory
from ...record.state.names import best_name
from ...record.state.run import Run
from ...record.state.saves import LiveNode, ancestors, live_node
from ...record.state.slots import Slot
from ..common.carriers import comes_first, from_earlier_round, left_over, made_before_run
from ..rule import Rule
from .carried import CarriedGraph, LeftOverGraph
from .evidence import KeptHistory


class WriteChain:
    """One tensor's unbroken chain of recorded writes."""

    rounds = 0  # that ended between two of its writes
    writes = 0  # that brought history, in this round
    is_once_a_round = True
    was_used = False  # a backward has gone through it
    is_loss = False  # of that backward, or a term of it
    made_by: Location | None = None  # the line that computed the tensor, before its first write
    head: weakref.ref[LiveNode] | None = None
    bringer: weakref.ref[LiveNode] | None = None  # the last write that brought history
    op = ""

    def __init__(self, memory: Memory, last_round: int, began: int) -> None:
        self.memory = memory
        self.last_round = last_round  # in which it was written
        self.began = began


_OF_TERMS = ("AddBackward", "MulBackward", "DivBackward", "NegBackward")
_CHAIN: Slot[WriteChain] = Slot()  # on the node of each of its writes


class KeptHistoryRule(Rule):
    """Notes a chain that spans rounds, and explains a backward that runs into a freed one."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        # The chains that span rounds and that no backward has used, with the line to blame.
        self._open: dict[WriteChain, Location | None] = run.cross_cell.state_of(self, {})
        self._open.update(dict.fromkeys(self._open))  # an earlier cell has had its note
        self._notes: dict[Location, tuple[WriteChain, KeptHistory]] = {}
        self._wasted: set[Location] = set()  # a chain from there has died unused
        self._fed: dict[Location, set[Memory | None]] = {}  # the leaves of each backward's line
        self._has_chains = bool(self._open)

    @only_if(RECORDED)
    def after_write(self, call: Call, target: Target) -> None:
        if (node := target.node) is None or target.memory is None or not node.parents:
            return
        now, earlier = self.run.round, node.parents[0]
        chain = _CHAIN.get(earlier) if earlier and earlier.slots else None
        if chain is None:
            if earlier and not self._is_from_earlier_round(earlier):
                return  # an activation of this round
            chain = WriteChain(target.memory, -1 if earlier else now.number, call.position.clock)
            chain.made_by = earlier.position.site.location if earlier and earlier.position else None
            self._has_chains = True
        _CHAIN.set(node, chain)
        chain.head = weakref.ref(node)
        if chain.last_round != now.number:
            chain.last_round, chain.writes = now.number, 0
            chain.rounds += 1
            self._open.setdefault(chain)
        if any(node.parents[1:]):
            before = (chain.bringer and chain.bringer()) or earlier
            chain.bringer, chain.op = chain.head, call.op.name
            chain.writes += 1
            chain.is_once_a_round &= chain.writes == 1
            if chain.rounds > 1 or (chain.rounds and _is_same_line(before, call.position)):
                self._note(call, target, chain, node)

    def _is_from_earlier_round(self, node: LiveNode) -> bool:
        return node.position is not None and node.position.clock < self.run.round.began

    def _note(self, call: Call, target: Target, chain: WriteChain, node: LiveNode) -> None:
        location = call.position.site.location
        self._open[chain] = location
        if location not in self._notes:
            write = self.run.describe.write(call, target)
            self._notes[location] = chain, self._evidence(write, chain)
        first, note = self._notes[location]
        turn = chain.rounds + 1
        if first is chain and chain.writes == 1 and turn.bit_count() == 1:  # at each doubling
            note.sizes += ((turn, len(ancestors([node]))),)

    def _evidence(self, write: Write, chain: WriteChain) -> KeptHistory:
        named = self.run.names.candidates(chain.memory, search=True)
        outer = [name for name in named if name.namespace.is_global and name.tensor._base is None]
        earlier = self.run.round.after
        kept = KeptHistory(write, earlier and earlier.place(), outer_name=best_name(outer, ()))
        kept.starts_as_number = chain.made_by == write.location
        return kept

    def backward_ends(self, backward: Backward) -> None:
        if backward.error is not None or not self._has_chains:
            return
        for chain, location in list(self._open.items()):
            head = chain.head and chain.head()
            if head is None:
                del self._open[chain]
                if location:
                    self._wasted.add(location)
            elif head in backward.executed and not chain.was_used:
                del self._open[chain]
                chain.rounds, chain.was_used = 0, True
                chain.is_loss = _is_term_of_loss(chain, backward)
        if backward.ends_round:
            self._fed[backward.position.site.location] = {n.memory for n in backward.wanted}

    def explain(self, failure: Failure) -> Iterator[Evidence]:
        backward = failure.backward
        if backward is None or not is_about_freed_graph(failure.error):
            return
        freed = {live for node, live in backward.nodes(backward.executed) if is_freed(node)}
        old = set(filter(self._is_from_earlier_round, backward.executed))
        left = self._left_over(backward, freed)
        by_writes = list(self._by_writes(backward, old, freed))
        if left and (not by_writes or comes_first(left.carriers, self.run)):
            backward.met_left_over_graph = True
            yield left
        else:
            yield from by_writes or self._by_variables(backward, old, freed)

    def _left_over(self, backward: Backward, freed: set[LiveNode]) -> LeftOverGraph | None:
        """The variables that came into this run with a graph that was freed already."""
        old = made_before_run(self.run, backward)
        if backward.position.site.location in self._fed or not old & freed:
            return None
        carriers = left_over(self.run, backward, old, old & freed)
        if carriers is None or (self.run.has_had_backward and not carriers.is_state):
            return None  # that backward may be the one that freed it
        return LeftOverGraph(Write(None, None), carriers, raised=backward.position.place())

    def _is_repeated(self, backward: Backward) -> bool:
        here, last = backward.position.site.location, self.run.round.after
        return here in self._fed or (last is not None and last.site.location == here)

    def _by_variables(
        self, backward: Backward, old: set[LiveNode], freed: set[LiveNode]
    ) -> Iterator[Evidence]:
        """The variables by which a loop's round reaches freed nodes, as in `h = rnn(x, h)`."""
        earlier = self.run.round.after
        if earlier is None or not self._is_repeated(backward):
            return
        old = old | made_before_run(self.run, backward)
        carriers = from_earlier_round(self.run, backward, old, old & freed)
        if carriers and carriers.entry:
            write = Write(carriers.entry, None, carriers.holders[0].name)
            terms = _terms_of_loss(backward)
            is_loss = any(n in terms and h in carriers.holders for n, h in self.run.histories())
            raised = backward.position.place()
            yield CarriedGraph(write, carriers, earlier.place(), is_loss, raised=raised)

    def _by_writes(
        self, backward: Backward, old: set[LiveNode], freed: set[LiveNode]
    ) -> Iterator[Evidence]:
        """The writes by whose chains this round's nodes reach freed ones."""
        run, is_repeated = self.run, self._is_repeated(backward)
        freed = freed & old
        for chain, entry in _entries_into(old, backward):
            bringer = chain.bringer and chain.bringer()
            if not (bringer and bringer.position and (chain.rounds or is_repeated)):
                continue
            if freed.isdisjoint(ancestors([entry])):
                continue
            write = run.describe.past_write((bringer.position, chain.op, None, None), chain.memory)
            evidence = self._evidence(
                replace(write, node=run.describe.node_id(bringer.shown)), chain
            )
            evidence.raised = backward.position.place()
            evidence.is_once_a_round = chain.is_once_a_round and chain.rounds > 0
            evidence.outer_name = evidence.outer_name if chain.rounds else None
            evidence.trains_through = self._trains_through(chain, bringer, backward)
            evidence.is_loss = _is_term_of_loss(chain, backward)
            yield evidence

    def _trains_through(self, chain: WriteChain, bringer: LiveNode, backward: Backward) -> bool:
        """Whether a leaf that is being trained has no other way to a gradient."""
        behind = ancestors([parent for parent in bringer.parents[1:] if parent])
        leaves = {n.memory for n in backward.wanted if n.memory}
        trained = {leaf for leaf in leaves if _was_updated(leaf, chain.began)}
        if chain.rounds and not trained:
            trained = leaves  # nothing has shown which are meant
        updated: set[Memory | None] = {n.memory for n in behind} & trained
        for location, fed in self._fed.items():
            if location != backward.position.site.location:
                updated -= fed
        outside = backward.executed - {p for n in backward.executed for p in n.parents}
        pending = [node for node in outside if _CHAIN.get(node) is not chain]
        for node in pending:
            updated.discard(node.memory)
            fresh = {p for p in node.parents if p and _CHAIN.get(p) is not chain} - outside
            outside |= fresh
            pending += fresh
        return bool(updated)

    def run_ends(self, error: BaseException | None) -> None:
        blamed = {*self._open.values(), *self._wasted}
        for location, (first, note) in self._notes.items():
            if location in blamed:
                note = copy.copy(note)
                if (head := first.head and first.head()) and first.rounds:
                    last = first.rounds + 1, len(ancestors([head]))
                    note.sizes = (*(size for size in note.sizes if size[0] < last[0]), last)
                note.trains_through, note.is_once_a_round = first.was_used, first.is_once_a_round
                note.is_loss = first.is_loss
                self.run.add(("history", location), note)


def _entries_into(old: set[LiveNode], backward: Backward) -> list[tuple[WriteChain, LiveNode]]:
    """Each chain by which a newer node leads to an `old` one, with that old node. Oldest first."""
    newer, entries = backward.executed - old, {}
    for parent in (parent for node in newer for parent in node.parents):
        if parent is not None and parent in old and (chain := _CHAIN.get(parent)):
            entries[chain] = parent
    for node in newer:
        if (chain := _CHAIN.get(node)) and (first := node.parents[0]) and first in old:
            entries[chain] = first
    return sorted(entries.items(), key=lambda item: item[1].sequence_nr)


def _is_term_of_loss(chain: WriteChain, backward: Backward) -> bool:
    """Whether only sums and factors stand between the chain's tensor and the backward."""
    return any(_CHAIN.get(live) is chain for live in _terms_of_loss(backward))


def _terms_of_loss(backward: Backward) -> set[LiveNode]:
    """The nodes that have only sums and factors between them and the backward."""
    pending = [live for root in backward.roots if (live := live_node(root))]
    seen = set(pending)
    for live in pending:
        if live.name.startswith(_OF_TERMS):
            fresh = {parent for parent in live.parents if parent} - seen
            seen |= fresh
            pending += fresh
    return seen


def _is_same_line(node: LiveNode | None, position: Position) -> bool:
    """Whether the node was made by the line at `position`.

    Lines are compared by their text, since a cell that is run again has another name.
    """
    made = node.position if node else None
    return made is not None and made.site.location.source == position.site.location.source


def _was_updated(leaf: Memory, since: int) -> bool:
    return bool(leaf.recent) and leaf.recent[-1][0].clock > since
