"""Chooses each finding's proposal, and makes the `try` line from it and from nothing else."""

from __future__ import annotations

import re

from ..model import Finding, Fix, Severity
from ..naming import numbered
from ..source.edit import Check, Edit
from .evidence import evidence_of
from .hunks import hunks_by_edit
from .library_lines import package_of
from .older_code import Outdated, is_to_older_text
from .proposals import cure_for, fits, proposal_of, propose
from .report import Recording
from .wording import uncapitalised

MAX_HUNKS = 8
_AFTER_BLOCK = re.compile(r"\n[.;] ?")  # the end of a block of code is punctuation enough
_NO_SURE_EDIT = "No one edit is sure here: `--fix` tries several, and checks each."


def suggest(findings: list[Finding], recording: Recording) -> None:
    """Give each finding its proposal. An alarm's card cures the other alarms too, or says that it does not."""
    cures = [_cure(finding, recording, []) for finding in findings]
    outdated = [Outdated(finding, recording) for finding in findings]
    is_replaced = [old.replaces(cure or ()) for old, cure in zip(outdated, cures, strict=True)]
    own = [None if replaced else cure for replaced, cure in zip(is_replaced, cures, strict=True)]
    alarms = [n for n, finding in enumerate(findings) if finding.severity is not Severity.NOTE]
    for number, (finding, edits) in enumerate(zip(findings, own, strict=True)):
        if is_replaced[number]:
            _put_newer_code_on_card(finding, outdated[number], cures[number] or [], recording)
            continue
        if not edits:
            remarks = [_NO_SURE_EDIT] if _may_be_fixed(finding, recording) else []
            put_on_card(finding, None, recording, " ".join(remarks + _library_hint(finding)))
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
        remarks = _changes(edits)
        if len(edits) > count:
            remarks.append(
                f"Part of this is for the other {'finding' if len(alarms) == 2 else 'findings'}."
            )
        if left:
            remarks.append(
                f"That leaves {left} other {'fault' if left == 1 else 'faults'} to cure."
            )
        remarks += _other_meaning(finding, edits[0], recording) + _library_hint(finding)
        put_on_card(finding, proposal_of(edits, recording.main_file), recording, " ".join(remarks))


def is_about_older_code(finding: Finding, recording: Recording) -> bool:
    """Whether its cure lies in a definition that the user has since replaced."""
    outdated = Outdated(finding, recording)
    return bool(outdated) and outdated.replaces(_cure(finding, recording, []) or ())


def _put_newer_code_on_card(
    finding: Finding, outdated: Outdated, edits: list[Edit], recording: Recording
) -> None:
    """Make the `try` line say how to get the newer code, and give the edit if that needs it too."""
    if outdated.is_unchanged:
        edit = finding.in_words
        if moved := outdated.in_newer_text(edits):
            edit = _spelled_out(proposal_of(moved, recording.main_file), finding, recording)
        mend = f"{outdated.still_needs()} {edit.removesuffix('.')}. Then run that cell again."
        text = f"{outdated.origin()} {mend} {outdated.renewal()}"
    else:
        text = " ".join(filter(None, (outdated.origin(), outdated.doubt(), outdated.renewal())))
    _set_try_line(finding, None, text)


def _may_be_fixed(finding: Finding, recording: Recording) -> bool:
    """Whether `--fix` would have an edit to try."""
    evidence = evidence_of(finding)
    if finding.severity is Severity.NOTE or not evidence.is_located:
        return False
    return any(propose(evidence, recording.sources))


def _cure(
    finding: Finding, recording: Recording, beside: list[Edit], unlike: str | None = None
) -> list[Edit] | None:
    """The sure edits that cure a finding and fit with those `beside` them. None if there are none."""
    first = evidence_of(finding)
    if not first.needs_own_edit:
        return cure_for([first], recording.sources, beside, unlike)
    related = [item for item in recording.evidence if item.group == first.group]
    harmless = [item for item in related if item.severity is Severity.NOTE]
    needed = [first, *(item for item in related if item not in harmless)]
    edits = cure_for(needed, recording.sources, beside, unlike)
    if edits and all(edit.copies_save for edit in edits) and first.severity is not Severity.WARNING:
        for item in harmless:  # so far: the error kept the next backward from running
            more = cure_for([item], recording.sources, [*beside, *edits]) or []
            edits += [edit for edit in more if edit.copies_save and edit not in edits]
    return edits


def _other_meaning(finding: Finding, shown: Edit, recording: Recording) -> list[str]:
    """Sentences on the sure edit that reads the write in the other way, if there is one."""
    edits = _cure(finding, recording, [], unlike=shown.meaning)
    if not edits or any(is_to_older_text(edit, recording) for edit in edits):
        return []
    text = _spelled_out(proposal_of(edits, recording.main_file), finding, recording)
    return [f"Or {uncapitalised(text).removesuffix('.')}.", *_changes(edits)]


def _changes(edits: list[Edit]) -> list[str]:
    return list(
        dict.fromkeys(filter(None, (text for e in edits for text in (e.changes, e.leaves))))
    )


def put_on_card(
    finding: Finding, fix: Fix | None, recording: Recording, afterword: str = ""
) -> None:
    """Make `fix` the proposal, and the `try` line with it. With None, the line gives words."""
    text = _spelled_out(fix, finding, recording) if fix else finding.in_words
    text = f"{text.removesuffix('.')}. {afterword}" if afterword else text
    if (outdated := Outdated(finding, recording)).is_worth_a_remark:
        text = f"{text.removesuffix('.')}. Also, {outdated.origin()} {outdated.renewal()}"
    _set_try_line(finding, fix, text)


def _set_try_line(finding: Finding, fix: Fix | None, text: str) -> None:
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
    items, room, naming = [], MAX_HUNKS, recording.naming
    for texts, found in hunks_by_edit(fix).items():
        what = ", and ".join([texts[0], *map(uncapitalised, texts[1:])])
        parts = []
        for source, (preposition, first, last), code, _ in found:
            lines = numbered(first, last) if is_one_cell else naming.lines(source, first, last)
            parts.append(f"{preposition} {lines}: {code}")
        if left := len(parts[room:]):
            parts[room:] = [f"and in {left} more places (see `proposal.diff`)"]
        room = max(room - len(found), 1)
        where = "" if is_one_cell else f", in {' and '.join(map(naming.file, fix.texts))}"
        items.append(f"{what}, {'; '.join(parts)}" if parts else f"{what}{where}.")
    if len(items) == 1:
        return items[0]
    lines = "".join(f"- {item.rstrip()}\n" for item in items)
    return f"Make these {len(items)} changes:\n{lines}"


def _library_hint(finding: Finding) -> list[str]:
    """A sentence on `--include`, if the write is on a library's line that an edit could mend."""
    write = evidence_of(finding).write
    marks = (mark for mark in finding.marks if mark.role in ("written", "refused"))
    library = next(filter(None, (mark.place.location.library for mark in marks)), None)
    is_flag = write.place and write.place.is_in_place_layer
    if library is None or is_flag or write.is_parameter or not (package := package_of(library)):
        return []
    return [f"With `--include {package}`, the edit can be to that library's own line."]
