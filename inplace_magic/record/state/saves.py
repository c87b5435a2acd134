"""Our record of an autograd node and of what it saved, and the saves on each memory.

A `LiveNode` sits in `node.metadata`, so it lives and dies with the node, also across cells.
Everything else refers to a `Save` weakly, and a `Save` holds none of the saved tensor's memory.

NOTE [Probes]
PyTorch's check compares a saved tensor's version counter with its value at the save. To know what
that check will say, we must read the same counter later. Holding the tensor would keep its memory
alive, and its address does not tell the counter: `detach()` and views share one, while `.data` and
`unsafe_chunk` share the memory and have their own. So a `Save` keeps a probe: an empty tensor that
shares the counter and nothing else. A write looks up the saves on its memory. Those whose probe has
moved are stale, and PyTorch will raise. Those whose values it reached with the probe unmoved have
changed silently.
"""

from __future__ import annotations

import weakref
from bisect import bisect_left, insort
from collections.abc import Callable, Iterable
from functools import lru_cache
from operator import itemgetter
from typing import Any

from torch import Tensor

from ...compat.nodes import Node
from ...compat.tensors import innermost, version_of, version_probe
from ...facts import Bypass, Write
from ...model import GraphNode, Location, Region
from ..program.position import Position
from .checksums import Checksum
from .memory import Memory, memory_of
from .slots import HasSlots

METADATA_KEY = "inplace_magic"
MAX_WRITES = 6  # listed for one saved tensor
MAX_UNSORTED = 16  # more live saves than this on a written memory get an index

LoggedWrite = tuple[Write, GraphNode | None]


# A long graph has few shapes. They are plain tuples, which the collector forgets, unlike a `Size`.
_shared: Callable[[Any], tuple[int, ...]] = lru_cache(maxsize=4096)(tuple)


class Copy:
    """What a tensor held when it was saved: its values, or past the budget their checksum."""

    __slots__ = ("__weakref__", "checksum", "fingerprint", "layout", "shape", "stretch", "values")

    def __init__(self, region: Tensor, shape: tuple[int, ...]) -> None:
        self.layout = region.shape, region.dtype, region.device
        self.shape = shape  # with its expanded dimensions, which `values` has only once
        self.values: Tensor | None = None
        self.checksum: Checksum = b""
        # Where its bytes start and end in memory, and those bytes, which are quick to compare.
        self.stretch: tuple[int, int] | None = None
        self.fingerprint = b""

    @property
    def is_on_cpu(self) -> bool:
        return self.layout[2].type == "cpu"


class Save:
    __slots__ = (
        "__dict__",
        "__weakref__",
        "base_id",
        "dtype",
        "is_result",
        "listening",
        "memory",
        "object_id",
        "offset",
        "old",
        "op",
        "position",
        "probe",
        "ran",
        "shape",
        "shown",
        "slot",
        "stride",
        "unnoticed",
        "version",
    )
    # These are set only on the few saves that are special, or that a write has met.
    bypass: Bypass | None = None  # set if PyTorch checks no version for this one
    wrapper: tuple[Tensor, int] | None = None  # of `torch.func`, whose own counter is checked
    is_sparse = False  # the values of a sparse tensor
    is_guarded = False  # copied as it was saved, since code outside torch can write it
    is_polled = False
    may_be_unwritten = False  # only some other part of its memory is sure to be
    is_ignored = False  # backward never reads its values
    is_replayed = False  # an input of a checkpointed block, read again when it is recomputed
    is_rewritten = False  # such an input, which the block itself updates each time
    holder: Any = None  # checkpoint's stand-in for the tensor
    name: str | None = None
    noticed: tuple[LoggedWrite, ...] = ()
    slipped_by: Bypass | None = None

    def __init__(
        self, slot: str, op: str, position: Position | None, tensor: Tensor, memory: Memory
    ) -> None:
        self.slot = slot
        self.op = op
        self.position = position
        self.version = 0
        self.listening = True
        self.is_result = False
        self.ran = False  # a backward has gone through its node
        self.probe: Tensor | None = None
        self.old: Copy | None = None
        self.unnoticed: tuple[LoggedWrite, ...] = ()
        self.shown: GraphNode | None = None
        self.object_id = id(tensor)
        base = tensor._base
        self.base_id = self.object_id if base is None else id(base)
        self.point_at(tensor, memory)

    def point_at(self, tensor: Tensor, memory: Memory) -> None:
        if memory.is_wrapped:
            tensor = innermost(tensor)
        self.memory = memory
        self.shape = _shared(tensor.shape)
        self.stride = _shared(tensor.stride())
        self.offset: Any = tensor.storage_offset()
        self.dtype = tensor.dtype
        if memory.saves is None:
            memory.saves = _Saves((weakref.ref(self),))
        else:
            add_save(memory, self)

    @property
    def region(self) -> Region:
        """The part of its memory that the saved tensor covers.

        Expanded dimensions count once, so that the region can be copied and written.
        """
        shape = self.shape
        if 0 in self.stride:
            shape = tuple(
                n if step else min(n, 1) for n, step in zip(shape, self.stride, strict=True)
            )
        return Region(self.offset, shape, self.stride, self.dtype.itemsize)

    @property
    def is_stale(self) -> bool:
        if self.probe is None or self.probe._version == self.version:
            return False
        return self.wrapper is None or self.wrapper[0]._version != self.wrapper[1]

    @property
    def is_captured(self) -> bool:
        """Whether it is only within reach of the user's backward code, which may not read it."""
        return self.bypass is Bypass.CAPTURED

    @property
    def culprit(self) -> Location | None:
        """The line of the first write that moved no version."""
        place = self.unnoticed[0][0].place if self.unnoticed else None
        return place.location if place else None

    def release(self) -> None:
        self.listening = False
        self.probe = self.old = None
        if self.holder is not None or self.wrapper is not None:
            self.holder = self.wrapper = None


def checked_save(
    slot: str, op: str, position: Position | None, tensor: Tensor, owner: Tensor | None = None
) -> Save | None:
    """A save that PyTorch's version check covers. See NOTE [Probes].

    `owner` is the user's object, where the node keeps only a copy of its header.
    """
    memory = memory_of(tensor)
    if memory is None:
        return None
    save = Save(slot, op, position, tensor if owner is None else owner, memory)
    if memory.is_wrapped and (inner := innermost(tensor)) is not tensor:
        save.wrapper, tensor = (tensor, tensor._version), inner
    save.version = version = tensor._version
    probe = memory.probe
    if probe is None or memory.probe_for != save.base_id or probe._version != version:
        probe = memory.probe = version_probe(tensor)
        memory.probe_for = save.base_id
    save.probe = probe
    return save


def sparse_values_save(
    slot: str, op: str, position: Position | None, values: Tensor
) -> Save | None:
    """A save of a sparse tensor's values.

    They share the sparse tensor's counter, and no object of the user's stands for them.
    """
    if (memory := memory_of(values)) is None:
        return None
    save = Save(slot, op, position, values, memory)
    save.object_id = save.base_id = 0
    save.is_sparse = True
    save.version, save.probe = values._version, version_probe(values)
    return save


def unchecked_save(
    slot: str, op: str, position: Position | None, tensor: Tensor, bypass: Bypass
) -> Save | None:
    memory = memory_of(tensor)
    if memory is None:
        return None
    save = Save(slot, op, position, tensor, memory)
    save.version, save.bypass = version_of(tensor) or 0, bypass
    return save


class LiveNode(HasSlots):
    __slots__ = (
        "__weakref__",
        "checkpoint",
        "graph_token",
        "hides_python",
        "history",
        "leaf",
        "memory",
        "name",
        "parents",
        "position",
        "python_since",
        "saves",
        "sequence_nr",
        "shown",
    )

    def __init__(self, name: str, sequence_nr: int, parents: tuple[LiveNode | None, ...]) -> None:
        self.slots = None
        self.name = name
        self.sequence_nr = sequence_nr
        self.parents = parents
        self.saves: tuple[Save, ...] = ()
        self.position: Position | None = None  # None if we did not see where it was made
        self.shown: GraphNode | None = None
        self.graph_token: object = None
        self.leaf: Tensor | None = None  # AccumulateGrad holds it anyway
        self.memory: Memory | None = None  # the leaf's
        self.history: Any = None  # the leaves behind it, once asked for
        self.hides_python = False  # a `CopySlices` around a custom Function, or under user's hooks
        self.python_since = 0  # the clock when the user's backward or last hook was attached to it
        self.checkpoint: Any = None  # torch's record of the block that recomputes its saved tensors


def live_node(node: Node) -> LiveNode | None:
    return node.metadata.get(METADATA_KEY)


def ancestors(roots: list[LiveNode]) -> set[LiveNode]:
    seen: set[Any] = {None, *roots}
    pending = list(roots)
    for live in pending:
        for parent in live.parents:
            if parent not in seen:
                seen.add(parent)
                pending.append(parent)  # type: ignore[arg-type]
    seen.remove(None)
    return seen


def leading_to(wanted: set[LiveNode], reachable: set[LiveNode]) -> set[LiveNode]:
    """Those of `reachable` that have one of `wanted` behind them."""
    children: dict[LiveNode | None, list[LiveNode]] = {}
    for live in reachable:
        for parent in live.parents:
            children.setdefault(parent, []).append(live)
    leading: set[LiveNode] = set()
    pending = list(wanted)
    while pending:
        for child in children.get(pending.pop(), ()):
            if child not in leading:
                leading.add(child)
                pending.append(child)
    return leading


def _listening(references: Iterable[weakref.ref[Save]]) -> list[Save]:
    return [save for ref in references if (save := ref()) is not None and save.listening]


class _Saves(list[weakref.ref[Save]]):
    """The newest saves on a memory, in front of an index of the others."""

    index: Any = None  # few ever get one

    def unsorted(self) -> list[Save]:
        saves = _listening(self)
        if len(saves) > MAX_UNSORTED:
            self.index = self.index or _SaveIndex()
            self.index.add(saves)
            saves = []
        if len(saves) != len(self):
            self[:] = map(weakref.ref, saves)
        return saves


class _SaveIndex:
    """Many saves by address and by counter, so that a write costs only what it touches."""

    def __init__(self) -> None:
        self.by_start: list[tuple[int, weakref.ref[Save]]] = []
        self._by_counter: dict[tuple[int, int], tuple[Tensor, list[weakref.ref[Save]]]] = {}
        self._longest = 0
        self._tidy_at = 4 * MAX_UNSORTED

    def add(self, saves: list[Save]) -> None:
        if len(self.by_start) > self._tidy_at:  # at each doubling, so that it is amortised
            saves = _listening(ref for _, ref in self.by_start) + saves
            self.by_start, self._by_counter, self._longest = [], {}, 0
            self._tidy_at = 2 * len(saves)
        for save in saves:
            start, end = save.region.byte_range()
            self._longest = max(self._longest, end - start)
            insort(self.by_start, (start, weakref.ref(save)), key=itemgetter(0))
            if save.probe is not None:
                key = id(save.probe), save.version
                self._by_counter.setdefault(key, (save.probe, []))[1].append(weakref.ref(save))

    def near(self, region: Region) -> list[Save]:
        start, end = region.byte_range()
        first, last = (
            bisect_left(self.by_start, edge, key=itemgetter(0))
            for edge in (start - self._longest, end)
        )
        saves = _listening(ref for _, ref in self.by_start[first:last])
        if len(saves) < last - first:
            self.by_start[first:last] = [(s.region.byte_range()[0], weakref.ref(s)) for s in saves]
        return saves

    def stale(self) -> list[Save]:
        found = []
        for key, (probe, references) in list(self._by_counter.items()):
            if probe._version != key[1]:
                found += (saves := _listening(references))
                if not saves:
                    del self._by_counter[key]
        return found


def add_save(memory: Memory, save: Save) -> None:
    saves = memory.saves
    if saves is None:
        saves = memory.saves = _Saves()
    saves.append(weakref.ref(save))
    size = len(saves)
    if size >= 64 and not size & (size - 1):  # at each doubling, so that it is amortised
        saves[:] = map(weakref.ref, _listening(saves))


def may_be_saved(memory: Memory) -> bool:
    if (saves := memory.saves) is None:
        return False
    for reference in saves:
        if (save := reference()) is not None and save.listening:
            return True
    if saves.index and saves.index.by_start:
        saves.clear()
        return True
    memory.saves = None
    return False


def live_saves(memory: Memory) -> list[Save]:
    if (saves := memory.saves) is None:
        return []
    indexed = [ref for _, ref in saves.index.by_start] if saves.index else []
    return _listening((*indexed, *saves))


def saves_overlapping(memory: Memory, region: Region) -> list[Save]:
    if (saves := memory.saves) is None:
        return []
    unsorted = saves.unsorted()
    near = saves.index.near(region) + unsorted if saves.index else unsorted
    return [save for save in near if save.memory is memory and region.may_overlap(save.region)]


def stale_saves(memory: Memory) -> list[Save]:
    if (saves := memory.saves) is None:
        return []
    stale = [save for save in saves.unsorted() if save.is_stale]
    return [s for s in saves.index.stale() if s.is_stale] + stale if saves.index else stale
