"""Learns what an in-place op saves by running it once on zeros, which reads no device.

An in-place op on a view leaves `CopySlices`, which hides the real node and what it saved. Advice
needs the same answer for an in-place form that never ran.
"""

from __future__ import annotations

import warnings
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...compat.modes import unobserved, without_saved_tensor_hooks
from ...compat.nodes import raw_saved
from .ops import Args, Kwargs, substitute, tensors_in


class DryRun(NamedTuple):
    saves: tuple[tuple[str, int], ...]  # slot, and position among the call's tensors
    copies_input: bool

    @property
    def saves_result(self) -> bool:
        return any(slot == "result" for slot, _ in self.saves)


_known: dict[Any, DryRun | None] = {}


def dry_run(func: Any, args: Args, kwargs: Kwargs, needs_grad: tuple[bool, ...]) -> DryRun | None:
    """What an in-place call saves.

    `needs_grad` is of each tensor argument before the call. None if the op refuses to run.
    """
    tensors = tensors_in((*args, *kwargs.values()))
    if func is Tensor.__setitem__:
        indexes = {id(index) for index in tensors_in(args[1:2])}
        saved = [i for i, t in enumerate(tensors) if id(t) in indexes and _is_advanced_index(t)]
        return DryRun(tuple(("indices", position) for position in saved), False)
    options = tuple((k, v) for k, v in kwargs.items() if type(v) in (str, bool))
    key = func, needs_grad, options, tuple(t is tensors[0] for t in tensors)
    if _known.get(key) is None:
        _known[key] = _run(func, args, kwargs, tensors, needs_grad)
    return _known[key]


def _is_advanced_index(index: Tensor) -> bool:
    return index.dim() > 0 or index.dtype == torch.bool


def _zeros_like(tensor: Tensor, needs_grad: bool) -> Tensor:
    """Zeros that can be written. `requires_grad_()` would raise under a `torch.func` transform."""
    zero = torch.zeros((), dtype=tensor.dtype, device="cpu", requires_grad=needs_grad)
    return zero.expand(tensor.shape).clone()


def _run(
    func: Any, args: Args, kwargs: Kwargs, tensors: list[Tensor], needs_grad: tuple[bool, ...]
) -> DryRun | None:
    kwargs = {key: value for key, value in kwargs.items() if key != "generator"}
    with (
        unobserved(),
        without_saved_tensor_hooks(),
        torch.random.fork_rng(devices=[]),
        torch.enable_grad(),
        warnings.catch_warnings(action="ignore"),
    ):
        try:
            copies = {
                id(tensor): _zeros_like(tensor, needed)
                for tensor, needed in zip(tensors, needs_grad, strict=True)
            }
            target = copies[id(tensors[0])]
            first_node = target.grad_fn
            func(*substitute(args, copies), **substitute(kwargs, copies))
        except (RuntimeError, TypeError, IndexError):
            return None
        positions = {id(copies[id(t)].untyped_storage()): i for i, t in enumerate(tensors)}
        saves, copies_input = [], False
        if target.grad_fn is not first_node:
            for slot, raw in raw_saved(target.grad_fn):
                if (saved := raw.data) is None:
                    continue
                position = positions.get(id(saved.untyped_storage()))
                if position is not None:
                    saves.append((slot, position))
                elif slot == "self":
                    copies_input = True
        return DryRun(tuple(saves), copies_input)
