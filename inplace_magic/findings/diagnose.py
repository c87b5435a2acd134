"""Turns a recording's evidence into findings."""

from __future__ import annotations

from ..model import Finding, Kind, Mark, Severity
from .evidence import Evidence, evidence_of
from .library_lines import library_line, without_clutter
from .report import Recording
from .try_line import suggest
from .wording import Card, Wording, aligned, printable


def diagnose(recording: Recording) -> list[Finding]:
    """The findings of a run: what PyTorch raised about, then other errors, warnings and notes."""
    groups: dict[object, list[Evidence]] = {}
    for evidence in sorted(recording.evidence, key=lambda item: item.rank):
        groups.setdefault(evidence.group, []).append(evidence)
    findings = [
        finding_of(group, Wording(recording.main_file, recording.naming))
        for group in groups.values()
    ]
    alarmed = {finding.write for finding in findings if finding.severity is not Severity.NOTE}
    findings = [f for f in findings if f.severity is not Severity.NOTE or f.write not in alarmed]
    findings.sort(key=lambda f: (evidence_of(f).rank, list(Kind).index(f.kind)))
    suggest(findings, recording)
    return findings


def finding_of(group: list[Evidence], wording: Wording, remark: str = "") -> Finding:
    """The finding of a group, in the words of its worst evidence."""
    first = group[0]
    card = first.card(wording, [item for item in group if item.severity is first.severity])
    card.why = f"{card.why} {remark}".rstrip()
    marks = without_clutter(card.marks)
    return Finding(
        first.kind,
        first.severity,
        _message(card, marks, wording),
        saved=card.saved.location if card.saved else None,
        write=first.write.location,
        raised=first.raised.location if first.raised else None,
        marks=marks,
        why=card.why,
        suggestion=card.in_words,
        count=card.count or first.count,
        evidence=first,
        table=card.table,
        in_words=card.in_words,
        off_by=dict(card.off_by),
    )


def _message(card: Card, marks: list[Mark], wording: Wording) -> str:
    """The card as plain text."""
    rows = []
    for mark in marks:
        location = wording.location(mark.place)
        rows.append((mark.role, f"{wording.line(mark.place)}: {location.source}"))
        if mark.remark:
            rows.append(("", mark.remark))
        if location.library:
            rows.append(("", library_line(location.library)))
    rows += [("", line) for line in aligned(card.table, gap="   ")]
    rows += [("why", card.why), ("try", card.in_words)]
    return "\n".join([printable(card.headline), *(f"  {label:<8} {text}" for label, text in rows)])
