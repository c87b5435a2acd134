"""What pickle leaves out of tensors and of torch's own state, for a spawned worker."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable
from typing import Any

import cloudpickle
import torch
from torch import Tensor

_TENSOR_HOOKS = {
    "_backward_hooks": Tensor.register_hook,
    "_post_accumulate_grad_hooks": Tensor.register_post_accumulate_grad_hook,
}


def share_globals(pickler: cloudpickle.Pickler, namespace: dict[str, Any], stand_in: Any) -> None:
    """Make the pickled functions of a namespace share one set of globals.

    Left alone, cloudpickle gives functions a copy of their globals that no cell can see.
    """
    pickler.globals_ref[id(namespace)] = stand_in


def storage_identity(storage: torch.UntypedStorage) -> int:
    return storage._cdata


def reduce_typed_storage(storage: Any) -> tuple[Any, ...]:
    return _typed_storage, (storage._untyped_storage, storage.dtype)


def _typed_storage(storage: torch.UntypedStorage, dtype: torch.dtype) -> Any:
    return torch.TypedStorage(wrap_storage=storage, dtype=dtype, _internal=True)


def has_history(tensor: Tensor) -> bool:
    """Whether autograd has recorded how a tensor was made.

    A view is not asked for its node: that could build one, or raise.
    """
    base = tensor._base
    return tensor.grad_fn is not None if base is None else base.requires_grad


def reduce_tensor(tensor: Tensor) -> tuple[Any, ...]:
    """How to pickle a tensor whole.

    Torch's own reduction drops `.grad`, hooks, view relations and inference mode.
    """
    base = tensor._base
    if type(tensor) is Tensor and base is not None and base.dtype == tensor.dtype:
        layout = tensor.shape, tensor.stride(), tensor.storage_offset()
        made: Any = _view, (base, layout, tensor.requires_grad)
    else:
        with warnings.catch_warnings(action="ignore"):  # that hooks are not saved
            made = tensor.__reduce_ex__(4)
    hooks = {name: list((getattr(tensor, name) or {}).values()) for name in _TENSOR_HOOKS}
    state = tensor.grad, hooks
    return _tensor, (tensor.is_inference(), *made), state, None, None, _restore


def _view(base: Tensor, layout: Any, requires_grad: bool) -> Tensor:
    return base.as_strided(*layout).requires_grad_(requires_grad)


def _tensor(is_inference: bool, rebuild: Callable[..., Tensor], args: tuple[Any, ...]) -> Tensor:
    with torch.inference_mode(is_inference):
        return rebuild(*args)


def _restore(tensor: Tensor, state: Any) -> None:
    grad, hooks = state
    if grad is not None:
        tensor.grad = grad
    for name, register in _TENSOR_HOOKS.items():
        for hook in hooks[name]:
            register(tensor, hook)


def slow_imports(modules: set[str], words: set[str]) -> list[str]:
    """What torch will import on first use, given the modules that are carried and a cell's words.

    An optimizer's first call imports the compiler, which takes several times as long while watched.
    """
    has_optimizer = any(str(name).startswith("torch.optim") for name in modules)
    is_needed = has_optimizer or not words.isdisjoint(("optim", "compile"))
    return ["torch._dynamo"] if is_needed and "torch._dynamo" in sys.modules else []


def global_hooks() -> dict[str, dict[Any, Any]]:
    """The live tables of hooks on all modules and on all optimizers."""
    homes = torch.nn.modules.module, __import__("torch.optim.optimizer", fromlist=["Optimizer"])
    return {
        name: table
        for home in homes
        for name, table in vars(home).items()
        if name.startswith("_global_") and isinstance(table, dict)
    }
