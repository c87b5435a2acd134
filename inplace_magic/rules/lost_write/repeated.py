"""Values are read at an index, added to, and assigned back. If it repeats, updates are lost.

counts[labels] += 1
counts[labels] = 1 + counts[labels]
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...compat.modes import in_transform, unobserved
from ...model import Location, Region
from ...record.program.paths import is_array, is_tensor
from ...record.program.position import Position
from ...record.state import snapshots
from ...record.state.calls import Call, Target
from ...record.state.memory import Memory, memory_of, region_of
from ...record.state.run import Run
from ...record.state.trails import Tag, Trails
from ..rule import Rule
from .evidence import Loss, LostWrite

MAX_POSITIONS = 100_000  # of one line's writes on a device. A later one has no iteration
_BASIC = (int, slice, type(None), type(...))


@dataclass(eq=False)
class _Gathered(Tag):
    """The values that an index gave, for as long as they are only added to."""

    trails: Trails
    source: tuple[Memory | None, Region]
    index: Any  # a copy

    def on_read(self, call: Call) -> bool:
        name, first = call.op.name.strip("_"), next(iter(call.args), None)
        is_first = is_tensor(first) and self in self.trails.tags_on(memory_of(call.inputs[0]))
        if name in ("add", "radd", "iadd") or (name in ("sub", "isub", "subtract") and is_first):
            return True
        self.trails.unfollow(self)
        return False


class _Repeats(NamedTuple):
    """What one write did. On a device, the tensors stay there until the run ends."""

    is_lost: Tensor
    updates: Tensor
    places: Tensor


class _Tally:
    """The writes of one line on a device, added up there, so that none waits for the host."""

    def __init__(self, lost: LostWrite, repeats: _Repeats, position: Position) -> None:
        self._lost = lost  # as of its first write
        self._positions = [position]
        self._count = repeats.is_lost.long()
        self._first = torch.stack([torch.zeros_like(self._count), *repeats[1:]])

    def add(self, repeats: _Repeats, position: Position) -> None:
        number = torch.full_like(self._count, len(self._positions))
        this = torch.stack([number, *repeats[1:]])
        self._first = torch.where(self._count > 0, self._first, this)
        self._count = self._count + repeats.is_lost
        if len(self._positions) < MAX_POSITIONS:
            self._positions.append(position)

    def evidence(self) -> LostWrite | None:
        """Of the first write that lost an update, if any did. This waits for the device."""
        lost = self._lost
        lost.count, (number, lost.updates, lost.places) = int(self._count), self._first.tolist()
        if number:
            place = self._positions[min(number, MAX_POSITIONS - 1)].place()
            place = replace(place, iterations=()) if number >= MAX_POSITIONS else place
            lost.write = replace(lost.write, place=place, before=None, after=None, node=None)
            lost.state = None
        return lost if lost.count else None


class RepeatedIndexRule(Rule):
    """Follows what an index gives, and counts the repeats if it is assigned back at that index."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._found: tuple[Position, _Repeats] | None = None
        self._tallies: dict[tuple[Location, torch.device], _Tally] = {}

    def gathered(self, call: Call) -> None:
        (tensor, index), trails = call.args, self.run.trails
        if not (call.from_user and any(map(_can_repeat, _parts(index)))) or in_transform():
            return
        if (memory := memory_of(call.result)) and (source := memory_of(tensor)):
            with unobserved():
                trails.follow(
                    memory, _Gathered(trails, (source, region_of(tensor)), _copied(index))
                )
            self.run.events.before_write.add(self._before_write)

    def _before_write(self, call: Call, target: Target) -> None:
        if call.op.name != "__setitem__" or not is_tensor(call.args[-1]):
            return
        tensor, index, value = call.args
        if tensor.is_meta or (tensor.is_cuda and not snapshots.can_be_cloned(tensor)):
            return  # it has no values, or our ops would be captured into a CUDA graph
        for tag in self.run.trails.tags_on(memory_of(value)):
            if isinstance(tag, _Gathered) and tag.source == (target.memory, region_of(tensor)):
                repeats = _repeats_in(tensor, index, value, tag.index)
                if repeats and (not snapshots.is_at_hand(tensor) or repeats.is_lost):
                    self._found = call.position, repeats
                    self.run.events.after_write.add(self._after_write)
                    return

    def _after_write(self, call: Call, target: Target) -> None:
        self.run.events.after_write.discard(self._after_write)
        found, self._found = self._found, None
        if found is None or found[0] is not call.position:
            return  # that one raised
        (position, repeats), tensor = found, target.tensor
        location = position.site.location
        if snapshots.is_at_hand(tensor):
            if not self.run.count_again((Loss.REPEATED_INDEX, location)):
                lost = self._evidence(call, target)
                lost.updates, lost.places = int(repeats.updates), int(repeats.places)
                self.run.add((Loss.REPEATED_INDEX, location), lost)
        elif tally := self._tallies.get((location, tensor.device)):
            with unobserved():
                tally.add(repeats, position)
        else:
            lost = self._evidence(call, target)
            with unobserved():
                self._tallies[location, tensor.device] = _Tally(lost, repeats, position)

    def _evidence(self, call: Call, target: Target) -> LostWrite:
        write = self.run.describe.write(call, target)
        lost = LostWrite(write, Loss.REPEATED_INDEX, write.name or "the tensor", write.after)
        parts = _parts(call.args[1])
        lost.index_shapes = tuple((*part.shape,) if is_tensor(part) else None for part in parts)
        return lost

    def run_ends(self, error: BaseException | None) -> None:
        for (location, _), tally in self._tallies.items():
            try:
                with unobserved():
                    lost = tally.evidence()
            except RuntimeError:  # the device has failed
                line = self.run.limits.naming.line(location)
                self.run.gap(f"Could not tell whether {line} repeats an index.")
                continue
            if lost is not None:
                self.run.add((Loss.REPEATED_INDEX, location), lost)


def _parts(index: Any) -> tuple[Any, ...]:
    return index if type(index) is tuple else (index,)


def _copied(index: Any) -> Any:
    """An index that keeps none of the user's tensors or arrays."""
    if type(index) in (list, tuple):
        return type(index)(map(_copied, index))
    if is_tensor(index):
        return index.clone()
    return index.copy() if is_array(index) else index


def _can_repeat(part: Any) -> bool:
    """Whether a part of an index can name one place twice."""
    if is_tensor(part):
        return part.numel() > 1 and part.dtype not in (torch.bool, torch.uint8)
    return type(part) not in _BASIC


def _is_unique(part: Any) -> bool:
    """Whether it is one tensor of indices that are all different: a quick answer for the usual case."""
    if not (is_tensor(part) and snapshots.is_at_hand(part)):
        return False
    return len(found := part.unique()) == part.numel() and found[0] >= 0


def _places(tensor: Tensor, index: Any) -> Tensor:
    """The number of the element that each update goes to. It takes no more room than they do."""
    places, step = torch.zeros((), dtype=torch.long, device=tensor.device), 1
    for dim in reversed(range(tensor.dim())):
        along = torch.arange(tensor.size(dim), device=tensor.device) * step
        along = along.view(-1, *[1] * (tensor.dim() - dim - 1))
        places, step = places + along.expand(tensor.shape)[index], step * tensor.size(dim)
    return places.flatten()


def _repeats_in(tensor: Tensor, index: Any, value: Tensor, read_at: Any) -> _Repeats | None:
    """What a write does at the places that repeat, or None if it is plain that none does.

    An update is lost if it is not zero, unless the values were `read_at` other places, as in
    `depth[child] = depth[parent] + 1`.
    No shape here depends on a value, since that would wait for a device.
    """
    lists = [part for part in _parts(index) if _can_repeat(part)]
    with unobserved():
        try:
            if not lists or (len(lists) == 1 and _is_unique(lists[0])):
                return None
            written, read = _places(tensor, index), _places(tensor, read_at)
            if written.shape != read.shape or len(written) < 2:
                return None
            in_order, order = written.sort()
            is_repeat = in_order[1:] == in_order[:-1]
            changes = (value != tensor[index]).flatten()[order]
            is_lost = (is_repeat & (changes[1:] | changes[:-1])).any() & (written == read).all()
            places = len(written) - is_repeat.sum()
            return _Repeats(is_lost, torch.full_like(places, len(written)), places)
        except (IndexError, RuntimeError):  # the write is about to raise the same
            return None
