"""Values are read at an index, added to, and assigned back. If it repeats, updates are lost.

counts[labels] += 1
counts[labels] = 1 + counts[labels]
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ...compat.modes import in_transform, unobserved
from ...model import Region
from ...record.program.paths import is_tensor
from ...record.program.position import Position
from ...record.state.calls import Call, Target
from ...record.state.memory import Memory, memory_of, region_of
from ...record.state.run import Run
from ...record.state.trails import Tag, Trails
from ..rule import Rule
from .evidence import Loss, LostWrite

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


class RepeatedIndexRule(Rule):
    """Follows what an index gives, and counts the repeats if it is assigned back at that index."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._found: tuple[Position, int, int] | None = None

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
        if call.op.name != "__setitem__" or not is_tensor(call.args[-1]) or target.tensor.is_meta:
            return
        tensor, index, value = call.args
        for tag in self.run.trails.tags_on(memory_of(value)):
            if isinstance(tag, _Gathered) and tag.source == (target.memory, region_of(tensor)):
                if found := _lost_updates(tensor, index, value, tag.index):
                    self._found = call.position, *found
                    self.run.events.after_write.add(self._after_write)
                    return

    def _after_write(self, call: Call, target: Target) -> None:
        self.run.events.after_write.discard(self._after_write)
        found, self._found = self._found, None
        if found is None or found[0] is not call.position:
            return  # that one raised

        def evidence() -> LostWrite:
            write = self.run.describe.write(call, target)
            lost = LostWrite(write, Loss.REPEATED_INDEX, write.name or "the tensor", write.after)
            lost.updates, lost.places = found[1:]
            lost.index_shapes = tuple(
                (*p.shape,) if is_tensor(p) else None for p in _parts(call.args[1])
            )
            return lost

        self.run.report((Loss.REPEATED_INDEX, call.position.site.location), evidence)


def _parts(index: Any) -> tuple[Any, ...]:
    return index if type(index) is tuple else (index,)


def _copied(index: Any) -> Any:
    """An index that keeps none of the user's tensors or arrays."""
    if type(index) in (list, tuple):
        return type(index)(map(_copied, index))
    if is_tensor(index):
        return index.clone()
    return index.copy() if hasattr(type(index), "__array_interface__") else index


def _can_repeat(part: Any) -> bool:
    """Whether a part of an index can name one place twice."""
    if is_tensor(part):
        return part.numel() > 1 and part.dtype not in (torch.bool, torch.uint8)
    return type(part) not in _BASIC


def _is_unique(part: Any) -> bool:
    """Whether it is one tensor of indices that are all different: a quick answer for the usual case."""
    return is_tensor(part) and len(found := part.unique()) == part.numel() and found[0] >= 0


def _places(tensor: Tensor, index: Any) -> Tensor:
    """The number of the element that each update goes to. It takes no more room than they do."""
    places, step = torch.zeros((), dtype=torch.long, device=tensor.device), 1
    for dim in reversed(range(tensor.dim())):
        along = torch.arange(tensor.size(dim), device=tensor.device) * step
        along = along.view(-1, *[1] * (tensor.dim() - dim - 1))
        places, step = places + along.expand(tensor.shape)[index], step * tensor.size(dim)
    return places.flatten()


def _lost_updates(
    tensor: Tensor, index: Any, value: Tensor, read_at: Any
) -> tuple[int, int] | None:
    """The numbers of updates and of places, if a place that repeats has an update other than zero.

    None also if the values were `read_at` other places, as in `depth[children] = depth[parents] + 1`.
    """
    lists = [part for part in _parts(index) if _can_repeat(part)]
    with unobserved():
        try:
            if not lists or (len(lists) == 1 and _is_unique(lists[0])):
                return None
            written = _places(tensor, index)
            if not torch.equal(written, _places(tensor, read_at)):
                return None
            places, which, repeats = written.unique(return_inverse=True, return_counts=True)
            is_lost = (value != tensor[index]).flatten() & (repeats[which] > 1)
            return (len(which), len(places)) if is_lost.any() else None
        except (IndexError, RuntimeError):  # the write is about to raise the same
            return None
