"""The overwrites that one backward has met, and the verdict on each at the wanted gradients."""

from __future__ import annotations

import math
from collections import defaultdict
from functools import cache, partial
from typing import Any, NamedTuple

from torch import Tensor

from ...compat.modes import unobserved
from ...facts import Harm, Unmeasured
from ...model import Location
from ..state.calls import Backward, Right
from ..state.copies import current_values
from ..state.distance import distance, is_within_rounding, rounding_floor
from ..state.names import Names
from ..state.saves import Save


class _Spoiled(NamedTuple):
    """A wanted gradient that is not the right one."""

    subject: Any  # a tensor, or the edge that stands for one
    causes: int
    error: float | None
    why: Unmeasured | None
    own_floor: float
    floor_on_the_way: float


class Causes:
    def __init__(self) -> None:
        self._bits: dict[object, int] = {}
        self._by_line: dict[Location | None, int] = defaultdict(int)
        # By line: its errors where they arose, in units of the rounding there, added up.
        self._strengths: dict[Location | None, float] = defaultdict(float)
        self._spoiled: list[_Spoiled] = []

    def add(self, cause: object, line: Location | None, strength: float) -> int:
        """The bit that stands for a changed save, or for a write to a gradient."""
        bit = self._bits.setdefault(cause, 1 << len(self._bits))
        self._by_line[line] |= bit
        self._strengths[line] += strength
        return bit

    def add_unweighed(self, save: Save) -> int:
        """The bit for a save whose own part in a gradient's error cannot be told."""
        return self.add(save, save.culprit, _size_of_change(save))

    def reach(self, subject: Any, right: Right | None) -> None:
        """Note what has arrived at a wanted gradient."""
        if right is None:
            return
        error = right.distance.relative if right.distance else None
        floor = 0.0 if right.values is None else rounding_floor(right.values.dtype)
        self._spoiled.append(_Spoiled(subject, right.causes, error, right.why, floor, right.floor))

    def judge(self, backward: Backward, names: Names) -> None:
        """Fill `backward.harms`."""
        strong = sum(bits for line, bits in self._by_line.items() if self._strengths[line] > 1)
        blamed = [item._replace(causes=_to_blame(item, strong)) for item in self._spoiled]
        for bits in self._by_line.values():
            hit = [item for item in blamed if item.causes & bits]
            harm = cache(partial(_harm, hit, names))
            guilty = 0
            for item in hit:
                guilty |= item.causes & bits
            if guilty:
                backward.harms |= {cause: harm for cause, bit in self._bits.items() if bit & guilty}


def _size_of_change(save: Save) -> float:
    """How far a save has moved, in roundings. Infinite unless it is known to be slight."""
    old = save.old.values if save.old else None
    if old is None or save.holder is not None or save.is_stale or save.memory.may_vanish():
        return math.inf
    with unobserved():
        now = current_values(save)
        if now is None or now.device != old.device or not is_within_rounding(now, old):
            return math.inf
        return distance(now, old).relative / rounding_floor(old.dtype)


def _to_blame(spoiled: _Spoiled, strong: int) -> int:
    """The bits of the causes that answer for a spoiled gradient.

    A change of the size of rounding is blamed only for an error that nothing else explains.
    On its way through a coarser dtype, such a change may grow to that dtype's rounding.
    """
    if spoiled.error is None:
        return spoiled.causes & strong
    if spoiled.causes & strong:
        return spoiled.causes & strong if spoiled.error > spoiled.own_floor else 0
    return spoiled.causes if spoiled.error > spoiled.floor_on_the_way else 0


def _harm(spoiled: list[_Spoiled], names: Names) -> Harm:
    off_by: dict[str, float | None] = {}
    unnamed: set[str] = set()
    for item in sorted(spoiled, key=lambda item: math.inf if item.error is None else -item.error):
        is_tensor = isinstance(item.subject, Tensor)
        name = names.describe(item.subject) if is_tensor else None
        if name is None or name in off_by:
            shape = f" of shape {list(item.subject.shape)}" if is_tensor else ""
            name = f"unnamed tensor {len(unnamed) + 1}{shape}"
            unnamed.add(name)
        off_by[name] = item.error
    return Harm(off_by, unnamed, next((item.why for item in spoiled if item.why), None))
