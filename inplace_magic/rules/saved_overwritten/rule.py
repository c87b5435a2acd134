"""Finds saved tensors whose version moved: raised about, needed, unneeded, or still pending."""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Iterator

from ...compat.errors import StaleError, stale_error
from ...compat.tensors import version_of
from ...facts import Saved, Write
from ...findings.evidence import Evidence
from ...model import Place
from ...record.program.tracebacks import innermost_user_place
from ...record.state.calls import Backward, Call, Target
from ...record.state.failures import Failure
from ...record.state.interests import SAVED, only_if
from ...record.state.run import Run
from ...record.state.saves import MAX_WRITES, Save, stale_saves
from ..common.carriers import Carriers, comes_first, left_over, made_before_run
from ..rule import Rule
from .evidence import SavedOverwritten, Staleness

MAX_NAMES_PER_WRITE = 64


class SavedOverwrittenRule(Rule):
    """Logs the writes that make a saved tensor stale. A backward, or the end, says what came of it."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._went_stale: list[weakref.ref[Save]] = []
        self._names_per_write: Counter[object] = Counter()

    @only_if(SAVED)
    def after_write(self, call: Call, target: Target) -> None:
        if target.memory is None or target.memory.saves is None or target.version is None:
            return
        for save in stale_saves(target.memory):
            assert save.probe is not None
            known = save.noticed[-1][0].after if save.noticed else None
            version = save.probe._version
            if (known and version == known.version) or version_of(target.tensor) != version:
                continue  # this write moved another counter
            if not save.noticed:
                self._went_stale.append(weakref.ref(save))
            save.noticed += (self.run.describe.hit(call, target, save),)
            save.old = None
            save.listening = len(save.noticed) < MAX_WRITES

    def save_met_late(self, save: Save) -> None:
        """Log the watched writes that came after it was saved."""
        past = save.memory.writes_since(save.version) if save.is_stale else []
        save.noticed = tuple((self.run.describe.past_write(w, save.memory), None) for w in past)
        if past and past[-1][0].clock >= self.run.first_clock:
            self._went_stale.append(weakref.ref(save))

    def backward_begins(self, backward: Backward) -> None:
        if not self._went_stale:
            return
        for save in backward.saves:
            place = save.noticed[0][0].place if save.noticed and not save.is_stale else None
            if place and not place.location.library:  # FSDP does it to put the same values back
                self.run.gap(
                    f"A saved tensor was written on {self.run.limits.naming.line(place.location)}, "
                    "and its version was then put back, so its values were not checked."
                )

    def explain(self, failure: Failure) -> Iterator[Evidence]:
        error, call, backward = failure
        if not isinstance(error, RuntimeError) or (message := stale_error(error)) is None:
            return
        raised = innermost_user_place(error.__traceback__, self.run.user_code)
        if backward is not None:
            if culprit := _culprit(_stale_in(backward), message):
                place = backward.position.place()
                evidence = self._evidence(culprit, Staleness.RAISED, place, backward)
                evidence.raised = raised if raised and raised.location != place.location else place
                evidence.left_over = self._left_over(culprit, backward)
                backward.met_left_over_graph = evidence.left_over is not None
                yield evidence
        elif call is None:  # from where we could not look
            yield _from_message(message, raised)
        elif (
            call.op.compiled
        ):  # the compiler ran its backward ahead of time, and met the fault there
            yield _from_message(message, call.position.place(), call.op.compiled)

    def _left_over(self, culprit: Save, backward: Backward) -> Carriers | None:
        """The variables that came into this run with the tensor already stale."""
        old = made_before_run(self.run, backward)
        spoilt = {live for live in old if any(map(self._came_stale, live.saves))}
        if not any(culprit in live.saves for live in spoilt):
            return None
        carriers = left_over(self.run, backward, old, spoilt)
        is_explained = culprit.position or culprit.noticed  # an earlier run saw the save or write
        if carriers and (not is_explained or comes_first(carriers, self.run)):
            return carriers
        return None

    def _came_stale(self, save: Save) -> bool:
        """Whether it is stale, by no write of this run."""
        places = (write.place for write, _ in save.noticed[:1])
        return save.is_stale and not any(p and p.clock >= self.run.first_clock for p in places)

    def backward_ends(self, backward: Backward) -> None:
        if backward.error is not None:
            message = stale_error(backward.error)
            self._report_needed(backward, message)
            if message is None:
                return
        if self._went_stale and not backward.is_nested:
            for save in self._take_stale():
                self._report(save, Staleness.UNNEEDED, backward.position.place())

    def _report_needed(self, failed: Backward, message: StaleError | None) -> None:
        """Report the stale tensors that a failed backward did not get to."""
        stale, old = _stale_in(failed), set(failed.stale)
        culprit = message and _culprit(stale, message)
        seen = {culprit and (culprit.position, culprit.memory)}  # `a * a` saves one tensor twice
        for save in stale:
            if failed.met_left_over_graph and self._came_stale(save):
                continue
            if save in old and (save.position, save.memory) not in seen:
                seen.add((save.position, save.memory))
                self._report(save, Staleness.NEEDED, failed.position.place(), failed)
        for save in stale:
            save.ran = True

    def _take_stale(self) -> list[Save]:
        """The tensors that have gone stale since the last call, and that no backward has run through."""
        saves = [s for ref in self._went_stale if (s := ref()) and s.is_stale and not s.ran]
        self._went_stale.clear()
        return saves

    def run_ends(self, error: BaseException | None) -> None:
        run = self.run
        if isinstance(error, KeyboardInterrupt):  # the backward may have been just about to come
            return
        for save in self._take_stale():
            saved_at = save.position.clock if save.position else 0
            # Updating the weights after a backward is what training does, whatever else saved them.
            is_update = run.has_had_backward and save.noticed[0][0].is_parameter
            passed_by = run.round.has_backward_since(saved_at) or is_update
            self._report(save, Staleness.UNNEEDED if passed_by else Staleness.PENDING, None)

    def _report(
        self, save: Save, outcome: Staleness, place: Place | None, failed: Backward | None = None
    ) -> None:
        if outcome is Staleness.UNNEEDED and _was_only_loaded(save):
            return
        first = save.noticed[0][0].location if save.noticed else None
        key: tuple[object, ...] = outcome, save.position and save.position.site.location, first
        lines = key
        # Each op of a line, and each layer of a model, may need an edit of its own.
        if self._names_per_write[lines] < MAX_NAMES_PER_WRITE:
            key += (save.name, save.position and (save.position.site, save.position.offset))
        if not self.run.count_again(key):
            self._names_per_write[lines] += 1
            self.run.add(key, self._evidence(save, outcome, place, failed))

    def _evidence(
        self, save: Save, outcome: Staleness, place: Place | None, failed: Backward | None
    ) -> SavedOverwritten:
        describe = self.run.describe
        version = None if save.probe is None else save.probe._version
        saved, writes = describe.saved(save), describe.writes(save.noticed)
        evidence = SavedOverwritten(saved, writes, place, version, outcome, save.ran)
        if failed is not None:
            evidence.note_need(self.run, save, failed)
        return evidence


def _culprit(stale: list[Save], message: StaleError) -> Save | None:
    """The first saved tensor, in the engine's order, that fits PyTorch's message.

    A transform's wrapper counts from its own start, so only the rise in version must agree.
    """
    rises = {save: save.probe._version - save.version for save in stale if save.probe is not None}
    fitting = [save for save, rise in rises.items() if rise == message.found - message.expected]
    return min(
        fitting,
        key=lambda save: (save.version != message.expected, save.shape != message.shape),
        default=None,
    )


def _stale_in(backward: Backward) -> list[Save]:
    """The stale tensors that a backward needs, in the engine's order."""
    in_order = sorted(backward.executed, key=lambda live: -live.sequence_nr)
    return list(dict.fromkeys(save for live in in_order for save in live.saves if save.is_stale))


def _was_only_loaded(save: Save) -> bool:
    """Whether each write to it was a library's loading of weights, and no optimizer's step."""
    writes = [write for write, _ in save.noticed]
    return bool(writes) and all(w.is_parameter and w.helper not in (None, "step") for w in writes)


def _from_message(
    message: StaleError, place: Place | None, compiled: str | None = None
) -> SavedOverwritten:
    """Evidence from PyTorch's error alone."""
    writes = (Write(place, None, compiled=compiled),) if compiled else ()
    saved = Saved(
        place if compiled else None,
        compiled or "",
        "",
        False,
        None,
        message.expected,
        message.shape or (),
    )
    return SavedOverwritten(
        saved, writes, place, message.found, Staleness.RAISED, described=message.text, raised=place
    )
