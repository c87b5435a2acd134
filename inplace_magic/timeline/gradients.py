"""Reads a gradient's norm and values. Call it unobserved. It never waits for a device."""

from __future__ import annotations

import cmath
import math

import torch
from torch import Tensor

from ..compat.tensors import innermost, is_ordinary, version_of
from ..model import Gradient
from ..record.state import snapshots
from ..record.state.snapshots import fetched, values_of

CHUNK = 1 << 22  # elements that are scaled at a time, which bounds the memory needed
SMALL = 1 << 13  # elements
_SQUARES_ARE_SAFE = 1e-12, 1e18  # for a norm in this range, even in float32


class Reading:
    """What has been read of one gradient. On a device, its numbers are still tensors there."""

    __slots__ = ("gradient", "norm", "shape", "source", "stride", "values")

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape
        self.norm: float | Tensor | None = None
        self.values: tuple[complex, ...] | None = None
        self.source: tuple[object, ...] | None = None  # where it lay, and at which version
        self.stride: tuple[int, ...] = ()
        self.gradient: Gradient | None = None

    def finished(self) -> Gradient:
        if self.gradient is not None:
            return self.gradient
        if isinstance(self.norm, Tensor):
            parts = fetched(snapshots.Unread(self.norm))
            self.norm = None if parts is None else _combined(parts)
        self.values = fetched(self.values)
        norm = self.norm if self.values is None else _norm_of(self.values)
        self.gradient = Gradient(self.shape, norm, self.values)
        return self.gradient


def finished(reading: Reading | None) -> Gradient | None:
    return None if reading is None else reading.finished()


def read(
    gradient: Tensor, max_values: int, likely: Reading | None = None, is_rearranged: bool = False
) -> Reading:
    """The norm and the values of a gradient.

    `likely` is handed back if it was read from the very same memory and version. With
    `is_rearranged`, another shape on that memory has its norm too.
    """
    tensor = innermost(gradient)
    if tensor.is_nested:
        return Reading(())
    reading = Reading((*tensor.shape,))
    is_here = snapshots.is_at_hand(tensor)
    if not (is_ordinary(type(tensor)) and (is_here or snapshots.can_be_cloned(tensor))):
        return reading
    try:
        is_sparse, size = tensor.layout is not torch.strided, tensor.numel()
        if not is_sparse:
            reading.source = address, _ = tensor.data_ptr(), version_of(tensor, False)
            reading.stride = tensor.stride()
            if likely is not None and likely.source == reading.source:
                if likely.shape == reading.shape and likely.stride == reading.stride:
                    return likely
                if is_rearranged and likely.norm is not None and size == math.prod(likely.shape):
                    reading.norm = likely.norm
                    return reading
            if size and not address:  # freed, or zeros that take no memory
                return reading
        elif not is_here:  # adding up a sparse tensor's duplicates waits for the device
            return reading
        if tensor.requires_grad or is_sparse:
            tensor = tensor.detach()
        if size <= max_values:
            reading.values = values_of(tensor.to_dense() if is_sparse else tensor)
        if reading.values is None:
            elements = tensor.to_sparse_coo().coalesce().values() if is_sparse else tensor
            reading.norm = _norm_now(elements) if is_here else _scaled_parts(elements)
    except RuntimeError:  # a dtype or layout that lacks these ops, or no memory to spare
        pass
    return reading


def _norm_of(values: tuple[complex, ...]) -> float:
    norm = math.hypot(*map(abs, values))
    return math.nan if math.isinf(norm) and any(map(cmath.isnan, values)) else norm


def _norm_now(tensor: Tensor) -> float:
    if tensor.dtype in (torch.float32, torch.float64):
        if tensor.numel() <= SMALL:
            norm = torch.linalg.vector_norm(tensor).item()
        else:  # `dot` is several times as quick, and costs more to set up
            flat = snapshots.in_memory_order(tensor).reshape(-1)
            norm = math.sqrt(flat.dot(flat).item())
        if _SQUARES_ARE_SAFE[0] < norm < _SQUARES_ARE_SAFE[1] or math.isnan(norm):
            return norm
    return _combined(_scaled_parts(tensor).tolist()) if tensor.numel() else 0.0


def _scaled_parts(tensor: Tensor) -> Tensor:
    """For each chunk: its largest element, then its sum of squares in units of that one."""
    parts = []
    for chunk in snapshots.chunks(tensor, CHUNK):
        sizes = chunk.abs()
        sizes = sizes if sizes.dtype is torch.float64 else sizes.float()
        peak = sizes.max()
        parts += [peak, sizes.div_(peak).square_().sum()]
    return torch.stack(parts)


def _combined(parts: tuple[complex, ...] | list[float]) -> float:
    pairs = [(peak.real, total.real) for peak, total in zip(parts[::2], parts[1::2], strict=True)]
    return _norm_of(tuple(p * math.sqrt(total) if 0 < p < math.inf else p for p, total in pairs))
