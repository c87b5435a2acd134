"""Finds writes that no op shows, by comparing saved memory that NumPy can reach after each line.

Such a tensor is copied as it is saved: see NOTE [Polling].

A mapping is never compared here: see NOTE [Memory that can vanish]. A statement that assigns into
an array on it is taken for its writer, and backward finds out whether anything changed.
"""

from __future__ import annotations

import math
import sys
import weakref
from functools import partial

from ...compat.storages import Unmoved
from ..program.frames import Frame
from ..program.paths import Found, is_array
from ..state.calls import Backward, RawWrite
from ..state.copies import has_changed
from ..state.names import find
from ..state.polling import COST_PER_TENSOR, Polling
from ..state.run import Run
from ..state.saves import Save


class _Polled:
    __slots__ = ("cost", "save", "unmoved")

    def __init__(self, save: Save) -> None:
        storage = save.memory.storage()
        assert save.old is not None
        self.save = weakref.ref(save)
        self.unmoved = None if storage is None else Unmoved(storage)
        if save.old.stretch is not None:
            self.cost = COST_PER_TENSOR + len(save.old.fingerprint)
        else:
            self.cost = COST_PER_TENSOR + 4 * math.prod(save.region.shape) * save.dtype.itemsize

    def has_changed(self, save: Save) -> bool:
        storage = save.memory.storage()
        if storage is None or self.unmoved is None:
            return False
        if not self.unmoved.holds_for(storage) and save.memory.may_vanish():
            return False  # `resize(refcheck=False)` has moved its array
        return has_changed(save)


def _is_of_interest(save: Save | None) -> bool:
    return save is not None and save.listening and save.old is not None


class RawWrites:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._polled: list[_Polled] = []
        self._mapped: list[weakref.ref[Save]] = []
        self._polling = Polling(run.events, self._compare)
        for save in [save for reference in run.cross_cell.polled if (save := reference())]:
            self._on_polled(save)
        run.events.save_polled.add(self._on_polled)
        run.events.before_backward.add(self._before_backward)
        run.events.backward_ends.add(self._after_backward)
        run.events.run_ends.add(lambda error: self._tidy())

    def _on_polled(self, save: Save) -> None:
        if not _is_of_interest(save):
            return
        if save.memory.may_vanish():
            self._mapped.append(weakref.ref(save))
            self._run.events.statement_begins.add(self._note_assignment)
            return
        self._polled.append(polled := _Polled(save))
        self._polling.add_cost(polled.cost)

    def _tidy(self) -> None:
        self._polled = [polled for polled in self._polled if _is_of_interest(polled.save())]
        self._mapped = [reference for reference in self._mapped if _is_of_interest(reference())]
        self._run.cross_cell.polled[:] = [polled.save for polled in self._polled] + self._mapped
        self._polling.set_cost(sum(polled.cost for polled in self._polled))
        if not self._mapped:
            self._run.events.statement_begins.discard(self._note_assignment)

    def look(self) -> None:
        """Find what has changed while nobody watched."""
        self._polling.look(None)

    def _compare(self, frame: Frame | None) -> None:
        is_tidy = True
        for polled in self._polled:
            save = polled.save()
            if save is None or not save.listening or save.old is None:
                is_tidy = False
            elif not save.unnoticed and polled.has_changed(save):
                position = frame.position() if frame else None
                self._run.events.raw_write.emit(RawWrite(save, position))
        if not is_tidy:
            self._tidy()

    def _before_backward(self) -> None:
        self._polling.look(self._run.frame)

    def _after_backward(self, backward: Backward) -> None:
        if self._mapped:
            self._tidy()

    def _note_assignment(self, frame: Frame) -> None:
        statement = frame.statement
        if not statement.assigns_into:
            return
        for path in (*statement.updates, *(path for path in statement.stores if path.links)):
            found = find(frame, path)[1]
            if is_array(found.value) and (found.rest or path in statement.updates):
                frame.at_end.append(partial(self._blame, self._assigned_into(found)))

    def _assigned_into(self, found: Found) -> list[Save]:
        saves = (reference() for reference in self._mapped)
        return [save for save in saves if save is not None and _is_written(save, found)]

    def _blame(self, saves: list[Save], frame: Frame) -> None:
        for save in saves:
            if _is_of_interest(save) and not save.unnoticed:
                self._run.events.raw_write.emit(RawWrite(save, frame.position()))


def _is_written(save: Save, target: Found) -> bool:
    """Whether an assignment is sure to reach a save. It reads no element of the array."""
    if not save.memory.holds_array(target.value):
        return False
    ndarray = sys.modules["numpy"].ndarray
    array, is_exact = ndarray.view(target.value, ndarray), True
    for _, index in target.rest:
        parts = index if type(index) is tuple else (index,)
        is_exact = index is not None and all(type(part) in (int, slice) for part in parts)
        if not is_exact:
            break
        try:
            array = array[(*parts, ...)]
        except (IndexError, TypeError, ValueError):  # the statement is about to raise the same
            return False
    first, last = save.memory.reach_of(array)
    start, end = save.region.byte_range()
    return first < end and start < last if is_exact else start <= first and last <= end
