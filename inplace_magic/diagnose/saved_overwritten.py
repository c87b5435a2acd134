"""A tensor saved for backward was written, and the version check refuses it."""

from __future__ import annotations

from collections.abc import Iterator

from ..evidence import Evidence, Outcome, StaleSave, Write
from ..model import Finding, Kind, Severity
from .reasons import why_needed
from .wording import Wording, quoted

_SEVERITY = {
    Outcome.RAISED: Severity.ERROR,
    Outcome.NEEDED: Severity.ERROR,
    Outcome.PENDING: Severity.WARNING,
    Outcome.UNNEEDED: Severity.NOTE,
}
_CONSEQUENCE = {
    Outcome.NEEDED: " PyTorch stopped before it came to this one.",
    Outcome.PENDING: " No backward has run yet; one that goes through this op will fail.",
    Outcome.UNNEEDED: " No backward has needed it, so no harm is done.",
}


def findings(evidence: list[Evidence], wording: Wording) -> Iterator[Finding]:
    groups: dict[object, list[StaleSave]] = {}
    stale = [item for item in evidence if isinstance(item, StaleSave)]
    for item in sorted(stale, key=lambda item: list(Outcome).index(item.outcome)):
        first = item.writes[0].place if item.writes else None
        groups.setdefault(first and first.location, []).append(item)
    for group in groups.values():
        severity = _SEVERITY[group[0].outcome]
        yield _finding([item for item in group if _SEVERITY[item.outcome] is severity], wording)


def _finding(group: list[StaleSave], wording: Wording) -> Finding:
    stale = group[0]
    saved, write = stale.saved, stale.writes[0] if stale.writes else Write(None, None)
    wording.about(saved.place, write.place, stale.backward)
    if saved.name or not saved.op:
        target = f"{quoted(saved.name)}, which {wording.saver(saved)} saved for backward"
    else:
        part = "the result" if saved.is_result else "an input"
        target = f"{part} that {wording.saver(saved)} saved for backward"
    marks = wording.saved_marks(saved) + wording.write_marks(
        stale.writes, saved.name, [item.saved for item in group]
    )
    found = f"expects version {saved.version}, finds {stale.version}"
    if stale.outcome in (Outcome.RAISED, Outcome.NEEDED):
        marks += wording.mark("needed", stale.backward, found)
        if stale.raised and stale.backward and stale.raised.location != stale.backward.location:
            marks += wording.mark("raised", stale.raised)
    why = why_needed(saved) + _CONSEQUENCE.get(stale.outcome, "") + _unknowns(stale, wording)
    otherwise = "Clone the tensor before it is written, or write it after the backward."
    return wording.finding(
        Kind.SAVED_OVERWRITTEN,
        _SEVERITY[stale.outcome],
        stale,
        f"{wording.writer(write)} overwrote {target}.",
        marks,
        why,
        wording.suggestion(stale, otherwise),
        saved=saved.place,
        write=write.place,
        raised=stale.raised,
        count=sum(item.count for item in group),
    )


def _unknowns(stale: StaleSave, wording: Wording) -> str:
    saved, text = stale.saved, ""
    if saved.place is None:
        text += " Could not tell which line saved it: watch the cell that runs the forward pass."
    if not stale.writes:
        after = f" after {wording.line(saved.place)}" if saved.place else ""
        return text + (
            f" Could not tell which line wrote it{after}: watch the cells that ran in between, "
            "or use `%autograd_watch on`. Other threads and compiled code are not seen."
        )
    first, last = stale.writes[0].before, stale.writes[-1].after
    if first and saved.version is not None and (first.version or 0) > saved.version:
        text += " An earlier write was not seen: watch the cells that ran in between."
    if last and last.version is not None and (more := (stale.version or 0) - last.version) > 0:
        text += f" Its version rose {more:,} more after the writes listed."
    return text
