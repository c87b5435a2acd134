"""The card of two owners that each keep their state in one memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from ...findings.wording import Card, Wording, op_name
from ...model import Kind, Mark, Place, Severity
from ...record.program.position import Position
from ...record.state.memory import ANY_KEY, HolderKey, Memory
from ...rewrites.own_copy import Form, copied, one_for_each, statement_storing, values_kept
from ...source.document import Document, Documents
from ...source.edit import Check, Edit, Replacement, on_purpose
from ...source.expressions import REFERENCES, kept_parts
from ..common.shared_write import SharedWrite
from .members import made_at, spreads_one_value

Sharing = tuple[Place, str]  # a line that gave an owner the memory, and its name for that owner

_UNTIE = "Load values that agree, or do not tie the two."


@dataclass(eq=False)
class SharedState(SharedWrite):
    kind = Kind.ALIAS_WRITE

    other: str = ""  # the owner that wrote
    lines: tuple[Sharing, ...] = ()  # `shared` is the last
    is_loaded: bool = False  # both were given values by one `load_state_dict`
    is_weight: bool = False  # so they were tied on purpose, and the values are at fault
    are_optimizers: bool = False

    @property
    def severity(self) -> Severity:
        return Severity.ERROR if self.raised else Severity.WARNING

    @property
    def group(self) -> tuple[object, ...]:
        return SharedState, self.shared.location if self.shared else self.write.location

    def card(self, wording: Wording, alike: Sequence[Self]) -> Card:
        wording.about(self.shared, self.write.place, self.read)
        both = f"`{self.name}` and `{self.other}`"
        why = f"{both} each treat that memory as their own, so each gets the other's updates too."
        if self.is_loaded:
            headline = (
                f"{wording.writer(self.write)} loaded two values into {both}, which are one tensor."
            )
            why = f"The values for `{self.other}` were copied over those for `{self.name}`."
        elif self.are_optimizers:
            what = "keep their state" if self.form is Form.NESTED else "have their parameters"
            headline = f"{both} {what} in one memory, and both update it."
        else:
            headline = f"{both} are one tensor, and both are updated."
        if self.shared is None:
            why += " Could not tell which line made them share it. If another cell did, watch that."
        how = f"{op_name(self.sharing_op)} made no copy" if self.sharing_op else "makes no copy"
        cure = "`copy.deepcopy(...)`" if self.are_optimizers else "`.clone()`"
        return Card(
            headline,
            wording.mark("shared", self.shared, how) + self._write_and_read(wording),
            why,
            _UNTIE if self.is_weight else f"Give each its own memory, with {cure}.",
        )

    def _write_and_read(self, wording: Wording) -> list[Mark]:
        write = self.write
        remark = f"by way of `{self.other}`, and so `{self.name}` changes too"
        marks = wording.mark("written", write.place, remark, node=write.node)
        marks += wording.mark("read", self.read, f"`{self.name}` goes on from those values")
        return marks + wording.mark("raised", self.raised)

    def edits(self, code: Documents) -> Iterator[Edit]:
        if self.shared is None or self.is_weight:
            return iter(())
        doc = code.doc(self.shared)
        changes = [
            change
            for place, name in self.lines
            if code.doc(place) is doc
            for change in self._given_its_own(doc, place, name)
        ]
        edit = doc.edit("Give each its own memory", *dict.fromkeys(changes))
        return on_purpose([edit], Check.NOTHING, "Each then keeps its own values.")

    def _given_its_own(self, doc: Document, place: Place, name: str) -> list[Replacement]:
        statement = statement_storing(doc, place, name)
        if statement is None:
            return []
        if spread := next(one_for_each(doc, statement), None):
            return spread
        values = values_kept(statement, name)
        if self.form is not Form.NESTED:
            values = [part for value in values for part in kept_parts(value)]
            values = [
                value for value in values if isinstance(value, REFERENCES) or len(values) == 1
            ]
        return [
            change for value in values for change in copied(doc, value, self.form or Form.TENSOR)
        ]


def sharing_lines(memory: Memory, holders: Sequence[HolderKey]) -> tuple[Sharing, ...]:
    """The watched lines that gave these holders, and their like, the memory. The latest is last."""
    owners = {holder[0] for holder in holders}
    found: list[tuple[Position, str]] = []
    for holder, keeper in (memory.keepers or {}).items():
        if keeper.position is not None and not keeper.is_source and holder[0] in owners:
            if holder in holders or holder[1] is ANY_KEY or keeper.path.links:
                found.append((keeper.position, str(keeper.path)))
    if not found:
        kept = (keeper.position for keeper in (memory.keepers or {}).values())
        found = [(p, "") for p in (made_at(memory), *kept) if p and spreads_one_value(p)][-1:]
    found.sort(key=lambda pair: pair[0].clock)
    return tuple((position.place(), name) for position, name in found)
