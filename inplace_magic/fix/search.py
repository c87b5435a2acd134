"""`--fix` and `--advise` for one run of a cell or a script."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from ..findings.report import Report
from ..record.limits import Limits
from ..settings import Settings
from ..trials.changed import Changes
from ..trials.program import Program
from ..trials.runner import Trials
from ..trials.seal import not_covered
from .advise import add_advice
from .apply.applying import allow_applying
from .fixes import add_fixes
from .next_step import add_next_step

TRIAL_SECONDS = 60.0


class Repairs:
    """The search for repairs and advice for one run.

    Make it just before the program runs, since trials start from that state. Always close it.
    """

    def __init__(
        self,
        program: Program,
        *,
        settings: Settings,
        limits: Limits,
        progress: Callable[[str], None],
    ) -> None:
        self._program = program
        self._limits = dataclasses.replace(limits, on_harmful_write=None)  # trials cannot prompt
        seconds = settings.trial_seconds or TRIAL_SECONDS
        self._changes = Changes(self._program)
        self._trials = Trials(self._program, settings.trials, seconds, progress, limits.naming)

    @property
    def interrupted(self) -> bool:
        """Whether the user stopped the trials. The door raises that once the view is shown."""
        return self._trials.interrupted

    def allow_more_time(self, seconds: float) -> None:
        self._trials.seconds += seconds

    def add_to(self, report: Report, *, fix: bool, advise: bool) -> None:
        source, trials = self._program.source, self._trials
        known = self._program.other_cells | report.recording.sources
        trials.after_run({**known, source.filename: source})
        # Ctrl-C is how a long script is brought to its repairs. In a notebook, Stop stops all.
        if report.recording.ended_by == KeyboardInterrupt.__name__ and source.cell:
            trials.cancel("The cell was interrupted.")
        try:
            if fix:
                add_fixes(report, source, trials, self._limits)
                trials.restart_clock()
                fixes = {id(fix): fix for finding in report.findings for fix in finding.fixes}
                add_next_step(list(fixes.values()), self._program, self._changes, trials)
            if advise:
                trials.restart_clock()
                add_advice(report, trials)
        except KeyboardInterrupt:  # between two trials
            trials.interrupt()
        allow_applying(report)
        if trials.count and (notice := not_covered()):
            report.notices.append(notice)

    def close(self) -> None:
        self._trials.close()
