"""Turns each statement into a `Step` by comparing the names that it touches, before and after."""

from __future__ import annotations

from dataclasses import replace
from itertools import islice
from typing import Any

from torch import Tensor

from ..model import Change, ChangeKind, Region, Step, TensorState
from .graph import GraphLog
from .limits import Limits
from .memory import Memory
from .names import Name, Named, Names, find, is_users_name, lookup
from .paths import GRAD, MISSING, Access, Found, Path, Shape, is_tensor, shape_of
from .position import Moment, function_name, iterations
from .states import UNKNOWN_HISTORY, state_of
from .torch_private import version_of
from .tracer import Activation, Tracer
from .user_code import location_in

BULK_CHANGES = 8  # in a loop, a step with more counts against the limit once for each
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
    is_explained = False  # every version that moved is accounted for

    def __init__(self, activation: Activation, step: Step) -> None:
        self.activation = activation
        self.step = step
        self.before: dict[Name, TensorState | None] = {}
        self.versions: dict[Name, tuple[int, int | None]] = {}  # of names that it only reads
        self.subtrees: list[Name] = []
        self.memories: set[int] = set()
        self.written: dict[Name, tuple[str | None, Region | None]] = {}


class StepLog:
    def __init__(self, tracer: Tracer, names: Names, graph: GraphLog, limits: Limits) -> None:
        self._tracer = tracer
        self._names = names
        self._graph = graph
        self._limits = limits
        self.open: list[OpenStep] = []
        self.steps: list[Step] = []
        self._latest: dict[Name, TensorState] = {}
        self.room = limits.max_steps
        # Past the limit, a line's first run is still kept, so the code after a long loop shows.
        self.spare_room = limits.max_steps

    def admits(self, moment: Moment) -> bool:
        """Whether to keep the statement that is about to run as a step."""
        site, turn = moment.site, moment.turn
        if self.room and turn is not None and turn.loop is site.statement:
            if turn.index > 1 and site.room_at_last_turn - self.room > self.room:
                self.room = 0  # half an iteration would only confuse
            site.room_at_last_turn = self.room
        return bool(self.room or (not site.last_clock and self.spare_room))

    def begin(self, activation: Activation) -> None:
        statement, moment = activation.statement, activation.moment
        assert statement and moment
        if self.room:
            self.room -= 1
        else:
            self.spare_room -= 1
        step = Step(
            location_in(activation.info.source, statement.lineno),
            [],
            statement.end_lineno + activation.info.source.shift,
            activation.depth,
            function_name(activation.frame.f_code),
            iterations(moment.turn),
            moment.clock,
        )
        activation.step = current = OpenStep(activation, step)
        self.open.append(current)
        for path in statement.stores:
            self._watch_store(current, path)
        for path in statement.methods:
            self._watch_receiver(current, path)
        if statement.stores_anything:
            for name in _all_roots(activation):
                self._watch_subtree(current, name)
        for namespace, path, tensor in self._names.mentioned(activation):
            current.versions[namespace, path] = id(tensor), version_of(tensor)
        for memory in list(islice(reversed(self._names.exposed.values()), MAX_EXPOSED)):
            for named in self._names.on(memory):
                if named.tensor.numel() <= self._limits.max_values:
                    self._watch(named)

    def _watch_store(self, current: OpenStep, path: Path) -> None:
        namespace, found = find(current.activation, path)
        target = found.path
        if is_tensor(found.value) and found.rest[:1] != (GRAD,):
            pass  # the tensor itself, or a write into it
        elif len(found.rest) == 1 and found.rest[0][0] is not Access.UNKNOWN:
            target = target.then(found.rest[0])
        self._watch_subtree(current, (namespace, target))
        # `self.cache = ...` also changes `net.cache`.
        owner = found.value if found.rest else found.owners[-1] if found.owners else None
        outer_name = self._names.name_of_object(owner) if target.links else None
        if outer_name is not None and (target is not found.path or not found.rest):
            self._watch_subtree(current, (outer_name[0], outer_name[1].then(target.links[-1])))

    def _watch_receiver(self, current: OpenStep, path: Path) -> None:
        namespace, found = find(current.activation, path)
        if (
            len(found.rest) == 1
            and found.rest[0][0] is Access.ATTRIBUTE
            and _may_rebind_members(found)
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
            if current.activation.locals is name[0] and not name[0].is_global:
                break

    def _state(self, name: Name, tensor: Tensor) -> TensorState:
        state = state_of(tensor, self._limits.max_values, self._latest.get(name))
        self._latest[name] = state
        return state

    def wants(self, memory: Memory) -> bool:
        """Whether an open step has yet to look at this memory."""
        return memory.serial not in self.open[-1].memories and self._names.knows(memory)

    def before_write(
        self, memory: Memory, names: list[Named], via: str | None, region: Region | None
    ) -> None:
        for named in names:
            self._watch(named)
        for current in self.open:
            current.memories.add(memory.serial)
            for named in names:
                name = named.namespace, named.path
                if name in current.before:
                    earlier = current.written.get(name, (via, region))
                    current.written[name] = earlier[0], region if earlier[1] == region else None

    def cancel_write(self, memory: Memory | None) -> None:
        """The op raised, so only a difference in state may count as a write now."""
        for current in self.open if memory else ():
            for name, before in current.before.items():
                if before and memory and before.memory == memory.serial:
                    current.written.pop(name, None)

    def before_grad_change(self, tensor: Tensor | None, memory: Memory) -> None:
        for named in self._names.on(memory):
            if tensor is None or named.tensor is tensor:
                name = named.namespace, named.path.then(GRAD)
                grad = lookup(name)
                self._remember(name, None if grad is MISSING else grad)

    def _add_unseen_writes(self, current: OpenStep) -> None:
        """TorchScript and `set_` pass no function mode, so only a version gives them away."""
        for name, (identity, version) in current.versions.items():
            tensor = MISSING if name in current.before else lookup(name)
            if id(tensor) == identity and version_of(tensor) != version:
                before = self._latest.get(name)
                if before is None or (before.object_id, before.version) != (identity, version):
                    unknown: Any = {"grad_fn": UNKNOWN_HISTORY, "is_leaf": None, "values": None}
                    before = replace(state_of(tensor, 0), version=version, **unknown)
                current.before[name] = before

    def end(self, activation: Activation) -> list[tuple[Tensor, int]]:
        """Close the step. Gives the tensors whose version moved with no op to show for it."""
        current: OpenStep = activation.step
        activation.step = None
        statement = activation.statement
        assert statement
        subtrees = current.subtrees + (_all_roots(activation) if statement.stores_anything else [])
        present = {
            (namespace, path): tensor
            for name in subtrees
            for namespace, path, tensor in self._names.scan(*name, lookup(name))
        }
        for name in present:
            self._remember(name, None)
        self.open.remove(current)
        self._add_unseen_writes(current)
        unexplained = []
        for name, before in current.before.items():
            tensor = present[name] if name in present else lookup(name)
            after = self._state(name, tensor) if is_tensor(tensor) else None
            if after is before and name not in current.written:
                continue
            kind = _kind(before, after, name in current.written)
            if kind is None:
                continue
            via, region = current.written.get(name, (None, None))
            text = str(name[1])
            visible = name[0] is activation.locals or (
                name[0] is activation.globals and name[1].root not in activation.info.local_names
            )
            scope = None if visible else name[0].function or "global"
            via = via if kind is ChangeKind.WRITTEN and via != text else None
            current.step.changes.append(Change(text, kind, before, after, via, region, scope))
            if after is None:
                continue
            if kind is not ChangeKind.WRITTEN:
                self._graph.label(tensor, self._names.add(name, tensor), text, current.step.clock)
            elif before and before.version is not None and before.version != after.version:
                if after.memory not in current.memories and not current.is_explained:
                    unexplained.append((tensor, before.version))
        own = {path.root for path in (*statement.stores, *statement.updates)}
        current.step.changes.sort(
            key=lambda c: (
                bool(c.scope),
                bool(c.via),
                c.name not in own,
                c.name.endswith(".grad") and c.name or "",
            )
        )
        if current.step.iterations and len(current.step.changes) > BULK_CHANGES:
            self.room = max(self.room + 1 - len(current.step.changes), 0)
        current.step.graph_size = len(self._graph.nodes)
        self.steps.append(current.step)
        return unexplained


def _all_roots(activation: Activation) -> list[Name]:
    """For a statement that we cannot read, such as `%time y = f(x)` or code with no source."""
    namespace = activation.locals
    return [(namespace, Path(root, ())) for root in namespace.variables() if is_users_name(root)]


def _may_rebind_members(found: Found) -> bool:
    method, shape = found.rest[0][1], shape_of(found.value)
    if shape is Shape.MODULE:
        return method not in _MODULE_READS
    if shape is Shape.OPTIMIZER:
        return method in ("step", "load_state_dict")
    return shape in (Shape.SEQUENCE, Shape.DICT) and method in _CONTAINER_EDITS


def _kind(
    before: TensorState | None, after: TensorState | None, written: bool
) -> ChangeKind | None:
    if before is None or after is None:
        return ChangeKind.CREATED if after else ChangeKind.DELETED if before else None
    if before.object_id != after.object_id:
        return ChangeKind.REBOUND
    if written:
        return ChangeKind.WRITTEN
    if before.version == after.version and before.memory != after.memory:
        return ChangeKind.REBOUND  # a new object at a reused id, or `swap_tensors`
    values_differ = before.values != after.values and repr(before.values) != repr(after.values)
    return ChangeKind.WRITTEN if before.version != after.version or values_differ else None
