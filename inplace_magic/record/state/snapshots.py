"""Reads a tensor's state without disturbing it. Call these with the function modes off."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from ...compat.modes import is_intercepted, unobserved
from ...compat.nodes import REBUILT_VIEW_NODE
from ...compat.tensors import innermost, is_protected_view, is_wrapped, unbatched, version_of
from ...model import TensorState
from .memory import Memory, memory_of, region_of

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
    return REBUILT_VIEW_NODE  # what autograd will build when it next looks


def _as_list(tensor: Tensor) -> Any:
    if not is_intercepted():
        return tensor.tolist()
    with unobserved():
        return tensor.tolist()


class Unread(tuple[complex, ...]):
    """Stands in for values that wait on a device, since reading them would synchronise it."""

    clone: Tensor

    def __new__(cls, clone: Tensor) -> Unread:
        values = super().__new__(cls)
        values.clone = clone
        return values


def is_at_hand(tensor: Tensor) -> bool:
    return tensor.is_cpu


def can_be_cloned(tensor: Tensor) -> bool:
    """Whether we may clone a tensor here.

    Not where our ops would become part of a graph that is being captured or compiled.
    """
    if tensor.is_cuda:
        return not torch.cuda.is_current_stream_capturing()
    return tensor.is_cpu or tensor.is_mps or tensor.is_xpu


def may_wait_for_device() -> bool:
    """Whether we may read from a device now. It would spoil a capture, or trip the sync check."""
    cuda = torch.cuda
    if not cuda.is_initialized():
        return True
    return not (cuda.is_current_stream_capturing() or cuda.get_sync_debug_mode())


def values_of(tensor: Tensor) -> tuple[complex, ...] | None:
    """A tensor's values, flattened.

    On a device they are `Unread`, until they are `fetched` at the end.

    It leaves the storage alone: one that Python has seen is no longer added to in place.
    """
    if tensor.is_quantized:
        return None
    if is_at_hand(tensor):
        return _flattened(tensor)
    try:
        with unobserved():
            return Unread(tensor.detach().clone()) if can_be_cloned(tensor) else None
    except RuntimeError:  # the device is full
        return None


def fetched(values: tuple[complex, ...] | None) -> tuple[complex, ...] | None:
    return _flattened(values.clone) if isinstance(values, Unread) else values


def _flattened(tensor: Tensor) -> tuple[complex, ...] | None:
    values: Any
    try:
        if tensor.is_conj() or tensor.is_neg():
            with unobserved():
                values = tensor.detach().resolve_conj().resolve_neg().tolist()
        else:
            values = _as_list(tensor)
    except RuntimeError:  # a dtype that has no Python scalar, or a device that has failed
        return None
    if type(values) is not list:
        return (values,)
    while values and type(values[0]) is list:
        values = [*chain.from_iterable(values)]
    return tuple(values)


def _wrapped_state(tensor: Tensor, max_values: int) -> TensorState:
    """The state of a tensor inside a transform's wrapper.

    Under `torch.func`: the history of the running level, and the memory of the whole batch.
    """
    tracked = unbatched(tensor)
    with unobserved():
        state = state_of(innermost(tensor), max_values)
    state.object_id, state.requires_grad = id(tensor), tracked.requires_grad
    state.grad_fn = _grad_fn_name(tracked, memory_of(tensor), state.version)
    state.is_leaf = None if state.grad_fn == UNKNOWN_HISTORY else state.grad_fn is None
    return state


def state_of(tensor: Tensor, max_values: int, earlier: TensorState | None = None) -> TensorState:
    """A tensor as it is now, as plain data.

    `earlier` is the last state under the same name, most of which usually still holds.
    """
    if is_wrapped(tensor):
        return _wrapped_state(tensor, max_values)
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
            values = None if earlier.values is None or memory.may_vanish() else values_of(tensor)
            now = version, is_leaf, needs_grad, grad_fn
            if (
                now == (earlier.version, earlier.is_leaf, earlier.requires_grad, earlier.grad_fn)
                and values == earlier.values
                and type(values) is not Unread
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
        state.values = None if memory.may_vanish() else values_of(tensor)
    return state


def in_memory_order(tensor: Tensor) -> Tensor:
    """A view with the widest stride first, which is contiguous if the elements leave no gaps."""
    return tensor.permute(sorted(range(tensor.dim()), key=tensor.stride, reverse=True))


def chunks(tensor: Tensor, size: int) -> Sequence[Tensor]:
    """Views of about `size` elements each, so that work on them needs little memory."""
    if tensor.numel() <= size:
        return (tensor,)
    dim = max(range(tensor.dim()), key=tensor.size)
    return tensor.split(max(size * tensor.size(dim) // tensor.numel(), 1), dim)
