"""The trials of one `--fix`. None is run twice, and all end at the same backward pass."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from ..findings.meant import Meant
from ..model import Finding
from ..record.limits import Limits
from ..trials.program import TrialError
from ..trials.runner import Trials
from ..trials.stop_after import MAX_WORK, MIN_PASSES, WHOLE_RUN, StopAfter
from . import jobs
from .jobs import Identity, Outcome, identity
from .revision import Texts
from .verdict import Reference

_LONGER = 4  # times as many passes, when a fault that does not raise has not shown yet


class Runs:
    def __init__(self, trials: Trials, limits: Limits, noun: str, raised: bool) -> None:
        """`noun` is "cell" or "script". `raised` says that a fault ended the user's own run."""
        self.noun = noun
        self._trials = trials
        self.naming = limits.naming
        self._limits = limits
        self._raised = raised
        self.stop = WHOLE_RUN
        self.is_costly = False  # one verified repair is then enough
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
            if outcome.results.ending and not outcome.error:
                raise self.refusal(outcome, {})
            ending = f" There it fails with {outcome.error}." if outcome.error else ""
            raise TrialError(
                f"Could not tell: the unrepaired {self.noun} does not show this fault in a "
                f"trial.{ending}"
            )

    def _run_until_shown(self, wanted: set[Identity]) -> Outcome:
        """The run as written, up to its faults. Some show only once a run is ended."""
        label = f"the {self.noun} as written"
        stop, until = (WHOLE_RUN, set()) if self._raised else (StopAfter(_LONGER), wanted)
        while True:
            outcome = self._trials.run(label, jobs.watched, {}, stop, self._limits, until)
            if outcome.results.passes < stop.passes or not _may_yet_show(outcome, wanted):
                break
            stop = StopAfter(stop.passes * _LONGER)
        self.stop = StopAfter.window(outcome.results.passes)
        self._outcomes.clear()  # they may have ended before this fault
        self._references.clear()
        return outcome

    def refusal(self, outcome: Outcome, texts: Texts) -> TrialError:
        """The error for a run that was ended by an effect, too early to tell anything."""
        assert outcome.results.ending is not None
        return TrialError(self._trials.explain(outcome.results.ending, texts))

    def extent(self, outcome: Outcome, texts: Texts, is_shared: bool) -> str:
        """Sentences on where a trial ended. Empty if that was the program's own end.

        `is_shared` says that the run without the edit ended there too.
        """
        results = outcome.results
        reached = f"Its trial went past the fault, to backward pass {results.completed:,}."
        if results.ending is None:
            return reached if results.was_cut_short else ""
        clause = self._trials.in_words(results.ending, texts)
        anyway = "with or without the edit " if is_shared else ""
        return f"{reached} It ended there, since {anyway}{clause}."

    def watched(self, label: str, texts: Texts) -> Outcome:
        return self._once(label, jobs.watched, texts, self._limits)

    def as_meant(self, texts: Texts, meant: Meant) -> Outcome:
        return self._once(f"the {self.noun} as meant", jobs.as_meant, texts, meant)

    def reference(self, texts: Texts, meant: Meant) -> Reference:
        label = f"the {self.noun} as meant, again"
        reference = Reference(
            self.as_meant(texts, meant).results,
            lambda: self._run(label, jobs.as_meant, texts, meant).results,
            self.stop.fault or 0,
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
        """A run up to the window's end. The first to get there settles it for the others."""
        stop = self.stop
        outcome = self._trials.run(label, job, texts, stop, last, edited=texts)
        results = outcome.results
        if results.was_cut_short and results.ending is None:
            self.stop = StopAfter(results.passes, fault=stop.fault)
        else:  # another run's graphs may be a little larger, and it must still get as far
            self.stop = stop._replace(at_least=max(stop.at_least, results.passes + 1))
        before_fault = stop.fault or 0
        work_of_a_pass = results.work / max(results.passes - before_fault, MIN_PASSES)
        self.is_costly |= results.work + before_fault * work_of_a_pass >= MAX_WORK
        return outcome


def _may_yet_show(outcome: Outcome, wanted: set[Identity]) -> bool:
    results = outcome.results
    could_go_on = results.was_cut_short and results.ending is None
    return could_go_on and not wanted <= set(map(identity, outcome.findings))
