"""The run that the user meant: every saved tensor keeps its value, and refused writes go through.

It patches torch for good, so it is only ever used in a trial's own process.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ..model import Kind
from .memory import memory_of, overlaps_itself
from .ops import Args, Kwargs, tensors_in
from .refusals import refusal_kind
from .rehearsal import substitute
from .torch_private import CustomNode, hidden_from_modes, is_protected_view, unprotect_view


class _Lenient(TorchFunctionMode):
    def __init__(self, copy_expansions: bool) -> None:
        super().__init__()
        self._copy_expansions = copy_expansions

    def __torch_function__(
        self, func: Any, types: Any, args: Args = (), kwargs: Kwargs | None = None
    ) -> Any:
        kwargs = kwargs or {}
        inputs = tensors_in((*args, *kwargs.values()))
        for tensor in inputs:
            if is_protected_view(tensor):
                unprotect_view(tensor)
        try:
            result = func(*args, **kwargs)
        except RuntimeError as error:
            kind = refusal_kind(error)
            if kind is None:
                raise
            if kind is Kind.INFERENCE_WRITE:  # refused only once the values are written
                return inputs[0]
            copies = {id(tensor): tensor.clone() for tensor in inputs[1:]}
            with torch.no_grad() if kind is Kind.LEAF_WRITE else contextlib.nullcontext():
                return func(*substitute(args, copies), **substitute(kwargs, copies))
        if type(result) in (tuple, list):
            return type(result)(self._writable(item, inputs) for item in result)
        return self._writable(result, ())

    def _writable(self, result: Any, sources: Sequence[Tensor]) -> Any:
        if type(result) is not Tensor or (memory := memory_of(result)) is None:
            return result
        if self._copy_expansions and overlaps_itself(result):
            return result.clone()
        source = next((tensor for tensor in sources if memory_of(tensor) is memory), None)
        if source is not None and torch.is_grad_enabled() and is_protected_view(result):
            # Autograd cannot rebase one output of several, so each part gets a node of its own.
            return source.as_strided(result.shape, result.stride(), result.storage_offset())
        return result


def _copy(tensor: Tensor) -> Tensor:
    with hidden_from_modes():
        return tensor.detach().clone()


def become_reference(copy_expansions: bool) -> None:
    hooks: Any = torch.autograd.graph.saved_tensors_hooks
    hooks(_copy, _copy).__enter__()
    # Checkpointing and offloading would put hooks of their own over ours.
    for hooks_class in (hooks, *hooks.__subclasses__()):
        hooks_class.__enter__ = hooks_class.__exit__ = lambda *_: None
    checkpoint: Any = torch.utils.checkpoint.CheckpointFunction
    checkpoint.apply = staticmethod(lambda function, _, *args: function(*args))

    def keep_a_copy(ctx: Any, name: str, value: Any) -> None:
        object.__setattr__(ctx, name, _copy(value) if isinstance(value, Tensor) else value)

    node_class: Any = CustomNode
    node_class.__setattr__ = keep_a_copy

    apply = torch.autograd.Function.__dict__["apply"]

    def apply_with_own_outputs(cls: Any, *args: Any, **kwargs: Any) -> Any:
        if not hasattr(cls.forward, "gives_own_outputs"):
            cls.forward = staticmethod(_with_own_outputs(cls.forward))
        return apply.__get__(None, cls)(*args, **kwargs)

    function_class: Any = torch.autograd.Function
    function_class.apply = classmethod(apply_with_own_outputs)
    _Lenient(copy_expansions).__enter__()


def _with_own_outputs(forward: Any) -> Any:
    """Rebasing a custom Function's view would skip its backward, so it gets its own memory."""

    @functools.wraps(forward)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        result = forward(*args, **kwargs)
        has_ctx = bool(args) and isinstance(args[0], CustomNode)
        with hidden_from_modes():
            dirty = {id(tensor) for tensor in has_ctx and args[0].dirty_tensors or ()}
            inputs = {id(tensor) for tensor in tensors_in(args)}
            views = [t for t in tensors_in((result,)) if t._base is not None or id(t) in inputs]
            return substitute(result, {id(t): t.clone() for t in views if id(t) not in dirty})

    wrapper.gives_own_outputs = True  # type: ignore[attr-defined]
    return wrapper
