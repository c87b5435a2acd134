"""`--fix`: tries each proposed edit, and goes on to the next fault until the cell is whole."""

from __future__ import annotations

import difflib
from collections.abc import Iterator, Mapping
from typing import cast

from ..edits import Check, Edit, propose
from ..evidence import Evidence, Refusal, SilentChange, StaleSave
from ..model import Finding, Fix, Severity, Source
from ..record.limits import Limits
from ..report import Report
from . import jobs
from .jobs import Outcome
from .trials import TrialError, Trials
from .verdict import PASSED, difference

MAX_PROPOSALS = 12  # tried for one finding
MAX_FAULTS = 8  # cured in one combined repair
MAX_VERIFIED = 3
MAX_UNVERIFIED = 2
_ANOTHER_FAULT = "Another fault remains"


def add_fixes(report: Report, cell: Source, trials: Trials, limits: Limits) -> None:
    search = _Search(report, cell, trials, limits)
    whole: list[Fix] = []
    for finding in report.findings:
        is_alarm = finding.severity is not Severity.NOTE
        # A verified repair leaves no error or warning, so it is the repair of them all.
        finding.fixes = list(whole) if is_alarm and whole else search.fixes_for(finding)
        if is_alarm and not whole:
            whole = [fix for fix in finding.fixes if fix.verified]
    for finding in report.alarms if whole else ():
        if not any(fix.verified for fix in finding.fixes):
            finding.fixes[:0] = whole


def _is_still_there(finding: Finding, edit: Edit, outcome: Outcome) -> bool:
    """Whether the same write is at fault after an edit, which may have changed or shifted it."""
    write = finding.write
    others = [f.write for f in outcome.findings if f.kind is finding.kind]
    if write is None or write.filename != edit.source.filename:
        return write in others
    matcher = difflib.SequenceMatcher(None, edit.source.lines, edit.apply().split("\n"), False)
    for tag, first, last, start, end in matcher.get_opcodes():
        if first < write.lineno <= last and tag != "delete":
            shifted = (
                [write.lineno - first + start] if tag == "equal" else range(start + 1, end + 1)
            )
            return any(
                o and o.filename == outcome.main_file and o.lineno in shifted for o in others
            )
    return any(other and other.source == write.source for other in others)


def _subjects(finding: Finding) -> set[str]:
    evidence = finding.evidence
    if isinstance(evidence, StaleSave | SilentChange):
        names = [evidence.saved.name, *(write.name for write in evidence.writes)]
    else:
        names = [evidence.subject, evidence.write.name] if isinstance(evidence, Refusal) else []
    return {name for name in names if name}


def _fix(original: Source, edits: list[Edit], verified: bool, reason: str) -> Fix:
    text = edits[-1].apply()
    label = original.file_label
    old = [line + "\n" for line in original.lines]
    new = [line + "\n" for line in text.split("\n")[:-1]]
    for number in edits[0].lines_moved_away():
        old[number] = "\0" + old[number]  # or a swap could show as a move of the other line
    diff = "".join(difflib.unified_diff(old, new, label, label, n=0)).replace("\0", "")
    descriptions = list(dict.fromkeys(edit.description for edit in edits))
    description = descriptions[0] + "".join(f"; {d[0].lower()}{d[1:]}" for d in descriptions[1:])
    changes = " ".join(dict.fromkeys(edit.changes for edit in edits if edit.changes))
    body = text.partition("\n")[2] if text.startswith("%%autograd_watch") else text
    return Fix(description, diff, body, verified, f"{reason} {changes}".rstrip())


class _Search:
    def __init__(self, report: Report, cell: Source, trials: Trials, limits: Limits) -> None:
        self._report = report
        self._cell = cell
        self._trials = trials
        self._limits = limits
        self._outcomes: dict[str, Outcome] = {}
        self._references: dict[bool, Outcome] = {}

    def fixes_for(self, finding: Finding) -> list[Fix]:
        verified: dict[str, Fix] = {}
        untried: dict[str, Fix] = {}
        failed: dict[str, Fix] = {}
        for edit in self._proposals(finding, self._report.recording.sources):
            if len(verified) == MAX_VERIFIED or (verified and edit.is_last_resort):
                break
            if edit.source.filename != self._cell.filename:
                home = edit.source.file_label
                fix = _fix(edit.source, [edit], False, f"The line is in {home}, not in this cell.")
                pile = untried
            else:
                try:
                    edits, problem = self._attempt([edit], [finding])
                    fix = _fix(self._cell, edits, problem is None, problem or PASSED[_check(edits)])
                    pile = failed if problem else verified
                except TrialError as error:
                    fix, pile = _fix(self._cell, [edit], False, str(error)), untried
            if pile is verified or not edit.is_guess:
                pile.setdefault(fix.cell, fix)
        unverified = [*untried.values(), *(() if verified else failed.values())]
        return [*verified.values(), *unverified[:MAX_UNVERIFIED]]

    def _proposals(self, finding: Finding, sources: Mapping[str, Source]) -> Iterator[Edit]:
        edits = enumerate(propose(cast(Evidence, finding.evidence), sources))
        return (edit for rank, edit in edits if rank < MAX_PROPOSALS or edit.is_last_resort)

    def _attempt(self, edits: list[Edit], cured: list[Finding]) -> tuple[list[Edit], str | None]:
        """The edits, with any more that later faults need, and what is still wrong after them."""
        text = edits[-1].apply()
        if text not in self._outcomes:
            label = edits[-1].description.replace("`", "")
            self._outcomes[text] = self._trials.run(label, jobs.repaired, text, self._limits)
        outcome = self._outcomes[text]
        if _is_still_there(cured[-1], edits[-1], outcome):
            return edits, "The fault is still there."
        alarms = [finding for finding in outcome.findings if finding.severity is not Severity.NOTE]
        if not alarms:
            if outcome.error is not None:
                return edits, f"The repaired cell fails with {outcome.error}."
            return edits, self._difference(outcome, edits, cured)
        if len(edits) < MAX_FAULTS:
            for edit in self._proposals(alarms[0], outcome.sources):
                if edit.source.filename == outcome.main_file:
                    combined, problem = self._attempt([*edits, edit], [*cured, alarms[0]])
                    if problem is None:
                        return combined, None
                    if problem.startswith(_ANOTHER_FAULT):
                        break  # this one is cured, and any other cure would get stuck there too
        return edits, f"{_ANOTHER_FAULT}: {alarms[0].headline}"

    def _difference(self, outcome: Outcome, edits: list[Edit], cured: list[Finding]) -> str | None:
        check = _check(edits)
        if check is Check.NOTHING:
            return None
        expands = any(isinstance(f.evidence, Refusal) and f.evidence.overlaps_itself for f in cured)
        if expands not in self._references:
            self._references[expands] = self._trials.run(
                "the cell as meant", jobs.as_meant, expands
            )
        meant = self._references[expands]
        if meant.error is not None and not (check is Check.FIRST_LOSS and meant.results.losses):
            raise TrialError(f"There is no run to compare with: it fails with {meant.error}.")
        spared = {name for finding in cured for name in _subjects(finding)}
        return difference(meant.results, outcome.results, check, spared)


def _check(edits: list[Edit]) -> Check:
    return max((edit.check for edit in edits), key=lambda check: check.value)
