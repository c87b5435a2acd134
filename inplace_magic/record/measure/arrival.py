"""The gradients that wait at one input of a node, added up as the engine adds them."""

from __future__ import annotations

from torch import Tensor

from ..state.calls import Right
from ..state.distance import distance, rounding_floor
from .rights import merged, settled, unknown, values_or

_CANCELLED = 0.1  # of the largest error among the terms


class Arrival:
    def __init__(self, real: Tensor, right: Right | None) -> None:
        self.real = real
        self.right = right
        self._is_sum = False
        self._terms = [right.distance] if right and right.distance else []

    def add(self, real: Tensor, right: Right | None) -> None:
        self._is_sum = True
        if right and right.distance:
            self._terms.append(right.distance)
        total = merged((self.right, right))
        try:
            if total is not None and total.why is None:
                values = _sum(values_or(self.real, self.right), values_or(real, right))
                total = total._replace(values=values)
            self.real = _sum(self.real, real)
        except RuntimeError:
            total = unknown(total)
        self.right = total

    def overwritten(self, before: Tensor, now: Tensor, cause: int) -> None:
        """Note that the real gradient was written while it waited."""
        self.real = now
        if self.right is None:
            self.right = Right(before, cause)
        else:
            self.right = self.right._replace(causes=self.right.causes | cause, distance=None)

    def is_the_same_as(self, gradient: Tensor) -> bool:
        if gradient is self.real:
            return True
        if (gradient.shape, gradient.dtype) != (self.real.shape, self.real.dtype):
            return False
        try:
            return not distance(gradient, self.real).error
        except RuntimeError:
            return False

    def total(self) -> Right | None:
        """The right sum. None if the errors cancel, or if both sums are only rounding noise."""
        if self.right is None or (self.right.distance and not self._is_sum):
            return self.right
        right = settled(self.real, self.right)
        if right is None or right.distance is None or not (self._is_sum and self._terms):
            return right
        noise = rounding_floor(self.real.dtype) * max(term.size for term in self._terms)
        error, size = right.distance
        have_cancelled = error <= _CANCELLED * max(term.error for term in self._terms)
        return None if error <= noise and (have_cancelled or size <= noise) else right

    def completed(self, gradient: Tensor) -> Right | None:
        """The right value of `gradient`, some of whose terms were right and went by unseen."""
        if self.right is None or self.right.values is None:
            return self.right
        try:
            self.add(gradient - self.real, None)
        except RuntimeError:
            return unknown(self.right)
        self.real = gradient
        return self.total()


def _sum(one: Tensor, other: Tensor) -> Tensor:
    return other + one if one.is_sparse else one + other  # a dense term has to come first
