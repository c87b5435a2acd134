"""Copies of saved values, made only where a write could go unnoticed, under one budget."""

from __future__ import annotations

import weakref
from collections.abc import Callable

import torch
from torch import Tensor

from .memory import Memory
from .saves import Save
from .torch_private import base_of, unobserved

# Comparing is paid for in bytes, so that its cost stays bounded and runs stay reproducible.
CREDIT_PER_STATEMENT = 64 << 10
COST_PER_TENSOR = 32 << 10
OVERDRAFT = 32 << 20  # for a statement that assigns into something while torch sees no write
LARGE_LOADED_PARAMETER = 256 << 10


class Copy:
    """Counts itself against the budget for as long as it lives, whichever cell made it."""

    __slots__ = ("size", "values")
    total_bytes = 0

    def __init__(self, values: Tensor) -> None:
        self.values = values
        self.size = values.nbytes
        Copy.total_bytes += self.size

    def __del__(self) -> None:
        type(self).total_bytes -= self.size


def current_values(save: Save) -> Tensor | None:
    return save.memory.tensor_at(save.region, save.dtype)


def has_changed(save: Save) -> bool:
    if save.old is None:
        return False
    with unobserved():
        old, now = save.old.values, current_values(save)
        if now is None:
            return False
        if (old.shape, old.dtype, old.device) != (now.shape, now.dtype, now.device):
            return True
        return not torch.equal(old, now) and bool(((old != now) & (old == old)).any())


# Saved tensors that NumPy or a raw pointer can reach. A graph outlives a cell, so this does too.
_polled: list[weakref.ref[Save]] = []


class Copies:
    def __init__(self, budget_mb: float, note_gap: Callable[[str], None]) -> None:
        self._budget_mb = budget_mb
        self._note_gap = note_gap
        self._credit = OVERDRAFT
        self._cost = 0
        self._skipped = False
        self.polled = _polled
        self.on_copy: Callable[[Save], None] | None = None

    def copy(self, save: Save) -> bool:
        if save.old is not None:
            return True
        with unobserved():
            values = current_values(save)
            if values is None or values.is_meta or save.is_ignored:
                return False
            if Copy.total_bytes + values.nbytes > self._budget_mb * 2**20:
                self._note_gap(
                    f"The {self._budget_mb:g} MB budget for copies ran out, so some saved tensors "
                    "were not checked for silent changes. Raise copy_budget_mb to check them."
                )
                return False
            save.old = Copy(values.clone())
        if self.on_copy:
            self.on_copy(save)
        return True

    def expose(self, memory: Memory) -> None:
        memory.exposed = True
        for save in memory.live_saves():
            if save.memory is memory and not save.is_stale:
                self._poll(save)

    def poll_from_now(self, save: Save, tensor: Tensor) -> None:
        base = base_of(tensor)
        is_loaded_parameter = not save.memory.exposed and isinstance(base, torch.nn.Parameter)
        if is_loaded_parameter and base.nbytes > LARGE_LOADED_PARAMETER:
            self._note_gap(
                "Large parameters that were loaded from a file or from NumPy were not compared "
                "for writes made outside torch."
            )
        else:
            self._poll(save)

    def _poll(self, save: Save) -> None:
        # A device's tensors are compared once, in backward, since comparing synchronises.
        if not save.is_polled and self.copy(save) and save.old and save.old.values.is_cpu:
            save.is_polled = True
            self.polled.append(weakref.ref(save))
            self._cost += save.old.size + COST_PER_TENSOR

    def changed(self, likely: bool = False, forced: bool = False) -> tuple[list[Save], bool]:
        """The saves that changed since the last look, and whether that look was one line ago."""
        self._credit = min(self._credit + CREDIT_PER_STATEMENT, OVERDRAFT)
        if not forced and self._credit + (OVERDRAFT if likely else 0) < self._cost:
            self._skipped = True
            return [], False
        saves = [save for ref in self.polled if (save := ref()) and save.listening and save.old]
        changed = [save for save in saves if not save.unnoticed and has_changed(save)]
        self.polled[:] = [weakref.ref(save) for save in saves]
        self._cost = sum(save.old.size + COST_PER_TENSOR for save in saves if save.old)
        self._credit -= 0 if forced else self._cost
        exact, self._skipped = not self._skipped, False
        return changed, exact
