"""Arithmetic on right gradients. Call it under `beside_backward()`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from ...facts import Unmeasured
from ..state.calls import Right
from ..state.distance import distance, rounding_floor

Grads = Sequence[Tensor | None]
Rights = list[Right | None]


def merged(rights: Iterable[Right | None]) -> Right | None:
    """What a tensor inherits from those that it is computed from. It has no values yet."""
    causes, why, floor = 0, None, 0.0
    for right in rights:
        if right is not None:
            causes, why, floor = causes | right.causes, why or right.why, max(floor, right.floor)
    return Right(None, causes, why, floor) if causes else None


def unknown(right: Right | None, why: Unmeasured = Unmeasured.OPAQUE) -> Right | None:
    """The same causes, with no values. The first reason stays."""
    if right is None or not right.causes:
        return None
    return Right(None, right.causes, right.why or why, right.floor)


def values_or(real: Tensor, right: Right | None) -> Tensor:
    """The right values, where they are known to differ from `real`."""
    return real.detach() if right is None or right.values is None else right.values


def settled(real: Tensor | None, right: Right | None) -> Right | None:
    """`right` with its distance from `real`, or None if the error has died."""
    if real is None or right is None or not right.causes:
        return None
    if right.values is None:
        return unknown(right)
    try:
        values = right.values.to(real.device)
        found = distance(real, values)
    except RuntimeError:
        return unknown(right)
    if not found.error:
        return None
    return Right(values, right.causes, None, max(right.floor, rounding_floor(real.dtype)), found)


def fitted(gradient: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """A node's output as the engine hands it on, after a broadcast or a type promotion."""
    if list(gradient.shape) != list(shape):
        gradient = gradient.sum_to_size(shape)
    return gradient.to(dtype)
