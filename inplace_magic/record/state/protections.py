"""What `protect()` was given. It outlives a run, and keeps no tensor, array or module alive."""

from __future__ import annotations

import ctypes
import math
import sys
import weakref
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...compat.modes import unobserved
from ...compat.storages import array_is_owned, is_plain_array, root_array, tensor_under
from ...model import Region
from ..program.paths import Path, ValueKind, is_tensor
from ..program.walk import contents, state_in, walk
from .calls import Call, Target
from .checksums import Checksum, checksum
from .elements import Elements
from .memory import Memory, memory_of, region_of
from .ops import SHAPE_ONLY_WRITES

Argument = tuple[str, list[tuple[str, Any]]]  # its code, and each value in it with its own
in_force: list[Protection] = []


class Protected:
    """The elements of one tensor, or of an array that lies on a tensor."""

    def __init__(self, protection: Protection, name: str, memory: Memory, region: Region) -> None:
        self.protection = protection
        self.name = name
        self.memory = memory
        self.region = region
        self.object_id = 0  # of the tensor, whose `.data` can be set
        self.digest: Checksum | None = None  # of what it should hold, while a run is watching

    @property
    def is_alive(self) -> bool:
        return self.memory.storage() is not None

    @property
    def is_open_to_raw_writes(self) -> bool:
        storage = self.memory.storage()
        is_on_cpu = storage is not None and storage.device.type == "cpu"
        return is_on_cpu and self.memory.is_open_to_raw_writes()

    def checksum(self) -> Checksum | None:
        """That of its bytes just now. None if they cannot be read."""
        if self.memory.may_vanish() or 0 in self.region.shape:
            return None
        with unobserved():
            values = self.memory.tensor_at(_in_bytes(self.region), torch.uint8)
            return None if values is None or values.is_meta else checksum(values)

    def attach(self) -> None:
        self.memory.protections = [*(self.memory.protections or ()), self]

    def detach(self) -> None:
        self.memory.protections = [
            p for p in self.memory.protections or () if p is not self
        ] or None

    def follow(self, tensor: Tensor) -> None:
        """Move to the memory that its tensor has been pointed at."""
        if (memory := memory_of(tensor)) is not None:
            self.detach()
            self.memory, self.region, self.digest = memory, region_of(tensor), None
            self.attach()


class ProtectedArray:
    """The elements of a NumPy array. Only comparing them can show a write."""

    is_open_to_raw_writes = True

    def __init__(self, protection: Protection, name: str, array: Any) -> None:
        self.protection = protection
        self.name = name
        self.root = weakref.ref(root_array(array))  # NumPy then refuses to move it
        self.address, self.region = _layout(array)
        self.digest: Checksum | None = None

    @property
    def is_alive(self) -> bool:
        return self.root() is not None

    def checksum(self) -> Checksum | None:
        root, end = self.root(), self.region.byte_range()[1]
        if root is None or not end or not array_is_owned(root):
            return None
        with unobserved():
            whole = torch.frombuffer(
                (ctypes.c_char * end).from_address(self.address), dtype=torch.uint8
            )
            return checksum(whole.as_strided(self.region.shape, self.region.stride))


Part = Protected | ProtectedArray


class _Module(NamedTuple):
    path: Path
    reference: weakref.ref[Any]
    parts: dict[str, Protected]  # of its own parameters and buffers


class Protection:
    """One call of `protect()`."""

    def __init__(self, filename: str, lineno: int, arguments: Iterable[Argument]) -> None:
        self.filename, self.lineno = filename, lineno
        self.parts: list[Part] = []
        self.left_out: list[str] = []  # the tensors that have no plain memory, such as sparse ones
        self._modules: dict[int, _Module] = {}  # by id
        for spelling, items in arguments:
            found = [self._take_in(Path(name, ()), value) for name, value in items]
            if not any(found):
                raise ValueError(f"protect(): `{spelling}` holds no tensor or array.")

    def _take_in(self, root: Path, value: Any) -> bool:
        seen: set[int] = set()
        for path, item, kind in walk(value, root, contents, sys.maxsize, sys.maxsize):
            if kind is ValueKind.MODULE:
                self._modules[id(item)] = _Module(path, weakref.ref(item), {})
            elif (kind is ValueKind.TENSOR or is_plain_array(item)) and id(item) not in seen:
                seen.add(id(item))
                if part := self._part_for(str(path), item):
                    self.parts.append(part)
                else:
                    self.left_out.append(str(path))
        return bool(seen)

    def _part_for(self, name: str, value: Any) -> Part | None:
        if issubclass(type(value), Tensor):
            if (memory := memory_of(value)) is None:
                return None
            part = Protected(self, name, memory, region_of(value))
            part.object_id = id(value)
            return part
        tensor = tensor_under(value)
        if tensor is None or (memory := memory_of(tensor)) is None:
            return ProtectedArray(self, name, value) if array_is_owned(value) else None
        region = _layout(value)[1]._replace(offset=memory.reach_of(value)[0])
        return Protected(self, name, memory, region)

    def begin(self) -> None:
        if self not in in_force:
            in_force.append(self)
            for part in self.parts:
                if isinstance(part, Protected):
                    part.attach()
            self.catch_up()

    def end(self) -> None:
        if self in in_force:
            in_force.remove(self)
            for part in self.parts:
                if isinstance(part, Protected):
                    part.detach()

    def catch_up(self, only: Any = None) -> list[tuple[Protected | None, Protected]]:
        """Take in the parameters and buffers that its modules, or one of them, have got since.

        Returns each, after the one that was in its place.
        """
        found = []
        modules = self._modules.values() if only is None else [self._modules.get(id(only))]
        for path, reference, parts in filter(None, modules):
            if (module := reference()) is None:
                continue
            for link, tensor in state_in(module, ValueKind.MODULE):
                if is_tensor(tensor) and (part := self._part_on(str(path.then(link)), tensor)):
                    if parts.get(link[1]) is not part:
                        found.append((parts.get(link[1]), part))
                        parts[link[1]] = part
        return found

    def _part_on(self, name: str, tensor: Tensor) -> Protected | None:
        """Its part for a tensor's elements, made now if it has none."""
        memory = memory_of(tensor)
        for part in memory.protections or () if memory else ():
            if part.protection is self and part.region == region_of(tensor):
                return part
        if not isinstance(part := self._part_for(name, tensor), Protected):
            return None
        self.parts.append(part)
        part.attach()
        return part

    def module_around(self, part: Part) -> str | None:
        """The name of the outermost protected module that a part is in."""
        names = (str(module.path) for module in self._modules.values())
        return min(
            (name for name in names if part.name.startswith(f"{name}.")), key=len, default=None
        )

    @property
    def has_modules(self) -> bool:
        return any(module.reference() is not None for module in self._modules.values())

    def drop_the_dead(self) -> None:
        self.parts = [part for part in self.parts if part.is_alive]
        if not (self.parts or self.has_modules):
            self.end()


def reached_by(call: Call, target: Target) -> list[Protected]:
    """What a write reaches of the protected elements. For `.data =`, ask before it is done."""
    parts: list[Protected] = target.memory.protections or [] if target.memory else []
    if call.op.name in SHAPE_ONLY_WRITES:
        return []
    if call.op.sets:
        own = list(set_anew(target))
        return own if own and not _is_converted(target.tensor, call.args[1]) else []
    written = Elements.written_by(call, target.tensor)
    return [part for part in parts if written.reach(part.region)]


def set_anew(target: Target) -> Iterator[Protected]:
    """The parts that are the very tensor whose `.data` is set."""
    parts = target.memory.protections or () if target.memory else ()
    return (part for part in parts if part.object_id == id(target.tensor))


def _is_converted(old: Tensor, new: Any) -> bool:
    """Whether `new` is only `old` on another device, or in another dtype or layout."""
    if not issubclass(type(new), Tensor) or memory_of(new) is None or new.shape != old.shape:
        return False
    if old.is_meta or new.is_meta:
        return True
    with unobserved():
        converted = old.detach().to(new.device, new.dtype)
        return bool(torch.isclose(converted, new, rtol=0, atol=0, equal_nan=True).all())


def _in_bytes(region: Region) -> Region:
    size = region.itemsize
    strides = (step * size for step in region.stride)
    return Region(region.offset * size, (*region.shape, size), (*strides, 1), 1)


def _layout(array: Any) -> tuple[int, Region]:
    """The address of an array's lowest byte, and its bytes as a region that starts there."""
    pairs = zip(array.shape, array.strides, strict=True)
    address = array.ctypes.data + sum((size - 1) * step for size, step in pairs if step < 0)
    return address, Region(0, (*array.shape, array.itemsize), (*map(abs, array.strides), 1), 1)


def size_of(part: Part) -> int:
    return math.prod(part.region.shape) * part.region.itemsize
