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
from .state.snapshots import may_wait_for_device

# Some verdicts are due only at the end, since a later line may yet feed a starved parameter. A
# survey asks what they would be if the run ended now.
SURVEY_SHARE = 0.005  # of the run's time, at most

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
        self._next_survey = 0.0
        run.events.evidence_found.add(self._on_evidence)
        run.events.backward_ends.add(self._after_backward)

    def _on_evidence(self, severity: Severity) -> None:
        if severity is not Severity.NOTE:
            self._run.events.statement_begins.add(self._before_statement)

    def _has_news(self) -> bool:
        return self._before_statement in self._run.events.statement_begins

    def _before_statement(self, frame: object) -> None:
        # The card of an error that ends the program belongs below its traceback.
        if not self._run.thread.backwards and sys.exception() is None:
            self._look(is_survey=False)

    def _after_backward(self, backward: Backward) -> None:
        if backward.error is None and not backward.is_nested:
            if (started := time.monotonic()) >= self._next_survey:
                self._look(is_survey=True)
                self._next_survey = started + (time.monotonic() - started) / SURVEY_SHARE
            elif self._has_news():
                self._look(is_survey=False)

    def _look(self, is_survey: bool) -> None:
        if not may_wait_for_device():  # a card may quote values
            return
        self._run.events.statement_begins.discard(self._before_statement)
        report = self._report_so_far(is_survey)
        for finding in report.alarms:
            if (key := identity_in_run(finding)) not in self._announced:
                self._announced.add(key)
                self._announce(finding, report.recording)
