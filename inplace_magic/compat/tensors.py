"""Private facts about tensors: versions, views, wrappers and who holds them."""

from __future__ import annotations

import sys
from collections import OrderedDict
from functools import cache
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor

from .modes import is_intercepted, unobserved

_C: Any = torch._C
_DEFAULT_VIEW = _C._autograd.CreationMeta.DEFAULT
_NOTHING = torch.empty(0, device="cpu")
is_wrapped = _C._functorch.is_functorch_wrapped_tensor
is_batched = _C._functorch.is_batchedtensor
_unwrap = _C._functorch.get_unwrapped
# `users_of(handle_of(storage))` counts the tensors on a storage, and its own Python object.
handle_of = attrgetter("_cdata")
users_of = _C._storage_Use_Count


@cache
def is_ordinary(tensor_type: type) -> bool:
    """Whether tensors of this class can be read as plain ones.

    False for lazy parameters, and subclasses that run their own Python code for every op.
    """
    if issubclass(tensor_type, (torch.nn.UninitializedParameter, torch.nn.UninitializedBuffer)):
        return False
    return getattr(tensor_type, "__torch_dispatch__", None) is Tensor.__torch_dispatch__


def innermost(tensor: Tensor) -> Tensor:
    """The tensor that has the storage, inside the wrappers of `torch.func`."""
    while is_wrapped(tensor):
        tensor = _unwrap(tensor)
    return tensor


def unbatched(tensor: Tensor) -> Tensor:
    """The tensor inside any wrappers of `vmap`.

    `vmap`'s wrapper has no history. The tensor inside it has.
    """
    while is_batched(tensor):
        tensor = _unwrap(tensor)
    return tensor


def batch_levels(tensor: Tensor) -> set[int]:
    """The calls of `vmap` that map over it."""
    levels = set()
    while is_wrapped(tensor):
        if is_batched(tensor):
            levels.add(_C._functorch.maybe_get_level(tensor))
        tensor = _unwrap(tensor)
    return levels


def layers(tensor: Tensor) -> list[Tensor]:
    """A tensor and each one inside it, outermost first.

    Under nested transforms, each level records a graph of its own. Outermost first.
    """
    found = [unbatched(tensor)]
    while is_wrapped(found[-1]):
        found.append(unbatched(_unwrap(found[-1])))
    return found


def sparse_parts(tensor: Tensor) -> list[Tensor]:
    """The dense tensors that a sparse one is made of, its values first."""
    with unobserved():
        if tensor.layout is torch.sparse_coo:
            return [tensor._values(), tensor._indices()]
        if tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
            return [tensor.values(), tensor.crow_indices(), tensor.col_indices()]
        if tensor.layout in (torch.sparse_csc, torch.sparse_bsc):
            return [tensor.values(), tensor.ccol_indices(), tensor.row_indices()]
        return []


def with_sparse_parts(tensor: Tensor, parts: list[Tensor]) -> Tensor:
    """A sparse tensor like `tensor`, made of other `sparse_parts`."""
    if tensor.layout is torch.sparse_coo:
        values, indices = parts
        return torch.sparse_coo_tensor(
            indices,
            values,
            tensor.shape,
            check_invariants=False,
            is_coalesced=tensor.is_coalesced(),
        )
    values, compressed, plain = parts
    return torch.sparse_compressed_tensor(
        compressed, plain, values, tensor.shape, layout=tensor.layout, check_invariants=False
    )


def version_probe(tensor: Tensor) -> Tensor | None:
    """An empty tensor that shares `tensor`'s version counter and keeps none of its memory."""
    if is_intercepted():
        with unobserved():
            return _emptied(tensor.detach())
    return _emptied(tensor.detach())


def _emptied(probe: Tensor) -> Tensor | None:
    try:
        probe.data = _NOTHING
    except RuntimeError:  # quantized, nested and meta tensors take no dense CPU data
        return probe if probe.is_meta else None
    return probe


def storage_address(tensor: Tensor) -> int | None:
    """Where a plain tensor's storage starts. None if it has no memory of its own.

    Use it for a gradient on its way through backward. `untyped_storage()` would leave a second
    reference to the storage, and the engine would then stop adding into it in place.
    """
    tensor = innermost(tensor)
    if tensor.is_nested or tensor.layout is not torch.strided or not is_ordinary(type(tensor)):
        return None
    start = tensor.data_ptr()
    return start - int(tensor.storage_offset()) * tensor.element_size() if start else None


def version_of(tensor: Tensor, may_be_wrapped: bool = True) -> int | None:
    try:
        return (innermost(tensor) if may_be_wrapped and is_wrapped(tensor) else tensor)._version
    except RuntimeError:  # inference tensors have no counter
        return None


def base_of(tensor: Tensor) -> Tensor:
    base = tensor._base
    return tensor if base is None else base


def is_protected_view(tensor: Tensor) -> bool:
    """Whether autograd cannot rebase this view after a write.

    Made by a multi-output op, a custom Function or under no_grad: autograd cannot rebase it.
    """
    return tensor._base is not None and _C._autograd._get_creation_meta(tensor) != _DEFAULT_VIEW


def mutated_arguments(func: Any) -> list[tuple[int, str]]:
    """Position and name of each argument that an op in `torch.ops` declares it writes."""
    if isinstance(func, torch._ops.OpOverloadPacket):  # any of its overloads may run
        first, *others = (mutated_arguments(getattr(func, name)) for name in func.overloads())
        return [argument for argument in first if all(argument in other for other in others)]
    arguments = func._schema.arguments if isinstance(func, torch._ops.OpOverload) else ()
    return [(i, a.name) for i, a in enumerate(arguments) if a.alias_info and a.alias_info.is_write]


def has_hooks(leaf: Tensor) -> bool:
    return bool(leaf._backward_hooks)


def counts_beyond_own(tensor: Tensor, counts: tuple[int, ...]) -> tuple[int, int, int]:
    """A tensor's `Counts`, less those that torch itself has.

    While anything in C++ holds a tensor, as a node or a view does, that holds its Python object.
    """
    of_tensor, of_base, users = counts
    return (
        of_tensor - (_C.TensorBase._use_count(tensor) > 1),
        of_base,
        users - 2 - (tensor._base is not None),
    )


def is_only_in_optimizer(optimizer: Any, parameters: list[Tensor], index: int) -> bool:
    """Whether nothing but its group's list and the optimizer's state refers to a parameter."""
    alone = [object()]
    others = sys.getrefcount(parameters[index]) - sys.getrefcount(alone[0])
    return others == (parameters[index] in optimizer.state)


def is_recomputed_by_hook(module: torch.nn.Module, name: str) -> bool:
    """Whether a hook works this attribute out anew.

    Pruning and the older `weight_norm` and `spectral_norm` set it before each forward.
    """
    return any(
        type(hook).__module__.startswith("torch.nn.utils.")
        and name in (vars(hook).get("name"), vars(hook).get("_tensor_name"))
        for hook in module._forward_pre_hooks.values()
    )


def stored_behind_hook(module: torch.nn.Module, name: str) -> str | None:
    """The parameter that such an attribute is computed from, if there is just one."""
    return f"{name}_orig" if f"{name}_orig" in module._parameters else None


def is_state_dict(value: object) -> bool:
    """Whether `Module.state_dict` made it, which leaves its version numbers on the dict."""
    return type(value) is OrderedDict and "_metadata" in vars(value)
