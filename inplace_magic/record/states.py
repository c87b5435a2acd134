"""Reads a tensor's state without disturbing it. Call these with the function modes off."""

from __future__ import annotations

from functools import cache
from itertools import chain

import torch
from torch import Tensor

from ..model import TensorState
from .memory import Memory, memory_of, region_of
from .torch_private import is_protected_view, unobserved, version_of

UNKNOWN_HISTORY = "?"


@cache
def _text(dtype_or_device: object) -> str:
    return str(dtype_or_device).removeprefix("torch.")


def history_is_safe_to_read(tensor: Tensor) -> bool:
    """Reading `grad_fn` of a view whose base was written builds a node, or raises."""
    base = tensor._base
    return base is None or not base.requires_grad or not version_of(tensor)


def _grad_fn_name(tensor: Tensor, memory: Memory | None, version: int | None) -> str | None:
    if history_is_safe_to_read(tensor):
        node = tensor.grad_fn
        return None if node is None else type(node).__name__
    alias = memory and memory.alias_of(tensor)
    if not alias:
        return UNKNOWN_HISTORY
    replays_its_op = tensor._base is not None and tensor.dtype != tensor._base.dtype
    if alias.version == version or is_protected_view(tensor) or replays_its_op:
        return alias.grad_fn
    return "AsStridedBackward0"  # what autograd will build when it next looks


def _values(tensor: Tensor) -> tuple[complex, ...] | None:
    if not tensor.is_cpu or tensor.is_quantized:  # reading a device would synchronise it
        return None
    try:
        if tensor.is_conj() or tensor.is_neg():
            with unobserved():
                values = tensor.detach().resolve_conj().resolve_neg().tolist()
        else:
            values = tensor.tolist()
    except RuntimeError:  # a dtype that has no Python scalar
        return None
    if type(values) is not list:
        return (values,)  # type: ignore[return-value]
    while values and type(values[0]) is list:
        values = [*chain.from_iterable(values)]
    return tuple(values)


def state_of(tensor: Tensor, max_values: int, earlier: TensorState | None = None) -> TensorState:
    """`earlier` is the last state under the same name, most of which usually still holds."""
    memory = memory_of(tensor)
    version = version_of(tensor)
    grad_fn = _grad_fn_name(tensor, memory, version)
    is_leaf = None if grad_fn == UNKNOWN_HISTORY else grad_fn is None
    if earlier and memory and (earlier.object_id, earlier.memory) == (id(tensor), memory.serial):
        region, needs_grad = earlier.region, tensor.requires_grad
        if region and (tensor.data_ptr(), tensor.shape, tensor.stride()) == (
            earlier.address,
            region.shape,
            region.stride,
        ):
            values = None if earlier.values is None else _values(tensor)
            now = version, is_leaf, needs_grad, grad_fn
            if (
                now == (earlier.version, earlier.is_leaf, earlier.requires_grad, earlier.grad_fn)
                and values == earlier.values
            ):
                return earlier
            return TensorState(
                earlier.address,
                id(tensor),
                *now,
                region.shape,
                earlier.dtype,
                earlier.device,
                values,
                memory.serial,
                earlier.memory_bytes,
                region,
            )
    state = TensorState(
        None,
        id(tensor),
        version,
        is_leaf,
        tensor.requires_grad,
        grad_fn,
        None,
        _text(tensor.dtype),
        _text(tensor.device),
    )
    if memory is None:
        if not (tensor.is_nested or torch.nn.parameter.is_lazy(tensor)):
            state.shape = tuple(tensor.shape)
        return state
    state.region = region = region_of(tensor)
    state.shape = region.shape
    state.memory = memory.serial
    state.memory_bytes = tensor.untyped_storage().nbytes()
    try:
        state.address = tensor.data_ptr()
    except RuntimeError:  # the storage was freed, or belongs to a functional wrapper
        return state
    if tensor.numel() <= max_values and region.byte_range()[1] <= state.memory_bytes:
        state.values = _values(tensor)
    return state
