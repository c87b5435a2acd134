"""The card of `saved-overwritten`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

from ...facts import Saved, Write
from ...findings.evidence import TrialTerms
from ...findings.wording import Card, Wording, eager_advice, quoted
from ...model import Kind, Mark, Severity
from ...source.document import Documents
from ...source.edit import Check, Edit
from ..common.carriers import Carriers
from ..common.overwrite import Overwrite
from ..common.reasons import EARLIER_ROUND, FORWARD_ANEW, why_needed


class Staleness(StrEnum):
    """What became of a stale saved tensor."""

    RAISED = "raised"
    NEEDED = "needed"  # by the backward that raised, which stopped at another tensor first
    PENDING = "pending"
    UNNEEDED = "unneeded"


_SEVERITY = {
    Staleness.RAISED: Severity.ERROR,
    Staleness.NEEDED: Severity.ERROR,
    Staleness.PENDING: Severity.WARNING,
    Staleness.UNNEEDED: Severity.NOTE,
}
_CONSEQUENCE = {
    Staleness.NEEDED: " PyTorch stopped before it came to this one.",
    Staleness.PENDING: " No backward has run yet; one that goes through this op will fail.",
    Staleness.UNNEEDED: " No backward has needed it, so no harm is done.",
}


@dataclass(eq=False)
class SavedOverwritten(Overwrite):
    kind = Kind.SAVED_OVERWRITTEN

    version: int | None  # that the tensor has now
    outcome: Staleness
    has_run: bool = False  # an earlier backward had already gone through the saving node
    described: str = ""  # PyTorch's words for the tensor, if they are all that is known
    left_over: Carriers | None = None  # set if it was stale before the run began

    @property
    def severity(self) -> Severity:
        return _SEVERITY[self.outcome]

    @property
    def stopped_program(self) -> bool:
        return self.outcome in (Staleness.RAISED, Staleness.NEEDED)

    @property
    def is_located(self) -> bool:
        return bool(self.writes) and not self.write.compiled

    def edits(self, code: Documents) -> Iterator[Edit]:
        # No edit to the text helps while a variable holds the old graph.
        return iter(()) if self.left_over else super().edits(code)

    def trial_terms(self, edit: Edit) -> TrialTerms:
        # Rows of a Jacobian go through one graph on purpose, but with no update in between.
        is_update = any(write.is_parameter for write in self.writes)
        only_copies = edit.check.value < Check.FIRST_LOSS.value and not edit.moves_lines
        may_hide = self.has_run and only_copies and (is_update or edit.is_last_resort)
        return super().trial_terms(edit)._replace(must_cut_graph=may_hide)

    def card(self, wording: Wording, alike: Sequence[Self]) -> Card:
        saved, write = self.saved, self.write
        wording.about(saved.place, write.place, self.backward)
        if write.compiled and write.compiled == saved.op:
            target = f"{quoted(saved.name)} that it had itself saved for backward"
        elif saved.name or not saved.op:
            target = f"{quoted(saved.name)}, which {wording.saver(saved)} saved for backward"
        else:
            part = "the result" if saved.is_result else "an input"
            target = f"{part} that {wording.saver(saved)} saved for backward"
        marks = wording.saved_marks(saved) + wording.write_marks(
            self.writes, saved.name, [item.saved for item in alike]
        )
        read, for_caller = self.callers_words(wording)
        marks += read
        found = f"expects version {saved.version}, finds {self.version}"
        if self.outcome in (Staleness.RAISED, Staleness.NEEDED):
            marks += wording.mark("needed", self.backward, found)
            if self.raised and self.backward and self.raised.location != self.backward.location:
                marks += wording.mark("raised", self.raised)
        if self.left_over:
            return _left_over_card(self.left_over, marks, saved, wording)
        why = why_needed(saved) + _CONSEQUENCE.get(self.outcome, "") + _unknowns(self, wording)
        if self.described:
            why = f"PyTorch's words for the tensor: `{self.described}`.{_unknowns(self, wording)}"
        elif self.runs_an_earlier_round:
            why += f" {EARLIER_ROUND}"
        return Card(
            headline=f"{wording.writer(write)} overwrote {target}.",
            marks=marks,
            why=why + for_caller,
            in_words=_in_words(self, write),
            saved=saved.place,
            count=sum(item.count for item in alike),
        )


def _left_over_card(carriers: Carriers, marks: list[Mark], saved: Saved, wording: Wording) -> Card:
    marks[-1:-1] = wording.mark("read", carriers.entry, "builds on that graph")
    return Card(
        headline=carriers.headline(
            f"in which {quoted(saved.name, 'a saved tensor')} was overwritten"
        ),
        marks=marks,
        why=f"{why_needed(saved)} No write to it was seen in this run. A variable keeps "
        "its graph from one run to the next, also after an error.",
        in_words=carriers.reset(),
        saved=saved.place,
    )


def _in_words(stale: SavedOverwritten, write: Write) -> str:
    """The advice for a card that has no sure edit."""
    if write.compiled:
        return eager_advice(write.compiled)
    if stale.runs_an_earlier_round:
        return FORWARD_ANEW
    if stale.saved.place is None and not (stale.writes or stale.described):
        return (
            "If a state is kept from an earlier run, as in a recurrent model, detach or reset it."
        )
    if write.is_parameter:
        return "Update the weights after the last backward that needs them, or run forward again."
    owner = write.place.owner if write.place else None
    if owner and owner.inplace:
        return f"Set `inplace = False` on `{owner.path}`."
    return "Give the op that saves it a clone, or write it after the backward."


def _unknowns(stale: SavedOverwritten, wording: Wording) -> str:
    """Sentences on what the run did not show."""
    saved, text = stale.saved, ""
    if saved.place is None:
        text += " Could not tell which line saved it. If another cell built the graph, "
        text += "watch the cell that runs the forward pass too."
    if not stale.writes:
        after = f" after {wording.line(saved.place)}" if saved.place else ""
        text += f" Could not tell which line wrote it{after}."
        backward = stale.backward
        if saved.place and backward and wording.is_one_cell(saved.place, backward):
            return text + " The write was in code that could not be seen into."
        return text + " If cells ran in between, watch those, or use `%autograd_watch on`."
    if stale.writes[0].compiled and not stale.described:
        text += " Lines inside compiled code are named only with `--eager`."
    first, last = stale.writes[0].before, stale.writes[-1].after
    if first and saved.version is not None and (first.version or 0) > saved.version:
        text += " An earlier write was not seen. If cells ran in between, watch those."
    if last and last.version is not None and (more := (stale.version or 0) - last.version) > 0:
        text += f" Its version rose {more:,} more after the writes listed."
    return text
