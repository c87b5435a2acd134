"""Saved tensors whose version moved: raised about, needed, unneeded, or still pending."""

from __future__ import annotations

import weakref
from dataclasses import replace

from ...compat.errors import StaleError, stale_error
from ...compat.tensors import version_of
from ...facts import Saved, Staleness, StaleSave, Write
from ...model import Place
from ..program.tracebacks import innermost_user_place
from ..state.calls import Backward, Call, Target
from ..state.history import older_graph
from ..state.run import Run
from ..state.saves import MAX_WRITES, Save, stale_saves

MAX_NAMES_PER_WRITE = 64


class StaleSaves:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._went_stale: list[weakref.ref[Save]] = []
        self._stale_at_start: dict[Backward, list[Save]] = {}
        self._names_per_write: dict[object, int] = {}
        run.events.after_write.add(self._after_write)
        run.events.save_met_late.add(self._recall)
        run.events.backward_begins.add(self._before_backward)
        run.events.backward_ends.add(self._after_backward)
        run.events.call_failed.add(self._on_compile_error)
        run.events.run_ends.add(self._conclude)

    def _after_write(self, call: Call, target: Target) -> None:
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
            save.noticed += (self._run.describe.hit(call, target, save),)
            save.old = None
            save.listening = len(save.noticed) < MAX_WRITES

    def _recall(self, save: Save) -> None:
        """The watched writes that came after it was saved."""
        past = save.memory.writes_since(save.version) if save.is_stale else []
        save.noticed = tuple((self._run.describe.past_write(w, save.memory), None) for w in past)
        if past and past[-1][0].clock >= self._run.first_clock:
            self._went_stale.append(weakref.ref(save))

    def _before_backward(self, backward: Backward) -> None:
        self._stale_at_start[backward] = [save for save in backward.saves if save.is_stale]
        for save in backward.saves if self._went_stale else ():
            place = save.noticed[0][0].place if save.noticed and not save.is_stale else None
            if place and not place.location.library:  # FSDP does it to put the same values back
                self._run.gap(
                    f"Line {place.location.lineno} of {place.location.file_label} wrote a saved "
                    "tensor whose version was then put back, so its values were not checked."
                )

    def _after_backward(self, backward: Backward) -> None:
        run, stale_at_start = self._run, set(self._stale_at_start.pop(backward))
        if backward.error is not None:
            message = stale_error(backward.error)
            self._failed(backward, backward.error, message, stale_at_start)
            if message is None:
                return
        if self._went_stale and not run.thread.backwards:
            for save in self._take_stale():
                self._report(save, Staleness.UNNEEDED, backward.position.place())

    def _take_stale(self) -> list[Save]:
        saves = [s for ref in self._went_stale if (s := ref()) and s.is_stale and not s.ran]
        self._went_stale.clear()
        return saves

    def _failed(
        self, backward: Backward, error: BaseException, message: StaleError | None, old: set[Save]
    ) -> None:
        in_order = sorted(backward.executed, key=lambda live: -live.sequence_nr)
        stale = list(dict.fromkeys(s for live in in_order for s in live.saves if s.is_stale))
        place = backward.position.place()
        culprit = message and _culprit(stale, message)
        if culprit:
            raised = innermost_user_place(error.__traceback__, self._run.user_code)
            raised = raised if raised and raised.location != place.location else place
            self._report(culprit, Staleness.RAISED, place, raised, backward)
            self._run.explained = id(error)
        seen = {culprit and (culprit.position, culprit.memory)}  # `a * a` saves one tensor twice
        for save in stale:
            if save in old and (save.position, save.memory) not in seen:
                seen.add((save.position, save.memory))
                self._report(save, Staleness.NEEDED, place, failed=backward)
        for save in stale:
            save.ran = True

    def _on_compile_error(self, call: Call, error: BaseException) -> None:
        """The compiler ran the function's backward ahead of time, and met the fault there."""
        if call.op.compiled and (message := stale_error(error)):
            place = call.position.place()
            write = Write(place, None, compiled=call.op.compiled)
            self._report_message(error, message, place, (write,))

    def _report_message(
        self,
        error: BaseException,
        message: StaleError,
        place: Place | None,
        writes: tuple[Write, ...],
    ) -> None:
        saved = Saved(None, "", "", False, None, message.expected, message.shape or ())
        if writes:
            saved = replace(saved, place=place, op=writes[0].compiled or "")
        evidence = StaleSave(saved, writes, message.found, Staleness.RAISED, place, place)
        evidence.described = message.text
        self._run.report(("message", place), lambda: evidence)
        self._run.explained = id(error)

    def _conclude(self, error: BaseException | None) -> None:
        run = self._run
        if isinstance(error, RuntimeError) and id(error) != run.explained:
            if message := stale_error(error):  # from where we could not look
                raised = innermost_user_place(error.__traceback__, run.user_code)
                self._report_message(error, message, raised, ())
        if isinstance(error, KeyboardInterrupt):  # the backward may have been just about to come
            return
        for save in self._take_stale():
            saved_at = save.position.clock if save.position else 0
            # Updating the weights after a backward is what training does, whatever else saved them.
            is_update = run.has_had_backward and save.noticed[0][0].is_parameter
            passed_by = run.round.has_backward_since(saved_at) or is_update
            self._report(save, Staleness.UNNEEDED if passed_by else Staleness.PENDING, None)

    def _report(
        self,
        save: Save,
        outcome: Staleness,
        backward: Place | None,
        raised: Place | None = None,
        failed: Backward | None = None,
    ) -> None:
        first = save.noticed[0][0].place if save.noticed else None
        group = outcome, save.position and save.position.site.location, first and first.location
        named = self._names_per_write.get(group, 0) < MAX_NAMES_PER_WRITE

        def evidence() -> StaleSave:
            self._names_per_write[group] = self._names_per_write.get(group, 0) + 1
            version = None if save.probe is None else save.probe._version
            saved, writes = self._run.describe.saved(save), self._run.describe.writes(save.noticed)
            stale = StaleSave(saved, writes, version, outcome, backward, raised, save.ran)
            if failed is not None:
                stale.would_add_to_update = self._run.adds_to_update(save, failed)
                stale.follows_backward = self._run.follows_backward(save)
                stale.older = older_graph(save, failed)
            return stale

        # Each op of a line, and each layer of a model, may need an edit of its own.
        op = save.position and (save.position.site, save.position.offset)
        self._run.report((*group, *((save.name, op) if named else ())), evidence)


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
