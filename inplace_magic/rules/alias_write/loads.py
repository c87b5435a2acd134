"""Two parameters or buffers that are one tensor, and that `load_state_dict` gives different values."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ...compat.modes import unobserved
from ...facts import Write
from ...model import Region
from ...record.program.paths import ValueKind, is_tensor, value_at, value_kind
from ...record.program.walk import state_in, tensors_under
from ...record.state.memory import HolderKey, Memory, memory_of, region_of
from ...record.state.snapshots import may_wait_for_device
from ..rule import Rule
from .shared_state import SharedState, sharing_lines


class LoadedTwiceRule(Rule):
    def state_loaded(self, owner: Any, state: Any) -> None:
        if value_kind(owner) is not ValueKind.MODULE or not isinstance(state, dict):
            return
        places: dict[tuple[Memory, Region], list[tuple[str, HolderKey, Tensor]]] = {}
        for path, tensor in tensors_under(owner, parts=state_in):
            key = str(path).removeprefix(".")
            given = dict.get(state, key)
            if is_tensor(given) and (memory := memory_of(tensor)) and not tensor.is_meta:
                holder = id(value_at(owner, path.links[:-1])), path.links[-1][1]
                places.setdefault((memory, region_of(tensor)), []).append((key, holder, tensor))
        for (memory, _), entries in places.items():
            if len(entries) > 1 and may_wait_for_device():
                self._compare(memory, entries, state)

    def _compare(
        self, memory: Memory, entries: list[tuple[str, HolderKey, Tensor]], state: dict[str, Tensor]
    ) -> None:
        lost = [key for key, _, tensor in entries if not _holds(tensor, dict.get(state, key))]
        kept = [key for key, _, _ in entries if key not in lost]
        if lost and kept:
            position = self.run.frame.position()
            lines = sharing_lines(memory, [holder for _, holder, _ in entries])
            write = Write(position.place(), "copy_", kept[0])
            shared = lines[-1][0] if lines else None
            evidence = SharedState(write, lost[0], shared, None, kept[0], lines, is_loaded=True)
            evidence.is_weight = memory.is_weight or entries[0][2].requires_grad
            self.run.add((SharedState, position.site.location, lost[0]), evidence)


def _holds(tensor: Tensor, given: Any) -> bool:
    """Whether a tensor has the values that it was given, or those cannot be compared."""
    if memory_of(given) is None or given.shape != tensor.shape or given.is_meta:
        return True
    with unobserved():
        loaded = given.to(tensor.device, tensor.dtype)
        return bool(torch.logical_or(loaded == tensor, loaded != loaded).all())
