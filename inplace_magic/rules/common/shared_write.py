"""What `argument-write` and `alias-write` share: the evidence, and the frame of its card."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from ...findings.evidence import Evidence
from ...findings.wording import Wording
from ...model import Mark, Place, Severity
from ...rewrites.own_copy import Form
from ...source.edit import Check, Edit, on_purpose


@dataclass(eq=False)
class SharedWrite(Evidence):
    """A name that the user went on reading after its tensor was written under another."""

    name: str
    shared: Place | None  # the call that passed it, or the line that kept it, if that was watched
    sharing_op: str | None  # the callee, or the op that made no copy
    read: Place | None = field(default=None, kw_only=True)
    form: Form | None = field(default=None, kw_only=True)  # of what the name holds
    # The callee's line that took it for a copy, and the second name there.
    kept: tuple[Place, str] | None = field(default=None, kw_only=True)

    @property
    def severity(self) -> Severity:
        return Severity.ERROR if self.raised else Severity.NOTE

    @property
    def group(self) -> tuple[object, ...]:
        return SharedWrite, self.write.location  # one finding a line, of either kind

    @property
    def counts_if_caught(self) -> bool:
        return False

    def later_marks(self, wording: Wording) -> list[Mark]:
        """The rows of the write, of the read, and of any error that came of it."""
        marks = wording.write_marks([self.write], self.name)
        marks = [mark for mark in marks if not self._repeats_sharing(mark)]
        if not (self.raised and self.read and self.read.location == self.raised.location):
            marks += wording.mark("read", self.read, "sees the new values")
        return marks + wording.mark("raised", self.raised, "would have run on the old values")

    def _repeats_sharing(self, mark: Mark) -> bool:
        is_same_line = self.shared is not None and mark.place.location == self.shared.location
        return mark.role == "shared" and is_same_line

    def keeping_values(self, edits: Iterable[Edit]) -> Iterator[Edit]:
        """The edits, labelled as meant to change what the name holds."""
        return on_purpose(edits, Check.NOTHING, f"`{self.name}` keeps its earlier values.")
