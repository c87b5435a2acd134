"""Explains a backward pass, node by node, in rows that the page and the text both show."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from ...model import Gradient, GraphNode, HookChange, Inlet, NodeRun, SavedState, Step
from .. import numbers
from .subjects import Subjects

MAX_TOTAL_ROWS = 4  # each way
UNKNOWN = "unknown"
ROUNDING = 0.02  # of a sum, in the coarsest dtype
Rights = list[Gradient | None] | None


@dataclass(frozen=True, slots=True)
class Figure:
    """A tensor's norm, and its values if it is small. `flag` names what should stand out."""

    shape: tuple[int, ...] | None
    values: str | None = None
    norm: str | None = None
    flag: str | None = None


@dataclass(frozen=True, slots=True)
class Entry:
    """One row: a gradient that comes in or goes out, a saved tensor, or a leaf's `.grad`."""

    role: str
    name: str
    figure: Figure
    note: str = ""
    before: Figure | None = None  # of a `.grad` that was there, a changed save, or before a hook
    right: Figure | None = None  # what `figure` should have been
    difference: str | None = None  # from `before` or `right`, where their values are not shown
    is_wrong: bool = False
    to: int | None = None  # the graph node that receives it
    change: str | None = None  # the part of `note` on what has changed it between two nodes
    inlet: int | None = None  # equal for the gradients that are added up, and for their sum


NONE = Figure((), values="None")


def _flag(norm: float | None) -> str | None:
    if norm is None:
        return None
    if math.isnan(norm):
        return "NaN"
    return "infinite" if math.isinf(norm) else "all zeros" if norm == 0 else None


def _figure(gradient: Gradient, beside: Gradient | None = None) -> Figure:
    shape, other = gradient.shape, beside or gradient
    flag = None if 0 in shape else _flag(gradient.norm)
    values = numbers.spaced(gradient.values, other.values) if gradient.values else None
    if gradient.norm is None:
        return Figure(shape, norm=UNKNOWN)
    return Figure(shape, values, numbers.beside(gradient.norm, other.norm or gradient.norm), flag)


def _share(ratio: float) -> str:
    return f"{float(f'{100 * ratio:.3g}'):,g}%"


def _difference(right: Gradient) -> str | None:
    """The size of a large gradient's error, in words. Two norms alone can hide it."""
    if right.values or right.difference is None or not math.isfinite(right.difference):
        return None
    text = f"the difference has norm {numbers.number(right.difference)}"
    return f"{text} ({_share(right.difference / right.norm)})" if right.norm else text


def _beside_right(entry: Entry, real: Gradient, rights: Rights, slot: int) -> Entry:
    """The row of a gradient, with what it should have been."""
    if rights is None or slot >= len(rights) or (right := rights[slot]) is real:
        return entry
    if right is None:
        return replace(entry, is_wrong=True)
    return replace(
        entry,
        figure=_figure(real, right),
        right=_figure(right, real),
        difference=_difference(right),
        is_wrong=True,
    )


def _saved(saved: SavedState) -> Entry:
    then, now = saved.version_then, saved.version_now
    if then is None or now is None:
        note = "no version is checked"
    else:
        note = f"version {then}, still {now}" if then == now else f"version {then}, now {now}"
    note += ", but its values changed" if saved.is_changed and then in (now, None) else ""
    slot = "input" if saved.slot == "self" else saved.slot
    values, old = saved.values, saved.values_then
    figure = Figure(saved.shape, numbers.spaced(values, old) if values else None)
    before = Figure(saved.shape, numbers.spaced(old, values)) if old and values else None
    difference = None
    if saved.changed_by is not None and before is None:
        is_finite = math.isfinite(saved.changed_by)
        difference = f"changed by {_share(saved.changed_by)}" if is_finite else None
    name = f"{saved.name} ({slot})" if saved.name else slot
    return Entry("saved", name, figure, note, before, None, difference, saved.is_changed)


def _changes(run: NodeRun, stage: str, slot: int) -> list[HookChange]:
    return [change for change in run.hooks if (change.stage, change.slot) == (stage, slot)]


def _with_change(entry: Entry, words: str) -> Entry:
    note, change = ("; ".join(filter(None, (old, words))) for old in (entry.note, entry.change))
    return replace(entry, note=note, change=change)


def _at_slot(inlets: Sequence[Inlet | None], slot: int) -> Inlet | None:
    return inlets[slot] if slot < len(inlets) else None


def _is_their_sum(total: Gradient, terms: list[Gradient]) -> bool:
    """False only if the figures show that it is not."""
    if total.values and all(term.values for term in terms):
        columns = zip(total.values, *(term.values or () for term in terms), strict=False)
        slack = ROUNDING if len(terms) > 1 else 0
        return not any(abs(got - sum(sent)) > slack * sum(map(abs, sent)) for got, *sent in columns)
    if len(terms) > 1 or total.norm is None or terms[0].norm is None:
        return True
    return not abs(total.norm - terms[0].norm) > ROUNDING * terms[0].norm


class Pass:
    """The runs of one step. `senders[i]` are the runs that sent run `i` a gradient, one an edge."""

    def __init__(self, step: Step, graph: list[GraphNode]) -> None:
        self.runs = step.backward
        self.omitted = step.omitted_nodes
        self._graph = graph
        self._subjects = Subjects(step, graph)
        self._sent: dict[int, list[tuple[int, Gradient]]] = defaultdict(list)  # by inlet
        for index, run in enumerate(self.runs):
            for inlet, gradient in zip(run.parent_inlets, run.outgoing, strict=False):
                if inlet is not None and gradient is not None:
                    self._sent[inlet.number].append((index, gradient))
        self.senders = [
            sorted(sender for inlet in run.inlets for sender, _ in self._sent[inlet.number])
            for run in self.runs
        ]
        self._loss = self._loss_name()

    def _loss_name(self) -> str:
        """The name of what the gradients are of.

        Only a single scalar, seeded with 1, is itself what the gradients are of.
        """
        if sum(not senders for senders in self.senders) != 1:
            return "L"
        first = self.runs[0]
        seeds = {slot: seed for slot, seed in enumerate(first.incoming) if seed}
        later = [inlet for run in self.runs[1:] for inlet in run.inlets]
        # `backward([loss, h])` seeds `h` too, which then has a term that no node sent.
        has_more = any(len(self._sent[inlet.number]) < inlet.terms for inlet in later)
        if len(seeds) != 1 or (has_more and not self.omitted and not self.runs[-1].raised):
            return "L"
        ((slot, seed),) = seeds.items()
        is_one = (seed.shape, seed.norm) == ((), 1) and seed.values in (None, (1,))
        return (is_one and self._subjects.variable(first.node, slot)) or "L"

    def node(self, number: int | None) -> GraphNode | None:
        return None if number is None else self._graph[number]

    def _title(self, number: int | None) -> str:
        node = self.node(number)
        if node is None:
            return "a node that is not drawn"
        return f"{node.name} in {node.modules[-1].path}" if node.modules else node.name

    def _derivative(self, node: int | None, inlet: Inlet | None) -> str:
        return f"∂{self._loss}/∂{self._subjects.of(node, inlet)}"

    def _hook(self, change: HookChange) -> str:
        lines = " or ".join(filter(None, map(self._subjects.line, change.locations)))
        name = f"the hook {change.name}" if change.name else "the hook" if lines else "a hook"
        return f"{name} on {lines}" if lines else name

    def _after_hooks(self, entry: Entry, now: Gradient | None, changes: list[HookChange]) -> Entry:
        """The row of a gradient, with the hooks that changed it and what it was before them."""
        if not changes:
            return entry
        verb = "changed" if now else "set to None"
        entry = _with_change(entry, f"{verb} by {', then by '.join(map(self._hook, changes))}")
        if (old := changes[0].before) is None or entry.role == ".grad":
            return entry
        figure = entry.figure if entry.right or now is None else _figure(now, old)
        return replace(entry, figure=figure, before=_figure(old, now))

    def _origin(self, index: int, inlet: Inlet) -> str:
        sent = self._sent[inlet.number]
        if index == 0:
            return "backward starts here"
        if inlet.terms > 1:
            return f"the sum of {inlet.terms:,} gradients, one for each use"
        return f"from {self._title(self.runs[sent[0][0]].node)}" if sent else ""

    def _is_as_sent(self, inlet: Inlet, arrived: Gradient | None) -> bool:
        """False if it is seen to differ: by a hook that we do not know of, or one for another node."""
        terms = [gradient for _, gradient in self._sent[inlet.number]]
        return not (arrived and len(terms) == inlet.terms > 0) or _is_their_sum(arrived, terms)

    def _incoming(self, index: int) -> list[Entry]:
        run, entries = self.runs[index], []
        for slot, (inlet, gradient) in enumerate(zip(run.inlets, run.incoming, strict=True)):
            changes = _changes(run, "in", slot)
            if gradient is None and not changes:
                continue
            note = self._origin(index, inlet)
            entry = Entry("in", self._derivative(run.node, inlet), NONE, note, inlet=inlet.number)
            if not self._is_as_sent(inlet, changes[0].before if changes else gradient):
                entry = _with_change(entry, "changed on the way here")
            if gradient is not None:
                entry = replace(entry, figure=_figure(gradient))
                entry = _beside_right(entry, gradient, run.right_incoming, slot)
            entries.append(self._after_hooks(entry, gradient, changes))
        return entries

    def _outgoing(self, index: int) -> list[Entry]:
        run, entries = self.runs[index], []
        for slot, gradient in enumerate(run.outgoing):
            changes, inlet = _changes(run, "out", slot), _at_slot(run.parent_inlets, slot)
            if inlet is None or (gradient is None and not changes):
                continue
            parent = run.parents[slot]
            name = self._derivative(parent, inlet)
            if gradient is None:
                entry = Entry("out", f"part of {name}" if inlet.terms else name, NONE)
            else:
                name = f"part of {name}" if inlet.terms > 1 else name
                note = f"to {self._title(parent)}"
                entry = Entry("out", name, _figure(gradient), note, to=parent, inlet=inlet.number)
                entry = _beside_right(entry, gradient, run.right, slot)
            entries.append(self._after_hooks(entry, gradient, changes))
        return entries

    def _accumulated(self, run: NodeRun) -> list[Entry]:
        before, after, changes = run.grad_before, run.grad_after, _changes(run, ".grad", 0)
        if after is None and not changes:
            return []
        name = f"{run.leaf or self._subjects.of(run.node, None)}.grad"
        note = "added to what was there" if before else "was None"
        old = _figure(before, after) if before else None
        figure = _figure(after, before) if after else NONE
        entry = Entry(".grad", name, figure, note, old, is_wrong=run.is_tainted)
        if after and run.is_tainted and before is None and run.incoming == [after]:
            entry = _beside_right(entry, after, run.right_incoming, 0)
        return [self._after_hooks(entry, after, changes)]

    def entries(self, index: int) -> list[Entry]:
        run = self.runs[index]
        saved = map(_saved, run.saved)
        return [*self._incoming(index), *saved, *self._outgoing(index), *self._accumulated(run)]

    def totals(self, members: Collection[int]) -> list[Entry]:
        """What enters and leaves a group of runs, and what its leaves receive."""
        inside = set(members)
        own = {inlet.number for index in members for inlet in self.runs[index].inlets}
        entering = [
            entry
            for index in members
            if inside.isdisjoint(self.senders[index])
            for entry in self._incoming(index)
        ]
        leaving = [e for index in members for e in self._outgoing(index) if e.inlet not in own]
        entries = _at_most(entering) + _at_most(leaving)
        if leaves := [self.runs[i] for i in members if self.runs[i].grad_after is not None]:
            norms = [g.norm for run in leaves for g in run.incoming if g]
            total = None if None in norms else math.hypot(*filter(None, norms))
            norm = UNKNOWN if total is None else numbers.number(total)
            figure = Figure(None, norm=norm, flag=_flag(total))
            name = f"{len(leaves):,} {'leaf' if len(leaves) == 1 else 'leaves'}"
            is_wrong = any(run.is_tainted for run in leaves)
            entries.append(Entry(".grad", name, figure, "all that is added", is_wrong=is_wrong))
        return entries


def _at_most(entries: list[Entry]) -> list[Entry]:
    if len(entries) <= MAX_TOTAL_ROWS:
        return entries
    rest = len(entries) - MAX_TOTAL_ROWS + 1
    return [*entries[: MAX_TOTAL_ROWS - 1], Entry(entries[0].role, f"{rest:,} more", Figure(None))]
