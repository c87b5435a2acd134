"""`silent-overwrite`: a saved tensor changed with no version to show it, and a gradient is wrong.

    y = x.exp()
    y.data += 1
    y.sum().backward()

Left alone:
- a change that makes no difference to any gradient that was asked for;
- captured state that is meant to move on: running statistics, and what backward itself updates.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Self

from ..compat.nodes import in_backward
from ..compat.tensors import base_of
from ..facts import HOOK_SLOT, OUTSIDE_SLOT, Bypass, Harm, Write
from ..findings.wording import Card, Wording, quoted
from ..model import Kind, Severity
from ..record.state.calls import Backward, Call, RawWrite, Target
from ..record.state.copies import has_changed
from ..record.state.interests import SAVED, only_if
from ..record.state.ops import SHAPE_ONLY_WRITES
from ..record.state.saves import MAX_WRITES, Save
from .common import harm
from .common.overwrite import Overwrite
from .common.reasons import EARLIER_ROUND, FORWARD_ANEW, why_needed
from .rule import Rule

_WHY_SILENT = {
    Bypass.DATA: "`.data` has a version counter of its own",
    Bypass.REBINDING: "assigning to `.data` swaps the values and moves no version",
    Bypass.RAW: "NumPy and raw pointers write memory behind autograd's back",
    Bypass.SHARED_STORAGE: "the two tensors share memory but not a version counter",
    Bypass.SPARSE: "a sparse tensor shares its values' memory, but not their version counter",
    Bypass.BUFFER_SYNC: "DistributedDataParallel copies rank 0's buffers over each rank's own "
    "before every forward pass, and moves no version",
    Bypass.KERNEL: "this op writes without moving a version",
    Bypass.STATISTICS: "updating running statistics moves no version",
    Bypass.CTX: "only tensors given to `save_for_backward` are checked",
    Bypass.CAPTURED: "autograd does not know which tensors your own code reads in backward",
    Bypass.CHECKPOINT: "a checkpointed block is run again with no version check",
    Bypass.REPEATED: "backward runs a checkpointed block again, and with it this write",
    Bypass.HOOKS: "saved-tensor hooks such as `save_on_cpu` turn the version check off",
}

_COPY_OR_MOVE = "Give the op a clone, or make the write after the backward."
_IN_WORDS = {
    Bypass.SPARSE: "Build the sparse tensor from a clone of the values, or write them after the "
    "backward.",
    Bypass.BUFFER_SYNC: "Give the op a clone of the buffer, or build DistributedDataParallel with "
    "`forward_sync_buffers=False` (`broadcast_buffers=False` in older torch).",
    Bypass.REPEATED: "Move this write out of the checkpointed block, or do not checkpoint it.",
    Bypass.CHECKPOINT: "Pass the checkpointed block a clone as an argument, or make the write "
    "after the backward.",
    Bypass.CAPTURED: "Let that code read a clone, or make the write after the backward.",
    Bypass.CTX: "Keep a clone on `ctx`, or make the write after the backward.",
}


@dataclass(eq=False)
class SilentOverwrite(Overwrite):
    kind = Kind.SILENT_OVERWRITE

    harm: Harm
    bypass: Bypass = field(kw_only=True)

    @property
    def severity(self) -> Severity:
        return harm.severity(self.harm)

    def card(self, wording: Wording, alike: Sequence[Self]) -> Card:
        saved, write = self.saved, self.write
        wording.about(saved.place, write.place, self.backward)
        wrong = harm.consequence(self.harm)
        subject = quoted(saved.name)
        why = f"{why_needed(saved)} PyTorch raised nothing, because {_WHY_SILENT[self.bypass]}."
        headline = (
            f"{wording.writer(write)} changed {subject} after {wording.saver(saved)} saved it, "
            f"so {wrong}."
        )
        saved_marks = wording.saved_marks(saved)
        if self.bypass is Bypass.REPEATED:
            headline = (
                f"{wording.writer(write)} updates {quoted(write.name)} a second time when backward "
                f"reruns its checkpointed block, so {wrong}."
            )
            why = (
                "Checkpointing keeps no results, and runs the block again in backward. That run starts "
                "from the updated values, so it does not compute what the forward pass did."
            )
            saved_marks = wording.mark("saved", saved.place, "computed again, from other values")
        elif self.bypass is Bypass.CAPTURED and saved.place:
            reader = f"the backward of {wording.saver(saved)}"
            if saved.slot == HOOK_SLOT:
                reader = f"the hook from {wording.line(saved.place)}"
            elif saved.slot == OUTSIDE_SLOT:
                reader = "your code in backward"
            headline = (
                f"{wording.writer(write)} changed {subject} before {reader} read it, so {wrong}."
            )
            saved_marks = wording.mark(
                "saved", saved.place, f"no copy of {subject} is made here", node=saved.node
            )
        elif self.bypass is Bypass.BUFFER_SYNC and write.place:
            headline = (
                f"DistributedDataParallel's broadcast on {wording.line(write.place)} changed {subject} "
                f"after {wording.saver(saved)} saved it, so {wrong}."
            )
        why += self.callers_words(wording)[1]
        otherwise = _IN_WORDS.get(self.bypass, _COPY_OR_MOVE)
        if saved.slot == HOOK_SLOT:
            why += " If the hook is meant to see the new values, register it after the write."
        if self.runs_an_earlier_round:
            why, otherwise = f"{why} {EARLIER_ROUND}", FORWARD_ANEW
        if write.place is None:
            why += (
                " Could not tell which line wrote it; if part of the run was unwatched, watch that."
            )
        return Card(
            headline=headline,
            marks=(
                saved_marks
                + wording.write_marks(self.writes, saved.name, [item.saved for item in alike])
                + wording.mark("needed", self.backward, harm.remark(self.harm, wording))
            ),
            why=why,
            in_words=otherwise,
            saved=saved.place,
            count=sum(item.count for item in alike),
            table=harm.table(self.harm),
            off_by=self.harm.off_by,
        )


class SilentOverwriteRule(Rule):
    """Copies a saved tensor before a write that no version would show. Backward judges the change."""

    @only_if(SAVED)
    def before_write(self, call: Call, target: Target) -> None:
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
                self.run.copies.copy(save)

    @only_if(SAVED)
    def after_write(self, call: Call, target: Target) -> None:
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
            save.unnoticed += (self.run.describe.hit(call, target, save),)

    def raw_write(self, write: RawWrite) -> None:
        save, names = write.save, self.run.names
        self.run.describe.name_save(save, names.candidates(save.memory))
        array = names.array_on(save.memory) if write.position else None
        save.name = save.name or array
        place = write.position and write.position.place()
        save.unnoticed = ((Write(place, None, array or save.name), write.shown),)
        save.slipped_by = Bypass.RAW

    def backward_returns(self, backward: Backward, result: object) -> None:
        run = self.run
        for save, measure in backward.harms.items():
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
            run.report_harm(key, measure, partial(self._evidence, save, backward))

    def _evidence(self, save: Save, backward: Backward, harm: Harm) -> SilentOverwrite:
        describe = self.run.describe
        writes = describe.writes(save.unnoticed) or (Write(None, None, save.name),)
        place, bypass = backward.position.place(), save.slipped_by or Bypass.RAW
        evidence = SilentOverwrite(describe.saved(save), writes, place, harm, bypass=bypass)
        evidence.note_need(self.run, save, backward)
        return evidence
