"""Announces each error and warning while the run is still going."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable

from ..findings.evidence import identity_in_run
from ..findings.report import Recording, Report
from ..model import Finding, Severity
from .state.calls import Backward
from .state.run import Run

# Some verdicts are due only at the end, since a later line may yet feed a starved parameter. In a
# long run, they are tried now and then, and announced once they have stood for some rounds.
SURVEY_EVERY_SECONDS = 1.0
SURVEY_SHARE = 0.005  # of the run's time, at most
SETTLED_ROUNDS = 8

Announce = Callable[[Finding, Recording], None]


class Lookout:
    """Looks at new evidence once the statement or the backward that gave it is over.

    `report_so_far` is told whether to add the verdicts that would be due if the run ended now.
    """

    def __init__(
        self, run: Run, report_so_far: Callable[[bool], Report], announce: Announce
    ) -> None:
        self._run = run
        self._report_so_far = report_so_far
        self._announce = announce
        self._announced: set[object] = set()
        self._first_seen: dict[object, int] = {}  # the round, of each verdict that is not due yet
        self._next_survey = time.monotonic() + SURVEY_EVERY_SECONDS
        self._has_news = False
        run.events.evidence_found.add(self._on_evidence)
        run.events.backward_ends.add(self._after_backward)

    def _on_evidence(self, severity: Severity) -> None:
        if severity is not Severity.NOTE:
            self._has_news = True
            self._run.events.statement_begins.add(self._before_statement)

    def _before_statement(self, frame: object) -> None:
        # The card of an error that ends the program belongs below its traceback.
        if not self._run.thread.backwards and sys.exception() is None:
            self._look()

    def _after_backward(self, backward: Backward) -> None:
        if backward.error is None and not backward.is_nested:
            if self._has_news:
                self._look()
            if time.monotonic() >= self._next_survey:
                self._survey()

    def _look(self) -> None:
        self._has_news = False
        self._run.events.statement_begins.discard(self._before_statement)
        report = self._report_so_far(False)
        for finding in report.alarms:
            self._announce_once(finding, report)

    def _survey(self) -> None:
        started, now = time.monotonic(), self._run.round.number
        report = self._report_so_far(True)
        alarms = {identity_in_run(finding): finding for finding in report.alarms}
        self._first_seen = {key: self._first_seen.get(key, now) for key in alarms}
        for key, finding in alarms.items():
            if now - self._first_seen[key] >= SETTLED_ROUNDS:
                self._announce_once(finding, report)
        cost = time.monotonic() - started
        self._next_survey = started + max(SURVEY_EVERY_SECONDS, cost / SURVEY_SHARE)

    def _announce_once(self, finding: Finding, report: Report) -> None:
        if (key := identity_in_run(finding)) not in self._announced:
            self._announced.add(key)
            self._announce(finding, report.recording)
