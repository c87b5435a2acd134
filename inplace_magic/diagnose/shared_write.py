"""The two notes: an argument, or a tensor kept as if a copy, changed and was then read."""

from __future__ import annotations

from collections.abc import Iterator

from ..facts import OldEvidence, SharedWrite
from ..findings.wording import Wording, op_name
from ..model import Finding, Kind, Severity


def findings(evidence: list[OldEvidence], wording: Wording) -> Iterator[Finding]:
    seen = set()
    for note in evidence:
        if isinstance(note, SharedWrite) and note.write.place:
            if (key := note.write.place.location) not in seen:
                seen.add(key)
                yield _finding(note, wording)


def _finding(note: SharedWrite, wording: Wording) -> Finding:
    write, name = note.write, f"`{note.name}`"
    wording.about(note.shared, write.place, note.read)
    if note.kind is Kind.ARGUMENT_WRITE:
        what = f"the caller's {name}, which {wording.line(note.read)} goes on to read"
        shared = wording.mark("passed", note.shared, f"`{note.sharing_op}` gets {name} itself")
        why = "A function gets its caller's tensor, not a copy, so a write in place shows outside."
        otherwise = f"Pass `{note.name}.clone()`, or compute out of place."
    else:
        what = f"{name}, which {wording.line(note.shared)} kept without copying"
        how = f"{op_name(note.sharing_op)} made" if note.sharing_op else "assignment makes"
        shared = wording.mark("kept", note.shared, f"{how} no copy")
        why = f"{name} is another name for the same memory, so it holds the latest values."
        otherwise = "Keep a `.clone()`."
    return wording.finding(
        note.kind,
        Severity.NOTE,
        note,
        f"{wording.writer(write)} changed {what}.",
        shared
        + wording.write_marks([write], note.name)
        + wording.mark("read", note.read, "sees the new values"),
        why,
        otherwise,
        write=write.place,
    )
