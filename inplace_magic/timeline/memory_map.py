"""Notes, after each kept step, which names point into which storages.

It follows the storages that the run's lines name, and looks their names up anew each time. So a map
is true also after statements that were not kept. All other variables are walked only once.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar

from ..model import MappedHolder, MappedName, MemoryMap, TensorState
from ..record.program.frames import Frame, Namespace
from ..record.program.paths import (
    CONTAINERS,
    MISSING,
    Link,
    Path,
    ValueKind,
    children,
    is_tensor,
    resolve,
    value_kind,
)
from ..record.program.walk import members, walk
from ..record.state.memory import memory_of
from ..record.state.names import Name, find, is_users_name, lookup, mentions
from ..record.state.run import Run
from ..record.state.snapshots import state_of
from ..source.uses import uses_of

MAX_STORAGES = 24  # those that were named last
MAX_HOLDERS = 12
MAX_NAMES = 12  # of one storage
MAX_ITEMS = 8  # a container with more is one row, as a model is
_MODELS = ValueKind.MODULE, ValueKind.OPTIMIZER

K = TypeVar("K")


class MemoryLog:
    """The storages and models that a run has named last, of which it makes each step's map."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._names = run.names
        self._storages: dict[int, None] = {}  # serials, the latest last
        self._holders: dict[Name, None] = {}
        self._states: dict[Name, TensorState] = {}
        self._entered: set[Namespace] = set()
        self._indexed: set[Namespace] = set()
        self._is_partial = False

    def begin(self, frame: Frame) -> None:
        """Follow what a cell takes from earlier ones, or what a function is given."""
        namespace = frame.locals
        if namespace not in self._entered:
            self._entered.add(namespace)
            variables = namespace.variables()
            for root in _inputs(frame, list(variables)):
                for path, _, _ in walk(variables[root], Path(root, ()), _loose_parts, MAX_STORAGES):
                    self._follow((namespace, path))
        if self._storages or self._holders:
            self._index_other_names(frame)

    def _index_other_names(self, frame: Frame) -> None:
        """Find, once, the names that no watched line has made."""
        for namespace in (frame.globals, frame.locals) if frame.depth == 0 else (frame.globals,):
            if namespace not in self._indexed:
                self._indexed.add(namespace)
                self._names.scan_variables(namespace)

    def end(self, frame: Frame, changed: Iterable[Name]) -> MemoryMap:
        """The map after a frame's statement, which has changed these names."""
        for path in mentions(frame.statement):
            namespace, found = find(frame, path)
            self._follow((namespace, found.path))
        for name in changed:
            self._follow(name)
        running = {each.locals for each in self._run.thread.stack} | {frame.locals}
        holders = tuple(self._live_holders(frame, running))
        self._states, earlier = {}, self._states
        names = []
        is_partial = self._is_partial
        for serial in list(self._storages):
            found_names = list(islice(self._names_on(serial, running), MAX_NAMES + 1))
            if not any(is_loose for _, _, is_loose in found_names):
                del self._storages[serial]
                continue
            is_partial |= len(found_names) > MAX_NAMES
            for name, tensor, _ in found_names[:MAX_NAMES]:
                state = state_of(tensor, self._run.limits.max_values, earlier.get(name))
                self._states[name] = state
                names.append(MappedName(str(name[1]), scope_of(name, frame), state))
        return MemoryMap(tuple(names), holders, is_partial)

    def _follow(self, name: Name) -> None:
        value, holder = _located(name)
        if holder is not None:
            self._put_last(self._holders, holder, MAX_HOLDERS)
        elif is_tensor(value) and (memory := self._names.add(name, value)):
            self._put_last(self._storages, memory.serial, MAX_STORAGES)

    def _put_last(self, followed: dict[K, None], key: K, most: int) -> None:
        followed.pop(key, None)
        followed[key] = None
        if len(followed) > most:
            del followed[next(iter(followed))]
            self._is_partial = True

    def _names_on(self, serial: int, running: set[Namespace]) -> Iterator[tuple[Name, Any, bool]]:
        """A storage's names, shortest first, each with its tensor and whether no row holds it."""
        names = [name for name in self._names.indexed(serial) if _is_in_scope(name, running)]
        for name in sorted(names, key=lambda name: len(name[1].links)):
            value, holder = _located(name)
            if is_tensor(value) and (memory := memory_of(value)) and memory.serial == serial:
                yield name, value, holder is None

    def _live_holders(self, frame: Frame, running: set[Namespace]) -> Iterator[MappedHolder]:
        for name in list(self._holders):
            value = lookup(name) if _is_in_scope(name, running) else MISSING
            place = self._names.name_of_object(value) or name
            if not _is_one_row(value):
                del self._holders[name]
            elif (whole := _located(place)[1]) not in (None, place):  # a layer, and not the model
                del self._holders[name]
                if whole not in self._holders:
                    self._holders[whole] = None
                    yield _holder(whole, lookup(whole), frame)
            else:
                yield _holder(name, value, frame)


def scope_of(name: Name, frame: Frame) -> str | None:
    """The function that owns a name, if the running frame cannot see it under that name."""
    namespace, path = name
    if namespace is frame.locals:
        return None
    if namespace is frame.globals and path.root not in frame.code.local_names:
        return None
    return namespace.function or "global"


def _holder(name: Name, value: object, frame: Frame) -> MappedHolder:
    return MappedHolder(str(name[1]), scope_of(name, frame), type(value).__name__, id(value))


def _inputs(frame: Frame, roots: list[str]) -> list[str]:
    """Those of a frame's variables that it reads. What a cell only makes anew is left out."""
    if frame.locals.is_global:
        read = uses_of(frame.code.source).read_first
        roots = [root for root in roots if root in read]
    return [root for root in roots if is_users_name(root)]


def _is_in_scope(name: Name, running: set[Namespace]) -> bool:
    return name[0].is_global or name[0] in running


def _is_one_row(value: object) -> bool:
    kind = value_kind(value)
    if kind in CONTAINERS:
        return any(True for _ in islice(children(value, kind), MAX_ITEMS, None))
    return kind in _MODELS


def _loose_parts(value: Any, kind: ValueKind) -> Iterable[tuple[Link, Any]]:
    return () if _is_one_row(value) else members(value, kind)


def _located(name: Name) -> tuple[Any, Name | None]:
    """What a name leads to. If that is a model or lies in a row of its own, also that row's name."""
    namespace, path = name
    found = resolve(namespace.variables().get(path.root, MISSING), path)
    if found.rest:
        return MISSING, None
    is_model = value_kind(found.value) in _MODELS
    if is_model or is_tensor(found.value):
        for depth, owner in enumerate(found.owners):
            if _is_one_row(owner):
                return found.value, (namespace, Path(path.root, found.path.links[:depth]))
    return found.value, name if is_model else None
