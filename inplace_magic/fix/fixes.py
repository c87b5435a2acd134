"""`--fix`: gives each finding its repairs, best first, and puts the best on the `try` line."""

from __future__ import annotations

from ..findings.proposals import fix_of
from ..findings.report import Report
from ..findings.try_line import put_on_card
from ..model import Finding, Fix, Severity, Source
from ..record.limits import Limits
from ..trials.program import TrialError
from ..trials.runner import Trials
from .attempts import Attempt, Attempts, edits_for, extended
from .runs import Runs, identity

MAX_VERIFIED = 3
MAX_UNVERIFIED = 2
PATIENCE_SECONDS = 20  # of trials, after which one verified repair is enough


def add_fixes(report: Report, main: Source, trials: Trials, limits: Limits) -> None:
    search = _Search(report, main, trials, limits)
    whole: list[Fix] = []
    for finding in report.findings:
        is_alarm = finding.severity is not Severity.NOTE
        # A verified repair leaves no error or warning, so it is the repair of them all.
        finding.fixes = list(whole) if is_alarm and whole else search.fixes_for(finding)
        if is_alarm and not whole:
            whole = [fix for fix in finding.fixes if fix.verified]
    if whole:
        for finding in report.alarms:
            if not any(fix.verified for fix in finding.fixes):
                finding.fixes[:0] = whole
    for finding in report.findings:
        best = next((fix for fix in finding.fixes if not fix.failed), None)
        failed = {fix.diff for fix in finding.fixes if fix.failed}
        is_refuted = finding.proposal and failed and (not best or finding.proposal.diff in failed)
        if is_refuted or (best and best.verified):
            put_on_card(finding, best, report.recording)


class _Search:
    def __init__(self, report: Report, main: Source, trials: Trials, limits: Limits) -> None:
        self._report = report
        self._main = main
        self._trials = trials
        raised = any(finding.raised for finding in report.alarms) and report.recording.ended_by
        self._runs = Runs(trials, limits, "cell" if main.cell else "script", bool(raised))
        self._attempts = Attempts(self._runs, report.ignored)

    def fixes_for(self, finding: Finding) -> list[Fix]:
        verified: dict[str, Fix] = {}
        untried: dict[str, Fix] = {}
        failed: dict[str, Fix] = {}
        obstacle = None
        other_faults = set(map(identity, self._report.alarms)) - {identity(finding)}
        for edit in edits_for(finding, self._report.recording.sources):
            is_enough = edit.is_last_resort or self._trials.spent > PATIENCE_SECONDS
            if len(verified) == MAX_VERIFIED or (verified and is_enough):
                break
            cures = extended([], finding, edit)
            try:
                is_note = finding.severity is Severity.NOTE
                self._runs.confirm([finding] if is_note else self._report.alarms)
                attempt = self._attempts.of(cures)
                pile = verified if attempt.verified else failed
                if attempt.next_fault and identity(attempt.next_fault) in other_faults:
                    pile = untried  # the edit is not to blame for that one
            except TrialError as error:
                attempt, pile = Attempt(cures, str(error)), untried
                obstacle = f"--fix could not try its edits. {error}"
            if pile is verified or not edit.is_guess:
                fix = self._fix(attempt)
                fix.failed = pile is failed
                pile.setdefault(fix.diff, fix)
        # One text may be proposed under two checks, and have failed only the stricter.
        open_ones = [fix for diff, fix in untried.items() if diff not in verified | failed]
        refuted = [] if verified else list(failed.values())
        if obstacle and not (verified or open_ones or obstacle in self._report.notices):
            self._report.notices.append(obstacle)  # guesses are not shown, so no card says it
        return [*verified.values(), *open_ones[:MAX_UNVERIFIED], *refuted[:MAX_UNVERIFIED]]

    def _fix(self, attempt: Attempt) -> Fix:
        edits = [cure.edit for cure in attempt.cures]
        fix = fix_of(attempt.cures[-1].texts.values(), edits, self._main.filename, attempt.reason)
        fix.verified = attempt.verified
        return fix
