"""Finds the names that came to share a memory while nobody watched, as in an earlier cell.

It walks all variables once, just before the run's first write.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any, NamedTuple

from torch import Tensor
from torch.nn import Parameter

from ...compat.storages import tensor_under
from ...model import Region
from ..program.frames import Namespace
from ..program.paths import CONTAINERS, Path, ValueKind, module_attributes, resolve, value_kind
from ..program.walk import walk
from ..state.calls import Call, Target
from ..state.memory import HolderKey, Keeper, Memory, memory_of, region_of
from ..state.names import is_users_name
from ..state.run import Run


class _Held(NamedTuple):
    """One way from a variable to a tensor."""

    namespace: Namespace
    path: Path
    root: Any
    tensor: Tensor


class _Way(NamedTuple):
    """The same, as far as the outermost container, which is what the user would call the copy."""

    held: _Held
    path: Path
    owner: ValueKind | None  # a module or an optimizer, if the tensor is its own state


class EarlierKeepers:
    def __init__(self, run: Run) -> None:
        self._run = run
        run.events.before_write.add(self._survey)

    def _survey(self, call: Call, target: Target) -> None:
        self._run.events.before_write.discard(self._survey)
        by_memory: dict[Memory, list[_Held]] = {}
        for held in self._tensors():
            if (memory := memory_of(held.tensor)) is not None:
                by_memory.setdefault(memory, []).append(held)
                memory.is_weight |= type(held.tensor) is Parameter
        for memory, found in by_memory.items():
            if len(found) > 1:
                by_region: dict[Region, dict[HolderKey, _Way]] = {}
                for held in found:
                    holder, way = _way(held)
                    by_region.setdefault(region_of(held.tensor), {}).setdefault(holder, way)
                for ways in by_region.values():
                    _keep_all(memory, ways)

    def _tensors(self) -> Iterator[_Held]:
        """Each way to a tensor, except by the variable of a running loop, which only borrows it."""
        for namespace, frame in self._run.names.scopes().items():
            if frame is not None and frame.depth:  # a call that was watched from its start
                continue
            for name, root in list(namespace.variables().items()):
                if not is_users_name(name):
                    continue
                is_borrowed = frame is not None and isinstance(frame.binder_of(name), ast.For)
                for path, value, kind in walk(root, Path(name, ())):
                    if kind is ValueKind.OPTIMIZER:
                        self._run.events.optimizer_met.emit(value)
                    tensor = value if kind is ValueKind.TENSOR else tensor_under(value)
                    if tensor is not None and not (is_borrowed and value is root):
                        yield _Held(namespace, path, root, tensor)


def _way(held: _Held) -> tuple[HolderKey, _Way]:
    path, owners = held.path, resolve(held.root, held.path).owners
    kinds = [value_kind(owner) for owner in owners]
    length = next((n for n, kind in enumerate(kinds) if kind in CONTAINERS), len(kinds))
    owner = None
    if ValueKind.OPTIMIZER in kinds:
        owner = ValueKind.OPTIMIZER
    elif kinds[-1:] == [ValueKind.MODULE]:
        owner = None if path.links[-1][1] in module_attributes(owners[-1]) else ValueKind.MODULE
    if owner is not None:
        length = len(kinds)
    holder = held.namespace.token, path.root
    if length:
        holder = id(owners[length - 1]), path.links[length - 1][1]
    return holder, _Way(held, Path(path.root, path.links[:length]), owner)


def _keep_all(memory: Memory, ways: dict[HolderKey, _Way]) -> None:
    """Note the holders of one region, if there are several."""
    owned = {id(way.held.tensor): way.owner for way in ways.values() if way.owner}
    if len(ways) < 2:
        return
    for holder, (held, path, owner) in ways.items():
        if holder in (memory.keepers or ()) or owner is ValueKind.OPTIMIZER:
            continue
        if owner is ValueKind.MODULE and len(owned) == 1:
            continue  # the source, or a tied weight
        owner_of_object = owned.get(id(held.tensor))
        is_apart = owner is not None or (bool(owned) and owner_of_object is None)
        is_state_dict = owner_of_object is ValueKind.OPTIMIZER and path != held.path
        keeper = Keeper(
            path,
            None,
            object_id=id(held.tensor) if is_apart else 0,
            is_snapshot=owner is None and (is_apart or is_state_dict),
            scope=None if path.links or held.namespace.is_global else held.namespace,
        )
        memory.keep(holder, keeper)
