"""A tensor saved for backward was written, and the version check refuses it."""

from __future__ import annotations

from collections.abc import Iterator

from ..edits.rules.overwrite import runs_an_earlier_round
from ..facts import OldEvidence, Staleness, StaleSave, Write
from ..findings.wording import Wording, eager_advice, quoted
from ..model import Finding, Kind, Severity
from ..rules.common.reasons import EARLIER_ROUND, FORWARD_ANEW, why_needed

_SEVERITY = {
    Staleness.RAISED: Severity.ERROR,
    Staleness.NEEDED: Severity.ERROR,
    Staleness.PENDING: Severity.WARNING,
    Staleness.UNNEEDED: Severity.NOTE,
}
_CONSEQUENCE = {
    Staleness.NEEDED: " PyTorch stopped before it came to this one.",
    Staleness.PENDING: " No backward has run yet; one that goes through this op will fail.",
    Staleness.UNNEEDED: " No backward has needed it, so no harm is done.",
}


def findings(evidence: list[OldEvidence], wording: Wording) -> Iterator[Finding]:
    groups: dict[object, list[StaleSave]] = {}
    stale = [item for item in evidence if isinstance(item, StaleSave) and not _is_routine(item)]
    for item in sorted(stale, key=lambda item: list(Staleness).index(item.outcome)):
        first = item.writes[0].place if item.writes else None
        groups.setdefault(first and first.location, []).append(item)
    for group in groups.values():
        severity = _SEVERITY[group[0].outcome]
        yield _finding([item for item in group if _SEVERITY[item.outcome] is severity], wording)


def _is_routine(stale: StaleSave) -> bool:
    """A library loaded weights, as captum does to restore them, under a graph that nobody uses."""
    by_library = [w.is_parameter and w.helper not in (None, "step") for w in stale.writes]
    return stale.outcome is Staleness.UNNEEDED and bool(by_library) and all(by_library)


def _finding(group: list[StaleSave], wording: Wording) -> Finding:
    stale = group[0]
    saved, write = stale.saved, stale.writes[0] if stale.writes else Write(None, None)
    wording.about(saved.place, write.place, stale.backward)
    if write.compiled and write.compiled == saved.op:
        target = f"{quoted(saved.name)} that it had itself saved for backward"
    elif saved.name or not saved.op:
        target = f"{quoted(saved.name)}, which {wording.saver(saved)} saved for backward"
    else:
        part = "the result" if saved.is_result else "an input"
        target = f"{part} that {wording.saver(saved)} saved for backward"
    marks = wording.saved_marks(saved) + wording.write_marks(
        stale.writes, saved.name, [item.saved for item in group]
    )
    found = f"expects version {saved.version}, finds {stale.version}"
    if stale.outcome in (Staleness.RAISED, Staleness.NEEDED):
        marks += wording.mark("needed", stale.backward, found)
        if stale.raised and stale.backward and stale.raised.location != stale.backward.location:
            marks += wording.mark("raised", stale.raised)
    why = why_needed(saved) + _CONSEQUENCE.get(stale.outcome, "") + _unknowns(stale, wording)
    if stale.described:
        why = f"PyTorch's words for the tensor: `{stale.described}`.{_unknowns(stale, wording)}"
    elif runs_an_earlier_round(stale):
        why += f" {EARLIER_ROUND}"
    return wording.finding(
        Kind.SAVED_OVERWRITTEN,
        _SEVERITY[stale.outcome],
        stale,
        f"{wording.writer(write)} overwrote {target}.",
        marks,
        why,
        _in_words(stale, write),
        saved=saved.place,
        write=write.place,
        raised=stale.raised,
        count=sum(item.count for item in group),
    )


def _in_words(stale: StaleSave, write: Write) -> str:
    if write.compiled:
        return eager_advice(write.compiled)
    if runs_an_earlier_round(stale):
        return FORWARD_ANEW
    if stale.saved.place is None and not (stale.writes or stale.described):
        return (
            "If a state is kept from an earlier run, as in a recurrent model, detach or reset it."
        )
    if write.is_parameter:
        return "Update the weights after the last backward that needs them, or run forward again."
    owner = write.place.owner if write.place else None
    if owner and owner.inplace:
        return f"Set `inplace = False` on `{owner.path}`."
    return "Give the op that saves it a clone, or write it after the backward."


def _unknowns(stale: StaleSave, wording: Wording) -> str:
    saved, text = stale.saved, ""
    if saved.place is None:
        text += " Could not tell which line saved it. If another cell built the graph, "
        text += "watch the cell that runs the forward pass too."
    if not stale.writes:
        after = f" after {wording.line(saved.place)}" if saved.place else ""
        text += f" Could not tell which line wrote it{after}."
        backward = stale.backward
        if saved.place and backward and wording.is_one_cell(saved.place, backward):
            return text + " The write was in code that could not be seen into."
        return text + " If cells ran in between, watch those, or use `%autograd_watch on`."
    if stale.writes[0].compiled and not stale.described:
        text += " Lines inside compiled code are named only with `--eager`."
    first, last = stale.writes[0].before, stale.writes[-1].after
    if first and saved.version is not None and (first.version or 0) > saved.version:
        text += " An earlier write was not seen. If cells ran in between, watch those."
    if last and last.version is not None and (more := (stale.version or 0) - last.version) > 0:
        text += f" Its version rose {more:,} more after the writes listed."
    return text
