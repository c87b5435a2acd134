"""What we remember about a storage. It hangs on the storage, so it lives and dies with it.

Addresses and ids are reused at once, and a weak reference to a tensor breaks `swap_tensors`, so
the storage is the only safe identity.
"""

from __future__ import annotations

import sys
import weakref
from itertools import count
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ..evidence import AliasLink
from ..model import GraphNode, Region
from .position import Spot, place_of
from .torch_private import is_ordinary

if TYPE_CHECKING:
    from .saves import Save

MAX_ALIASES = 256
MAX_CHAIN = 8
RECENT_WRITES = 6
_serials = count(1)


class Alias:
    """How one tensor object came to share this memory."""

    is_protected = False  # a view that autograd cannot rebase

    def __init__(self, op: str, spot: Spot, previous: Alias | None, shape: torch.Size) -> None:
        self.op = op
        self.spot = spot
        self.previous = previous
        self.depth: int = previous.depth + 1 if previous else 0
        self.shape = shape
        # A view's history as last read, since reading it again after a write has side effects.
        self.version: int | None = None
        self.grad_fn: str | None = None
        self.shown: GraphNode | None = None
        self.leaves: tuple = previous.leaves if previous else ()  # of the history `.data` dropped

    def lineage(self) -> list[Alias]:
        links: list[Alias] = []
        link: Alias | None = self
        while link is not None:
            links.insert(0, link)
            link = link.previous
        return links

    def evidence(self) -> AliasLink:
        return AliasLink(self.op, place_of(self.spot))


# Where, which op, and the version before and after. A named tuple would be slower to make.
PastWrite = tuple[Spot, str, int | None, int | None]


class Memory:
    # Class-level defaults keep a record cheap to make: there is one for most tensors.
    origin: tuple[str, Spot] | None = None
    label: str | None = None  # the last name known, for when it has none any more
    saves: list[weakref.ref[Save]] | tuple[()] = ()
    probe: Tensor | None = None
    aliases: dict[int, Alias] | None = None
    recent: tuple[PastWrite, ...] = ()
    exposed = False  # code outside torch can write it
    got_gradient = False
    keeps: dict[Any, Any] | None = None
    cuts: frozenset | None = None

    def __init__(self, storage: torch.UntypedStorage) -> None:
        self.serial = next(_serials)
        self.storage = weakref.ref(storage)

    def add_save(self, save: Save) -> None:
        saves = self.saves
        if not saves:
            self.saves = [weakref.ref(save)]
            return
        saves.append(weakref.ref(save))
        size = len(saves)
        if size >= 64 and not size & (size - 1):  # at each doubling, so pruning is amortised
            self.live_saves()

    def live_saves(self) -> list[Save]:
        live = []
        for reference in self.saves:
            save = reference()
            if save is not None and save.listening:
                live.append(save)
        if len(live) != len(self.saves):
            self.saves = [*map(weakref.ref, live)]
        return live

    def alias_of(self, tensor: Tensor) -> Alias | None:
        alias = self.aliases.get(id(tensor)) if self.aliases else None
        return alias if alias is not None and alias.shape == tensor.shape else None

    def add_alias(self, tensor: Tensor, source: Tensor | None, op: str, spot: Spot) -> Alias:
        previous = None if source is None else self.alias_of(source)
        if previous is not None and previous.depth >= MAX_CHAIN:
            previous = previous.previous
        if self.aliases is None:
            self.aliases = {}
        elif len(self.aliases) >= MAX_ALIASES:
            del self.aliases[next(iter(self.aliases))]
        alias = self.aliases[id(tensor)] = Alias(op, spot, previous, tensor.shape)
        return alias

    def note_write(self, write: PastWrite) -> None:
        self.recent = (*self.recent[1 - RECENT_WRITES :], write)

    def writes_since(self, version: int) -> list[PastWrite]:
        """The recent writes that moved a counter on from `version` or later."""
        return [w for w in self.recent if w[2] is not None and w[2] >= version and w[2] != w[3]]

    def holds_array(self, value: object) -> bool:
        numpy, storage = sys.modules.get("numpy"), self.storage()
        if numpy is None or storage is None or type(value) is not numpy.ndarray:
            return False
        array: Any = value
        return 0 <= array.ctypes.data - storage.data_ptr() < storage.nbytes()

    def tensor_at(self, region: Region, dtype: torch.dtype) -> Tensor | None:
        """A tensor over `region` with a version counter of its own, if the storage is there."""
        storage = self.storage()
        if storage is None or storage.nbytes() < region.byte_range()[1]:
            return None
        empty = torch.empty(0, dtype=dtype, device=storage.device)
        return empty.set_(storage, region.offset, region.shape, region.stride)


def memory_of(tensor: Tensor) -> Memory | None:
    """None for tensors with no storage of their own: sparse, nested, batched and wrappers."""
    if (type(tensor) is not Tensor and not is_ordinary(type(tensor))) or tensor.is_nested:
        return None
    try:
        storage = tensor.untyped_storage()
    except RuntimeError:
        return None
    memory = getattr(storage, "_inplace_magic", None)
    if memory is None:
        memory = storage._inplace_magic = Memory(storage)  # type: ignore[attr-defined]
    return memory


def is_open_to_raw_writes(tensor: Tensor, memory: Memory) -> bool:
    """`.numpy()` and `from_numpy` leave a storage unresizable, even in an unwatched cell."""
    return memory.exposed or not tensor.untyped_storage().resizable()


def region_of(tensor: Tensor) -> Region:
    offset: Any = tensor.storage_offset()
    return Region(offset, tuple(tensor.shape), tensor.stride(), tensor.element_size())


def overlaps_itself(tensor: Tensor) -> bool:
    sizes = zip(tensor.shape, tensor.stride(), strict=True)
    return any(size > 1 and step == 0 for size, step in sizes)
