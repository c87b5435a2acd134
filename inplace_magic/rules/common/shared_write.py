"""What `argument-write` and `alias-write` share: the evidence, and the frame of its card."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ...findings.evidence import Evidence
from ...findings.wording import Wording
from ...model import Mark, Place, Severity
from ...source.edit import Check, Edit, on_purpose


@dataclass(eq=False)
class SharedWrite(Evidence):
    """A name that the user went on reading after its tensor was written under another."""

    name: str
    shared: Place  # the call that passed it, or the line that kept it
    sharing_op: str | None  # the callee, or the op that made no copy
    read: Place
    form: str | None  # of what was kept: "tensor", "array", or a "dict" or "list" of tensors

    @property
    def severity(self) -> Severity:
        return Severity.NOTE

    @property
    def group(self) -> tuple[object, ...]:
        return SharedWrite, self.write.location  # one note a line, of either kind

    def later_marks(self, wording: Wording) -> list[Mark]:
        """The rows of the write and of the read."""
        written = wording.write_marks([self.write], self.name)
        return written + wording.mark("read", self.read, "sees the new values")

    def keeping_values(self, edits: Iterable[Edit]) -> Iterator[Edit]:
        """The edits, labelled as meant to change what the name holds."""
        return on_purpose(edits, Check.NOTHING, f"`{self.name}` keeps its earlier values.")
