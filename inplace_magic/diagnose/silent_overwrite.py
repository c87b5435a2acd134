"""A saved tensor changed unnoticed, and a gradient that was asked for is or may be wrong."""

from __future__ import annotations

from collections.abc import Iterator

from ..edits.rules.overwrite import runs_an_earlier_round
from ..facts import HOOK_SLOT, OUTSIDE_SLOT, Bypass, OldEvidence, SilentChange
from ..findings.wording import Wording, quoted
from ..model import Finding, Kind
from ..rules.common import harm
from ..rules.common.reasons import EARLIER_ROUND, FORWARD_ANEW, why_needed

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


def findings(evidence: list[OldEvidence], wording: Wording) -> Iterator[Finding]:
    groups: dict[object, list[SilentChange]] = {}
    changes = [item for item in evidence if isinstance(item, SilentChange)]
    for item in sorted(changes, key=lambda item: not item.harm.is_measured):
        place = item.writes[0].place
        groups.setdefault(place and place.location, []).append(item)
    for group in groups.values():
        yield _finding(group, wording)


def _finding(group: list[SilentChange], wording: Wording) -> Finding:
    change = group[0]
    saved, write = change.saved, change.writes[0]
    wording.about(saved.place, write.place, change.backward)
    wrong = harm.consequence(change.harm)
    subject = quoted(saved.name)
    why = f"{why_needed(saved)} PyTorch raised nothing, because {_WHY_SILENT[change.bypass]}."
    headline = (
        f"{wording.writer(write)} changed {subject} after {wording.saver(saved)} saved it, "
        f"so {wrong}."
    )
    saved_marks = wording.saved_marks(saved)
    if change.bypass is Bypass.REPEATED:
        headline = (
            f"{wording.writer(write)} updates {quoted(write.name)} a second time when backward "
            f"reruns its checkpointed block, so {wrong}."
        )
        why = (
            "Checkpointing keeps no results, and runs the block again in backward. That run starts "
            "from the updated values, so it does not compute what the forward pass did."
        )
        saved_marks = wording.mark("saved", saved.place, "computed again, from other values")
    elif change.bypass is Bypass.CAPTURED and saved.place:
        reader = f"the backward of {wording.saver(saved)}"
        if saved.slot == HOOK_SLOT:
            reader = f"the hook from {wording.line(saved.place)}"
        elif saved.slot == OUTSIDE_SLOT:
            reader = "your code in backward"
        headline = f"{wording.writer(write)} changed {subject} before {reader} read it, so {wrong}."
        saved_marks = wording.mark(
            "saved", saved.place, f"no copy of {subject} is made here", node=saved.node
        )
    elif change.bypass is Bypass.BUFFER_SYNC and write.place:
        headline = (
            f"DistributedDataParallel's broadcast on {wording.line(write.place)} changed {subject} "
            f"after {wording.saver(saved)} saved it, so {wrong}."
        )
    otherwise = _IN_WORDS.get(change.bypass, _COPY_OR_MOVE)
    if saved.slot == HOOK_SLOT:
        why += " If the hook is meant to see the new values, register it after the write."
    if runs_an_earlier_round(change):
        why, otherwise = f"{why} {EARLIER_ROUND}", FORWARD_ANEW
    if write.place is None:
        why += " Could not tell which line wrote it; if part of the run was unwatched, watch that."
    return wording.finding(
        Kind.SILENT_OVERWRITE,
        harm.severity(change.harm),
        change,
        headline,
        saved_marks
        + wording.write_marks(change.writes, saved.name, [item.saved for item in group])
        + wording.mark("needed", change.backward, harm.remark(change.harm)),
        why,
        otherwise,
        saved=saved.place,
        write=write.place,
        count=sum(item.count for item in group),
        table=harm.table(change.harm),
        off_by=change.harm.off_by,
    )
