"""Saved tensors that changed with no version to show it. Backward decides whether that matters."""

from __future__ import annotations

from functools import partial

from ...compat.nodes import in_backward
from ...compat.tensors import base_of
from ...facts import Bypass, Harm, SilentChange, Write
from ..state.calls import Backward, Call, RawWrite, Target
from ..state.copies import has_changed
from ..state.history import older_graph
from ..state.ops import SHAPE_ONLY_WRITES
from ..state.run import Run
from ..state.saves import MAX_WRITES, Save


class SilentChanges:
    def __init__(self, run: Run) -> None:
        self._run = run
        run.events.before_write.add(self._copy_endangered)
        run.events.after_write.add(self._after_write)
        run.events.raw_write.add(self._on_raw_write)
        run.events.backward_returns.add(self._report)

    def _copy_endangered(self, call: Call, target: Target) -> None:
        if not target.saves or call.op.name in SHAPE_ONLY_WRITES:
            return
        tensor = target.tensor
        may_slip = call.op.bypass or (target.alias and target.alias.has_own_counter)
        for save in target.saves:
            if save.memory is not target.memory or save.is_stale:
                continue
            if save.is_captured and (in_backward() or call.op.bypass is Bypass.STATISTICS):
                save.release()  # it is state that is meant to move on, such as a hook's own total
                continue
            if call.op.bypass is Bypass.REBINDING:
                is_endangered = save.object_id == id(tensor) and not save.is_result
            else:
                is_endangered = bool(may_slip) or not (
                    save.probe is not None
                    and save.wrapper is None
                    and save.base_id == id(base_of(tensor))
                    and save.version == target.version
                )
            if is_endangered:
                self._run.copies.copy(save)

    def _after_write(self, call: Call, target: Target) -> None:
        for save in target.saves:
            if save.old is None or save.is_stale or len(save.unnoticed) >= MAX_WRITES:
                continue
            # A device would have to be waited for, and a collective may land only later.
            is_certain = save.old.is_on_cpu and not call.op.is_collective
            if is_certain and not save.memory.may_vanish() and not has_changed(save):
                if save.slipped_by is not Bypass.REPEATED:
                    save.unnoticed, save.old = (), save.old if save.is_guarded else None
                continue
            if not save.unnoticed:
                through_data = target.alias and "data" in target.alias.ops
                shared = Bypass.SPARSE if save.is_sparse else Bypass.SHARED_STORAGE
                usual = Bypass.DATA if through_data else shared
                save.slipped_by = save.bypass or call.op.bypass or usual
            save.unnoticed += (self._run.describe.hit(call, target, save),)

    def _on_raw_write(self, write: RawWrite) -> None:
        save, names = write.save, self._run.names
        self._run.describe.name_save(save, names.candidates(save.memory))
        array = names.array_on(save.memory) if write.position else None
        save.name = save.name or array
        place = write.position and write.position.place()
        save.unnoticed = ((Write(place, None, array or save.name), write.shown),)
        save.slipped_by = Bypass.RAW

    def _report(self, backward: Backward, result: object) -> None:
        run = self._run
        for save, harm in backward.harms.items():
            if not isinstance(save, Save):
                continue
            if save.may_be_unwritten:
                run.blind_spot(
                    "whether a write reached the part of a tensor that backward's own code reads",
                    save.position,
                    "Give that code a clone.",
                )
                continue
            op = save.position and (save.position.site, save.position.offset)
            key = "silent", op, save.slot, save.culprit
            run.report_harm(key, harm, partial(self._evidence, save, backward))

    def _evidence(self, save: Save, backward: Backward, harm: Harm) -> SilentChange:
        describe = self._run.describe
        return SilentChange(
            describe.saved(save),
            describe.writes(save.unnoticed) or (Write(None, None, save.name),),
            save.slipped_by or Bypass.RAW,
            backward.position.place(),
            harm,
            would_add_to_update=self._run.adds_to_update(save, backward),
            older=older_graph(save, backward),
        )
