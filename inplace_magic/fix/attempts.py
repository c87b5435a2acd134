"""Tries one edit, and goes on to the next fault, wherever that is, until the program is whole."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ..findings.evidence import TrialTerms, evidence_of
from ..findings.meant import Meant, merged
from ..findings.proposals import propose
from ..model import Finding, Kind, Location, Severity, Source
from ..source.edit import Check, Edit
from ..source.edited import EditedSource
from ..trials.program import TrialError
from .jobs import Outcome, identity
from .later_faults import in_users_text
from .revision import Texts
from .runs import Runs
from .verdict import Judgement, Standard

MAX_PROPOSALS = 12  # tried for one finding
MAX_FAULTS = 8  # cured in one combined repair
_PASSED = {
    Check.EVERYTHING: "It runs clean, with the values and gradients of a run in which {meant}.",
    Check.LOSSES_AND_GRADIENTS: "It keeps the losses and the gradients.",
    Check.FIRST_LOSS: "It keeps the values up to the first loss.",
    Check.NOTHING: "",
}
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
    differences: tuple[str, ...] = ()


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
    def __init__(self, runs: Runs, ignored: list[Finding], main_file: str) -> None:
        self._main_file = main_file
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
            problem, differences = self._verdict(cures, outcome)
            if problem is not None:
                return Attempt(cures, problem)
            is_shared = _end_alike(outcome, self._runs.as_meant({}, _meant(cures)))
            extent = self._runs.extent(outcome, texts, is_shared)
            reason = f"{_passed(cures, differences)} {extent}".strip()
            left = dict.fromkeys(cure.edit.leaves for cure in cures if cure.edit.leaves)
            return Attempt(cures, reason, True, None, (*differences, *left))
        if _is_own_rebinding(alarm, edit):
            return Attempt(cures, "It moves a name to a new tensor, where a write was meant.")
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
        headline = in_users_text(
            alarm, self._main_file, self._runs.naming, cures[-1].texts
        ).headline
        return Attempt(cures, f"Another fault remains: {headline}", next_fault=alarm)

    def _verdict(self, cures: list[Cure], outcome: Outcome) -> Judgement:
        check, meant = _weakest(cures), self._runs.as_meant({}, _meant(cures))
        if outcome.error is not None and (problem := self._blame_for_error(outcome, meant)):
            return Judgement(problem)
        if outcome.results.reruns_graph and any(cure.terms.must_cut_graph for cure in cures):
            return Judgement(_HIDES_DETACH)
        is_enough = check is Check.NOTHING or (check is Check.FIRST_LOSS and meant.results.losses)
        if not (is_enough or _end_alike(outcome, meant)):
            if meant.error:
                raise TrialError(f"There is no run to compare with: it fails with {meant.error}.")
            if outcome.results.ending:
                raise self._runs.refusal(outcome, cures[-1].texts)
            raise self._runs.refusal(meant, {})
        if not (meant.has_landed or is_enough):
            raise TrialError(
                "There is no run to compare with: the write could not be made to land."
            )
        verdict = self._compared({}, cures, outcome)
        # An edit that changes a result on purpose does not excuse the others.
        for number, cure in enumerate(cures, 1):
            if verdict.problem is None and cure.check.value < check.value:
                if difference := self._own_difference(cures[:number]):
                    return Judgement(difference)
        return verdict

    def _blame_for_error(self, outcome: Outcome, meant: Outcome) -> str | None:
        """Why an error makes an edit no repair. None if it only ends the window."""
        noun = self._runs.noun
        is_past_fault = self._runs.stop.is_past_fault(outcome.results.completed)
        if meant.error == outcome.error:
            if is_past_fault:
                return None
            raise TrialError(
                f"The fault is gone, but with or without the edit the {noun} goes on to fail with "
                f"{outcome.error}."
            )
        if is_past_fault and meant.error and meant.results.completed < outcome.results.completed:
            raise TrialError(
                f"The fault is gone, but the {noun} later fails with {outcome.error}. Could not "
                "tell whether the edit is the cause."
            )
        return f"The repaired {noun} fails with {outcome.error}."

    def _own_difference(self, cures: list[Cure]) -> str | None:
        """What the last edit alone changes in the run as meant, and should not."""
        last, before = cures[-1], cures[-2].texts if len(cures) > 1 else {}
        if last.check is Check.NOTHING:
            return None
        was, now = (self._runs.as_meant(texts, _meant([last])) for texts in (before, last.texts))
        return self._compared(before, [last], now).problem if _end_alike(was, now) else None

    def _compared(self, before: Texts, cures: list[Cure], outcome: Outcome) -> Judgement:
        edits, terms = [cure.edit for cure in cures], [cure.terms for cure in cures]
        ended_early = outcome.results.was_cut_short or outcome.results.has_failed
        # In the middle of an iteration, a moved line has run on one side only.
        is_half_moved = ended_early and any(edit.moves_lines for edit in edits)
        standard = Standard(
            _weakest(cures),
            spared={name for cure in cures for name in cure.terms.spared | cure.edit.spares},
            printed=any(edit.rebinds_local for edit in edits),
            variables=any(each.compares_variables for each in terms),
            training=all(each.keeps_training for each in terms),
            is_in_step=not is_half_moved,
        )
        return self._runs.reference(before, _meant(cures)).verdict(outcome.results, standard)


def _weakest(cures: list[Cure]) -> Check:
    return max((cure.check for cure in cures), key=lambda check: check.value)


def _end_alike(one: Outcome, other: Outcome) -> bool:
    """Whether two runs end with the same error, at an effect after the same pass, or with neither."""
    if one.error or other.error:
        return one.error == other.error
    passes = [run.results.ending and run.results.passes for run in (one, other)]
    return passes[0] == passes[1]


def _passed(cures: list[Cure], differences: tuple[str, ...]) -> str:
    """The reason of a verified repair: what its trial showed to be as meant."""
    meant = (
        "the write lands where it was aimed"
        if _meant(cures).aims
        else "nothing saved was overwritten"
    )
    check = _weakest(cures) if differences else Check.EVERYTHING
    return _PASSED[check].format(meant=meant)


def _meant(cures: list[Cure]) -> Meant:
    return merged(cure.terms.meant for cure in cures)


def _is_still_there(finding: Finding, edit: Edit, outcome: Outcome) -> bool:
    """Whether the trial shows the same fault. A copy for one saver answers only for that saver."""
    return any(
        other.kind is finding.kind
        and _is_same_line(finding.write, other.write, edit)
        and _writer(finding) == _writer(other)
        and (not edit.copies_save or _is_same_save(finding, other, edit))
        for other in outcome.findings
    )


def _is_own_rebinding(alarm: Finding, edit: Edit) -> bool:
    """Whether a trial's fault is the rebinding that the edit has made, which a cure would undo."""
    write = alarm.write
    if alarm.kind is not Kind.REBOUND_PARAMETER or not (edit.rebinds and write):
        return False
    is_new = write.lineno - 1 in EditedSource.by(edit).new_lines()
    return is_new and write.filename == edit.source.filename


def _writer(finding: Finding) -> str | None:
    """The module that wrote, where one line runs several."""
    place = evidence_of(finding).write.place
    return place.owner.path if place and place.in_library and place.owner else None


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
