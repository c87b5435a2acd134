"""A tensor that a call writes, and what can be said of the write from the call alone."""

from __future__ import annotations

import sys
from types import FrameType
from typing import TYPE_CHECKING, Any

from torch import Tensor

from ..evidence import Write
from ..model import GraphNode, Region, TensorState
from .memory import Memory, region_of
from .names import Named
from .saves import LiveNode, Save
from .torch_private import base_of, unobserved
from .tracer import Tracer

if TYPE_CHECKING:
    from .calls import Call

_OPERATORS = {"add_": "+=", "sub_": "-=", "mul_": "*=", "div_": "/=", "pow_": "**="}
SPELLINGS = {"__setitem__": "[...] =", "data=": ".data ="}
_WRAPPERS = ("wrapper", "inner", "decorate_context", "handle_torch_function")


class Target:
    """One tensor that a call writes."""

    node: LiveNode | None = None  # set if autograd recorded the write
    shown: GraphNode | None = None
    before: TensorState | None = None
    names: list[Named] | None = None
    name: str | None = None
    evidence: Write | None = None
    is_scratch = False

    def __init__(self, tensor: Tensor, memory: Memory | None, version: int | None) -> None:
        self.tensor = tensor
        self.memory = memory
        self.version = version
        self.saves: list[Save] = []


def is_trainable_leaf(tensor: Tensor) -> bool:
    base = base_of(tensor)
    return base.requires_grad and base.grad_fn is None


def written_region(call: Call, tensor: Tensor) -> Region:
    """Exact for plain indexes and slices. A mask or index tensor counts as the whole target."""
    if call.op.name == "__setitem__":
        index = call.args[1]
        parts = index if type(index) is tuple else (index,)
        if all(_is_basic_index(part) for part in parts):
            try:
                with unobserved():
                    return region_of(tensor.detach()[index])
            except (IndexError, ValueError):  # the write is about to raise the same
                pass
    return region_of(tensor)


def _is_basic_index(part: Any) -> bool:
    if type(part) is slice:
        return all(type(end) is int or end is None for end in (part.start, part.stop, part.step))
    return type(part) is int or part is None or part is Ellipsis


def has_own_counter(tensor: Tensor, memory: Memory) -> bool:
    alias = memory.alias_of(tensor)
    links = alias.lineage() if alias else ()
    return any(link.op == "data" or link.op.startswith("unsafe_") for link in links)


def runs_in_place_module(call: Call) -> bool:
    modules = call.spot[0].site.modules
    return bool(modules) and modules[-1].inplace


def spelling(call: Call) -> str:
    name, site = call.op.name, call.spot[0].site
    operator = _OPERATORS.get(name)
    if operator and call.from_user and operator in site.location.source:
        return operator
    return SPELLINGS.get(name) or (f"{name}(out=)" if "out" in call.kwargs else name)


def library_helper(tracer: Tracer) -> str | None:
    """The library function that the user's innermost line is calling."""
    user_frame = tracer.stack[-1].frame
    modules = tracer.spot()[0].site.modules
    if modules and modules[-1].is_optimizer:
        return "step"
    frame: FrameType | None = sys._getframe(1)
    name = None
    while frame is not None and frame is not user_frame:
        called = frame.f_code.co_name
        if not called.startswith(("_", "<")) and called not in _WRAPPERS:
            name = called if frame.f_globals.get("__package__") != __package__ else name
        frame = frame.f_back
    return name
