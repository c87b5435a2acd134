"""How far one tensor is from another, and how much of that rounding explains."""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ...compat.tensors import innermost
from .snapshots import chunks

# Below these relative errors a difference is rounding, as after adding noise and subtracting it.
_ROUNDING = {torch.float64: 1e-12, torch.float16: 1e-2, torch.bfloat16: 2e-2}
_FLOAT32_ROUNDING = 1e-5
_CHUNK = 1 << 18  # elements at a time, so that comparing needs next to no memory


class Distance(NamedTuple):
    """Two norms. The error is infinite if only one side has a NaN or an infinity somewhere."""

    error: float
    size: float  # of the right tensor

    @property
    def relative(self) -> float:
        if not self.error:
            return 0.0
        return self.error / self.size if self.size else math.inf


def rounding_floor(dtype: torch.dtype) -> float:
    """The relative error up to which a tensor of this dtype counts as right."""
    return _ROUNDING.get(dtype.to_real(), _FLOAT32_ROUNDING)


def dense(tensor: Tensor) -> Tensor:
    """The tensor with a strided layout. Under `vmap`, even a needless `to_dense` warns."""
    return tensor if tensor.layout is torch.strided else tensor.to_dense()


def _widened(tensor: Tensor) -> Tensor:
    wide = torch.complex128 if tensor.is_complex() else torch.float64
    return (tensor.cpu() if tensor.is_mps else tensor).to(wide)


def _norm(tensor: Tensor) -> float:
    return float(torch.linalg.vector_norm(innermost(tensor)))


def _finite_norm(tensor: Tensor) -> float:
    return _norm(tensor.abs().nan_to_num(0.0, 0.0))


def size_of(tensor: Tensor) -> float:
    """The norm of its finite elements."""
    return math.hypot(*(_finite_norm(_widened(part)) for part in chunks(dense(tensor), _CHUNK)))


def distance(actual: Tensor, right: Tensor) -> Distance:
    """The norm of `actual - right`, and that of `right`."""
    if actual.shape != right.shape:
        return Distance(math.inf, size_of(right))
    errors, sizes = [], []
    for bad, good in zip(chunks(dense(actual), _CHUNK), chunks(dense(right), _CHUNK), strict=True):
        bad, good = _widened(bad), _widened(good)
        error, size = _norm(bad - good), _norm(good)
        if not math.isfinite(error + size):
            is_alike = not _norm((bad.isfinite() != good.isfinite()).float())
            error, size = _finite_norm(bad - good) if is_alike else math.inf, _finite_norm(good)
        errors.append(error)
        sizes.append(size)
    return Distance(math.hypot(*errors), math.hypot(*sizes))


def is_within_rounding(actual: Tensor, right: Tensor) -> bool:
    """Whether no element has moved by more than the last bits of the largest one."""
    if actual.shape != right.shape or not (right.is_floating_point() and right.numel()):
        return False
    pairs = zip(chunks(actual, _CHUNK), chunks(right, _CHUNK), strict=True)
    limit = 2 * torch.finfo(right.dtype).eps * max(float(right.max()), -float(right.min()))
    return math.isfinite(limit) and all(float((a - b).abs().max()) <= limit for a, b in pairs)
