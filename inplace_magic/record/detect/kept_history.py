"""Recorded writes that tie one tensor to the graphs of many rounds.

Each recorded write has the tensor's history so far as its first parent. Summing losses for one
backward does that on purpose, so a chain counts only once backwards have come between its writes,
and only while none has then made use of it.
"""

from __future__ import annotations

import dataclasses
import weakref

from ...compat.errors import is_about_freed_graph
from ...compat.nodes import is_freed
from ...facts import KeptHistory, Write
from ...model import Location
from ..program.frames import next_clock
from ..program.position import Position
from ..state.calls import Backward, Call, Target
from ..state.memory import Memory
from ..state.names import best_name
from ..state.run import Run
from ..state.saves import LiveNode, ancestors


class Tie:
    """One tensor's unbroken chain of recorded writes."""

    rounds = 0  # backwards that came between two of its writes
    writes = 0  # that brought history, in this round
    is_once_a_round = True
    was_used = False
    head: weakref.ref[LiveNode] | None = None
    bringer: weakref.ref[LiveNode] | None = None  # the last write that brought history
    op = ""

    def __init__(self, memory: Memory, stretch: int, began: int) -> None:
        self.began = began
        self.memory = memory
        self.stretch = stretch


@dataclasses.dataclass(slots=True)
class _Past:
    """What outlives a cell."""

    ended: int = 0  # the clock at the end of the last backward
    position: Position | None = None
    open: dict[Tie, Location | None] = dataclasses.field(default_factory=dict)  # and who to blame


class KeptHistories:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._past: _Past = run.cross_cell.by_detector.setdefault(type(self), _Past())
        self._past.open = dict.fromkeys(self._past.open)
        self._notes: dict[Location, tuple[Tie, KeptHistory]] = {}
        self._wasted: set[Location] = set()  # a chain from there has died unused
        self._fed: dict[Location, set[Memory | None]] = {}  # the leaves of each backward's line
        self._has_ties = bool(self._past.open)
        run.events.after_write.add(self._after_write)
        run.events.backward_ends.add(self._after_backward)
        run.events.run_ends.add(self._conclude)

    def _after_write(self, call: Call, target: Target) -> None:
        if (node := target.node) is None or target.memory is None or not node.parents:
            return
        past, earlier = self._past, node.parents[0]
        tie: Tie | None = earlier.tie if earlier else None
        if tie is None:
            if earlier and not (earlier.position and earlier.position.clock < past.ended):
                return  # an activation of this round
            tie = Tie(target.memory, -1 if earlier else past.ended, call.position.clock)
            self._has_ties = True
        node.tie, tie.head = tie, weakref.ref(node)
        if tie.stretch != past.ended:
            tie.stretch, tie.writes = past.ended, 0
            tie.rounds += 1
            past.open.setdefault(tie)
        if any(node.parents[1:]):
            before = (tie.bringer and tie.bringer()) or earlier
            tie.bringer, tie.op = tie.head, call.op.name
            tie.writes += 1
            tie.is_once_a_round &= tie.writes == 1
            if tie.rounds > 1 or (tie.rounds and _is_same_line(before, call.position)):
                self._note(call, target, tie, node)

    def _note(self, call: Call, target: Target, tie: Tie, node: LiveNode) -> None:
        location = call.position.site.location
        self._past.open[tie] = location
        if location not in self._notes:
            write = self._run.describe.write(call, target)
            self._notes[location] = tie, self._evidence(write, tie)
        first, note = self._notes[location]
        if first is tie and tie.writes == 1 and not tie.rounds & (tie.rounds + 1):
            note.sizes += ((tie.rounds + 1, len(ancestors([node]))),)  # at each doubling

    def _evidence(self, write: Write, tie: Tie) -> KeptHistory:
        named = self._run.names.candidates(tie.memory, search=True)
        outer = best_name(
            [n for n in named if n.namespace.is_global and n.tensor._base is None], ()
        )
        earlier = self._past.position
        return KeptHistory(write, earlier and earlier.place(), outer_name=outer)

    def _after_backward(self, backward: Backward) -> None:
        past = self._past
        if is_about_freed_graph(backward.error):
            self._explain(backward)
        if backward.error is not None:
            return
        for tie, location in list(past.open.items()):
            head = tie.head and tie.head()
            if head is None:
                del past.open[tie]
                self._wasted.update([location] if location else [])
            elif head in backward.executed and not tie.was_used:
                del past.open[tie]
                tie.rounds, tie.was_used = 0, True
        # One that builds a graph is part of a forward pass, as in MAML or a gradient penalty.
        if not (backward.call.create_graph or self._run.thread.backwards):
            past.ended, past.position = next_clock(), backward.position
            if self._has_ties:
                self._fed[backward.position.site.location] = {n.memory for n in backward.wanted}

    def _explain(self, backward: Backward) -> None:
        """The cause is a write if this round's nodes reach the freed ones by way of its chain."""
        run, past, here = self._run, self._past, backward.position.site.location
        old = {n for n in backward.executed if n.position and n.position.clock < past.ended}
        entries = {p for n in backward.executed - old for p in n.parents if p in old and p}
        ties = {n.tie: n for n in entries if n.tie}
        ties |= {
            n.tie: p for n in backward.executed - old if n.tie and (p := n.parents[0]) in old and p
        }
        freed = {live for node, live in backward.nodes(old) if is_freed(node)}
        is_repeated = here in self._fed or (past.position and past.position.site.location == here)
        for tie, entry in sorted(ties.items(), key=lambda item: item[1].sequence_nr):
            bringer = tie.bringer and tie.bringer()
            if not (bringer and bringer.position and (tie.rounds or is_repeated)):
                continue
            if freed.isdisjoint(ancestors([entry])):
                continue
            position = bringer.position
            write = run.describe.past_write((position, tie.op, None, None), tie.memory)
            write = dataclasses.replace(write, node=run.describe.node_id(bringer.shown))
            evidence = self._evidence(write, tie)
            evidence.raised = backward.position.place()
            evidence.is_once_a_round = tie.is_once_a_round and tie.rounds > 0
            evidence.outer_name = evidence.outer_name if tie.rounds else None
            evidence.trains_through = self._trains_through(tie, bringer, backward)
            run.report(("history", position.site.location), lambda evidence=evidence: evidence)
            run.explained = id(backward.error)

    def _trains_through(self, tie: Tie, bringer: LiveNode, backward: Backward) -> bool:
        """Whether a leaf that is being trained has no other way to a gradient."""
        behind = ancestors([parent for parent in bringer.parents[1:] if parent])
        leaves = {n.memory for n in backward.wanted if n.memory}
        trained = {leaf for leaf in leaves if _was_updated(leaf, tie.began)}
        if tie.rounds and not trained:
            trained = leaves  # nothing has shown which are meant
        updated: set[Memory | None] = {n.memory for n in behind} & trained
        for location, fed in self._fed.items():
            updated -= fed if location != backward.position.site.location else set()
        outside = backward.executed - {p for n in backward.executed for p in n.parents}
        pending = [node for node in outside if node.tie is not tie]
        for node in pending:
            updated.discard(node.memory)
            fresh = {p for p in node.parents if p and p.tie is not tie} - outside
            outside |= fresh
            pending += fresh
        return bool(updated)

    def _conclude(self, error: BaseException | None) -> None:
        blamed = {location: tie for tie, location in self._past.open.items()}
        for location, (first, note) in self._notes.items():
            if location in blamed or location in self._wasted:
                if (head := first.head and first.head()) and first.rounds:
                    last = first.rounds + 1, len(ancestors([head]))
                    note.sizes = (*(size for size in note.sizes if size[0] < last[0]), last)
                note.trains_through, note.is_once_a_round = first.was_used, first.is_once_a_round
                self._run.evidence.setdefault(("history", location), note)


def _is_same_line(node: LiveNode | None, position: Position) -> bool:
    """By its text, since a cell that is run again has another name."""
    made = node.position if node else None
    return made is not None and made.site.location.source == position.site.location.source


def _was_updated(leaf: Memory, since: int) -> bool:
    return bool(leaf.recent) and leaf.recent[-1][0].clock > since
