"""What saved tensors held, kept only where a write could go unnoticed.

Copies share one budget. Past it a checksum is kept, so the budget limits how well a change is
measured, and never whether it is noticed.
"""

from __future__ import annotations

import ctypes
import math
import weakref

import torch
from torch import Tensor

from ...compat.modes import unobserved
from ...compat.tensors import base_of
from ...model import Region
from .checksums import are_equal, checksum
from .cross_cell import CrossCellState
from .events import Events
from .memory import Memory
from .saves import Copy, Save, live_saves

LARGE_LOADED_PARAMETER = 256 << 10
MAX_FINGERPRINT = 1 << 20  # a larger stretch of memory is compared by torch, with no second copy
_Bytes = ctypes.c_char * MAX_FINGERPRINT


def current_values(save: Save) -> Tensor | None:
    return save.memory.tensor_at(save.region, save.dtype)


def differs(old: Copy, now: Tensor) -> bool:
    """Whether `now` is not what was saved. Its expanded dimensions must count once."""
    if old.layout != (now.shape, now.dtype, now.device):
        return True
    if old.values is None:
        return not are_equal(old.checksum, checksum(now))
    values = old.values
    if torch.equal(values, now):
        return False
    return bool(((values != now) & ((values == values) | (now == now))).any())  # a NaN may stay one


def has_changed(save: Save) -> bool:
    """Whether its memory differs from its copy. See NOTE [Memory that can vanish]."""
    old, storage = save.old, save.memory.storage()
    if old is None or storage is None:
        return False
    stretch = _bytes_at(storage, *old.stretch) if old.stretch else None
    if stretch and old.fingerprint.startswith(stretch):
        return False
    with unobserved():
        now = current_values(save)
        if now is not None and differs(old, now):
            return True
    if stretch:  # only bytes between its elements have changed
        old.fingerprint = bytes(stretch)
    return False


def _bytes_at(storage: torch.UntypedStorage, start: int, end: int) -> memoryview | None:
    """A stretch of a CPU's memory, with no copy. None if the storage has shrunk."""
    if end > storage.nbytes():
        return None
    return memoryview(_Bytes.from_address(storage.data_ptr() + start))[: end - start]


def _take_fingerprint(save: Save, old: Copy, region: Region) -> None:
    """Keep the bytes of a save that has just been copied, unless they are many more than its own."""
    start, end = region.byte_range()
    storage, own = save.memory.storage(), math.prod(region.shape) * region.itemsize
    if storage is not None and 0 < end - start <= min(MAX_FINGERPRINT, 4 * own + 4096):
        if stretch := _bytes_at(storage, start, end):
            old.stretch, old.fingerprint = (start, end), bytes(stretch)


class Copies:
    def __init__(self, budget_mb: float, cross_cell: CrossCellState, events: Events) -> None:
        self._budget = budget_mb * 2**20
        self._copies = cross_cell.copies
        self._polled = cross_cell.polled
        self._events = events
        self._recount()

    def _recount(self) -> None:
        self._copies[:] = [entry for entry in self._copies if entry[0]() is not None]
        self._bytes = sum(size for _, size in self._copies)  # an upper bound from here on
        self._recount_at = 2 * len(self._copies) + 64

    def _has_room(self, size: int) -> bool:
        if self._bytes + size > self._budget or len(self._copies) > self._recount_at:
            self._recount()
        return self._bytes + size <= self._budget

    def copy(self, save: Save, with_values: bool = True) -> bool:
        """Remember what a save holds now. False if it has no values to remember."""
        if save.is_ignored:
            return False
        if save.old is not None and save.old.values is not None:
            return True
        with unobserved():
            now = current_values(save)
            if now is None or now.is_meta:
                return save.old is not None
            with_values = with_values and self._has_room(now.nbytes)
            if save.old is None:
                save.old = Copy(now, save.shape)
                if not with_values:
                    save.old.checksum = checksum(now)
            elif not (with_values and _is_as_it_was(save, save.old, now)):
                return True  # the checksum is all that there will be
            if with_values:
                save.old.values = now.clone()
                self._copies.append((weakref.ref(save.old), now.nbytes))
                self._bytes += now.nbytes
        self._events.save_copied.emit(save)
        return True

    def expose(self, memory: Memory) -> None:
        """Guard the saves on a memory that code outside torch has just been given."""
        if memory.exposed:  # each save has been guarded as it was made
            return
        memory.exposed = True
        for save in live_saves(memory):
            if save.memory is memory and not save.is_stale:
                self.guard(save, None, is_being_read=False)

    def guard(self, save: Save, tensor: Tensor | None, is_being_read: bool = True) -> None:
        """Copy a save at once, if its memory can be written with no op to show for it."""
        memory = save.memory
        if not memory.is_open_to_raw_writes():
            return
        if not is_being_read and memory.may_vanish():
            return
        # Weights from a file are seldom written outside torch, and would use up the budget.
        is_loaded_weight = not memory.exposed and tensor is not None and _is_large_weight(tensor)
        is_new = save.old is None
        if not self.copy(save, with_values=not is_loaded_weight) or save.old is None:
            return
        save.is_guarded = True
        # A device's tensors are compared once, in backward, since comparing synchronises.
        if not (save.is_polled or is_loaded_weight) and save.old.is_on_cpu:
            save.is_polled = True
            if is_new and save.old.values is not None:
                _take_fingerprint(save, save.old, save.region)
            self._polled.append(weakref.ref(save))
            self._events.save_polled.emit(save)


def _is_as_it_was(save: Save, old: Copy, now: Tensor) -> bool:
    """Whether a save is unchanged. False where looking would wait for a device, or crash."""
    if save.unnoticed or not now.is_cpu or save.memory.may_vanish():
        return False
    return not differs(old, now)


def _is_large_weight(tensor: Tensor) -> bool:
    base = base_of(tensor)
    return isinstance(base, torch.nn.Parameter) and base.nbytes > LARGE_LOADED_PARAMETER
