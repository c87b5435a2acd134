"""A data set whose stored items change each time that it hands them out.

def __getitem__(self, index):
    image = self.pixels[index]
    image /= 255
    return image
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from torch import Tensor

from ...compat.modes import in_transform, unobserved
from ...compat.storages import is_plain_array, root_array
from ...facts import Write
from ...record.program.frames import Frame
from ...record.program.paths import Path, is_tensor
from ...record.program.position import Position, Site
from ...record.state.calls import Call, Target, is_users_work
from ...record.state.checksums import Checksum, are_equal, array_checksum, checksum
from ...record.state.interests import IN_CALL, only_if
from ...record.state.memory import Memory, memory_of, region_of
from ...record.state.names import find
from ...record.state.run import Run
from ...record.state.snapshots import may_wait_for_device
from ...rewrites.own_copy import Form
from ..common.shared_write import SharedWrite
from ..rule import Rule
from .hand_outs import HandOut, hand_out_in, leads_to, without_indexes
from .stored_item import StoredItem

MAX_ITEMS = 1024  # that are remembered for one writing line
MAX_SEARCHES = 3  # of a data set, for one writing line


class _Written(NamedTuple):
    """A tensor or an array that has just been written during a hand-out."""

    key: object  # the same in each epoch
    size: int
    checksum: Callable[[], Checksum]
    lies_in: Callable[[Any], bool]
    describe: Callable[[], Write]


@dataclass(slots=True)
class _Line:
    """What one writing line has left in each item, and in which hand-out."""

    left: dict[object, tuple[int, Checksum]] = field(default_factory=dict)
    searches: int = 0
    is_done: bool = False  # it has its finding, or lies outside any hand-out


class StoredDataRule(Rule):
    """Compares what a line leaves in an item with what it left there in an earlier hand-out."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._lines: dict[Site, _Line] = defaultdict(_Line)

    def _hand_out(self, site: Site) -> HandOut | None:
        line = self._lines[site]
        if line.is_done:
            return None
        hand_out = hand_out_in(self.run.thread.stack)
        line.is_done = hand_out is None
        return hand_out

    @only_if(IN_CALL)
    def after_write(self, call: Call, target: Target) -> None:
        memory, tensor, site = target.memory, target.tensor, call.position.site
        if memory is None or self._lines[site].is_done:
            return
        hand_out = self._hand_out(site)
        if hand_out is not None and _may_alter_a_store(call, target, memory, hand_out.began):
            place = memory.serial if memory.is_torchs else tensor.data_ptr()  # as `from_numpy` has
            written = _Written(
                (place, region_of(tensor)),
                tensor.numel(),
                partial(_checksum_of, tensor),
                partial(_is_on, memory),
                partial(self.run.describe.write, call, target, False),
            )
            self._compare(call.position, hand_out, written)

    def site_found(self, frame: Frame) -> None:
        if frame.statement.updates and frame.parent and self._hand_out(frame.site):
            frame.site.listeners.append(self._before_update)

    def _before_update(self, frame: Frame) -> None:
        """Look at the arrays that a statement updates, since NumPy's writes make no op."""
        if not self._lines[frame.site].is_done:
            frame.at_end.append(partial(self._after_update, frame.position()))

    def _after_update(self, position: Position, frame: Frame) -> None:
        for path in position.site.statement.updates:
            found = find(frame, path)[1]
            array = found.value
            if not is_plain_array(array) or (found.owners and found.rest):
                continue  # with the store named, the whole of it would have to be compared
            if hand_out := self._hand_out(position.site):
                written = _Written(
                    (array.ctypes.data, array.shape),
                    array.size,
                    partial(array_checksum, array),
                    partial(_has_root, root_array(array)),
                    partial(Write, position.place(), None, str(found.path)),
                )
                self._compare(position, hand_out, written)

    def _compare(self, position: Position, hand_out: HandOut, written: _Written) -> None:
        line = self._lines[position.site]
        earlier = line.left.get(written.key)
        if earlier is None and len(line.left) >= MAX_ITEMS:
            return
        line.left[written.key] = hand_out.began, (now := written.checksum())
        if earlier is None or earlier[0] == hand_out.began or not may_wait_for_device():
            return
        if not are_equal(earlier[1], now):
            line.searches += 1
            line.is_done = (
                self._report(position, hand_out, written) or line.searches >= MAX_SEARCHES
            )

    def _report(self, position: Position, hand_out: HandOut, written: _Written) -> bool:
        """Whether the written item is a stored one, and has its finding."""
        key, statement = (SharedWrite, position.site.location), position.site.statement
        if any(evidence.group == key for evidence in self.run.evidence.values()):
            return True  # as a write to an argument
        for store in hand_out.stores:
            stored = next((pair for pair in store.contents() if written.lies_in(pair[1])), None)
            if stored is None or not _is_item(*stored, written):
                continue
            path, value = stored
            targets = map(
                without_indexes, (*statement.updates, *statement.stores, *statement.methods)
            )
            is_direct = any(start.links and leads_to(start, path) for start in targets)
            if is_direct and written.size == 1:
                continue  # a count, say
            if (taken := store.where_taken(path, is_direct)) is None:
                continue
            name, place = taken
            form = Form.TENSOR if is_tensor(value) else Form.ARRAY
            evidence = StoredItem(
                written.describe(),
                name,
                place,
                None,
                len(path.links),
                is_direct,
                read=place,
                form=form,
            )
            self.run.add((StoredItem, position.site.location), evidence)
            return True
        return False


def _is_item(path: Path, value: Any, written: _Written) -> bool:
    """Whether what was written is one of many, and not the data set's own state."""
    size = value.numel() if is_tensor(value) else value.size
    return path != without_indexes(path) or size > written.size


def _checksum_of(tensor: Tensor) -> Checksum:
    with unobserved():
        return checksum(tensor)


def _is_on(memory: Memory, value: Any) -> bool:
    return memory_of(value) is memory if is_tensor(value) else memory.holds_array(value)


def _has_root(root: Any, value: Any) -> bool:
    return is_plain_array(value) and root_array(value) is root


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
