"""Records a backward pass node by node, through hooks that last as long as the pass.

Our hooks come after the user's, so they see what those return. They hold no gradient, so that the
engine still moves one into `.grad` wherever it would have.
"""

from __future__ import annotations

import math
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import count, islice
from operator import attrgetter

from torch import Tensor

from ..compat.modes import unobserved, unobserved_in_hook
from ..compat.nodes import CustomNode, Node, only_rearranges
from ..model import Gradient, NodeRun, SavedState, Step
from ..record.state.calls import Backward, Call, Measured, Right
from ..record.state.copies import current_values
from ..record.state.distance import distance
from ..record.state.names import best_name
from ..record.state.run import Run
from ..record.state.saves import LiveNode, Save
from ..record.state.snapshots import Unread, fetched, values_of
from ..record.state.thread import Thread
from .gradients import Reading, finished, read
from .graph import GraphLog
from .hook_spies import HookSpies, PendingChange, note_tensor_hooks
from .inlets import Inlets, OpenInlet

MAX_NODES_OF_PASS = 2000
MAX_NODES_OF_RUN = 6000
MAX_REPEATS = 300  # of one pass: nodes from rounds of a loop that were not kept as steps
MAX_SUSPECTS = 50  # of one pass, beyond those: nodes whose saved tensors have changed

Grads = Sequence[Tensor | None]
Readings = list[Reading | None]
Corrections = dict[int, tuple[Reading, float] | None]  # with the norm of the error, by slot


class _PendingRun:
    """A `NodeRun` whose numbers may still be on a device."""

    is_done = False
    grad_before: Reading | None = None
    grad_after: Reading | None = None
    # For the gradients that are wrong: what they should be, or None if that is not known.
    right_incoming: Corrections | None = None
    right_outgoing: Corrections | None = None
    is_at_fault = False
    is_only_rounding = False

    def __init__(self, run: NodeRun, incoming: Readings) -> None:
        self.run = run
        self.incoming = incoming
        self.outgoing: Readings = []
        self.inlets: list[OpenInlet] = []
        self.parent_inlets: list[OpenInlet | None] = []
        self.hooks: list[PendingChange] = []

    def finished(self) -> NodeRun:
        run = self.run
        run.incoming = [*map(finished, self.incoming)]
        run.outgoing = [*map(finished, self.outgoing)]
        run.grad_before, run.grad_after = finished(self.grad_before), finished(self.grad_after)
        run.saved = [*map(_with_values, run.saved)]
        run.inlets = [inlet.finished() for inlet in self.inlets]
        run.parent_inlets = [inlet.finished() if inlet else None for inlet in self.parent_inlets]
        run.hooks = [change for pending in self.hooks if (change := pending.finished())]
        if self.right_incoming or self.right_outgoing:
            run.is_tainted, run.is_at_fault = bool(self.right_incoming), self.is_at_fault
            run.right_incoming = _corrected(run.incoming, self.right_incoming or {})
            run.right = None if run.raised else _corrected(run.outgoing, self.right_outgoing or {})
        return run


def _with_values(saved: SavedState) -> SavedState:
    if type(saved.values) is not Unread and type(saved.values_then) is not Unread:
        return saved
    return replace(saved, values=fetched(saved.values), values_then=fetched(saved.values_then))


def _corrected(real: list[Gradient | None], corrections: Corrections) -> list[Gradient | None]:
    right = list(real)
    for slot, correction in corrections.items():
        right[slot] = correction and replace(correction[0].finished(), difference=correction[1])
    return right


def _is_suspect(save: Save) -> bool:
    return save.is_stale or bool(save.unnoticed)


def _in_own_pass(
    thread: Thread, backward: Backward, action: Callable[..., None], *args: object
) -> None:
    """Run a hook of ours, unless an inner pass or another thread's has reached the same leaf."""
    if threading.get_ident() == thread.ident and thread.backwards[-1:] == [backward]:
        thread.in_hook(action, *args)


class _PassReader:
    def __init__(
        self,
        run: Run,
        graph: GraphLog,
        backward: Backward,
        log: list[_PendingRun],
        inlet_numbers: Iterator[int],
    ) -> None:
        self._run = run
        self._graph = graph
        self._backward = backward
        self._log = log
        self._hook = partial(_in_own_pass, run.thread, backward)
        self._running: tuple[Node, LiveNode, _PendingRun] | None = None
        self._measured: list[_PendingRun] = []
        self._inlets = Inlets(backward, inlet_numbers)
        self._targets: dict[LiveNode, list[OpenInlet | None]] = {}
        self._spies = HookSpies(run, backward, self._hook)
        # Readings that the engine should hand on unchanged, by the inlet that they are going to.
        self._sent: dict[OpenInlet, Reading | None] = {}
        self._is_undisturbed = True  # by torch calls, since the running node began

    def follow(self, chosen: set[LiveNode]) -> None:
        for node, live in self._backward.nodes(self._backward.executed):
            targets = self._inlets.add_edges(node, live)
            if live in chosen:
                self._graph.shown(live)
                before = node.register_prehook(partial(self._hook, self._before, node, live))
                after = node.register_hook(partial(self._hook, self._after, node, live))
                self._backward.handles += before, after
                self._targets[live] = targets
                self._spies.watch(live, before, after)

    def disturb(self) -> None:
        """Stop trusting earlier readings of gradients.

        A hook or a custom node may write a gradient, and leave its version as it was.
        """
        self._is_undisturbed = False
        self._sent.clear()

    def _read(
        self, gradient: Tensor | None, likely: Reading | None = None, is_rearranged: bool = False
    ) -> Reading | None:
        if gradient is None:
            return None
        return read(gradient, self._run.limits.max_values, likely, is_rearranged)

    def _id(self, live: LiveNode | None) -> int | None:
        shown = live and self._graph.shown(live)
        return shown.id if shown else None

    def _before(self, node: Node, live: LiveNode, incoming: Grads) -> None:
        place = live.position.site if live.position else live.shown
        run = NodeRun(live.name, place.location if place else None, node=self._id(live))
        run.parents = [*map(self._id, live.parents)]
        visit = _PendingRun(run, [])
        visit.inlets = [self._inlets[live, output] for output in range(len(incoming))]
        visit.parent_inlets, visit.hooks = self._targets[live], self._spies.changes_at(live)
        with unobserved_in_hook():
            for inlet, gradient in zip(visit.inlets, incoming, strict=True):
                visit.incoming.append(self._read(gradient, self._sent.pop(inlet, None)))
            if live.saves:
                run.saved = self._saved_states(live)
            if live.leaf is not None:
                run.leaf = self._leaf_name(live)
                visit.grad_before = self._read(live.leaf.grad)
        self._log.append(visit)
        self._running, self._is_undisturbed = (node, live, visit), True

    def _leaf_name(self, live: LiveNode) -> str | None:
        names = self._run.names.on(live.memory) if live.memory else ()
        return best_name([named for named in names if named.tensor is live.leaf], ())

    def _after(self, node: Node, live: LiveNode, outgoing: Grads, incoming: Grads) -> None:
        if self._running is None:
            return
        visit = self._running[2]
        may_pass_on = self._is_undisturbed and not isinstance(node, CustomNode)
        likely = visit.incoming[0] if may_pass_on and visit.incoming else None
        is_rearranged = only_rearranges(live.name)
        with unobserved_in_hook():
            visit.outgoing = [self._read(gradient, likely, is_rearranged) for gradient in outgoing]
            if live.leaf is not None:
                visit.grad_after = self._read(live.leaf.grad, likely)
        for inlet, reading in zip(visit.parent_inlets, visit.outgoing, strict=False):
            if inlet is not None and reading is None:
                inlet.terms -= 1
            elif inlet is not None:
                self._sent[inlet] = None if inlet in self._sent else reading
        visit.is_done = True

    def _saved_states(self, live: LiveNode, changed: Sequence[Save] = ()) -> list[SavedState]:
        listed = [
            s for s in live.saves if not (s.is_captured or s.is_replayed and not _is_suspect(s))
        ]
        return [self._saved(save, save in changed) for save in dict.fromkeys((*listed, *changed))]

    def _saved(self, save: Save, was_misread: bool) -> SavedState:
        names = () if save.name else self._run.names.on(save.memory)
        name = save.name or best_name(names, (save.object_id, save.base_id)) or save.memory.label
        now = None if save.probe is None else save.probe._version
        then = None if now is None else save.version
        is_small = math.prod(save.shape) <= self._run.limits.max_values
        old = save.old.values if was_misread and save.old else None
        is_readable = save.holder is None and (is_small or old is not None)
        tensor = current_values(save) if is_readable and not save.memory.may_vanish() else None
        values = values_of(tensor.expand(save.shape)) if tensor is not None and is_small else None
        state = SavedState(
            save.slot, name, save.shape, then, now, values, was_misread or save.is_stale
        )
        if (
            old is None
            or tensor is None
            or (old.shape, old.device) != (tensor.shape, tensor.device)
        ):
            return state
        values_then = values_of(old.expand(save.shape)) if is_small else None
        return replace(state, values_then=values_then, changed_by=distance(tensor, old).relative)

    def measured(self, live: LiveNode, measured: Measured) -> None:
        if self._running is None or self._running[1] is not live:
            return
        visit = self._running[2]
        visit.right_incoming = self._corrections(measured.incoming)
        visit.right_outgoing = self._corrections(measured.outgoing)
        visit.is_at_fault = measured.is_at_fault
        rights = (*measured.incoming, *measured.outgoing)
        visit.is_only_rounding = all(right.is_rounding for right in rights if right)
        self._measured.append(visit)
        if measured.changed:
            visit.run.saved = self._saved_states(live, measured.changed)

    def _corrections(self, rights: Sequence[Right | None]) -> Corrections:
        found: Corrections = {}
        for slot, right in enumerate(rights):
            if right is not None:
                reading = self._read(right.values)
                off = right.distance
                found[slot] = (reading, off.error) if reading and off else None
        return found

    def end(self) -> None:
        if self._running is not None and isinstance(self._backward.error, Exception):
            visit = self._running[2]
            visit.run.raised = not visit.is_done
        self._running = None
        for visit in self._measured:
            if visit.is_only_rounding and not self._backward.harms:
                visit.right_incoming = visit.right_outgoing = None


class PassLog:
    def __init__(self, run: Run, graph: GraphLog) -> None:
        self._run = run
        self._graph = graph
        self._open: dict[Backward, _PassReader] = {}
        self._visits: dict[int, list[_PendingRun]] = defaultdict(list)  # by the step's clock
        self._omitted: dict[int, int] = defaultdict(int)
        self._room = MAX_NODES_OF_RUN
        self._late_faults: set[object] = set()
        self._inlet_numbers = count()
        # By the step's clock: the size of the graph after each backward, if it had grown.
        self.ends: dict[int, list[int]] = defaultdict(list)
        self._last_size = 0
        note_tensor_hooks(run)
        run.events.backward_begins.add(self._begin)
        run.events.before_inner_call.add(self._on_call)
        run.events.node_measured.add(self._on_measured)
        run.events.backward_ends.add(self._end)

    def _begin(self, backward: Backward) -> None:
        run, clock = self._run, backward.position.clock
        if not run.limits.max_steps:
            return
        suspects = backward.stale + [save for save in backward.saves if save.unnoticed]
        if not (suspects or (run.frame.is_kept and self._may_be_drawn(backward))):
            if run.frame.is_kept or clock in self._omitted:
                self._omitted[clock] += len(backward.executed)
            return
        # Past the limit, a finding brings its step back. It cites the first round that went wrong.
        faults = {(backward.position.site, s.position and s.position.site) for s in suspects}
        is_new_fault = not faults <= self._late_faults
        if not (run.frame.is_kept or is_new_fault):
            return
        if not run.frame.is_kept:
            self._late_faults |= faults
        room = MAX_NODES_OF_PASS if is_new_fault else min(MAX_NODES_OF_PASS, self._room)
        chosen = _first(backward.executed, max(room, 0), set(suspects))
        self._room -= len(chosen)
        self._omitted[clock] += len(backward.executed) - len(chosen)
        self._open[backward] = current = _PassReader(
            run, self._graph, backward, self._visits[clock], self._inlet_numbers
        )
        current.follow(chosen)

    def _may_be_drawn(self, backward: Backward) -> bool:
        """Whether a view may come to show this pass. A quiet run has one only for an alarm."""
        if not self._run.limits.is_quiet or self._run.evidence:
            return True
        return any(live.python_since for live in backward.executed)

    def _on_call(self, call: Call) -> None:
        for current in self._open.values():
            current.disturb()

    def _on_measured(self, backward: Backward, live: LiveNode, measured: Measured) -> None:
        if backward in self._open:
            with unobserved():
                self._open[backward].measured(live, measured)

    def _end(self, backward: Backward) -> None:
        if backward in self._open:
            self._open.pop(backward).end()
        if backward.ends_round:
            self._graph.round += 1
            if (size := len(self._graph.nodes)) != self._last_size:
                self._last_size = size
                self.ends[backward.position.clock].append(size)

    def add_to(self, steps: list[Step]) -> None:
        for step in steps:
            step.backward = [visit.finished() for visit in self._visits.get(step.clock, ())]
            step.omitted_nodes = self._omitted.get(step.clock, 0)

    def release(self) -> None:
        self._open.clear()
        self._visits.clear()


def _is_repeat(live: LiveNode) -> bool:
    return bool(live.position and live.shown and live.shown.clock != live.position.clock)


def _first(executed: set[LiveNode], room: int, suspects: set[Save]) -> set[LiveNode]:
    """The nodes that run first: the newest ops, each with its leaves. And those under suspicion."""
    if len(executed) <= min(room, MAX_REPEATS):
        return executed
    ops = [live for live in executed if live.leaf is None]
    ops.sort(key=attrgetter("sequence_nr"), reverse=True)
    chosen: set[LiveNode] = set()
    repeats = 0
    for live in ops:
        leaves = {p for p in live.parents if p and p.leaf is not None and p in executed} - chosen
        repeats += _is_repeat(live)
        if len(chosen) + len(leaves) >= room or repeats > MAX_REPEATS:
            break
        chosen |= {live, *leaves}
    suspected = (live for live in ops if suspects and not suspects.isdisjoint(live.saves))
    return chosen.union(islice(suspected, MAX_SUSPECTS))
