"""Two optimizers that update one memory, each as its own.

second.load_state_dict(first.state_dict())
first.step()
second.step()
"""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from ...facts import Write
from ...model import Region
from ...record.program.paths import ValueKind, attributes_of, value_kind
from ...record.program.position import Position
from ...record.state.memory import Memory, memory_of, region_of
from ...record.state.ops import tensors_in
from ...record.state.run import Run
from ...record.state.slots import Slot
from ...rewrites.own_copy import Form
from ..rule import Rule
from .shared_state import SharedState, sharing_lines


@dataclass(slots=True, eq=False)
class _Claim:
    """One optimizer's hold on a memory."""

    optimizer: weakref.ref[Any]
    slot: int  # the id of its parameter, or of its dict of state. Two with one slot mean to share
    region: Region
    is_parameter: bool
    loaded: Position | None = None
    spoilt_by: tuple[_Claim, Position] | None = None  # another's step, since its own last one


_CLAIMS: Slot[list[_Claim]] = Slot()


class SharedOptimizerStateRule(Rule):
    """Looks at an optimizer's tensors whenever it steps after another has."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._last: weakref.ref[Any] | None = None

    def optimizer_met(self, optimizer: Any) -> None:
        _claims_of(optimizer)

    def state_loaded(self, owner: Any, state: Any) -> None:
        if value_kind(owner) is ValueKind.OPTIMIZER:
            self._last = None
            for _, claim in _claims_of(owner):
                if not claim.is_parameter:
                    claim.loaded, claim.spoilt_by = self.run.frame.position(), None

    def state_taken(self, optimizer: Any) -> None:
        for memory, own in _claims_of(optimizer):
            if own.spoilt_by is not None and not own.is_parameter:
                self._report(memory, own, *own.spoilt_by, self.run.frame.position())
                return

    def optimizer_stepped(self, optimizer: Any) -> None:
        if self._last is not None and self._last() is optimizer:
            return
        self._last, position = weakref.ref(optimizer), self.run.frame.position()
        has_reported = False
        for memory, own in _claims_of(optimizer, only_stepped=True):
            if own.spoilt_by is not None and not has_reported:
                self._report(memory, own, *own.spoilt_by, position)
                has_reported = True
            own.spoilt_by = None
            for other in _CLAIMS.get(memory) or ():
                if other is not own and other.slot != own.slot and other.region == own.region:
                    if other.optimizer() is not optimizer:
                        other.spoilt_by = other.spoilt_by or (own, position)

    def _report(
        self, memory: Memory, own: _Claim, other: _Claim, written: Position, read: Position
    ) -> None:
        loads = [claim.loaded for claim in (own, other) if claim.loaded is not None]
        key = SharedState, tuple(sorted(load.site.location.lineno for load in loads))[-1:]
        if self.run.count_again(key):
            return
        self.run.names.scan_open_frames(again=True)
        name, other_name = self._name(own, _stepper(read)), self._name(other, _stepper(written))
        lines = tuple((load.place(), "") for load in sorted(loads, key=lambda load: load.clock))
        if own.is_parameter:
            lines = sharing_lines(memory, [(own.slot, "data"), (other.slot, "data")])
        evidence = SharedState(
            Write(written.place(), "step", other_name),
            name,
            lines[-1][0] if lines else None,
            "load_state_dict" if loads else None,
            other_name,
            lines,
            are_optimizers=True,
            read=read.place(),
            form=Form.TENSOR if own.is_parameter else Form.NESTED,
        )
        self.run.add(key, evidence)

    def _name(self, claim: _Claim, otherwise: str) -> str:
        optimizer = claim.optimizer()
        name = optimizer is not None and self.run.names.name_of_object(optimizer)
        return str(name[1]) if name else otherwise


def _stepper(position: Position) -> str:
    """What a line calls the optimizer that it steps."""
    steps = (path for path in position.site.statement.methods if path.links[-1][1] == "step")
    return next((str(path._replace(links=path.links[:-1])) for path in steps), "Optimizer")


def _claims_of(optimizer: Any, only_stepped: bool = False) -> list[tuple[Memory, _Claim]]:
    """An optimizer's claim on each memory that it updates, made now if it has none."""
    found = []
    for slot, tensor in _updated_by(optimizer, only_stepped):
        if (memory := memory_of(tensor)) is None:
            continue
        claims = _CLAIMS.get(memory) or []
        own = next((c for c in claims if c.slot == slot and c.optimizer() is optimizer), None)
        if own is None:
            own = _Claim(weakref.ref(optimizer), slot, region_of(tensor), slot == id(tensor))
            _CLAIMS.set(memory, [*(c for c in claims if c.optimizer() is not None), own])
        found.append((memory, own))
    return found


def _updated_by(optimizer: Any, only_stepped: bool) -> Iterator[tuple[int, Tensor]]:
    """Its parameters and their state, each with its `_Claim.slot`."""
    own = attributes_of(optimizer)
    states = own.get("state")
    for group in own.get("param_groups", ()) if isinstance(states, dict) else ():
        for parameter in group["params"]:
            if only_stepped and parameter.is_leaf and parameter.grad is None:
                continue
            yield id(parameter), parameter
            if isinstance(state := dict.get(states, parameter), dict):  # type: ignore[arg-type]
                yield from ((id(state), t) for t in tensors_in(dict.values(state)))
