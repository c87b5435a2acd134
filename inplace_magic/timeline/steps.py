"""Turns each statement into a `Step` by comparing the names that it touches, before and after."""

from __future__ import annotations

from collections import defaultdict, deque
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from torch import Tensor

from ..compat.tensors import version_of
from ..facts import Bypass
from ..model import Change, ChangeKind, Region, Step, TensorState
from ..record.program.frames import Frame
from ..record.program.paths import (
    CONTAINERS,
    GRAD,
    MISSING,
    Access,
    Found,
    Path,
    ValueKind,
    is_tensor,
    value_kind,
)
from ..record.program.position import Site
from ..record.program.statements import Statement
from ..record.program.user_code import location_in
from ..record.state.calls import Backward, Call, Target
from ..record.state.memory import Memory, memory_of
from ..record.state.names import Name, Named, find, is_users_name, lookup
from ..record.state.ops import NOT_WRITES
from ..record.state.run import Run
from ..record.state.snapshots import UNKNOWN_HISTORY, state_of
from ..record.state.thread import Thread
from .changes import change_kind, without_new_routes
from .graph import GraphLog
from .labels import Labels
from .memory_map import MemoryLog, scope_of

BULK_CHANGES = 8  # in a loop, a step with more counts against the limit once for each
MAX_NODES_OF_STEP = 600  # of its backward passes. Past that, its later rounds are only counted
MAX_EXPOSED = 16  # memories that NumPy can reach and that every step therefore looks at
_CONTAINER_EDITS = frozenset(
    "append appendleft extend insert pop popleft popitem remove clear update setdefault reverse "
    "sort".split()
)
_MODULE_READS = frozenset(
    "forward train eval parameters named_parameters buffers named_buffers children modules "
    "named_modules state_dict zero_grad".split()
)


class OpenStep:
    def __init__(self, frame: Frame, step: Step) -> None:
        self.frame = frame
        self.step = step
        self.before: dict[Name, TensorState | None] = {}
        self.versions: dict[Name, tuple[int, int | None]] = {}  # of names that it only reads
        self.subtrees: list[Name] = []
        self.stored: set[Name] = set()
        self.memories: set[int] = set()
        self.passes = self.nodes = 0  # of backward, so far
        self.written: dict[Name, tuple[str | None, Region | None]] = {}


class StepLog:
    def __init__(self, run: Run, graph: GraphLog, labels: Labels) -> None:
        self._run = run
        self._names = run.names
        self._graph = graph
        self._labels = labels
        self._memory = MemoryLog(run)
        self._limits = run.limits
        self._open: dict[Thread, list[OpenStep]] = defaultdict(list)
        self.steps: list[Step] = []
        self._latest: dict[Name, TensorState] = {}
        self._retaining: deque[Memory] = deque(maxlen=64)
        self._room_at_last_turn: dict[Site, int] = {}
        self._bulky: set[Site] = set()
        self._room = run.limits.max_steps
        # Past the limit, a line's first run is still kept, so the code after a long loop shows.
        self._spare_room = run.limits.max_steps
        events = run.events
        events.statement_begins.add(self._on_statement)
        events.site_found.add(self._on_site_found)
        events.call_failed.add(self._cancel_writes)
        events.backward_begins.add(self._before_backward)
        events.backward_ends.add(self._after_backward)

    @property
    def open(self) -> list[OpenStep]:
        return self._open[self._run.thread]

    def _on_statement(self, frame: Frame) -> None:
        statement = frame.statement
        if self._room and statement.is_loop:
            used = self._room_at_last_turn.get(frame.site, 0) - self._room
            if frame.turns[statement.loop_depth - 1] > 1 and used > self._room:
                self._room = 0  # half an iteration would only confuse
            self._room_at_last_turn[frame.site] = self._room
        if self._room:
            self._room -= 1
            self._begin(frame)
        else:
            self._run.events.statement_begins.discard(self._on_statement)
            self._stop_listening_if_idle()

    def _on_site_found(self, frame: Frame) -> None:
        if self._spare_room and not frame.is_kept:
            self._spare_room -= 1
            self._begin(frame)

    def _begin(self, frame: Frame) -> None:
        statement, source, position = frame.statement, frame.code.source, frame.position()
        site = frame.site
        step = Step(
            site.location
            if site.lineno == statement.lineno
            else location_in(source, statement.lineno),
            [],
            source.editor_line(statement.end_lineno),
            frame.depth,
            frame.code.name,
            position.iterations,
            position.clock,
            writes=-self._run.recording.writes,
        )
        current = OpenStep(frame, step)
        self.open.append(current)
        frame.is_kept = True
        frame.at_end.append(lambda _: self._end(current))
        self._listen()
        self._memory.begin(frame)
        for path in statement.stores:
            self._watch_store(current, path)
        for path in statement.methods:
            self._watch_receiver(current, path)
        if statement.stores_anything:
            for name in _all_roots(frame):
                self._watch_subtree(current, name)
        for namespace, path, tensor in self._names.mentioned(frame):
            current.versions[namespace, path] = id(tensor), version_of(tensor)
        for memory in list(islice(reversed(self._names.exposed.values()), MAX_EXPOSED)):
            for named in self._names.on(memory):
                if named.tensor.numel() <= self._limits.max_values:
                    self._watch(named)

    def _listen(self) -> None:
        events = self._run.events
        if self._after_call not in events.after_call:
            events.attribute_set.add(self._before_setting)
            events.after_call.add(self._after_call)
            events.before_write.add(self._before_write)

    def _stop_listening_if_idle(self) -> None:
        """Stop hearing of calls and writes that no step is going to show."""
        steps = [current for of_thread in self._open.values() for current in of_thread]
        if not any(current.frame.is_kept for current in steps):
            events = self._run.events
            events.attribute_set.discard(self._before_setting)
            events.after_call.discard(self._after_call)
            if not steps:
                events.before_write.discard(self._before_write)

    def _watch_store(self, current: OpenStep, path: Path) -> None:
        namespace, found = find(current.frame, path)
        target = found.path
        if is_tensor(found.value) and found.rest[:1] != (GRAD,):
            pass  # the tensor itself, or a write into it
        elif len(found.rest) == 1 and found.rest[0][0] is not Access.UNKNOWN:
            target = target.then(found.rest[0])
        current.stored.add((namespace, target))
        self._watch_subtree(current, (namespace, target))
        # `self.cache = ...` also changes `net.cache`.
        owner = found.value if found.rest else found.owners[-1] if found.owners else None
        outer_name = self._names.name_of_object(owner) if target.links else None
        if outer_name is not None and (target is not found.path or not found.rest):
            self._watch_subtree(current, (outer_name[0], outer_name[1].then(target.links[-1])))

    def _watch_receiver(self, current: OpenStep, path: Path) -> None:
        namespace, found = find(current.frame, path)
        if (
            len(found.rest) == 1
            and found.rest[0][0] is Access.ATTRIBUTE
            and _may_change_unseen(found)
        ):
            name = namespace, found.path
            if found.rest[0][1] == "append" and type(found.value) is list:
                name = namespace, found.path.then((Access.ITEM, len(found.value)))
            self._watch_subtree(current, name)

    def _watch_subtree(self, current: OpenStep, name: Name) -> None:
        current.subtrees.append(name)
        for named in self._names.scan(*name, lookup(name)):
            self._watch(named)

    def _watch(self, named: Named) -> None:
        self._remember((named.namespace, named.path), named.tensor)

    def _remember(self, name: Name, tensor: Tensor | None) -> None:
        """Note a name's state in the running step, and in the calling steps that can see it."""
        state = None
        for current in reversed(self.open):
            if name not in current.before:
                if state is None and tensor is not None:
                    state = self._state(name, tensor)
                current.before[name] = state
            if current.frame.locals is name[0] and not name[0].is_global:
                break

    def _state(self, name: Name, tensor: Tensor) -> TensorState:
        state = state_of(tensor, self._limits.max_values, self._latest.get(name))
        self._latest[name] = state
        return state

    def _before_write(self, call: Call, target: Target) -> None:
        memory, steps = target.memory, self.open
        if not steps or target.is_scratch or memory is None:
            return
        if self._run.frame.is_kept and (call.from_user or not _is_bookkeeping(call, target)):
            self._names.scan_open_frames()
            target.names = self._names.candidates(memory)
            target.name = self._names.written_name(memory, target.tensor, target.names)
        elif memory.serial not in steps[-1].memories and self._names.knows(memory):
            target.names = self._names.on(memory)
        else:
            return
        names, region = target.names, call.written_region(target.tensor)
        if call.op.bypass is Bypass.REBINDING:
            names = [named for named in names if named.tensor is target.tensor]
        for named in names:
            self._watch(named)
        if call.op.name == "backward":  # it may leave the gradient alone, so let the states tell
            return
        for current in steps:
            current.memories.add(memory.serial)
            for named in names:
                name = named.namespace, named.path
                if name in current.before:
                    earlier = current.written.get(name, (target.name, region))
                    via = target.name if target.name == str(named.path) else earlier[0]
                    current.written[name] = via, region if earlier[1] == region else None

    def _cancel_writes(self, call: Call, error: BaseException) -> None:
        """The op raised, so only a difference in state may count as a write now."""
        serials = {target.memory.serial for target in call.targets if target.memory}
        for current in self.open:
            for name, before in current.before.items():
                if before and before.memory in serials:
                    current.written.pop(name, None)

    def _after_call(self, call: Call) -> None:
        if self._run.frame.is_kept:
            self._labels.note_call(call, self._graph.add_details(call))

    def _before_setting(self, tensor: Tensor, attribute: str) -> None:
        if not self._run.frame.is_kept:
            return
        if (memory := memory_of(tensor)) and attribute == "grad":
            self._before_grad_change(tensor, memory)
        elif memory and attribute == "retains_grad":
            self._retaining.append(memory)

    def _before_backward(self, backward: Backward) -> None:
        if self._run.frame.is_kept and backward.call.accumulates:
            for live, leaf in backward.wanted.items():
                if live.memory is not None:
                    self._before_grad_change(leaf, live.memory)
            for memory in self._retaining:
                self._before_grad_change(None, memory)

    def _after_backward(self, backward: Backward) -> None:
        """Keep no more detail of a statement that runs a training loop, as `trainer.train()` does."""
        if backward.is_nested:
            return
        for current in self.open:
            if current.frame.is_kept:
                current.passes += 1
                current.nodes += len(backward.executed)
                if current.passes > 1 and current.nodes > MAX_NODES_OF_STEP:
                    for frame in self._run.thread.stack:  # with its comprehensions
                        frame.is_kept &= frame.clock != current.step.clock
                    self._stop_listening_if_idle()

    def _before_grad_change(self, tensor: Tensor | None, memory: Memory) -> None:
        for named in self._names.on(memory):
            if tensor is None or named.tensor is tensor:
                name = named.namespace, named.path.then(GRAD)
                grad = lookup(name)
                self._remember(name, None if grad is MISSING else grad)

    def _add_unseen_writes(self, current: OpenStep) -> None:
        """Add the writes that no op showed to a step.

        TorchScript passes no function mode, so only a version gives its writes away.
        """
        for name, (identity, version) in current.versions.items():
            tensor = MISSING if name in current.before else lookup(name)
            if id(tensor) == identity and version_of(tensor) != version:
                before = self._latest.get(name)
                if before is None or (before.object_id, before.version) != (identity, version):
                    unknown: Any = {"grad_fn": UNKNOWN_HISTORY, "is_leaf": None, "values": None}
                    before = replace(state_of(tensor, 0), version=version, **unknown)
                current.before[name] = before

    def _changes(self, current: OpenStep, present: dict[Name, Tensor]) -> dict[Name, Change]:
        changes = {}
        for name, before in current.before.items():
            tensor = present[name] if name in present else lookup(name)
            after = self._state(name, tensor) if is_tensor(tensor) else None
            if after is before and name not in current.written:
                continue
            kind = change_kind(before, after, name in current.written)
            if kind is None:
                continue
            via, region = current.written.get(name, (None, None))
            text, scope = str(name[1]), scope_of(name, current.frame)
            via = via if kind is ChangeKind.WRITTEN and via != text else None
            changes[name] = Change(text, kind, before, after, via, region, scope)
            if kind in (ChangeKind.CREATED, ChangeKind.REBOUND):
                self._labels.bind(tensor, self._names.add(name, tensor), text, current.step)
        return changes

    def _end(self, current: OpenStep) -> None:
        frame, statement = current.frame, current.frame.statement
        frame.is_kept = False
        subtrees = current.subtrees + (_all_roots(frame) if statement.stores_anything else [])
        present = {
            (namespace, path): tensor
            for name in subtrees
            for namespace, path, tensor in self._names.scan(*name, lookup(name))
        }
        for name in present:
            self._remember(name, None)
        self.open.remove(current)
        self._add_unseen_writes(current)
        changes = self._changes(current, present)
        current.step.changes = without_new_routes(changes, current.stored, self._names)
        current.step.memory = self._memory.end(frame, changes)
        if len(current.step.changes) > 1:
            current.step.changes.sort(key=partial(_rank, statement))
        if len(current.step.changes) > BULK_CHANGES:
            # A comprehension or a library's loop has no iterations to show.
            if current.step.iterations or frame.site in self._bulky:
                self._room = max(self._room + 1 - len(current.step.changes), 0)
            self._bulky.add(frame.site)
        current.step.writes += self._run.recording.writes
        current.step.graph_size = len(self._graph.nodes)
        self.steps.append(current.step)
        if not self._room:
            self._stop_listening_if_idle()


def _rank(statement: Statement, change: Change) -> tuple[bool, bool, bool, str]:
    """Where a change is listed: the statement's own names first, and gradients last."""
    is_own = any(path.root == change.name for path in (*statement.stores, *statement.updates))
    gradient = change.name if change.name.endswith(".grad") else ""
    return bool(change.scope), bool(change.via), not is_own, gradient


def _is_bookkeeping(call: Call, target: Target) -> bool:
    """Whether an optimizer or a module updates its own state: many writes, none named by a line."""
    is_buffer = not (target.tensor.requires_grad or call.in_inplace_module)
    return call.in_optimizer or (bool(call.position.site.modules) and is_buffer)


def _all_roots(frame: Frame) -> list[Name]:
    """Every variable of a frame.

    For a statement that we cannot read, such as `%time y = f(x)` or code with no source.
    """
    namespace = frame.locals
    return [(namespace, Path(root, ())) for root in namespace.variables() if is_users_name(root)]


def _may_change_unseen(found: Found) -> bool:
    method, shape = found.rest[0][1], value_kind(found.value)
    if shape is ValueKind.MODULE:
        return method not in _MODULE_READS
    if shape is ValueKind.TENSOR:
        return method in NOT_WRITES or method == "set_"
    if shape is ValueKind.OPTIMIZER:
        return method in ("step", "load_state_dict")
    return shape in CONTAINERS and method in _CONTAINER_EDITS
