"""`--fix`: gives each finding its repairs, best first, and puts the best on the `try` line."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import pairwise

from ..findings.older_code import is_to_older_text
from ..findings.proposals import fix_of
from ..findings.report import Report
from ..findings.try_line import is_about_older_code, put_on_card
from ..findings.wording import uncapitalised
from ..model import Finding, Fix, Severity, Source
from ..naming import Naming
from ..record.limits import Limits
from ..source.edit import Edit
from ..trials.program import TrialError
from ..trials.runner import Trials
from .attempts import Attempt, Attempts, Cure, edits_for, extended
from .jobs import identity
from .later_faults import in_users_text
from .runs import Runs

MAX_VERIFIED = 3
MAX_UNVERIFIED = 2
MAX_LISTED = 5  # of the edits that came to nothing
_OLDER_CODE = (
    "--fix tried no edit to code that has since been defined again. Follow the card first."
)


def add_fixes(report: Report, main: Source, trials: Trials, limits: Limits) -> None:
    outdated = [f for f in report.findings if is_about_older_code(f, report.recording)]
    if outdated:
        report.notices.append(_OLDER_CODE)
    if any(finding.severity is not Severity.NOTE for finding in outdated):
        return  # a repair must cure every alarm
    search = _Search(report, main, trials, limits)
    whole: list[Fix] = []
    for finding in report.findings:
        if any(finding is other for other in outdated):
            continue
        is_alarm = finding.severity is not Severity.NOTE
        # A verified repair leaves no error or warning, so it is the repair of them all.
        finding.fixes = list(whole) if is_alarm and whole else search.fixes_for(finding)
        if is_alarm and not whole:
            whole = [fix for fix in finding.fixes if fix.verified]
    if whole:
        search.add_later_faults(whole[0])
        for finding in report.alarms:
            if not any(fix.verified for fix in finding.fixes):
                finding.fixes[:0] = whole
    for finding in report.findings:
        best = next((fix for fix in finding.fixes if not fix.failed), None)
        failed = {fix.diff for fix in finding.fixes if fix.failed}
        is_refuted = finding.proposal and failed and (not best or finding.proposal.diff in failed)
        if is_refuted or (best and best.verified):
            put_on_card(finding, best, report.recording, " ".join(best.differences if best else ()))


class _Verified:
    """The verified repairs of one finding, each with the edit that it began with."""

    def __init__(self) -> None:
        self.by_diff: dict[str, tuple[Fix, Edit]] = {}

    def wants(self, edit: Edit, is_costly: bool) -> bool:
        """Whether an edit is still worth a trial."""
        found = self.by_diff.values()
        if edit.is_last_resort:
            return all(_is_doubtful(*pair) for pair in found)
        if is_costly and not all(_is_doubtful(*pair) for pair in found):
            return False
        return len(found) < MAX_VERIFIED or all(edit.meaning != e.meaning for _, e in found)

    def best(self) -> list[Fix]:
        """The repairs to show. The first of each meaning comes before the second of any."""
        found = self.by_diff.values()
        firsts = {edit.meaning: fix.diff for fix, edit in reversed(found)}.values()
        ranked = sorted(found, key=lambda pair: (_is_doubtful(*pair), pair[0].diff not in firsts))
        return [fix for fix, _ in ranked[:MAX_VERIFIED]]


def _is_doubtful(fix: Fix, edit: Edit) -> bool:
    """Whether it is a guess that changes a result, which any other repair beats."""
    return edit.is_guess and bool(fix.differences)


class _Search:
    def __init__(self, report: Report, main: Source, trials: Trials, limits: Limits) -> None:
        self._report = report
        self._main = main
        has_failed = report.recording.ended_by not in (None, KeyboardInterrupt.__name__)
        raised = has_failed and any(finding.raised for finding in report.alarms)
        self._runs = Runs(trials, limits, "cell" if main.cell else "script", raised)
        self._attempts = Attempts(self._runs, report.ignored, main.filename)
        self._cures: dict[str, list[Cure]] = {}  # of each verified repair, by its diff

    def fixes_for(self, finding: Finding) -> list[Fix]:
        verified = _Verified()
        untried: dict[str, Fix] = {}
        failed: dict[str, Fix] = {}
        tried: dict[str, str] = {}  # why each edit came to nothing
        for edit in edits_for(finding, self._report.recording.sources):
            if verified.wants(edit, self._runs.is_costly) and not self._is_outdated([edit]):
                fix = self._try(finding, edit)
                if self._is_outdated(step for each in fix.edited for step, _ in each.steps):
                    continue  # for a later fault
                tried.setdefault(edit.description, fix.reason)
                if fix.verified:
                    verified.by_diff.setdefault(fix.diff, (fix, edit))
                elif not edit.is_guess:
                    (failed if fix.failed else untried).setdefault(fix.diff, fix)
        # One text may be proposed under two checks, and have failed only the stricter.
        settled = verified.by_diff.keys() | failed.keys()
        open_ones = [fix for diff, fix in untried.items() if diff not in settled]
        best = verified.best()
        refuted = [] if best else list(failed.values())
        if not (best or open_ones) and (tried or finding.severity is not Severity.NOTE):
            self._report.notices.append(_nothing_found(finding, tried, self._runs.naming))
        return [*best, *open_ones[:MAX_UNVERIFIED], *refuted[:MAX_UNVERIFIED]]

    def _is_outdated(self, edits: Iterable[Edit]) -> bool:
        return any(is_to_older_text(edit, self._report.recording) for edit in edits)

    def _try(self, finding: Finding, edit: Edit) -> Fix:
        """The fix that starts with an edit, as its trials have judged it."""
        cures, alarms = extended([], finding, edit), self._report.alarms
        try:
            self._runs.confirm([finding] if finding.severity is Severity.NOTE else alarms)
            attempt = self._attempts.of(cures)
        except TrialError as error:
            return self._fix(Attempt(cures, str(error)))
        fix = self._fix(attempt)
        # The edit is not to blame for another fault of the user's run.
        others = set(map(identity, alarms)) - {identity(finding)}
        is_blameless = attempt.next_fault is not None and identity(attempt.next_fault) in others
        fix.failed = not (fix.verified or is_blameless)
        return fix

    def _fix(self, attempt: Attempt) -> Fix:
        edits = [cure.edit for cure in attempt.cures]
        fix = fix_of(attempt.cures[-1].texts.values(), edits, self._main.filename, attempt.reason)
        fix.verified, fix.differences = attempt.verified, list(attempt.differences)
        if fix.verified:
            self._cures.setdefault(fix.diff, attempt.cures)
        return fix

    def add_later_faults(self, fix: Fix) -> None:
        """Give a card to each fault that a repair cures, and that the user's run did not show."""
        findings = self._report.findings
        for before, cure in pairwise(self._cures[fix.diff]):
            later = in_users_text(
                cure.finding, self._main.filename, self._runs.naming, before.texts
            )
            if not any((f.kind, f.write) == (later.kind, later.write) for f in self._report.alarms):
                findings.insert(len(self._report.alarms), later)


def _nothing_found(finding: Finding, tried: dict[str, str], naming: Naming) -> str:
    """What `--fix` has tried for a finding that it could not repair."""
    subject = naming.line(finding.write) if finding.write else f"the `{finding.kind}`"
    if not tried:
        return f"--fix had no edit to try for {subject}."
    by_reason: dict[str, list[str]] = {}
    for text, reason in list(tried.items())[:MAX_LISTED]:
        by_reason.setdefault(reason, []).append(uncapitalised(text))
    attempts = [
        f"It tried this: {'; '.join(texts)}. {reason}" for reason, texts in by_reason.items()
    ]
    if len(tried) > MAX_LISTED:
        attempts.append(f"{len(tried) - MAX_LISTED} more did no better.")
    return f"--fix verified no repair for {subject}. {' '.join(attempts)}"
