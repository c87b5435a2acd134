"""The two notes: a name is read after its tensor was written under another name.

Only names can tell this apart from intent, since `moved = shifted(original)` leaves both on one
object. So a write puts a mark on the holder of the old name, and a later read of it sets it off.
"""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ..evidence import SharedWrite, Write
from ..model import Kind, Region
from .memory import Alias, Memory, memory_of, region_of
from .names import find, mentions
from .namespaces import Namespace
from .ops import METADATA
from .paths import MISSING, Access, Found, Shape, children, is_tensor, shape_of
from .position import Spot, function_name, place_of
from .targets import Target, is_trainable_leaf, written_region
from .torch_private import unobserved
from .tracer import Activation

if TYPE_CHECKING:
    from .calls import Call
    from .recorder import Recorder

MAX_MARKS = 256
MAX_REGIONS = 64
MAX_ELEMENTS_COMPARED = 1 << 20
ANY_KEY: Any = object()
_SNAPSHOT_NAME = re.compile(r"old|prev|best|before|init|orig|backup|copy|saved|last|snap|start")
_PROCEDURE_NAME = re.compile(r"(^|_)(init|reset|fill|ema|load|store|accumulate|step|update)")
_NOT_READS = METADATA | {"data_ptr", "grad_fn", "append", "clear", "zero_", "fill_", "copy_"}

Holder = tuple[int, Any]  # the id of a namespace or container, and the key in it


@dataclasses.dataclass(eq=False, slots=True)
class Share:
    """A name that may later be read as if it had its own values."""

    kind: Kind
    holder: Holder
    name: str
    spot: Spot
    op: str | None
    write: Write | None = None
    regions: dict[Memory, list[Region]] = dataclasses.field(default_factory=dict)


def _holder(namespace: Namespace, found: Found) -> Holder:
    if found.owners:
        return id(found.owners[-1]), found.path.links[-1][1]
    return namespace.token, found.path.root


def _attribute_after(found: Found) -> str | None:
    return found.rest[0][1] if found.rest and found.rest[0][0] is Access.ATTRIBUTE else None


def _passed(found: Found, memory: Memory, look_inside: bool) -> Found | None:
    """The tensor on `memory` that an argument is, or that it holds as a dict or list."""
    shape = shape_of(found.value)
    if shape is Shape.TENSOR:
        return found if memory_of(found.value) is memory else None
    is_container = shape in (Shape.SEQUENCE, Shape.DICT) and look_inside and not found.rest
    for link, child in children(found.value, shape) if is_container else ():
        if is_tensor(child) and memory_of(child) is memory:
            return Found(child, found.path.then(link), (), (*found.owners, found.value))
    return None


def _contents(value: Any, depth: int = 3) -> Iterator[Any]:
    shape = shape_of(value)
    if shape not in (Shape.SEQUENCE, Shape.DICT):
        yield value
    elif depth:
        for _, child in children(value, shape):
            yield from _contents(child, depth - 1)


class Sharing:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        # The running statement's false copies. The alias is None if it is the very same object.
        self.copies: list[tuple[Memory, str, Alias | None]] = []
        self.marks: dict[Holder, Share] = {}
        self._reported: set[object] = set()

    def end_statement(self, activation: Activation) -> None:
        statement = activation.statement
        assert statement is not None
        if self.marks:
            for path in statement.stores:
                namespace, found = find(activation, path)
                if not found.rest and path not in statement.updates:
                    self.marks.pop(_holder(namespace, found), None)
        if statement.keepers and (self.copies or statement.kept):
            self._keep(activation)
        if not statement.returns or len(self.copies) > MAX_MARKS * 16:
            self.copies.clear()

    def _keep(self, activation: Activation) -> None:
        statement = activation.statement
        assert statement and activation.moment
        kept: list[tuple[Memory, str | None, Alias | None]] = list(self.copies)
        for path in statement.kept if activation.frame.f_code.co_name != "__init__" else ():
            value = find(activation, path)[1]
            if is_tensor(value.value) and not value.rest and (memory := memory_of(value.value)):
                kept.append((memory, None, None))
        spot = activation.moment, activation.frame.f_lasti
        for path in statement.keepers if kept else ():
            namespace, found = find(activation, path)
            is_adding = path in statement.methods
            if is_adding and shape_of(found.value) in (Shape.SEQUENCE, Shape.DICT):
                holder = id(found.value), ANY_KEY
            elif found.rest or any(
                load[:1] == path[:1] and not path.links for load in statement.loads
            ):
                continue  # `x = x.to(device)` keeps no second name
            elif shape_of(found.value) in (Shape.MODULE, Shape.ATOM):
                continue
            else:
                holder = _holder(namespace, found)
            share = Share(Kind.ALIAS_WRITE, holder, str(found.path), spot, kept[-1][1])
            if is_adding:  # what was added earlier is in there still
                share = self.marks.get(holder, share)
            for memory, _, alias in kept:
                if memory.keeps is None or len(memory.keeps) > 16:
                    memory.keeps = {}
                memory.keeps[holder] = share, alias

    def on_write(self, call: Call, target: Target) -> None:
        recorder, memory = self._recorder, target.memory
        assert memory is not None
        if call.op.sets or recorder.functions.depth:
            return
        if memory.keeps:
            self._mark_keeps(call, target, memory)
        modules = call.spot[0].site.modules
        if (
            modules
            and call.spot[0].site.in_library
            and (modules[-1].is_optimizer or not (modules[-1].inplace or target.node))
        ):
            return  # its own state and buffers
        if not recorder.backwards.running and not is_trainable_leaf(target.tensor):
            self._mark_arguments(call, target, memory)

    def _mark_keeps(self, call: Call, target: Target, memory: Memory) -> None:
        own = memory.alias_of(target.tensor)
        lineage = own.lineage() if own else []
        named = set()
        for activation in self._recorder.tracer.stack:
            for path in mentions(activation.statement) if activation.statement else ():
                namespace, found = find(activation, path)
                if is_tensor(found.value) and found.owners:
                    named.add((id(found.owners[-1]), ANY_KEY))
                named.add(_holder(namespace, found))
        for holder, (share, alias) in list((memory.keeps or {}).items()):
            is_view_of_kept = share.op and target.tensor._base is not None and alias is None
            if holder not in named and alias not in lineage and not (is_view_of_kept and lineage):
                self._mark(share, call, target)

    def _mark_arguments(self, call: Call, target: Target, memory: Memory) -> None:
        stack = [a for a in self._recorder.tracer.stack if not a.info.is_comprehension]
        modules = call.spot[0].site.modules
        for activation, callee in zip(stack[-4:], [*stack[-4:][1:], None], strict=True):
            statement = activation.statement
            if not (statement and statement.arguments and activation.moment):
                continue
            if callee is not None:
                name = function_name(callee.frame.f_code) or "exec"
                if len(callee.modules) > len(activation.modules):
                    name = callee.modules[len(activation.modules)].path
            elif len(modules) > len(activation.modules) and not statement.discards_result:
                name = modules[len(activation.modules)].path
            else:
                continue
            short = name.rpartition(".")[2]
            if short.endswith("_") or (statement.discards_result and _PROCEDURE_NAME.search(short)):
                continue
            for path in statement.arguments:
                if path in statement.stores and not path.links:
                    continue  # `x = f(x)`: the old name will be gone
                if (
                    statement.returns
                    and not path.links
                    and path.root in activation.info.local_names
                ):
                    continue
                namespace, argument = find(activation, path)
                # A procedure that is handed a container is usually meant to update it.
                found = _passed(argument, memory, look_inside=not statement.discards_result)
                if found is None:
                    continue
                value = found.value
                if is_trainable_leaf(value) or found.path.links[-1:] == (
                    (Access.ATTRIBUTE, "grad"),
                ):
                    continue
                if callee is not None and callee.locals.variables().get("out", MISSING) is value:
                    code = callee.frame.f_code
                    if "out" in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]:
                        continue
                holder = _holder(namespace, found)
                spot = activation.moment, activation.frame.f_lasti
                share = self.marks.get(holder)
                share = share or Share(Kind.ARGUMENT_WRITE, holder, str(found.path), spot, name)
                self._mark(share, call, target)

    def _mark(self, share: Share, call: Call, target: Target) -> None:
        if (share.spot[0].site.location, share.name) in self._reported:
            return
        self._recorder.skimming.eventful = True
        if share.write is None:
            write = self._recorder.hits.evidence(call, target, search=False)
            share.write = dataclasses.replace(write, node=target.shown.id if target.shown else None)
        assert target.memory is not None
        regions = share.regions.setdefault(target.memory, [])
        if len(regions) < MAX_REGIONS:
            regions.append(written_region(call, target.tensor))
        if len(self.marks) >= MAX_MARKS:
            del self.marks[next(iter(self.marks))]
        self.marks[share.holder] = share

    def begin_statement(self, activation: Activation) -> None:
        statement = activation.statement
        assert statement is not None
        for path in (*statement.loads, *statement.updates):
            namespace, found = find(activation, path)
            if found.value is MISSING or _attribute_after(found) in _NOT_READS:
                continue
            holders = [(namespace.token, path.root)]
            for owner, link in zip(found.owners, found.path.links, strict=True):
                holders += [(id(owner), link[1]), (id(owner), ANY_KEY)]
            if shape_of(found.value) in (Shape.SEQUENCE, Shape.DICT):
                holders += [holder for holder in self.marks if holder[0] == id(found.value)]
            for holder in holders:
                share = self.marks.get(holder)
                if share is not None and self._reads_written_values(share, found):
                    self._report(share, activation)

    def _reads_written_values(self, share: Share, found: Found) -> bool:
        if share.kind is Kind.ARGUMENT_WRITE:
            still_calling = any(a.clock == share.spot[0].clock for a in self._recorder.tracer.stack)
            if still_calling or not is_tensor(found.value):
                return False
        hits = []
        for value in _contents(found.value):
            if is_tensor(value):
                regions = share.regions.get(memory_of(value), ())  # type: ignore[arg-type]
                if any(_reads(value, found, written) for written in regions):
                    hits.append(value)
            elif any(memory.holds_array(value) for memory in share.regions):
                return True
        if share.kind is Kind.ARGUMENT_WRITE or not hits:
            return bool(hits)
        # A second name for a parameter, or a list of tensors, is usually meant as a reference.
        is_display = (
            share.op is None and share.holder[1] is not ANY_KEY and hits[0] is not found.value
        )
        if is_display or is_trainable_leaf(hits[0]):
            repeated = len({id(hit) for hit in hits}) < len(hits)
            return repeated or bool(_SNAPSHOT_NAME.search(share.name.lower()))
        return True

    def _report(self, share: Share, activation: Activation) -> None:
        assert share.write and activation.moment
        del self.marks[share.holder]
        key = share.spot[0].site.location, share.name
        self._reported.add(key)
        read = place_of((activation.moment, 0))
        note = SharedWrite(
            share.kind, share.name, place_of(share.spot), share.op, share.write, read
        )
        self._recorder.report(key, lambda: note)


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
