"""The record of one assignment that took a name away from trainable tensors."""

from __future__ import annotations

import ast
import dataclasses
from typing import Any

from torch import Tensor
from torch.nn import Parameter

from ...facts import Write
from ...model import TensorState
from ...record.program.paths import Path
from ...record.program.position import Position
from ...record.state.memory import Memory, memory_of
from .evidence import ReboundParameter
from .symptom import Symptom

Identity = tuple[int, Memory | None]  # two Parameters can share memory, and an id is reused


def identity(tensor: Tensor) -> Identity:
    return id(tensor), memory_of(tensor)


def is_trainable(tensor: Tensor) -> bool:
    """Whether backward fills its `.grad`."""
    base = tensor._base
    if base is not None and base.requires_grad:  # asking a view for its history has side effects
        return tensor.retains_grad
    return tensor.requires_grad and (tensor.is_leaf or tensor.retains_grad)


def is_weight(tensor: Tensor) -> bool:
    """Whether it is a parameter, is trainable, or is on memory that has had a gradient."""
    if issubclass(type(tensor), Parameter) or is_trainable(tensor):
        return True
    return (memory := memory_of(tensor)) is not None and memory.got_gradient


@dataclasses.dataclass(eq=False, slots=True)
class Rebinding:
    """One run of a statement, after which a name leads to other tensors than before."""

    position: Position
    assignment: ast.stmt | None
    scope: int  # the token of the name's namespace
    path: Path
    old: dict[Identity, Path]
    new: dict[Identity, Path]
    states: tuple[TensorState, TensorState | None]  # of the first tensor that was replaced
    tensor_path: Path
    holders: tuple[str, ...]
    is_update: bool
    grad_enabled: bool

    def evidence(self, symptom: Symptom, **facts: Any) -> ReboundParameter:
        old, new = self.states
        write = Write(
            self.position.place_of(self.assignment),
            "=",
            str(self.path),
            before=old,
            grad_enabled=self.grad_enabled,
        )
        facts["tensor_name"] = str(self.tensor_path)
        return ReboundParameter(
            write, symptom, old, new, self.holders, is_update=self.is_update, **facts
        )
