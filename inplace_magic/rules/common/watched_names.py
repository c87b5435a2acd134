"""Names whose tensor was written under another name, and the reads that make that a finding.

Only names can tell this apart from intent, since `moved = shifted(original)` leaves both on one
object. So a write puts the holder of the old name under watch, until it is read or bound anew.
"""

from __future__ import annotations

import dataclasses
from typing import Any

import torch
from torch import Tensor

from ...compat.modes import unobserved
from ...facts import Write
from ...model import Region
from ...record.program.frames import Frame
from ...record.program.paths import (
    CONTAINERS,
    MISSING,
    Access,
    Found,
    Path,
    ValueKind,
    children,
    is_array,
    is_container,
    is_tensor,
    value_kind,
)
from ...record.program.position import Position
from ...record.program.walk import items, walk
from ...record.state.calls import Call, Target, is_trainable_leaf
from ...record.state.memory import ANY_KEY, HolderKey, Memory, memory_of, region_of
from ...record.state.names import find, holder_of
from ...record.state.ops import METADATA
from ...record.state.run import Run
from ...record.state.thread import Thread
from .shared_write import SharedWrite

MAX_CALLERS = 4  # of a write, whose names are looked at
MAX_WATCHED = 256
MAX_REGIONS = 64
MAX_ELEMENTS_COMPARED = 1 << 20
_NOT_READS = METADATA | {"data_ptr", "grad_fn", "append", "clear", "zero_", "fill_", "copy_"}
_COMPARING = frozenset(
    "sub subtract eq ne equal allclose isclose dist copy_ data= mse_loss l1_loss __eq__ __ne__ "
    "cosine_similarity".split()
)


@dataclasses.dataclass(eq=False, slots=True)
class Share:
    """A name that may later be read as if it had its own values."""

    evidence: type[SharedWrite]
    is_argument: bool  # else it was kept
    holder: HolderKey
    path: Path
    position: Position
    op: str | None
    array: int | None = None  # the id of the NumPy array that was passed, if it was one
    write: Write | None = None
    regions: dict[Memory, list[Region]] = dataclasses.field(default_factory=dict)


class WatchedNames:
    def __init__(self, run: Run) -> None:
        self._run = run
        self.by_holder: dict[HolderKey, Share] = {}
        self._words: set[str] = set()  # a statement with none of these reads no marked name
        self._reported: set[object] = set()

    def put(self, share: Share, call: Call, target: Target) -> None:
        """Watch a name whose tensor this write has changed."""
        if (share.position.site.location, share.path) in self._reported or target.memory is None:
            return
        share.write = share.write or self._run.describe.write(call, target, search=False)
        regions = share.regions.setdefault(target.memory, [])
        if len(regions) < MAX_REGIONS:
            regions.append(call.written_region(target.tensor))
        if len(self.by_holder) >= MAX_WATCHED:
            del self.by_holder[next(iter(self.by_holder))]
        self.by_holder[share.holder] = share
        self._words.update(share.path.words)
        self._run.events.statement_begins.add(self._on_statement)

    def _on_statement(self, frame: Frame) -> None:
        statement = frame.statement
        if not self.by_holder:
            self._words.clear()
            self._run.events.statement_begins.discard(self._on_statement)
        if self._words.isdisjoint(statement.words):
            return
        for path in (*statement.loads, *statement.updates):
            namespace, found = find(frame, path)
            attribute = found.rest and found.rest[0][0] is Access.ATTRIBUTE and found.rest[0][1]
            if found.value is MISSING or attribute in _NOT_READS:
                continue
            holders = [(namespace.token, path.root)]
            for owner, link in zip(found.owners, found.path.links, strict=True):
                holders += [(id(owner), link[1]), (id(owner), ANY_KEY)]
            if is_container(found.value):
                holders += [holder for holder in self.by_holder if holder[0] == id(found.value)]
            for holder in holders:
                if (share := self.by_holder.get(holder)) is not None:
                    self._on_read(share, found, frame)
        frame.at_end.append(self.forget_stored)

    def forget_stored(self, frame: Frame) -> None:
        statement = frame.statement
        if not self.by_holder:
            return
        for path in statement.stores:
            namespace, found = find(frame, path)
            if not found.rest and path not in statement.updates:
                self.by_holder.pop(holder_of(namespace, found), None)

    def _on_read(self, share: Share, found: Found, frame: Frame) -> None:
        is_argument = share.is_argument
        is_calling = any(f.clock == share.position.clock for f in self._run.thread.stack)
        if is_argument and (is_calling or is_container(found.value)):
            return
        hits = []
        for _, value, _ in walk(found.value, parts=items, max_depth=3):
            if is_tensor(value):
                regions = share.regions.get(memory_of(value), ())  # type: ignore[arg-type]
                if any(_reads(value, found, written) for written in regions):
                    hits.append(value)
            elif id(value) == share.array or any(
                memory.holds_array(value) for memory in share.regions
            ):
                self._report(share, frame)
                return
        if not hits:
            return
        # A second name for a parameter, or a list of tensors, is usually meant as a reference.
        is_display = (
            share.op is None and share.holder[1] is not ANY_KEY and hits[0] is not found.value
        )
        is_reference = not is_argument and (is_display or is_trainable_leaf(hits[0]))
        if not is_reference or len({id(hit) for hit in hits}) < len(hits):
            self._report(share, frame)
        else:
            self._await_comparison(share, frame)

    def _await_comparison(self, share: Share, frame: Frame) -> None:
        """Report it if the line compares the tensor with itself, or restores it from itself."""
        before_call = self._run.events.before_call

        def on_call(call: Call) -> None:
            if call.op.name in _COMPARING and len(call.inputs) == 2:
                one, other = call.inputs
                is_same = memory_of(one) is memory_of(other) in share.regions
                if (
                    is_same
                    and region_of(one) == region_of(other)
                    and share.holder in self.by_holder
                ):
                    self._report(share, frame)

        before_call.add(on_call)
        frame.at_end.append(lambda _: before_call.discard(on_call))

    def _report(self, share: Share, frame: Frame) -> None:
        assert share.write is not None
        del self.by_holder[share.holder]
        key = share.position.site.location, share.path
        self._reported.add(key)
        now = frame.position()
        read = Position(now.site, 0, now.iterations, now.clock).place()
        shared = share.position.place()
        kept = find(frame, share.path)[1].value
        if share.holder[1] is ANY_KEY and is_container(kept):
            kept = next((item for _, item in children(kept, value_kind(kept))), None)
        note = share.evidence(share.write, str(share.path), shared, share.op, read, form_of(kept))
        self._run.add(key, note)


def _reads(tensor: Tensor, found: Found, written: Region) -> bool:
    """Whether the expression reads an element that was written. False if we cannot tell."""
    region = region_of(tensor)
    if not region.may_overlap(written):
        return False
    is_indexed = tensor is found.value and found.rest and found.rest[0][0] is not Access.ATTRIBUTE
    index = found.rest[0][1] if is_indexed else ...
    size = max(region.byte_range()[1], written.byte_range()[1]) // region.itemsize
    if region == written or size > MAX_ELEMENTS_COMPARED or region.itemsize != written.itemsize:
        return region == written or not is_indexed
    with unobserved():
        hit = torch.zeros(size, dtype=torch.bool, device="cpu")
        hit.as_strided(written.shape, written.stride, written.offset).fill_(True)
        covered = hit.as_strided(region.shape, region.stride, region.offset)
        try:
            return index is not None and bool(covered[index].any())
        except (IndexError, TypeError):
            return False


def form_of(value: Any) -> str | None:
    """What sort of value was kept. See `SharedWrite.form`."""
    kind = value_kind(value)
    if kind in CONTAINERS:
        if {value_kind(item) for _, item in children(value, kind)} != {ValueKind.TENSOR}:
            return None
        return "dict" if kind is ValueKind.DICT else "list"
    if kind is ValueKind.TENSOR:
        return "tensor"
    return "array" if is_array(value) else None


def part_on(memory: Memory, found: Found, look_inside: bool) -> Found | None:
    """The tensor or array on `memory` that a value is, or that it holds as a dict or list."""
    kind = value_kind(found.value)
    if kind is ValueKind.TENSOR:
        return found if memory_of(found.value) is memory else None
    if kind is ValueKind.LIBRARY_OBJECT:
        return found if memory.holds_array(found.value) else None
    if not (look_inside and is_container(found.value)) or found.rest:
        return None
    for link, child in children(found.value, kind):
        if is_tensor(child) and memory_of(child) is memory:
            return Found(child, found.path.then(link), (), (*found.owners, found.value))
    return None


def is_by_user(call: Call, target: Target, thread: Thread) -> bool:
    """Whether a write is the user's own work on data, and not a library's state or an update."""
    if call.position.site.in_library and not (call.in_inplace_module or target.node):
        return False
    return not (thread.backwards or is_trainable_leaf(target.tensor))
