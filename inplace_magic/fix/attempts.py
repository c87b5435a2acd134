"""Tries one edit, and goes on to the next fault, wherever that is, until the program is whole."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ..findings.evidence import TrialTerms, evidence_of
from ..findings.proposals import propose
from ..model import Finding, Location, Severity, Source
from ..source.edit import Check, Edit
from ..source.edited import EditedSource
from ..trials.program import TrialError
from ..trials.reference import Meant
from .jobs import Outcome
from .revision import Texts
from .runs import Runs, identity
from .verdict import PASSED

MAX_PROPOSALS = 12  # tried for one finding
MAX_FAULTS = 8  # cured in one combined repair
_HIDES_DETACH = (
    "Each backward still runs through the graph of the one before. Copies only hide that a "
    "`.detach()`, or a new forward pass, is missing."
)


class Cure(NamedTuple):
    finding: Finding
    edit: Edit
    texts: Texts  # with this edit and those before it

    @property
    def terms(self) -> TrialTerms:
        return evidence_of(self.finding).trial_terms(self.edit)

    @property
    def check(self) -> Check:
        return self.terms.check


class Attempt(NamedTuple):
    cures: list[Cure]
    reason: str
    verified: bool = False
    next_fault: Finding | None = None  # that is left once its own is cured


def edits_for(finding: Finding, sources: Mapping[str, Source]) -> Iterator[Edit]:
    edits = enumerate(propose(evidence_of(finding), sources))
    return (edit for rank, edit in edits if rank < MAX_PROPOSALS or edit.is_last_resort)


def extended(cures: list[Cure], finding: Finding, edit: Edit) -> list[Cure]:
    """The cures, and one more edit on top of them."""
    texts = cures[-1].texts if cures else {}
    original = next((s for s in texts if s.filename == edit.source.filename), edit.source)
    edited = (texts.get(original) or EditedSource.unchanged(original)).then(edit)
    return [*cures, Cure(finding, edit, {**texts, original: edited})]


class Attempts:
    def __init__(self, runs: Runs, ignored: list[Finding]) -> None:
        self._runs = runs
        self._accepted = set(map(identity, ignored))

    def of(self, cures: list[Cure]) -> Attempt:
        """The result of trying these cures.

        With any more edits that later faults need. Raises `TrialError` if it cannot tell.
        """
        finding, edit, texts = cures[-1]
        if edit.loses_write:
            return Attempt(cures, "Nothing reads the new tensor, so the write would reach nothing.")
        outcome = self._runs.watched(edit.description.replace("`", ""), texts)
        if _is_still_there(finding, edit, outcome):
            if outcome.out_of_reach:
                raise TrialError(outcome.out_of_reach)
            return Attempt(cures, "The fault is still there.")
        others = [other for other in outcome.findings if identity(other) not in self._accepted]
        alarm = next((other for other in others if other.severity is not Severity.NOTE), None)
        if alarm is None:
            problem = self._problem(cures, outcome)
            return Attempt(cures, problem or _passed(cures, outcome), verified=problem is None)
        return self._with_next(cures, alarm, outcome)

    def _with_next(self, cures: list[Cure], alarm: Finding, outcome: Outcome) -> Attempt:
        obstacle = None
        if len(cures) < MAX_FAULTS:
            for edit in edits_for(alarm, outcome.sources):
                try:
                    attempt = self.of(extended(cures, alarm, edit))
                except TrialError as error:
                    obstacle = obstacle or error
                    continue
                if attempt.verified:
                    return attempt
                if difference := self._own_difference(cures):
                    return Attempt(cures, difference)  # which no later edit would make good
                if attempt.next_fault:
                    break  # any other cure of this one would get stuck there too
        if obstacle is not None:
            raise obstacle
        return Attempt(cures, f"Another fault remains: {alarm.headline}", next_fault=alarm)

    def _problem(self, cures: list[Cure], outcome: Outcome) -> str | None:
        if outcome.error is not None:
            if self._runs.as_meant({}, _meant(cures)).error == outcome.error:
                raise TrialError(
                    f"The fault is gone, but with or without the edit the {self._runs.noun} "
                    f"goes on to fail with {outcome.error}."
                )
            return f"The repaired {self._runs.noun} fails with {outcome.error}."
        if outcome.results.reruns_graph and any(cure.terms.must_cut_graph for cure in cures):
            return _HIDES_DETACH
        check = _weakest(cures)
        if check is not Check.NOTHING:
            meant = self._runs.as_meant({}, _meant(cures))
            if meant.error and not (check is Check.FIRST_LOSS and meant.results.losses):
                raise TrialError(f"There is no run to compare with: it fails with {meant.error}.")
            if difference := self._difference({}, cures, outcome):
                return difference
        # An edit that changes a result on purpose does not excuse the others.
        for number, cure in enumerate(cures, 1):
            if cure.check.value < check.value:
                if difference := self._own_difference(cures[:number]):
                    return difference
        return None

    def _own_difference(self, cures: list[Cure]) -> str | None:
        """What the last edit alone changes in the run as meant."""
        last, before = cures[-1], cures[-2].texts if len(cures) > 1 else {}
        if last.check is Check.NOTHING:
            return None
        was, now = (self._runs.as_meant(texts, _meant([last])) for texts in (before, last.texts))
        return self._difference(before, [last], now) if was.error == now.error else None

    def _difference(self, before: Texts, cures: list[Cure], outcome: Outcome) -> str | None:
        edits = [cure.edit for cure in cures]
        was_cut_short = outcome.results.was_cut_short
        # In the middle of an iteration, a moved line has run on one side only.
        is_half_moved = was_cut_short and any(edit.moves_lines for edit in edits)
        return self._runs.reference(before, _meant(cures)).difference(
            outcome.results,
            _weakest(cures),
            spared={name for cure in cures for name in cure.terms.spared},
            printed=any(edit.rebinds_local for edit in edits) and not was_cut_short,
            variables=not is_half_moved and any(cure.terms.compares_variables for cure in cures),
        )


def _weakest(cures: list[Cure]) -> Check:
    return max((cure.check for cure in cures), key=lambda check: check.value)


def _passed(cures: list[Cure], outcome: Outcome) -> str:
    passed = PASSED[_weakest(cures)]
    if outcome.results.was_cut_short:
        passed += f" Its trial went past the fault, to backward pass {outcome.results.passes:,}."
    return passed


def _meant(cures: list[Cure]) -> Meant:
    return Meant(
        copy_expansions=any(cure.terms.copies_expansions for cure in cures),
        keep_captured=any(cure.terms.keeps_captured for cure in cures),
    )


def _is_still_there(finding: Finding, edit: Edit, outcome: Outcome) -> bool:
    """Whether the trial shows the same fault. A copy for one saver answers only for that saver."""
    return any(
        other.kind is finding.kind
        and _is_same_line(finding.write, other.write, edit)
        and (not edit.copies_save or _is_same_save(finding, other, edit))
        for other in outcome.findings
    )


def _is_same_save(finding: Finding, other: Finding, edit: Edit) -> bool:
    is_same_op = evidence_of(finding).is_same_fault(evidence_of(other))
    return is_same_op and _is_same_line(finding.saved, other.saved, edit)


def _is_same_line(before: Location | None, after: Location | None, edit: Edit) -> bool:
    """Whether `after` is the line `before`, which the edit may have changed, shifted or moved."""
    if not (before and after and before.filename == after.filename == edit.source.filename):
        return before == after
    if became := EditedSource.by(edit).became(before.lineno):
        return after.lineno in became
    return after.source == before.source
