"""A data set whose stored items change each time that it hands them out.

def __getitem__(self, index):
    image = self.pixels[index]
    image /= 255
    return image
"""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, NamedTuple, Self

from torch import Tensor

from ...compat.frames import running_frames
from ...compat.loaders import fetched_from
from ...compat.modes import in_transform, unobserved
from ...findings.wording import Card, Wording
from ...model import Kind, Place
from ...record.program.frames import Frame
from ...record.program.paths import Access, Path, ValueKind
from ...record.program.position import Position, Site
from ...record.program.statements import path_of
from ...record.program.walk import contents, walk
from ...record.state.calls import Call, Target, is_users_work
from ...record.state.checksums import Checksum, are_equal, checksum
from ...record.state.interests import IN_CALL, only_if
from ...record.state.memory import Memory, memory_of, region_of
from ...record.state.run import Run
from ...record.state.snapshots import may_wait_for_device
from ...rewrites.own_copy import Form, copied
from ...source.document import Document, Documents
from ...source.edit import Edit
from ...source.expressions import chain
from ..common.shared_write import SharedWrite
from ..rule import Rule

_HANDING_OUT = frozenset(("__getitem__", "__getitems__", "__iter__", "__next__"))
MAX_ITEMS = 1024  # that are remembered for one writing line
MAX_SEARCHES = 3  # of a data set, for one writing line


@dataclass(eq=False)
class StoredItem(SharedWrite):
    kind = Kind.ALIAS_WRITE

    depth: int = 0  # the attributes and indexes that lead from the data set to the tensor

    @property
    def group(self) -> tuple[object, ...]:
        return StoredItem, self.name, self.shared and self.shared.location

    def card(self, wording: Wording, alike: Sequence[Self]) -> Card:
        wording.about(self.shared, self.write.place)
        writes = [item.write for item in alike]
        return Card(
            f"{wording.writer(self.write)} changes the stored `{self.name}` each time that it is "
            "handed out.",
            wording.mark("shared", self.shared, "takes the stored item itself")
            + [m for m in wording.write_marks(writes, self.name) if m.role == "written"]
            + wording.mark("read", self.read, "hands out the changed values"),
            "Indexing makes no copy, so each epoch starts from what the one before has left.",
            "Take a `.clone()` of the item, and write that.",
        )

    def edits(self, code: Documents) -> Iterator[Edit]:
        return self.keeping_values(code.at(self.shared, self._copied))

    def _copied(self, doc: Document, place: Place) -> Iterator[Edit]:
        statement, changes = doc.statement(place), []
        for node in ast.walk(statement) if statement else ():
            is_whole = not isinstance(doc.parent[node], ast.Subscript)
            if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Load) and is_whole:
                if self.name in map(ast.unparse, chain(node)) and (path := path_of(node)):
                    form = self.form if len(path.links) >= self.depth else Form.NESTED
                    changes += copied(doc, node, form or Form.TENSOR)
        yield doc.edit("Take a copy of the item", *dict.fromkeys(changes))


class _Store(NamedTuple):
    """An object that is handing out an item."""

    value: Any
    name: str
    frame: Frame | None  # None if a loader has the items already, and is collating them


class _HandOut(NamedTuple):
    stores: list[_Store]  # innermost first
    began: int  # the clock


@dataclass(slots=True)
class _Line:
    """What one writing line has left in each item, and in which hand-out."""

    left: dict[object, tuple[int, Checksum]] = field(default_factory=dict)
    searches: int = 0
    is_done: bool = False  # it has its finding, or lies outside any hand-out


class StoredDataRule(Rule):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._lines: dict[Site, _Line] = {}

    @only_if(IN_CALL)
    def after_write(self, call: Call, target: Target) -> None:
        memory, site = target.memory, call.position.site
        line = self._lines.get(site) or self._lines.setdefault(site, _Line())
        if line.is_done or line.searches >= MAX_SEARCHES or memory is None:
            return
        if (hand_out := self._hand_out()) is None:
            line.is_done = True
        elif _may_alter_a_store(call, target, memory, hand_out.began):
            self._compare(line, hand_out, call, target, memory)

    def _hand_out(self) -> _HandOut | None:
        stack = self.run.thread.stack
        frames = [frame for frame in reversed(stack) if frame.code.code.co_name in _HANDING_OUT]
        if frames:
            names = ["".join(frame.code.code.co_varnames[:1]) for frame in frames]
            stores = [_Store(f.value_of(n), n, f) for f, n in zip(frames, names, strict=True)]
            return _HandOut(stores, frames[-1].first_clock)
        natives = {id(frame.native): frame for frame in stack}
        inner = stack[-1]
        for native in running_frames(sys._getframe()):
            inner = natives.get(id(native), inner)
            if (dataset := fetched_from(native)) is not None:
                return _HandOut([_Store(dataset, "dataset", None)], inner.first_clock)
        return None

    def _compare(
        self, line: _Line, hand_out: _HandOut, call: Call, target: Target, memory: Memory
    ) -> None:
        tensor = target.tensor
        # `from_numpy` makes a new storage each time.
        key = (memory.serial if memory.is_torchs else tensor.data_ptr()), region_of(tensor)
        earlier = line.left.get(key)
        if earlier is None and len(line.left) >= MAX_ITEMS:
            return
        with unobserved():
            line.left[key] = hand_out.began, (now := checksum(tensor))
        if earlier is None or earlier[0] == hand_out.began or not may_wait_for_device():
            return
        if not are_equal(earlier[1], now):
            line.searches += 1
            line.is_done = self._report(hand_out, call, target, memory)

    def _report(self, hand_out: _HandOut, call: Call, target: Target, memory: Memory) -> bool:
        """Whether the written item is a stored one, and has its finding."""
        key = SharedWrite, call.position.site.location
        if any(evidence.group == key for evidence in self.run.evidence.values()):
            return True  # as a write to an argument
        for store in hand_out.stores:
            if (item := _item_in(store, memory, target.tensor)) is None:
                continue
            path, form = item
            name, place = str(_without_indexes(path)), None
            if store.frame is not None:
                if (taken := _where_taken(store.frame, path)) is None:
                    continue  # a count, say, which is never handed out
                name, place = taken
            write = self.run.describe.write(call, target, search=False)
            evidence = StoredItem(write, name, place, None, len(path.links), read=place, form=form)
            self.run.add((StoredItem, write.location), evidence)
            return True
        return False


def _item_in(store: _Store, memory: Memory, written: Tensor) -> tuple[Path, Form] | None:
    """The tensor or array of a store that has the written item, if that is not just its own state."""
    for path, value, kind in walk(store.value, Path(store.name, ()), contents, sys.maxsize):
        if kind is ValueKind.TENSOR and memory_of(value) is memory:
            is_item = path != _without_indexes(path) or value.numel() > written.numel()
            return (path, Form.TENSOR) if is_item else None
        if memory.holds_array(value):
            return path, Form.ARRAY
    return None


def _may_alter_a_store(call: Call, target: Target, memory: Memory, since: int) -> bool:
    """Whether a write builds on values that are older than this hand-out."""
    if target.is_echo or call.op.sets or in_transform() or target.tensor.is_meta:
        return False
    if not is_users_work(call, target) or not (call.reads(target) or call.op.is_selective):
        return False
    if memory.origin is not None and memory.origin[1].clock > since:
        return False
    fills = (op for position, op, _, _ in memory.recent if position.clock > since)
    return not any(op in ("zero_", "fill_", "copy_") for op in fills)


def _without_indexes(path: Path) -> Path:
    """A path up to its first index."""
    return Path(path.root, tuple(takewhile(lambda link: link[0] is Access.ATTRIBUTE, path.links)))


def _drops_result(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and not isinstance(node.value, ast.Yield)


def _where_taken(frame: Frame, stored: Path) -> tuple[str, Place] | None:
    """The first line that has taken an item out of a store, and its name for that store."""
    for _, site in sorted(frame.path.sites.items()):
        if all(map(_drops_result, site.statement.nodes)):
            continue
        for path in site.statement.loads:
            store = _without_indexes(path)
            if store != path and store.root == stored.root:
                if store.links == stored.links[: len(store.links)]:
                    return str(store), Position(site, 0, (), 0).place()
    return None
