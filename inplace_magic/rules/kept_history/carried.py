"""The cards for a freed graph that a variable has carried on, with no write to blame."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from ...facts import OlderGraph
from ...findings.evidence import Evidence, TrialTerms
from ...findings.meant import Meant
from ...findings.wording import Card, Wording
from ...model import Kind, Place
from ...rewrites.detach import carried_state_detached
from ...source.document import Documents
from ...source.edit import Check, Edit, on_purpose
from ..common.carriers import Carriers


@dataclass(eq=False)
class _FreedGraph(Evidence):
    kind = Kind.KEPT_HISTORY

    carriers: Carriers

    @property
    def counts_if_caught(self) -> bool:
        return False


@dataclass(eq=False)
class LeftOverGraph(_FreedGraph):
    """It was freed before this run began."""

    def card(self, wording: Wording, alike: Sequence[Self]) -> Card:
        carriers = self.carriers
        wording.about(carriers.entry, self.raised)
        marks = wording.mark("read", carriers.entry, "builds on that graph")
        marks += wording.mark("raised", self.raised, f"reaches that graph through {carriers.names}")
        return Card(
            headline=carriers.headline("which a backward has freed"),
            marks=marks,
            why="A backward frees what its graph had saved, so no second one can go through it. "
            "A variable keeps its graph from one run to the next, also after an error.",
            in_words=carriers.reset(),
        )


@dataclass(eq=False)
class CarriedGraph(_FreedGraph):
    """An earlier round of this run has freed it."""

    backward: Place  # of that round
    is_loss: bool  # a carrier is what is trained on, or a term of that

    def trial_terms(self, edit: Edit) -> TrialTerms:
        return TrialTerms(edit.check, meant=Meant(keep_graphs=True), compares_variables=False)

    def card(self, wording: Wording, alike: Sequence[Self]) -> Card:
        names, entry = self.carriers.names, self.carriers.entry
        wording.about(entry, self.backward, self.raised)
        marks = wording.mark("freed", self.backward, "frees what that graph had saved")
        marks += wording.mark("read", entry, f"builds on {names}, history and all")
        marks += wording.mark("raised", self.raised, f"reaches that graph again through {names}")
        return Card(
            headline=f"{names} carried an earlier round's graph into the next, "
            "so backward ran into it a second time.",
            marks=marks,
            why="A tensor keeps its history until it is detached. `retain_graph=True` would only "
            "hide this, and send gradients into old rounds.",
            in_words=self._in_words(),
        )

    def _in_words(self) -> str:
        names, them = self.carriers.names, self.carriers.them
        if self.is_loss and self.carriers.is_state:
            return f"Reset {names} at the start of each round."
        return (
            f"Compute {names} anew in each round. If only the values should go on, "
            f"detach {them} before each round."
        )

    def edits(self, code: Documents) -> Iterator[Edit]:
        if self.carriers.is_state and not self.is_loss and self.raised:
            older = OlderGraph((), self.carriers.holders, is_repeated=True)
            edits = carried_state_detached(code, older, self.raised)
            changes = "Gradients no longer flow into earlier rounds."
            yield from on_purpose(edits, Check.FIRST_LOSS, changes)
