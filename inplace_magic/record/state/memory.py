"""What we remember about a storage. It hangs on the storage, so it lives and dies with it.

Addresses and ids are reused at once, and a weak reference to a tensor breaks `swap_tensors`, so
the storage is the only safe identity.
"""

from __future__ import annotations

import sys
import weakref
from itertools import count
from typing import Any, NamedTuple, final

import torch
from torch import Tensor
from torch.nn import Parameter

from ...compat.storages import is_owned
from ...compat.tensors import innermost, is_ordinary, is_wrapped
from ...facts import AliasLink
from ...model import GraphNode, Region
from ..program.frames import Namespace
from ..program.paths import Path
from ..program.position import Position
from .slots import HasSlots

MAX_ALIASES = 256
MAX_CHAIN = 8
MAX_KEEPERS = 16
RECENT_WRITES = 6
_NEW_COUNTERS = frozenset(("data", "unsafe_chunk", "unsafe_split", "unsafe_split_with_sizes"))
_WINDOWS = ("unfold", "as_strided")
next_serial = count(1).__next__


class Alias(HasSlots):
    """How one tensor object came to share this memory."""

    __slots__ = (
        "grad_fn",
        "is_protected",
        "op",
        "ops",
        "position",
        "previous",
        "shape",
        "shown",
        "version",
        "whole",
    )

    def __init__(self, op: str, position: Position, previous: Alias | None, shape: object) -> None:
        self.slots = None
        self.op = op
        self.position = position
        self.previous = previous
        self.shape = shape
        self.ops: tuple[str, ...] = (*previous.ops, op) if previous else (op,)
        self.is_protected = False  # a view that autograd cannot rebase
        # A view's history as last read, since reading it again after a write has side effects.
        self.version: int | None = None
        self.grad_fn: str | None = None
        self.shown: GraphNode | None = None
        # The tensor that it is a part of, if that may have several elements at one address.
        self.whole: Region | None = previous.whole if previous else None

    @property
    def is_detached(self) -> bool:
        return "data" in self.ops or "detach" in self.ops

    @property
    def has_own_counter(self) -> bool:
        return not _NEW_COUNTERS.isdisjoint(self.ops)

    def lineage(self) -> list[Alias]:
        return [*self.previous.lineage(), self] if self.previous else [self]

    def evidence(self) -> AliasLink:
        return AliasLink(self.op, self.position.place())


HolderKey = tuple[int, Any]  # the id of a namespace or container, and the key in it
ANY_KEY: Any = object()  # the key of what was appended or added


class Keeper(NamedTuple):
    """One of several names that hold this memory. See `capture/keepers.py`."""

    path: Path
    position: Position | None  # of the statement that shared it, if that was watched
    op: str | None = None  # that sounds like a copy, or None for a plain assignment
    alias: Alias | None = None  # None if it keeps the very same object
    object_id: int = 0  # of the tensor that it keeps, if that is another than its source
    is_snapshot: bool = False  # it was kept in a way that can be taken for a copy
    is_tie: bool = False  # it is a reference that an object is built with, or a tied weight
    is_source: bool = False  # the statement took it from here
    is_collected: bool = False  # the same line had put it in this container before
    source: tuple[HolderKey, Path] | None = None  # the attribute or item that it was taken from
    scope: Namespace | None = None  # if it is a function's variable, which ends with the call

    @property
    def is_gone(self) -> bool:
        return self.scope is not None and self.scope.frame is None


# Where, which op, and the version before and after. A named tuple would be slower to make.
PastWrite = tuple[Position, str, int | None, int | None]


@final
class Memory(HasSlots):
    __slots__ = (
        "aliases",
        "exposed",
        "got_gradient",
        "is_torchs",
        "is_weight",
        "is_wrapped",
        "keepers",
        "label",
        "origin",
        "probe",
        "probe_for",
        "protections",
        "recent",
        "saves",
        "serial",
        "storage",
    )

    def __init__(self, storage: torch.UntypedStorage) -> None:
        self.slots = None
        self.serial = next_serial()
        self.storage = weakref.ref(storage)
        self.is_torchs = storage.resizable()  # `.numpy()` clears that flag, and changes no owner
        self.origin: tuple[str, Position] | None = None
        self.label: str | None = None  # the last name known, for when it has none any more
        self.saves: Any = None  # see saves.py
        self.probe: Tensor | None = None  # the latest, and the id of the base that it was made for
        self.probe_for = 0
        self.aliases: dict[int, Alias] | None = None
        self.recent: tuple[PastWrite, ...] = ()  # up to `RECENT_WRITES`, oldest first
        self.is_wrapped = False  # some tensor on it is inside a wrapper of `torch.func`
        self.exposed = False  # code outside torch can write it
        self.got_gradient = False
        self.is_weight = False  # a parameter, or a leaf with a gradient, has been seen on it
        self.keepers: dict[HolderKey, Keeper] | None = None
        self.protections: list[Any] | None = None  # see protections.py

    def keep(self, holder: HolderKey, keeper: Keeper) -> None:
        if self.keepers is None:
            self.keepers = {}
        elif self.keepers.pop(holder, None) is None and len(self.keepers) >= MAX_KEEPERS:
            gone = (key for key, other in self.keepers.items() if other.is_gone)
            del self.keepers[next(gone, None) or next(iter(self.keepers))]
        self.keepers[holder] = keeper

    def alias_of(self, tensor: Tensor) -> Alias | None:
        alias = self.aliases.get(id(tensor)) if self.aliases else None
        return alias if alias is not None and alias.shape == tensor.shape else None

    def add_alias(
        self, tensor: Tensor, source: Tensor | None, op: str, position: Position
    ) -> Alias:
        previous = self.alias_of(source) if self.aliases and source is not None else None
        if previous is not None and len(previous.ops) > MAX_CHAIN:
            previous = previous.previous
        if self.aliases is None:
            self.aliases = {}
        elif len(self.aliases) >= MAX_ALIASES:
            del self.aliases[next(iter(self.aliases))]
        if self.probe_for == id(tensor) and tensor is not source:
            self.probe_for = 0  # a new object at an old id
        alias = self.aliases[id(tensor)] = Alias(op, position, previous, tensor.shape)
        return alias

    def part_of(self, tensor: Tensor) -> tuple[int, int] | None:
        """The call of `chunk` or `unbind` that gave a tensor, and which of its parts that is."""
        alias = self.alias_of(tensor)
        return (id(alias.position), id(tensor)) if alias and alias.is_protected else None

    def writes_since(self, version: int) -> list[PastWrite]:
        """The recent writes that moved a counter on from `version` or later."""
        return [w for w in self.recent if w[2] is not None and w[2] >= version and w[2] != w[3]]

    def is_open_to_raw_writes(self) -> bool:
        """Whether code outside torch may write it.

        `.numpy()` and `from_numpy` leave a storage unresizable, even in an unwatched cell.
        """
        return self.exposed or ((storage := self.storage()) is not None and not storage.resizable())

    def may_vanish(self) -> bool:
        """Whether a read could kill the process. See NOTE [Memory that can vanish]."""
        storage = None if self.is_torchs else self.storage()
        return storage is not None and not is_owned(storage)

    def holds_array(self, value: object) -> bool:
        numpy, storage = sys.modules.get("numpy"), self.storage()
        if numpy is None or storage is None or type(value) not in (numpy.ndarray, numpy.memmap):
            return False
        first, last = self.reach_of(value)
        return first < storage.nbytes() and last > 0

    def reach_of(self, array: Any) -> tuple[int, int]:
        """The bytes from an array's first to its last, counted from the start of this memory."""
        storage = self.storage()
        start = array.ctypes.data - (storage.data_ptr() if storage is not None else 0)
        spans = [(size - 1) * step for size, step in zip(array.shape, array.strides, strict=True)]
        backwards = sum(span for span in spans if span < 0)
        return start + backwards, start + sum(spans) - backwards + array.itemsize

    def tensor_at(self, region: Region, dtype: torch.dtype) -> Tensor | None:
        """A tensor over `region` with a version counter of its own, if the storage is there."""
        storage = self.storage()
        if storage is None or storage.nbytes() < region.byte_range()[1]:
            return None
        empty = torch.empty(0, dtype=dtype, device=storage.device)
        return empty.set_(storage, region.offset, region.shape, region.stride)


def memory_of(tensor: Tensor) -> Memory | None:
    """Our record of a tensor's storage.

    None for tensors with no storage of their own: sparse, nested and wrapper subclasses.
    """
    kind = type(tensor)
    if (kind is not Tensor and kind is not Parameter and not is_ordinary(kind)) or tensor.is_nested:
        return None
    try:
        storage: Any = tensor.untyped_storage()
    except RuntimeError:
        if inner := memory_of(innermost(tensor)) if is_wrapped(tensor) else None:
            inner.is_wrapped = True
        return inner
    memory = getattr(storage, "_inplace_magic", None)
    if memory is None:
        memory = storage._inplace_magic = Memory(storage)
    return memory


def region_of(tensor: Tensor) -> Region:
    plain: Any = innermost(tensor)
    return Region(plain.storage_offset(), (*plain.shape,), plain.stride(), plain.element_size())


def overlaps_itself(tensor: Tensor) -> bool:
    sizes = zip(tensor.shape, tensor.stride(), strict=True)
    return any(size > 1 and step == 0 for size, step in sizes)


def may_overlap_itself(tensor: Tensor, alias: Alias | None) -> bool:
    """Whether it is expanded, or was made as windows that may slide over each other."""
    return 0 in tensor.stride() or (alias is not None and alias.op in _WINDOWS)
