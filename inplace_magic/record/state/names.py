"""An index from memory to the user's names for it, so that a write costs only what it touches."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from ..program.frames import Frame, Namespace
from ..program.paths import (
    MISSING,
    UNLISTED,
    Access,
    Found,
    Path,
    ValueKind,
    is_container,
    is_tensor,
    resolve,
    value_at,
    value_kind,
)
from ..program.statements import Statement
from ..program.walk import items_and_grads, members, walk
from .memory import HolderKey, Memory, memory_of

MAX_RESCANS = 16  # of all variables, to name a tensor that appeared past the detail limit
_NOT_THE_USERS = re.compile(r"_+\d*|_[iod]h|_i+\d*|In|Out|exit|quit|__\w+__|\W.*")


Name = tuple[Namespace, Path]


class Named(NamedTuple):
    namespace: Namespace
    path: Path
    tensor: Tensor


def is_users_name(root: object) -> bool:
    """Whether it is the user's variable, and not history or plumbing of IPython's or Python's."""
    return type(root) is str and not _NOT_THE_USERS.fullmatch(root)


def lookup(name: Name) -> Any:
    namespace, path = name
    root = namespace.variables().get(path.root, MISSING)
    return root if root is MISSING else value_at(root, path.links)


def find(frame: Frame, path: Path) -> tuple[Namespace, Found]:
    """Follow a path as the running frame would see it."""
    namespace = frame.namespace_for(path.root)
    root = namespace.variables().get(path.root, MISSING)
    if not path.links:
        return namespace, Found(root, path, (), ())
    return namespace, resolve(root, path, frame.locals)


def mentions(statement: Statement) -> tuple[Path, ...]:
    return *statement.updates, *statement.stores, *statement.loads


class Names:
    def __init__(self) -> None:
        self.stack: list[Frame] = []  # of the thread whose event is being handled
        self._by_memory: dict[int, dict[Name, None]] = {}
        self._objects: dict[int, Name] = {}  # containers and modules, by id
        self._rescans = 0
        self.exposed: dict[int, Memory] = {}
        self.modules: dict[int, Namespace] = {}  # the globals of each frame that has run, by id

    def scopes(self) -> dict[Namespace, Frame | None]:
        """The variables of each module and running function, with the frame that runs there."""
        found: dict[Namespace, Frame | None] = dict.fromkeys(self.modules.values())
        return found | {frame.locals: frame for frame in self.stack}

    def values(self) -> list[Any]:
        """The value of each of the user's variables in those scopes."""
        variables = [item for namespace in self.scopes() for item in namespace.variables().items()]
        return [value for name, value in variables if is_users_name(name)]

    def knows(self, memory: Memory) -> bool:
        return memory.serial in self._by_memory

    def add(self, name: Name, tensor: Tensor) -> Memory | None:
        memory = memory_of(tensor)
        if memory is not None:
            self._by_memory.setdefault(memory.serial, {})[name] = None
            if memory.is_open_to_raw_writes():
                self.exposed[memory.serial] = memory
        return memory

    def scan(
        self, namespace: Namespace, path: Path, value: Any, objects: bool = True
    ) -> list[Named]:
        tensors: list[Named] = []
        if value_kind(value) in UNLISTED:
            return tensors
        for inner, item, kind in walk(value, path, members if objects else items_and_grads):
            if kind is ValueKind.TENSOR:
                self.add((namespace, inner), item)
                tensors.append(Named(namespace, inner, item))
            elif (objects or is_container(item)) and self._objects.get(id(item)) != (
                namespace,
                inner,
            ):
                if not self._has_better_name(item, namespace, inner):
                    self._objects[id(item)] = namespace, inner
        return tensors

    def _has_better_name(self, value: object, namespace: Namespace, path: Path) -> bool:
        """Whether an object already has a name that should stay.

        A module keeps its place in the model, whatever loop variable points at it later.
        """
        name = self.name_of_object(value)
        if name is None:
            return False
        if name[0].is_global != namespace.is_global:
            return name[0].is_global
        return not (path.links and not name[1].links and path.links[-1][0] is Access.ATTRIBUTE)

    def name_of_object(self, value: object) -> Name | None:
        name = self._objects.get(id(value))
        return name if name is not None and lookup(name) is value else None

    def scan_open_frames(self, again: bool = False) -> None:
        scopes = [(space, f.depth) for f in self.stack for space in (f.globals, f.locals)]
        for namespace, depth in scopes or [(space, 0) for space in self.modules.values()]:
            if namespace.scanned and not again:
                continue
            namespace.scanned = True
            # A function's `self` is usually known already, under the caller's name for it.
            self.scan_variables(namespace, objects=again or namespace.is_global or depth == 0)

    def scan_variables(self, namespace: Namespace, objects: bool = True) -> None:
        """Index what each of the user's variables in a namespace leads to."""
        for root, value in list(namespace.variables().items()):
            if is_users_name(root):
                self.scan(namespace, Path(root, ()), value, objects)

    def mentioned(self, frame: Frame, part: Statement | None = None) -> Iterator[Named]:
        for path in mentions(part or frame.statement):
            namespace, found = find(frame, path)
            if is_tensor(found.value):
                yield Named(namespace, found.path, found.value)

    def indexed(self, serial: int) -> list[Name]:
        """The names that have led to a memory. Some may no longer do so."""
        return list(self._by_memory.get(serial, ()))

    def on(self, memory: Memory) -> list[Named]:
        return self.on_serial(memory.serial)

    def on_serial(self, serial: int) -> list[Named]:
        """The indexed names that still lead to a memory."""
        names = self._by_memory.get(serial, {})
        live = []
        for name in list(names):
            tensor = lookup(name)
            if is_tensor(tensor) and (memory := memory_of(tensor)) and memory.serial == serial:
                live.append(Named(*name, tensor))
            else:
                del names[name]
        return live

    def candidates(self, memory: Memory, search: bool = False) -> list[Named]:
        """Names on this memory. Those that the running statements mention come first."""
        found = [
            named
            for frame in reversed(self.stack)
            for named in self.mentioned(frame)
            if memory_of(named.tensor) is memory
        ]
        indexed = self.on(memory)
        if search and not (found or indexed) and self._rescans < MAX_RESCANS:
            self._rescans += 1
            self.scan_open_frames(again=True)
            indexed = self.on(memory)
        return found + indexed

    def written_name(self, memory: Memory, tensor: Tensor, candidates: list[Named]) -> str | None:
        """The name that the write went through."""
        frame = self.stack[-1]
        mentioned = self.mentioned(frame, frame.site.writing_part(frame.native.f_lasti))
        direct = [named for named in mentioned if memory_of(named.tensor) is memory]
        if direct:
            return str(min(direct, key=lambda named: named.tensor is not tensor).path)
        return best_name(candidates, (id(tensor),))

    def array_on(self, memory: Memory) -> str | None:
        """A NumPy array on this memory that the running statement mentions."""
        frame = self.stack[-1]
        for path in mentions(frame.statement):
            found = find(frame, path)[1]
            if memory.holds_array(found.value):
                return str(found.path)
        return None

    def describe(self, tensor: Tensor) -> str | None:
        memory = memory_of(tensor)
        if memory is None:
            return None
        return best_name(self.candidates(memory, search=True), (id(tensor),)) or memory.label


def best_name(
    candidates: Sequence[Named], object_ids: tuple[int, ...], statement: Statement | None = None
) -> str | None:
    """The best of the names for a tensor.

    Prefer the very object, a parameter's place in its model, then what `statement` calls it.
    """
    if len(candidates) < 2:
        return str(candidates[0].path) if candidates else None
    roots = {path.root for path in mentions(statement)} if statement else ()

    def rank(named: Named) -> tuple[int, ...]:
        identity, links = id(named.tensor), named.path.links
        is_member = bool(links) and links[-1][0] is Access.ATTRIBUTE and named.namespace.is_global
        return (
            object_ids.index(identity) if identity in object_ids else len(object_ids),
            not (is_member and type(named.tensor) is not Tensor),
            named.path.root not in roots,
            not named.namespace.is_global,
            len(links),
        )

    return str(min(candidates, key=rank).path)


def holder_of(namespace: Namespace, found: Found) -> HolderKey:
    """The key of the variable, attribute or item that a path ends in."""
    if found.owners:
        return id(found.owners[-1]), found.path.links[-1][1]
    return namespace.token, found.path.root


def written_through(
    frame: Frame, memory: Memory, part: Statement
) -> tuple[HolderKey, Found] | None:
    """The name that a write goes through, if its `Site.writing_part` shows one."""
    for path in (*part.updates, *part.stores, *part.methods):
        namespace, found = find(frame, path)
        if is_tensor(found.value) and memory_of(found.value) is memory:
            if found.rest or path in part.updates:
                return holder_of(namespace, found), found
    passed = [find(frame, path) for path in part.arguments]
    passed = [p for p in passed if is_tensor(p[1].value) and memory_of(p[1].value) is memory]
    holders = {holder_of(*pair): pair[1] for pair in passed}
    return next(iter(holders.items())) if len(holders) == 1 else None
