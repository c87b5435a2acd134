"""A write to one part of a tensor that reaches its other parts, since they have one address.

mask = torch.zeros(width).expand(rows, -1)
mask[row, length:] = -1e9
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from ...compat.modes import in_transform
from ...findings.wording import Card, Wording, op_name, quoted
from ...model import Kind, Severity
from ...record.state.calls import Call, Target
from ...record.state.elements import Elements
from ...record.state.interests import PART, only_if
from ...record.state.memory import Memory, memory_of, region_of
from ...record.state.ops import SHAPE_ONLY_WRITES
from ...record.state.run import Run
from ...record.state.trails import Tag
from ...rewrites.clone import clone_result
from ...source.document import Documents
from ...source.edit import Check, Edit, on_purpose
from ..common.expansions import expansion_of, for_live_objects
from ..common.shared_write import SharedWrite
from ..rule import Rule


@dataclass(eq=False)
class RepeatedPart(SharedWrite):
    kind = Kind.ALIAS_WRITE

    aimed_at: int = 0  # elements
    reached: int = 0
    attribute: str | None = None  # that holds it, if an `__init__` from before the run made it

    @property
    def severity(self) -> Severity:
        return Severity.WARNING

    def card(self, wording: Wording, alike: Sequence[Self]) -> Card:
        wording.about(self.shared, self.write.place, self.read)
        name, op = quoted(self.name), op_name(self.sharing_op or "")
        repeats = f"{op} repeats" if self.sharing_op else "An expanded tensor repeats"
        counts = f"aims at {self.aimed_at:,} and reaches {self.reached:,} of its elements"
        return Card(
            f"{wording.writer(self.write)} wrote one part of {name}, and so changed its other parts.",
            wording.mark("shared", self.shared, f"{op} made no copy")
            + wording.mark("written", self.write.place, counts, node=self.write.node)
            + wording.mark("read", self.read, "sees the new values in each part"),
            f"{repeats} the same memory, so several elements have one address.",
            f"Give {name} its own memory, with `.clone()`, before it is written.",
        )

    def edits(self, code: Documents) -> Iterator[Edit]:
        text = f"Give {quoted(self.name, 'the tensor')} its own memory"
        edits = code.at(self.shared, clone_result, text, self.sharing_op)
        changes = "The write then reaches only its own part."
        return on_purpose(for_live_objects(edits, self.attribute), Check.NOTHING, changes)


class _OtherParts(Tag):
    def __init__(self, run: Run, memory: Memory, evidence: RepeatedPart, part: int) -> None:
        self._run = run
        self._memory = memory
        self._evidence = evidence
        self._part = part  # the id of the view that was written, if one was

    def on_read(self, call: Call) -> bool:
        if call.outputs and not call.targets and memory_of(call.outputs[0]) is self._memory:
            return False  # it only makes a view
        aimed_at = {self._part, *(id(target.tensor) for target in call.targets)}
        is_echo = call.op.name == "__setitem__" and memory_of(call.args[0]) is self._memory
        for tensor in call.inputs:
            if memory_of(tensor) is self._memory and not (is_echo or id(tensor) in aimed_at):
                self._report(call)
                break
        return False

    def _report(self, call: Call) -> None:
        self._run.trails.unfollow(self)
        self._evidence.read = call.position.place()
        self._run.add(self._evidence.group, self._evidence)


class ExpandedRule(Rule):
    @only_if(PART)
    def after_write(self, call: Call, target: Target) -> None:
        memory, run = target.memory, self.run
        if memory is None or target.is_echo or call.op.sets or call.op.name in SHAPE_ONLY_WRITES:
            return
        if (
            not call.from_user
            or in_transform()
            or run.count_again((SharedWrite, call.position.site.location))
        ):
            return
        if any(isinstance(tag, _OtherParts) for tag in run.trails.tags_on(memory)):
            return
        part = target.alias and target.alias.whole
        written = Elements.written_by(call, target.tensor)
        reached = written.count_in(part or region_of(target.tensor))
        if reached <= len(written):
            return
        write = run.describe.write(call, target, search=False)
        origin, attribute = expansion_of(run, target.tensor, memory)
        evidence = RepeatedPart(
            write,
            write.name or "",
            origin.place if origin else None,
            origin.op if origin else None,
            len(written),
            reached,
            attribute,
        )
        run.trails.follow(
            memory, _OtherParts(run, memory, evidence, id(target.tensor) if part else 0)
        )
