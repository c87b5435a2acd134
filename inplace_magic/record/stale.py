"""What became of each stale saved tensor: raised about, needed, unneeded, or still pending."""

from __future__ import annotations

import dataclasses
import re
from typing import TYPE_CHECKING

from ..evidence import Outcome, Saved, StaleSave, Write
from ..model import Place
from .names import best_name
from .position import place_of
from .saves import LoggedWrite, Save
from .torch_private import (
    STALE_ERROR,
)
from .tracebacks import innermost_user_place

if TYPE_CHECKING:
    from .backward import Run
    from .recorder import Recorder

MAX_NAMES_PER_WRITE = 64
_ERROR_SHAPE = re.compile(r"\[[\w.]+ \[([\d, ]*)\]\]")


class StaleSaves:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self.last_backward = 0  # its clock
        self._names_per_write: dict[object, int] = {}

    def passed_by(self, run: Run) -> None:
        self.last_backward = run.spot[0].clock
        if not self._recorder.backwards.running and self._recorder.hits.went_stale:
            for save in self._take_stale():
                self._report(save, Outcome.UNNEEDED, place_of(run.spot))

    def _take_stale(self) -> list[Save]:
        references = self._recorder.hits.went_stale
        saves = [save for ref in references if (save := ref()) and save.is_stale and not save.ran]
        references.clear()
        return saves

    def failed(self, run: Run, stale_at_start: set[Save], error: BaseException) -> None:
        recorder = self._recorder
        in_order = sorted(run.executed, key=lambda live: -live.sequence_nr)
        stale = list(dict.fromkeys(s for live in in_order for s in live.saves if s.is_stale))
        backward = place_of(run.spot)
        culprit = _culprit(stale, error)
        if culprit is not None:
            raised = innermost_user_place(error.__traceback__, recorder.tracer.source) or backward
            self._report(culprit, Outcome.RAISED, backward, raised, self._adds_again(culprit, run))
            recorder.explained = id(error)
        seen = {culprit and (culprit.spot, culprit.memory)}  # `a * a` saves one tensor twice
        for save in stale:
            if save in stale_at_start and (save.spot, save.memory) not in seen:
                seen.add((save.spot, save.memory))
                self._report(save, Outcome.NEEDED, backward)
        for live in in_order:
            for save in live.saves:
                save.ran = save.ran or save.is_stale
        if STALE_ERROR.search(str(error)):
            self.passed_by(run)

    def _adds_again(self, save: Save, run: Run) -> bool:
        """Another backward came between save and write, and this one feeds the same `.grad`."""
        is_fed = run.accumulates and any(live.memory is save.memory for live in run.wanted)
        return is_fed and save.spot is not None and self.last_backward > save.spot[0].clock

    def report_pending(self) -> None:
        for save in self._take_stale():
            saved_at = save.spot[0].clock if save.spot else 0
            # Updating the weights after a backward is what training does, whatever else saved them.
            is_update = self.last_backward > 0 and save.noticed[0][0].is_parameter
            passed_by = self.last_backward > saved_at or is_update
            self._report(save, Outcome.UNNEEDED if passed_by else Outcome.PENDING, None)

    def _report(
        self,
        save: Save,
        outcome: Outcome,
        backward: Place | None,
        raised: Place | None = None,
        adds_again: bool = False,
    ) -> None:
        first = save.noticed[0][0].place if save.noticed else None
        site = save.spot and save.spot[0].site.location
        group = outcome, site, first and first.location
        named = self._names_per_write.get(group, 0) < MAX_NAMES_PER_WRITE

        def evidence() -> StaleSave:
            self._names_per_write[group] = self._names_per_write.get(group, 0) + 1
            version = None if save.probe is None else save.probe._version
            writes = self.localised(save.noticed)
            saved = self.saved_evidence(save)
            return StaleSave(
                saved, writes, version, outcome, backward, raised, save.ran, adds_again
            )

        self._recorder.report((*group, save.name if named else None), evidence)

    def saved_evidence(self, save: Save) -> Saved:
        name = save.name
        if name is None:
            names = self._recorder.names.candidates(save.memory, search=True)
            name = best_name(names, (save.object_id, save.base_id)) or save.memory.label
        return Saved(
            save.spot and place_of(save.spot),
            save.op,
            save.slot,
            save.is_result,
            name,
            save.version,
            tuple(save.shape),
            self._recorder.graph.local(save.shown).id if save.shown else None,
        )

    def localised(self, writes: tuple[LoggedWrite, ...]) -> tuple[Write, ...]:
        local = self._recorder.graph.local
        return tuple(
            dataclasses.replace(write, node=local(shown).id if shown else None)
            for write, shown in writes
        )


def _culprit(stale: list[Save], error: BaseException) -> Save | None:
    """The first saved tensor, in the engine's order, that fits PyTorch's message."""
    versions = STALE_ERROR.search(str(error))
    if versions is None:
        return None
    shape = _ERROR_SHAPE.search(str(error))
    sizes = shape and [int(size) for size in shape[1].split(",") if size.strip()]
    fitting = [
        save
        for save in stale
        if save.probe is not None
        and (save.probe._version, save.version) == (int(versions[1]), int(versions[2]))
    ]
    return next((save for save in fitting if list(save.shape) == sizes), next(iter(fitting), None))
