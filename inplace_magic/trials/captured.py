"""In the run as meant, a hook or a custom backward reads what it had within reach at the start."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from ..compat.modes import hidden_from_modes
from ..compat.nodes import CustomNode, backward_of
from ..compat.patches import patched
from ..record.capture.captured import is_users, tensors_within_reach, values_used_by
from ..record.state.ops import tensors_in

Kept = list[tuple[Tensor, Tensor]]  # each tensor, and a copy from when its reader was attached


class _OldValues:
    def __init__(self) -> None:
        self._moving: dict[int, Tensor] = {}  # state that backward's own code updates, by id

    def keep(self, values: Iterable[object]) -> Kept:
        with hidden_from_modes():
            found = {id(t): t for value in values for t in tensors_within_reach(value)}
            return [(tensor, tensor.detach().clone()) for tensor in found.values()]

    def call(self, kept: Kept, reader: Callable[..., Any], *args: Any) -> Any:
        """`reader(*args)`, while each tensor has its old values."""
        kept = [(tensor, old) for tensor, old in kept if id(tensor) not in self._moving]
        present = [(tensor, tensor.data, tensor._version) for tensor, _ in kept]
        for tensor, old in kept:
            tensor.data = old
        try:
            return reader(*args)
        finally:
            for tensor, data, version in present:
                if tensor._version != version:
                    self._moving[id(tensor)] = tensor
                    data.copy_(tensor.data)
                tensor.data = data


@contextlib.contextmanager
def keeping_captured() -> Iterator[None]:
    old_values = _OldValues()
    register_hook, run_backward = Tensor.register_hook, CustomNode.apply
    apply = torch.autograd.Function.__dict__["apply"]

    def register_keeping(tensor: Tensor, hook: Any) -> Any:
        if tensor.grad_fn is None or not is_users(hook):
            return register_hook(tensor, hook)
        kept = old_values.keep(values_used_by(hook))
        return register_hook(tensor, lambda gradient: old_values.call(kept, hook, gradient))

    def apply_keeping(cls: Any, *args: Any, **kwargs: Any) -> Any:
        result = apply.__get__(None, cls)(*args, **kwargs)
        node: Any = next((t.grad_fn for t in tensors_in((result,)) if t.grad_fn), None)
        if isinstance(node, CustomNode) and is_users(backward := backward_of(node)):
            values = *vars(node).values(), *values_used_by(backward)
            node.metadata[_OldValues] = old_values.keep(values)
        return result

    def run_keeping(node: Any, *gradients: Any) -> Any:
        return old_values.call(node.metadata.get(_OldValues, []), run_backward, node, *gradients)

    with (
        patched(Tensor, "register_hook", register_keeping),
        patched(torch.autograd.Function, "apply", classmethod(apply_keeping)),
        patched(CustomNode, "apply", run_keeping),
    ):
        yield
