"""Explains a backward pass, node by node, in rows that the page and the text both show."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass, replace

from ...model import Gradient, GraphNode, NodeRun, SavedState, Step
from .. import numbers
from .words import op_name

MAX_TOTAL_ROWS = 4  # each way
UNKNOWN = "unknown"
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
    before: Figure | None = None  # of a `.grad` that was there already, or a changed save
    right: Figure | None = None  # what `figure` should have been
    difference: str | None = None  # from `before` or `right`, where their values are not shown
    is_wrong: bool = False
    to: int | None = None  # the graph node that receives it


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


class Pass:
    """The runs of one step. `senders[i]` are the runs that sent run `i` a gradient, one an edge."""

    def __init__(self, step: Step, graph: list[GraphNode]) -> None:
        self.runs = step.backward
        self.omitted = step.omitted_nodes
        self._graph = graph
        self.senders: list[list[int]] = []
        waiting: dict[int | None, list[int]] = {}
        for index, run in enumerate(self.runs):
            self.senders.append(waiting.pop(run.node, []))
            for parent, gradient in zip(run.parents, run.outgoing, strict=False):
                if parent is not None and gradient is not None:
                    waiting.setdefault(parent, []).append(index)
        self._loss = self._loss_name()
        nodes = [node for run in self.runs if (node := self.node(run.node))]
        self._rewritten = {node.variable for node in nodes if node.write}
        self._receivers = {
            (sender, run.node): index
            for index, run in enumerate(self.runs)
            for sender in self.senders[index]
        }

    def _loss_name(self) -> str:
        """The name of what the gradients are of.

        Only a single scalar, seeded with 1, is itself what the gradients are of.
        """
        if sum(not senders for senders in self.senders) == 1:
            first = self.runs[0]
            seeds = [(seed.shape, seed.norm) for seed in first.incoming if seed]
            if seeds == [((), 1)] and (node := self.node(first.node)) and node.variable:
                return node.variable
        return "L"

    def node(self, number: int | None) -> GraphNode | None:
        return None if number is None else self._graph[number]

    def _subject(self, number: int | None, otherwise: str) -> str:
        node = self.node(number)
        if node is None or not node.variable:
            return f"({op_name(node.name).lower() if node else otherwise})"
        is_rewritten = node.variable in self._rewritten and node.version is not None
        return f"{node.variable} (v{node.version})" if is_rewritten else node.variable

    def _title(self, number: int | None) -> str:
        node = self.node(number)
        if node is None:
            return "a node that is not drawn"
        return f"{node.name} in {node.modules[-1].path}" if node.modules else node.name

    def _derivative(self, subject: str) -> str:
        return f"∂{self._loss}/∂{subject}"

    def _is_a_sum(self, index: int) -> bool:
        return len(self.senders[index]) > 1 and len(self.runs[index].incoming) == 1

    def _incoming(self, index: int) -> list[Entry]:
        run, senders = self.runs[index], self.senders[index]
        subject = run.leaf or self._subject(run.node, op_name(run.name).lower())
        if index == 0:
            note = "backward starts here"
        elif self._is_a_sum(index):
            note = f"the sum of {len(senders):,} gradients, one for each use"
        else:
            names = dict.fromkeys(self._title(self.runs[sender].node) for sender in senders)
            note = f"from {', '.join(names)}" if names else ""
        entries = []
        for slot, gradient in enumerate(run.incoming):
            if gradient is not None:
                name = self._derivative(subject if len(run.incoming) == 1 else f"(output {slot})")
                entry = Entry("in", name, _figure(gradient), note)
                entries.append(_beside_right(entry, gradient, run.right_incoming, slot))
        return entries

    def _outgoing(self, index: int) -> list[Entry]:
        run, entries = self.runs[index], []
        for slot, gradient in enumerate(run.outgoing):
            if gradient is None:
                continue
            parent = run.parents[slot] if slot < len(run.parents) else None
            receiver = self._receivers.get((index, parent))
            name = self._derivative(self._subject(parent, f"input {slot}"))
            if receiver is not None and self._is_a_sum(receiver):
                name = f"part of {name}"
            entry = Entry("out", name, _figure(gradient), f"to {self._title(parent)}", to=parent)
            entries.append(_beside_right(entry, gradient, run.right, slot))
        return entries

    def _accumulated(self, run: NodeRun) -> list[Entry]:
        before, after = run.grad_before, run.grad_after
        if after is None:
            return []
        name = f"{run.leaf or self._subject(run.node, 'leaf')}.grad"
        note = "added to what was there" if before else "was None"
        old = _figure(before, after) if before else None
        entry = Entry(".grad", name, _figure(after, before), note, old, is_wrong=run.is_tainted)
        if run.is_tainted and before is None and run.incoming == [after]:
            return [_beside_right(entry, after, run.right_incoming, 0)]
        return [entry]

    def entries(self, index: int) -> list[Entry]:
        run = self.runs[index]
        saved = map(_saved, run.saved)
        return [*self._incoming(index), *saved, *self._outgoing(index), *self._accumulated(run)]

    def totals(self, members: Collection[int]) -> list[Entry]:
        """What enters and leaves a group of runs, and what its leaves receive."""
        nodes = {self.runs[index].node for index in members}
        entering = [
            entry
            for index in members
            if not any(self.runs[sender].node in nodes for sender in self.senders[index])
            for entry in self._incoming(index)
        ]
        leaving = [e for index in members for e in self._outgoing(index) if e.to not in nodes]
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
