"""Notes on a memory the names that come to share it, so that a write to it can look them up.

    best = model.state_dict()
    path.append(w.detach())
    labels = batch["ids"]

Both ends are noted: the name that keeps it, and the name that it was taken from. What came to be
shared unwatched is found by `earlier_keepers.py`.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from torch import Tensor
from torch.nn import Parameter

from ...compat.modes import hidden_from_modes
from ...compat.storages import tensor_under
from ..program.frames import Frame, Namespace
from ..program.paths import (
    PLAIN_TYPES,
    Access,
    Found,
    Path,
    ValueKind,
    is_container,
    is_tensor,
    value_kind,
)
from ..program.position import Position
from ..program.walk import items, tensors_under, walk
from ..state.calls import Call
from ..state.memory import ANY_KEY, Alias, HolderKey, Keeper, Memory, memory_of
from ..state.names import find, holder_of
from ..state.run import Run

MAX_PENDING = 4096
_DATA = Access.ATTRIBUTE, "data"


class _Taken(NamedTuple):
    """A tensor that the running statement has got hold of with no copy."""

    memory: Memory
    op: str | None = None
    alias: Alias | None = None
    object_id: int = 0
    source: tuple[Namespace, Path, HolderKey] | None = None
    value_id: int = 0  # of what it got, whether or not that is a new object


def _keeps_a_tensor(frame: Frame) -> bool:
    for root, links in frame.statement.kept:
        value = frame.value_of(root)
        if id(type(value)) in PLAIN_TYPES:
            continue
        if is_tensor(value) or (links and is_tensor(_value_at(frame, Path(root, links)))):
            return True
    return False


def _value_at(frame: Frame, path: Path) -> object:
    with hidden_from_modes():  # following `.grad` asks the tensor
        return find(frame, path)[1].value


def _own_scope(namespace: Namespace, path: Path) -> Namespace | None:
    return None if path.links or namespace.is_global else namespace


class Keepers:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._taken: list[_Taken] = []
        run.events.site_found.add(self._on_site_found)
        run.events.alias_made.add(self._on_alias)
        run.events.state_taken.add(self._on_state_taken)
        run.events.state_loaded.add(self._on_state_loaded)

    def _on_site_found(self, frame: Frame) -> None:
        statement = frame.statement
        if statement.keepers and statement.kept:
            frame.site.triggers.append((_keeps_a_tensor, self._note_kept_names))

    def _note_kept_names(self, frame: Frame) -> None:
        for path in frame.statement.kept:
            namespace, found = find(frame, path)
            if is_tensor(found.value) and not found.rest and (memory := memory_of(found.value)):
                source = namespace, found.path, holder_of(namespace, found)
                self._note(frame, _Taken(memory, source=source, value_id=id(found.value)))

    def _keeping_frame(self) -> Frame | None:
        """The running frame, if its statement can keep what it gets."""
        frame = self._run.frame
        while frame.code.is_comprehension and frame.parent is not None:
            frame = frame.parent
        return frame if frame.statement.keepers or frame.statement.returns else None

    def _on_alias(
        self, call: Call, source: Tensor | None, memory: Memory, alias: Alias | None
    ) -> None:
        if type(source) is Parameter:
            memory.is_weight = True
        if source is not None and (frame := self._keeping_frame()):
            made = id(call.result) if alias is not None else 0
            self._note(frame, _Taken(memory, call.op.name, alias, made, value_id=id(call.result)))

    def _on_state_taken(self, optimizer: Any) -> None:
        if frame := self._keeping_frame():
            for memory in _state_of(optimizer):
                self._note(frame, _Taken(memory, "state_dict"))

    def _on_state_loaded(self, owner: Any, state: Any) -> None:
        """An optimizer goes on to update the very tensors that it was given."""
        if value_kind(owner) is not ValueKind.OPTIMIZER:
            return
        frame, own = self._run.frame, set(_state_of(owner))
        for path in frame.statement.arguments:
            namespace, found = find(frame, path)
            holder, scope = holder_of(namespace, found), _own_scope(namespace, found.path)
            keeper = Keeper(
                found.path, frame.position(), "load_state_dict", is_snapshot=True, scope=scope
            )
            for _, tensor in tensors_under(found.value, parts=items):
                if (memory := memory_of(tensor)) in own and memory and not memory.keepers:
                    memory.keep(holder, keeper)

    def _note(self, frame: Frame, taken: _Taken) -> None:
        if len(self._taken) < MAX_PENDING:
            self._taken.append(taken)
        if self._end_statement not in frame.at_end:
            frame.at_end.append(self._end_statement)

    def _end_statement(self, frame: Frame) -> None:
        if frame.statement.returns and frame.parent is not None:
            if self._end_statement not in frame.parent.at_end:
                frame.parent.at_end.append(self._end_statement)
            return
        taken, self._taken = self._taken, []
        # What a custom Function keeps is for its backward, where the gradient itself is checked.
        if not taken or self._run.thread.function_depth:
            return
        paths = frame.statement.keepers
        is_paired = len(paths) == len(taken) and all(each.source for each in taken)
        targets = [find(frame, path) for path in paths]
        value_ids = {id(found.value) for _, found in targets}
        for number, path in enumerate(paths):  # `m, v = state["m"], state["v"]` is paired
            namespace, found = targets[number]
            elsewhere = value_ids - {id(found.value)}  # what went to its other targets
            own = [each for each in taken if each.value_id not in elsewhere]
            self._keep(frame, path, namespace, found, [taken[number]] if is_paired else own)

    def _keep(
        self, frame: Frame, path: Path, namespace: Namespace, found: Found, taken: list[_Taken]
    ) -> None:
        if (holder := _holder_at(frame, path, namespace, found)) is None:
            return
        if holder[1] is not ANY_KEY:
            taken = _among(taken, found.value)
        if found.rest == (_DATA,):  # a parameter, which now lies where another does
            taken = [e._replace(object_id=id(found.value)) for e in taken if e.memory.is_weight]
        position, is_built = frame.position(), _is_part_of_building(frame, path, found)
        scope = None if holder[1] is ANY_KEY else _own_scope(namespace, found.path)
        container = found.value if holder[1] is ANY_KEY else next(reversed(found.owners), None)
        last = {each.memory: each for each in taken}
        made = {each.memory: each.object_id for each in taken if each.object_id}
        for memory, (_, op, alias, _, source, _) in last.items():
            source = source or (_source_of(frame, memory) if len(last) == 1 else None)
            keeper = Keeper(
                found.path,
                position,
                op,
                alias,
                made.get(memory, 0),
                is_snapshot=found.rest != (_DATA,) and bool(op or not is_built),
                is_tie=is_built and not op,
                is_collected=_is_collected(memory, container, position),
                source=(source[2], source[1]) if source and source[1].links else None,
                scope=scope,
            )
            memory.keep(holder, keeper)
            if source is not None and source[2] != holder and not keeper.is_tie:
                _keep_source(memory, keeper, *source)


def _among(taken: list[_Taken], value: Any) -> list[_Taken]:
    """Those that a value holds."""
    if is_tensor(value):
        return [each for each in taken if each.memory is memory_of(value)]
    parts = [part for _, part, _ in walk(value, max_visits=MAX_PENDING)]
    held = {memory_of(tensor) for part in parts if (tensor := _as_tensor(part)) is not None}
    return [each for each in taken if each.memory in held]


def _as_tensor(value: Any) -> Tensor | None:
    return value if is_tensor(value) else tensor_under(value)


def _is_part_of_building(frame: Frame, path: Path, found: Found) -> bool:
    """Whether an object is being given its parts, where a plain assignment is meant to share."""
    if frame.code.code.co_name == "__init__" or "register_buffer" in path.words:
        return True
    owners = map(value_kind, found.owners[-1:])
    return type(found.value) is Parameter and ValueKind.MODULE in owners


def _holder_at(frame: Frame, path: Path, namespace: Namespace, found: Found) -> HolderKey | None:
    """The variable, attribute, item or container that a statement has put a value in."""
    statement, kind = frame.statement, value_kind(found.value)
    if path in statement.methods:
        is_added_to = is_container(found.value) or kind is ValueKind.MODULE
        return (id(found.value), ANY_KEY) if is_added_to else None
    if found.rest == (_DATA,) and kind is ValueKind.TENSOR:
        return id(found.value), "data"
    if len(found.rest) == 1 and found.rest[0][0] is Access.UNKNOWN and kind is ValueKind.DICT:
        return id(found.value), ANY_KEY  # under a key that is no plain name, such as a parameter
    if found.rest or kind in (ValueKind.MODULE, ValueKind.ATOM):
        return None
    if not path.links and any(other.root == path.root for other in statement.loads):
        return None  # `x = x.to(device)` keeps no second name
    return holder_of(namespace, found)


def _is_collected(memory: Memory, container: Any, position: Position) -> bool:
    """Whether this line has put a memory in a container before, and it is in there twice now."""
    for holder, keeper in (memory.keepers or {}).items() if is_container(container) else ():
        is_own = keeper.position is not None and keeper.position.site is position.site
        if holder[0] == id(container) and is_own and not keeper.is_source:
            parts = (_as_tensor(part) for _, part, _ in walk(container, parts=items, max_depth=3))
            tensors = (part for part in parts if part is not None)
            return keeper.is_collected or sum(memory_of(t) is memory for t in tensors) > 1
    return False


def _source_of(frame: Frame, memory: Memory) -> tuple[Namespace, Path, HolderKey] | None:
    """The name in the running statement that a false copy was made of."""
    for path in frame.statement.loads:
        namespace, found = find(frame, path)
        if is_tensor(found.value) and memory_of(found.value) is memory:
            return namespace, found.path, holder_of(namespace, found)
    return None


def _keep_source(
    memory: Memory, keeper: Keeper, namespace: Namespace, path: Path, holder: HolderKey
) -> None:
    known = memory.keepers.get(holder) if memory.keepers else None
    if known is None or known.is_source or known.position is None:
        scope = _own_scope(namespace, path)
        memory.keep(holder, Keeper(path, keeper.position, keeper.op, is_source=True, scope=scope))


def _state_of(optimizer: Any) -> list[Memory]:
    found = (memory_of(tensor) for _, tensor in tensors_under(optimizer))
    return [memory for memory in found if memory is not None]
