"""Chooses each finding's proposal, and makes the `try` line from it and from nothing else."""

from __future__ import annotations

import re

from ..model import Finding, Fix, Severity
from ..source.edit import Check, Edit
from .evidence import evidence_of
from .hunks import hunks
from .proposals import cure_for, fits, proposal_of, propose, sure_edits
from .report import Recording

MAX_HUNKS = 8
_AFTER_BLOCK = re.compile(r"\n[.;] ?")  # the end of a block of code is punctuation enough
_NO_SURE_EDIT = "No one edit is sure here: `--fix` tries several, and checks each."


def suggest(findings: list[Finding], recording: Recording) -> None:
    """Give each finding its proposal. An alarm's card cures the other alarms too, or says that it does not."""
    own = [_cure(finding, recording, []) for finding in findings]
    alarms = [n for n, finding in enumerate(findings) if finding.severity is not Severity.NOTE]
    for number, (finding, edits) in enumerate(zip(findings, own, strict=True)):
        if not edits:
            afterword = _NO_SURE_EDIT if _may_be_fixed(finding, recording) else ""
            put_on_card(finding, None, recording, afterword)
            continue
        edits, count, left = list(edits), len(edits), 0
        for other in (n for n in alarms if n != number and number in alarms):
            more = own[other]
            if more and not all(fits(edit, edits) for edit in more):
                more = _cure(findings[other], recording, edits)
            # The same slip on the next line is mended in the same way.
            is_alike = findings[other].kind is finding.kind and not any(
                e.changes for e in more or ()
            )
            if more and (is_alike or all(e in edits or e.check is Check.EVERYTHING for e in more)):
                edits += [edit for edit in more if edit not in edits]
            else:
                left += 1
        remarks = list(dict.fromkeys(edit.changes for edit in edits if edit.changes))
        if len(edits) > count:
            remarks.append(
                f"Part of this is for the other {'finding' if len(alarms) == 2 else 'findings'}."
            )
        if left:
            remarks.append(
                f"That leaves {left} other {'fault' if left == 1 else 'faults'} to cure."
            )
        if evidence_of(finding).has_two_meanings:
            remarks += _other_meaning(finding, edits[0], recording)
        put_on_card(finding, proposal_of(edits, recording.main_file), recording, " ".join(remarks))


def _may_be_fixed(finding: Finding, recording: Recording) -> bool:
    """Whether `--fix` would have an edit to try."""
    evidence = evidence_of(finding)
    if finding.severity is Severity.NOTE or not evidence.is_located:
        return False
    return any(propose(evidence, recording.sources))


def _cure(finding: Finding, recording: Recording, beside: list[Edit]) -> list[Edit] | None:
    """The sure edits that cure a finding and fit with those `beside` them. None if there are none."""
    first = evidence_of(finding)
    if not first.needs_own_edit:
        return cure_for([first], recording.sources, beside)
    related = [item for item in recording.evidence if item.group == first.group]
    harmless = [item for item in related if item.severity is Severity.NOTE]
    needed = [first, *(item for item in related if item not in harmless)]
    edits = cure_for(needed, recording.sources, beside)
    if edits and all(edit.copies_save for edit in edits) and first.severity is not Severity.WARNING:
        for item in harmless:  # so far: the error kept the next backward from running
            more = cure_for([item], recording.sources, [*beside, *edits]) or []
            edits += [edit for edit in more if edit.copies_save and edit not in edits]
    return edits


def _other_meaning(finding: Finding, shown: Edit, recording: Recording) -> list[str]:
    """A sentence with the sure edit that reads the write in the other way, if there is one."""
    edits = sure_edits(evidence_of(finding), recording.sources)
    other = next((edit for edit in edits if edit.check is not shown.check), None)
    if other is None:
        return []
    text = _spelled_out(proposal_of([other], recording.main_file), finding, recording)
    return [f"Or {text[0].lower()}{text[1:]}"]


def put_on_card(
    finding: Finding, fix: Fix | None, recording: Recording, afterword: str = ""
) -> None:
    """Make `fix` the proposal, and the `try` line with it. With None, the line gives words."""
    text = _spelled_out(fix, finding, recording) if fix else finding.in_words
    text = f"{text.removesuffix('.')}. {afterword}" if afterword else text
    text = _AFTER_BLOCK.sub("\n", text.replace(": \n", ":\n")).rstrip("\n")
    finding.message = finding.message.removesuffix(_hanging(finding.suggestion)) + _hanging(text)
    finding.proposal, finding.suggestion = fix, text


def _hanging(text: str) -> str:
    return text.replace("\n", "\n" + " " * 11)


def _spelled_out(fix: Fix, finding: Finding, recording: Recording) -> str:
    """A fix as the `try` line gives it: its description, and the new code for each line."""
    main = recording.sources.get(recording.main_file or "")
    labels = {mark.place.location.file_label for mark in finding.marks}
    labels |= {source.file_label for source in fix.texts}
    is_one_cell = main is not None and labels <= {main.cell}
    found = hunks(fix)
    parts = [f"{h.where}{'' if is_one_cell else f' of {h.label}'}: {h.code}" for h in found]
    if len(parts) > MAX_HUNKS:
        parts[MAX_HUNKS:] = [f"and in {len(parts) - MAX_HUNKS} more places (see `proposal.diff`)"]
    if parts:
        return f"{fix.description}, {'; '.join(parts)}"
    return f"{fix.description}{'' if is_one_cell else ', in ' + ' and '.join(s.file_label for s in fix.texts)}."
