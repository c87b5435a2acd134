"""Which leaves the backward passes of a trial reach, by the names that they have there."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor
from torch.nn import Parameter

from ..record.program.paths import is_tensor
from ..record.state.memory import Memory, memory_of
from .variables import users_names, values_under

FIRST_PASSES = 4  # after these, only a parameter that is new has the variables walked again


@dataclass(slots=True)
class Training:
    """The names of a run's leaves that require grad, and of those that have had a gradient."""

    leaves: set[str] = field(default_factory=set)
    trained: set[str] = field(default_factory=set)

    def starves(self, other: Training) -> list[str]:
        """The leaves that get a gradient in `other`, and none here."""
        return sorted((self.leaves - self.trained) & other.trained)


class LeafNames:
    """Fills in a `Training` as the backward passes come."""

    def __init__(self, training: Training, variables: Callable[[], Mapping[str, Any]]) -> None:
        self._training = training
        self._variables = variables
        self._reached: set[Memory | None] = set()
        self._passes = 0
        self.frozen_elements = 0  # of the parameters in reach that require no grad

    def note(self, leaves: list[Tensor]) -> None:
        """Take in the leaves that one backward gives a gradient."""
        fresh = [leaf for leaf in leaves if memory_of(leaf) not in self._reached]
        self._reached.update(map(memory_of, fresh))
        self._passes += 1
        if self._passes <= FIRST_PASSES or any(isinstance(leaf, Parameter) for leaf in fresh):
            for memory, name in self._names().items():
                self._training.leaves.add(name)
                if memory in self._reached:
                    self._training.trained.add(name)

    def _names(self) -> dict[Memory, str]:
        """The best name of each leaf: its place in a model, before that in an optimizer."""
        variables = self._variables()
        names: dict[Memory, list[str]] = {}
        frozen: dict[int, int] = {}
        for root in users_names(variables):
            for name, value in values_under(root, variables[root]):
                is_leaf = is_tensor(value) and value._base is None and value.is_leaf
                if is_leaf and value.requires_grad and (memory := memory_of(value)):
                    names.setdefault(memory, []).append(name)
                elif type(value) is Parameter and not value.requires_grad:
                    frozen[id(value)] = value.numel()
        self.frozen_elements = sum(frozen.values())
        return {
            memory: min(
                found, key=lambda name: (".param_groups" in name, "." not in name, len(name))
            )
            for memory, found in names.items()
        }
