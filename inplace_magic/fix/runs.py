"""The trials of one `--fix`. None is run twice, and all end at the same point of a long loop."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

from ..findings.meant import Meant
from ..model import Finding
from ..record.limits import Limits
from ..trials.program import TrialError
from ..trials.runner import Trials
from ..trials.stop_after import StopAfter
from . import jobs
from .jobs import Outcome
from .revision import Texts
from .verdict import Reference

SHARE_OF_TIME = 1 / 20  # of `trial_seconds`, after which a trial that is past the fault may end
MAX_SECONDS = 10
PASSES_AFTER_FAULT = 3
_LONGER = 4  # times, when a silent fault has not shown yet


def identity(finding: Finding) -> tuple[object, ...]:
    """What to know a finding again by: the text of its line, since an edit shifts the numbers."""
    return finding.kind, finding.severity, finding.write and finding.write.source


class Runs:
    def __init__(self, trials: Trials, limits: Limits, noun: str, raised: bool) -> None:
        """`noun` is "cell" or "script". `raised` says that a fault ended the user's own run."""
        self.noun = noun
        self._trials = trials
        self._limits = limits
        self._seconds = min(trials.seconds * SHARE_OF_TIME, MAX_SECONDS)
        self._raised = raised
        self._stop = StopAfter()
        self._as_written: Outcome | TrialError | None = None
        self._outcomes: dict[tuple[Any, ...], Outcome | TrialError] = {}
        self._references: dict[tuple[Any, ...], Reference] = {}

    def confirm(self, findings: Iterable[Finding]) -> None:
        """A fault that is gone before any edit would seem to be cured by every edit."""
        wanted = set(map(identity, findings))
        outcome = self._as_written
        if outcome is None or (isinstance(outcome, Outcome) and _may_yet_show(outcome, wanted)):
            try:
                self._as_written = outcome = self._run_until_shown(wanted)
            except TrialError as error:
                self._as_written = outcome = error
        if isinstance(outcome, TrialError):
            raise outcome
        if not wanted <= set(map(identity, outcome.findings)):
            ending = f" There it fails with {outcome.error}." if outcome.error else ""
            raise TrialError(
                f"Could not tell: the unrepaired {self.noun} does not show this fault in a "
                f"trial.{ending}"
            )

    def _run_until_shown(self, wanted: set[tuple[object, ...]]) -> Outcome:
        label, seconds = f"the {self.noun} as written", math.inf if self._raised else self._seconds
        while True:
            outcome = self._trials.run(label, jobs.watched, {}, StopAfter(1, seconds), self._limits)
            if not _may_yet_show(outcome, wanted):
                break
            seconds *= _LONGER
        fault = outcome.results.passes
        self._stop = StopAfter(fault + PASSES_AFTER_FAULT, self._seconds, fault)
        self._outcomes.clear()  # they may have ended before this fault
        self._references.clear()
        return outcome

    def watched(self, label: str, texts: Texts) -> Outcome:
        return self._once(label, jobs.watched, texts, self._limits)

    def as_meant(self, texts: Texts, meant: Meant) -> Outcome:
        return self._once(f"the {self.noun} as meant", jobs.as_meant, texts, meant)

    def reference(self, texts: Texts, meant: Meant) -> Reference:
        label = f"the {self.noun} as meant, again"
        reference = Reference(
            self.as_meant(texts, meant).results,
            lambda: self._run(label, jobs.as_meant, texts, meant).results,
        )
        return self._references.setdefault((frozenset(texts.items()), meant), reference)

    def _once(self, label: str, job: Callable[..., Outcome], texts: Texts, last: Any) -> Outcome:
        key = job, frozenset(texts.items()), last
        if key not in self._outcomes:
            try:
                self._outcomes[key] = self._run(label, job, texts, last)
            except TrialError as error:
                self._outcomes[key] = error
        if isinstance(outcome := self._outcomes[key], TrialError):
            raise outcome
        return outcome

    def _run(self, label: str, job: Callable[..., Outcome], texts: Texts, last: Any) -> Outcome:
        """The first run that does not fail settles where the others end."""
        stop = self._stop
        outcome = self._trials.run(label, job, texts, stop, last, edited=texts)
        if outcome.results.was_cut_short:
            self._stop = StopAfter(outcome.results.passes, 0, stop.fault)
        elif outcome.error is None and stop.seconds:
            self._stop = StopAfter(0, math.inf, stop.fault)
        return outcome


def _may_yet_show(outcome: Outcome, wanted: set[tuple[object, ...]]) -> bool:
    return outcome.results.was_cut_short and not wanted <= set(map(identity, outcome.findings))
