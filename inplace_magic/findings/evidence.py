"""What a rule hands over when it finds a fault: the facts, their card, and their edits."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple, Self, cast

from ..facts import Write
from ..model import Change, Finding, Kind, Place, Severity
from ..source.document import Documents
from ..source.edit import Check, Edit
from .meant import Meant
from .wording import Card, Wording


@dataclass(eq=False)
class Evidence:
    """What one rule saw go wrong. It is plain data, so that it can leave a trial's process.

    A subclass gives its `kind` and its `card`. All else has a default.
    """

    kind: ClassVar[Kind]
    needs_own_edit: ClassVar[bool] = False  # each piece of a finding does, not only the first
    is_missed_write: ClassVar[bool] = False  # its line may have written nothing that is drawn

    write: Write  # the one at fault
    raised: Place | None = field(default=None, kw_only=True)  # where PyTorch raised about it
    count: int = field(default=1, kw_only=True)

    def card(self, wording: Wording, alike: Sequence[Self]) -> Card:
        """The words of its finding. `alike` is all of that finding's evidence, with this first."""
        raise NotImplementedError

    def edits(self, code: Documents) -> Iterator[Edit]:
        """The edits that may cure it, best first. The card shows the first that is no guess."""
        return iter(())

    @property
    def severity(self) -> Severity:
        return Severity.ERROR if self.raised else Severity.WARNING

    @property
    def group(self) -> tuple[object, ...]:
        """A key that all the evidence of one finding shares."""
        return type(self), self.write.location

    @property
    def rank(self) -> tuple[int, bool]:
        """A key that sorts the worst first, and of those what PyTorch raised about."""
        return list(Severity).index(self.severity), self.raised is None

    @property
    def stopped_program(self) -> bool:
        """Whether an exception that the program got was about this fault."""
        return self.raised is not None

    @property
    def counts_if_caught(self) -> bool:
        """Whether it is a finding even if the program catches the error and goes on."""
        return True

    @property
    def is_located(self) -> bool:
        """Whether enough is known of its write for `--fix` to be worth recommending."""
        return True

    def is_same_fault(self, other: Evidence) -> bool:
        """Whether `other`, found on the same lines after an edit, is about the same tensor."""
        return True

    def trial_terms(self, edit: Edit) -> TrialTerms:
        """What a trial must hold one of its edits to."""
        return TrialTerms(edit.check)

    def known_changes(self) -> Iterator[tuple[Place, Change]]:
        """What it knows that a line did, beyond its writes. A step past `max_steps` shows that."""
        return iter(())


class TrialTerms(NamedTuple):
    """How the run with an edit is compared with the run as meant."""

    check: Check
    spared: frozenset[str] = frozenset()  # the variables that may differ under a weaker check
    meant: Meant = Meant()
    compares_variables: bool = True
    keeps_training: bool = True  # each leaf that had a gradient must still get one
    must_cut_graph: bool = False  # no backward may still run through the graph of the one before


def evidence_of(finding: Finding) -> Evidence:
    return cast(Evidence, finding.evidence)


def identity_in_run(finding: Finding) -> object:
    """What to know a finding again by, in a later diagnosis of the same run."""
    return evidence_of(finding).group, finding.severity
