"""What a failed run has left in an older tensor, and how a trial is given the same."""

from __future__ import annotations

import io
import math
import pickle
import sys
from collections.abc import Iterable, Mapping
from enum import Enum, auto
from typing import Any, NamedTuple

import torch

from .variables import is_array, values_under


class Left(Enum):
    """The kinds of leftover."""

    GRADIENT = auto()  # in a leaf's `.grad`
    VALUES = auto()  # other ones than before
    GRAPH = auto()  # a tensor that had no history has that of the failed run
    WRITTEN_HISTORY = auto()  # a tensor that an earlier cell computed was written in place
    NO_LEAF = auto()  # a name has moved from a trained leaf to a tensor that gets no gradient
    OLD_LEAF = auto()  # an optimizer holds the leaf that a name has moved from


class Route(NamedTuple):
    """One way to a tensor: a variable, and the whole name, such as `net` and `net.weight`."""

    root: str
    name: str


class Leftover(NamedTuple):
    kind: Left
    routes: tuple[Route, ...]  # the best first. A spawned trial may have only some of them
    is_same_tensor: bool = True  # as before the run, so that its old values can be copied in
    values: bytes | None = None  # the present ones, pickled. None if they are too large

    @property
    def name(self) -> str:
        name = self.routes[0].name
        return f"{name}.grad" if self.kind is Left.GRADIENT else name

    @property
    def root(self) -> str:
        return self.routes[0].root


def pickled_values(value: Any) -> bytes:
    return pickle.dumps(value.copy() if is_array(value) else value.detach().to("cpu", copy=True))


def as_file(value: Any) -> bytes:
    """What `torch.save` writes for a tensor, or `numpy.save` for an array."""
    file = io.BytesIO()
    if is_array(value):
        sys.modules["numpy"].save(file, value)
    else:
        torch.save(value.clone(), file)
    return file.getvalue()


def has_zero_grad(value: object) -> bool:
    """Whether it is a module or an optimizer."""
    return issubclass(type(value), torch.nn.Module | torch.optim.Optimizer)


def tensors_of(leftovers: Iterable[Leftover], variables: Mapping[str, Any]) -> list[Any]:
    """The tensor or array of each leftover among some variables, or None where they lack it."""
    under: dict[str, dict[str, Any]] = {}

    def at(route: Route) -> Any:
        if route.root not in under:
            under[route.root] = dict(values_under(route.root, variables.get(route.root)))
        return under[route.root].get(route.name)

    found = ((at(route) for route in leftover.routes) for leftover in leftovers)
    return [next((value for value in values if value is not None), None) for values in found]


def plant(leftovers: list[Leftover], variables: Mapping[str, Any]) -> None:
    """Leave in a trial's tensors what the failed run has left in the user's."""
    for leftover, target in zip(leftovers, tensors_of(leftovers, variables), strict=True):
        if target is None:
            continue
        if leftover.kind is Left.GRADIENT:
            target.grad = torch.full_like(target, math.nan)  # which shows wherever it is used
        elif leftover.kind is Left.GRAPH:
            spent = torch.zeros((), device=target.device, requires_grad=True).sin()
            spent.backward()
            target.add_(spent)
        elif leftover.values is not None:
            _set_values(target, pickle.loads(leftover.values))


def _set_values(target: Any, values: Any) -> None:
    if is_array(target):
        target[...] = values
    elif (target.shape, target.dtype) == (values.shape, values.dtype):
        target.data.copy_(values)
    else:
        target.data = values.to(target.device)
