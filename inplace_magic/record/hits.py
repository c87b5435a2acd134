"""What a write does to the saved tensors on its memory, and the evidence that it leaves."""

from __future__ import annotations

import dataclasses
import weakref
from typing import TYPE_CHECKING

from torch import Tensor

from ..evidence import Bypass, Write
from ..model import TensorState
from .copies import has_changed
from .memory import Memory, PastWrite, memory_of
from .names import Named, best_name
from .ops import SHAPE_ONLY_WRITES
from .position import Spot, place_of
from .saves import MAX_WRITES, LoggedWrite, Save
from .states import state_of
from .targets import (
    SPELLINGS,
    Target,
    has_own_counter,
    is_trainable_leaf,
    library_helper,
    spelling,
    written_region,
)
from .torch_private import base_of, version_of

if TYPE_CHECKING:
    from .calls import Call
    from .recorder import Recorder


class Hits:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._graph = recorder.graph
        self._names = recorder.names
        self._copies = recorder.copies
        self.went_stale: list[weakref.ref[Save]] = []

    def copy_endangered(self, call: Call, target: Target, memory: Memory) -> None:
        if call.op.name in SHAPE_ONLY_WRITES:
            return
        tensor = target.tensor
        own_counter = has_own_counter(tensor, memory)
        region = written_region(call, tensor)
        for save in target.saves:
            if save.memory is not memory or save.is_stale:
                continue
            if call.op.bypass is Bypass.REBINDING:
                endangered = save.object_id == id(tensor) and not save.is_result
            else:
                surely_noticed = (
                    save.probe is not None
                    and not (call.op.bypass or own_counter)
                    and save.base_id == id(base_of(tensor))
                    and save.version == target.version
                )
                endangered = not surely_noticed and region.may_overlap(save.region)
            if endangered:
                self._copies.copy(save)

    def move_saves(self, target: Target) -> None:
        """After `t.data = new`, a node that saved `t` itself will read `new`."""
        tensor, memory = target.tensor, memory_of(target.tensor)
        if memory is not None and memory.aliases is None:
            memory.aliases = {}  # `t` brings its own version counter to this memory
        for save in target.saves if memory is not None else ():
            assert memory is not None
            if save.object_id == id(tensor) and not save.is_result:
                save.point_at(tensor, memory)
            elif save.base_id == id(tensor):
                memory.add_save(save)  # it keeps the old values, but still shares the counter

    def hit(self, call: Call, target: Target, save: Save) -> None:
        if save.probe is not None and save.is_stale:
            known = save.noticed[-1][0].after if save.noticed else None
            if save.probe._version == (known.version if known else save.version):
                return
            if version_of(target.tensor) != save.probe._version or target.version is None:
                return
            if not save.noticed:
                self.went_stale.append(weakref.ref(save))
            save.noticed += (self._log(call, target, save),)
            save.old = None
            save.listening = len(save.noticed) < MAX_WRITES
        elif save.old is not None and len(save.unnoticed) < MAX_WRITES:
            if not has_changed(save):
                save.unnoticed = ()
                if not save.is_polled and save.old.values.is_cpu:
                    save.old = None
                return
            logged = self._log(call, target, save)
            if not save.unnoticed:
                through_data = any(link.op == "data" for link in logged[0].chain)
                usual = Bypass.DATA if through_data else Bypass.SHARED_STORAGE
                save.slipped_by = save.bypass or call.op.bypass or usual
            save.unnoticed += (logged,)

    def _log(self, call: Call, target: Target, save: Save) -> LoggedWrite:
        write = self.evidence(call, target)
        self._name_save(save, target.names or [])
        return write, target.shown

    def _name_save(self, save: Save, names: list[Named]) -> None:
        if save.name is None:
            statement = save.spot and save.spot[0].site.statement
            save.name = best_name(names, (save.object_id, save.base_id), statement)

    def evidence(self, call: Call, target: Target, search: bool = True) -> Write:
        if target.evidence is not None:
            return target.evidence
        tensor = target.tensor
        memory = memory_of(tensor) if call.op.sets else target.memory  # `.data =` has moved it
        chain: tuple = ()
        if memory is not None:
            target.names = self._names.candidates(memory, search)
            target.name = self._names.written_name(memory, tensor, target.names)
            if alias := memory.alias_of(tensor):
                chain = tuple(link.evidence() for link in alias.lineage())
        after = state_of(tensor, self._recorder.limits.max_values)
        target.evidence = Write(
            place_of(call.spot),
            spelling(call),
            target.name,
            chain,
            target.before or dataclasses.replace(after, version=target.version, values=None),
            after,
            None if call.from_user else library_helper(self._recorder.tracer),
            any(is_trainable_leaf(t) for t in (tensor, *(n.tensor for n in target.names or ()))),
        )
        return target.evidence

    def recall(self, save: Save) -> None:
        """For a node that we meet late: the watched writes that came after it saved."""
        for past in save.memory.writes_since(save.version) if save.is_stale else ():
            save.noticed += ((self.past_evidence(past, save.memory), None),)
        if save.noticed and save.noticed[-1][0].place:
            if save.noticed[-1][0].place.clock >= self._recorder.first_clock:
                self.went_stale.append(weakref.ref(save))

    def past_evidence(self, past: PastWrite, memory: Memory, tensor: Tensor | None = None) -> Write:
        spot, op, *versions = past
        before, after = (TensorState(None, 0, v, None, False, None, None, "", "") for v in versions)
        name = best_name(self._names.candidates(memory, search=True), (id(tensor),))
        return Write(
            place_of(spot),
            SPELLINGS.get(op, op),
            name,
            (),
            before,
            after,
            is_parameter=op == "step" or memory.got_gradient,
        )

    def poll(self, spot: Spot | None, likely: bool = False, forced: bool = False) -> None:
        """Look for writes that no op showed. `spot` is the statement that has just run."""
        changed, exact = self._copies.changed(likely, forced)
        for save in changed:
            names = self._names.candidates(save.memory)
            self._name_save(save, names)
            place = place_of(spot) if spot and exact else None
            shown = array = None
            if spot and exact:
                array = self._names.array_on(save.memory)
                save.name = save.name or array
                self._recorder.count_writes(1)
                shown = self._graph.add_grouped_write(
                    lambda: "outside torch", save.memory, save.offset, spot
                )
            save.unnoticed = ((Write(place, None, array or save.name), shown),)
            save.slipped_by = Bypass.RAW
