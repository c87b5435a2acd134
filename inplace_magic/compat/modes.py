"""Torch's per-thread stacks of modes, transforms and hooks, and how to work unseen by them."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from operator import attrgetter
from types import CodeType
from typing import Any

import torch
from torch.nn.utils import parametrize
from torch.utils._python_dispatch import _disable_current_modes

_REQUIRED = (
    "_C._autograd.SavedTensor.data",
    "_C._autograd._get_creation_meta",
    "_C._autograd._top_saved_tensors_default_hooks",
    "_C._DisableTorchDispatch",
    "_C._DisableFuncTorch",
    "_C._EnableTorchFunction",
    "_C._dynamo.eval_frame.set_code_exec_strategy",
    "autograd._get_sequence_nr",
)
for _name in _REQUIRED:
    try:
        attrgetter(_name)(torch)
    except AttributeError:
        raise ImportError(
            f"inplace_magic needs torch.{_name}, which torch {torch.__version__} lacks. "
            "Install a tested release: pip install 'torch>=2.10,<2.15'"
        ) from None

_C: Any = torch._C
hidden_from_modes = _C.DisableTorchFunction
shown_to_modes = _C._EnableTorchFunction
mode_depth = _C._len_torch_function_stack
in_transform = _C._are_functorch_transforms_active
top_hooks = _C._autograd._top_saved_tensors_default_hooks  # given True: for saved tensors, if any
_dispatch_depth = _C._len_torch_dispatch_stack
_AS_IT_IS = contextlib.nullcontext()
DISPATCHER_CODE = torch.overrides.handle_torch_function.__code__


def is_intercepted() -> bool:
    """Whether a dispatch mode or a transform would see an op of ours."""
    return _dispatch_depth() or in_transform()


def remove_mode(mode: object) -> int | None:
    """Take `mode` off the function-mode stack wherever it stands, and give its position."""
    depth = mode_depth()
    if not depth:
        return None
    if depth == 1 and _C._get_function_stack_at(0) is mode:
        _C._pop_torch_function_stack()
        return 0
    stack = [_C._pop_torch_function_stack() for _ in range(depth)][::-1]
    for other in stack:
        if other is not mode:
            _C._push_on_torch_function_stack(other)
    return next((index for index, other in enumerate(stack) if other is mode), None)


def insert_mode(mode: object, position: int | None = None) -> None:
    lifted = []
    while position is not None and mode_depth() > position:
        lifted.append(_C._pop_torch_function_stack())
    _C._push_on_torch_function_stack(mode)
    while lifted:
        _C._push_on_torch_function_stack(lifted.pop())


def active_modes() -> list[object]:
    return [_C._get_function_stack_at(index) for index in range(mode_depth())]


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    """A block for our own tensor work: no gradient, no autocast, unseen by modes and transforms."""
    with (
        hidden_from_modes(),
        _C._DisableTorchDispatch(),
        _C._DisableFuncTorch(),
        _C._DisableAutocast(),
    ):
        was_enabled = torch.is_grad_enabled()  # `no_grad` would double the cost of all this
        try:
            _C._set_grad_enabled(False)
            yield
        finally:
            _C._set_grad_enabled(was_enabled)


def unobserved_in_hook() -> contextlib.AbstractContextManager[None]:
    """`unobserved` for a hook that is hidden from modes and reads only ordinary tensors.

    In most backward passes there is nothing else to switch off.
    """
    is_needed = torch.is_grad_enabled() or _C._is_any_autocast_enabled() or is_intercepted()
    return unobserved() if is_needed else _AS_IT_IS


@contextlib.contextmanager
def beside_backward() -> Iterator[None]:
    """A block for our own work on gradients: unseen by modes, but under backward's autocast and transforms."""
    was_enabled, was_caching = torch.is_grad_enabled(), torch.is_autocast_cache_enabled()
    with hidden_from_modes(), _disable_current_modes() if _dispatch_depth() else _AS_IT_IS:
        try:
            _C._set_grad_enabled(False)
            torch.set_autocast_cache_enabled(False)  # or it could keep a cast of our stand-in
            yield
        finally:
            _C._set_grad_enabled(was_enabled)
            torch.set_autocast_cache_enabled(was_caching)


class Intercepting:
    """While entered, hands each op to `handler`, which has to run it.

    A `TorchDispatchMode` would import dynamo, and set flags that other threads see.
    """

    def __init__(self, handler: Callable[[Any, Any, dict[str, Any]], Any]) -> None:
        self._handler = handler

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._handler(op, args, kwargs or {})

    def __enter__(self) -> None:
        _C._push_on_torch_dispatch_stack(self)

    def __exit__(self, *_: object) -> None:
        _C._pop_torch_dispatch_stack(None)


@contextlib.contextmanager
def without_saved_tensor_hooks() -> Iterator[None]:
    lifted = []
    while hooks := top_hooks(True):
        lifted.append(hooks)
        _C._autograd._pop_saved_tensors_default_hooks()
    try:
        yield
    finally:
        for hooks in reversed(lifted):
            _C._autograd._push_saved_tensors_default_hooks(*hooks)


def active_unpack_hook() -> Any:
    hooks = top_hooks(True)
    return hooks and hooks[1]


def is_torchs_own(hook: object) -> bool:
    return getattr(hook, "__module__", "").startswith("torch.")


def hide_from_compiler(code: CodeType) -> None:
    """Keep `torch.compile` from compiling this code, and whatever it calls."""
    frames = _C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(code, frames._FrameExecStrategy(skip, skip))


def allow_backward_threads(allowed: bool) -> bool:
    """Set whether this thread's backward may run on a device's thread. Gives the old setting."""
    before: bool = _C._is_multithreading_enabled()
    _C._set_multithreading_enabled(allowed)
    return before


def in_autocast_block() -> bool:
    """Whether any autocast block is open.

    Enabled or not: the casts of weights are kept until the outermost block ends.
    """
    torch.autocast_increment_nesting()
    return torch.autocast_decrement_nesting() > 0


def is_caching_weights() -> bool:
    """Whether autocast or `parametrize.cached()` may hold a copy of a weight."""
    return bool(parametrize._cache) or in_autocast_block()


def cached_parametrizations() -> dict[tuple[int, str], Any]:
    """What `parametrize.cached()` holds, by the module's id and the tensor's name."""
    return parametrize._cache
