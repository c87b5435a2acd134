"""Exactly which elements a write reaches, where a range of bytes is too coarse to tell."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from ...compat.modes import in_transform, unobserved
from ...model import Region
from .calls import Call
from .ops import argument_at
from .snapshots import may_wait_for_device


class Elements:
    """Those of a region, or the ones among them that `picked` marks."""

    def __init__(self, region: Region, picked: Tensor | None = None) -> None:
        self.region = region
        self._picked = picked

    @classmethod
    def written_by(cls, call: Call, tensor: Tensor) -> Elements:
        region = call.written_region(tensor)
        if not call.op.is_selective or call.has_plain_index or in_transform():
            return cls(region)
        if tensor.is_meta or not may_wait_for_device():
            return cls(region)
        with unobserved():
            picked = torch.zeros(region.shape, dtype=torch.bool, device=tensor.device)
            try:
                _mark(picked, call)
            except (IndexError, RuntimeError, TypeError):  # the write raises the same
                return cls(region)
            return cls(region, picked.cpu())

    def __len__(self) -> int:
        """Their number. Two that have one address count as two."""
        if self._picked is None:
            return math.prod(self.region.shape)
        with unobserved():
            return int(self._picked.count_nonzero())

    def reach(self, other: Region) -> bool:
        """Whether any element of another region on the same memory lies where one of these does."""
        if not self.region.may_overlap(other):
            return False
        if self._picked is None and (self.region == other or _is_dense(self.region, other)):
            return True
        return self.count_in(other) > 0

    def count_in(self, other: Region, index: Any = ...) -> int:
        """How many of the elements of `other[index]` lie where one of these does."""
        own = self.region
        unit = math.gcd(own.itemsize, other.itemsize)
        starts, ends = zip(own.byte_range(), other.byte_range(), strict=True)
        if not own.may_overlap(other):
            return 0
        with unobserved():
            units = torch.zeros((max(ends) - min(starts)) // unit, dtype=torch.bool, device="cpu")
            if self._picked is None:
                _laid_over(units, own, min(starts), unit).fill_(True)
            else:
                numbers = torch.arange(len(units), device="cpu")
                units[_laid_over(numbers, own, min(starts), unit)[self._picked]] = True
            return int(_laid_over(units, other, min(starts), unit).any(-1)[index].count_nonzero())


def _laid_over(units: Tensor, region: Region, start: int, unit: int) -> Tensor:
    """A region's view of one entry for each `unit` bytes, with a last dimension within an element."""
    size = region.itemsize // unit
    strides = [step * size for step in region.stride]
    return units.as_strided(
        (*region.shape, size), (*strides, 1), region.offset * size - start // unit
    )


def _is_dense(*regions: Region) -> bool:
    """Whether none of the regions has a gap."""
    for region in regions:
        covered = 1
        for step, size in sorted(zip(region.stride, region.shape, strict=True)):
            if size > 1 and step > covered:
                return False
            covered += (size - 1) * step
    return True


def _mark(picked: Tensor, call: Call) -> None:
    """Set those entries of `picked` that a selective op writes in its target."""
    name = call.op.name

    def given(position: int, keyword: str) -> Any:
        return argument_at(call.args, call.kwargs, position, keyword)

    if name == "__setitem__":
        picked[call.args[1]] = True
    elif name == "index_put_":
        picked[tuple(given(1, "indices"))] = True
    elif name == "put_":
        picked.view(-1)[given(1, "index")] = True
    elif name == "fill_diagonal_":
        picked.fill_diagonal_(True, bool(given(2, "wrap")))
    elif name.startswith("masked_"):
        picked.masked_fill_(given(1, "mask"), True)
    elif name.startswith("index_"):
        picked.index_fill_(given(1, "dim"), given(2, "index").long(), True)
    else:
        picked.scatter_(given(1, "dim"), given(2, "index"), True)
