"""A tensor as a few plain numbers, which another process can compare with its own."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ..compat.modes import in_transform, unobserved
from ..compat.tensors import base_of, innermost, is_wrapped, version_of

BUCKETS = 2048  # a larger tensor is kept as this many weighted sums
RELATIVE_TOLERANCE = {torch.float16: 1e-2, torch.bfloat16: 4e-2}
FLOAT_TOLERANCE = 1e-4
EXTREME = 1e9  # a mask's value. Like NaN and infinity, it would drown those beside it
_STAND_INS = {"nan": 1e100, "posinf": 1e200, "neginf": -1e300}


@dataclass(frozen=True, slots=True)
class Sketch:
    shape: tuple[int, ...]
    numbers: tuple[float, ...]
    tolerance: float = FLOAT_TOLERANCE
    was_written: bool = False  # in place, and it is no parameter
    checksum: int = 0  # of a string, or of integers
    dtype: str = ""
    has_history: bool = False  # which is no part of a match
    extremes: tuple[float, ...] = ()  # those that `numbers` leaves out, on a logarithmic scale

    def matches(self, other: Sketch) -> bool:
        return self._is_alike(other) and _are_close(self.numbers, other.numbers, self.tolerance)

    def norm(self) -> float:
        return math.hypot(*self.numbers)

    def distance(self, other: Sketch) -> float:
        """The norm of their difference. Infinite if they differ in more than their usual numbers."""
        if not self._is_alike(other) or len(self.numbers) != len(other.numbers):
            return math.inf
        return math.dist(self.numbers, other.numbers)

    def _is_alike(self, other: Sketch) -> bool:
        if (self.shape, self.dtype, self.checksum) != (other.shape, other.dtype, other.checksum):
            return False
        # The logarithm of an extreme is over 20, so this is about as strict as for the others.
        return _are_close(self.extremes, other.extremes, self.tolerance / 20)


def _are_close(ones: tuple[float, ...], others: tuple[float, ...], tolerance: float) -> bool:
    floor = max(map(abs, ones), default=0) * tolerance / 100
    return len(ones) == len(others) and all(
        math.isclose(one, other, rel_tol=tolerance, abs_tol=floor)
        for one, other in zip(ones, others, strict=True)
    )


def sketch(tensor: Tensor) -> Sketch:
    if not (in_transform() or is_wrapped(tensor)):
        return _sketch(tensor)
    with unobserved():  # under `vmap`, the values are in the tensor inside
        return _sketch(innermost(tensor))


def _sketch(tensor: Tensor) -> Sketch:
    if tensor.is_meta or tensor.is_nested or torch.nn.parameter.is_lazy(tensor):
        return Sketch((), ())
    values = tensor.data.dequantize() if tensor.is_quantized else tensor.data.to_dense()
    values = torch.view_as_real(values.resolve_conj()) if values.is_complex() else values
    flat = values.cpu().double().flatten()
    is_float = tensor.is_floating_point() or tensor.is_complex()
    extremes: tuple[float, ...] = ()
    if is_float and not (is_usual := flat.abs() < EXTREME).all():
        extremes = _sums(flat.nan_to_num(**_STAND_INS).asinh().where(~is_usual, 0))
        flat = flat.where(is_usual, 0)
    tolerance = RELATIVE_TOLERANCE.get(tensor.dtype, FLOAT_TOLERANCE) if is_float else 0.0
    base = base_of(tensor)
    was_written = bool(version_of(tensor)) and not (base.requires_grad and base.grad_fn is None)
    shape, dtype = tuple(tensor.shape), str(tensor.dtype)
    return Sketch(
        shape,
        _sums(flat),
        tolerance,
        was_written,
        dtype=dtype,
        has_history=base.grad_fn is not None,
        extremes=extremes,
    )


def _sums(flat: Tensor) -> tuple[float, ...]:
    """The values themselves, or `BUCKETS` weighted sums of them."""
    if len(flat) > BUCKETS:
        rows = torch.nn.functional.pad(flat, (0, -len(flat) % BUCKETS)).view(-1, BUCKETS)
        flat = torch.linspace(1, 2, len(rows), dtype=torch.float64, device="cpu") @ rows
    return tuple(flat.tolist())
