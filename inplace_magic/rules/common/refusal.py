"""What the five kinds of refused write share: finding the write, and the frame of the card."""

from __future__ import annotations

from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

from torch import Tensor

from ...compat.errors import RefusalReason, refusal_reason
from ...facts import AliasLink, Write
from ...findings.evidence import Evidence, TrialTerms
from ...findings.meant import Meant
from ...findings.wording import Card, Wording, eager_advice, op_name, quoted
from ...model import Place, Severity
from ...record.program.tracebacks import innermost_user_place
from ...record.state.calls import Target
from ...record.state.failures import Failure
from ...record.state.memory import memory_of, overlaps_itself
from ...record.state.ops import NOT_WRITES
from ...rewrites.clone import clone_result
from ...rewrites.elsewhere import sent_elsewhere
from ...rewrites.safety import Safety, WriteSafety
from ...source.document import Documents
from ...source.edit import Edit
from ..rule import Rule


class RefusedCall(NamedTuple):
    """A write that PyTorch refused, while its tensors are still at hand."""

    failure: Failure
    reason: RefusalReason
    write: Write
    raised: Place | None
    target: Target | None = None  # None if it ran where we cannot see

    @property
    def sources(self) -> list[Tensor]:
        """The call's other tensors."""
        call, target = self.failure.call, self.target
        return [t for t in call.inputs if t is not target.tensor] if call and target else []


class RefusalRule(Rule):
    """Explains the errors whose text gives one of its `reasons`."""

    reasons: ClassVar[Set[RefusalReason]]

    def explain(self, failure: Failure) -> Iterator[Evidence]:
        reason = refusal_reason(failure.error)
        if reason in self.reasons and failure.backward is None:
            if evidence := self.evidence_of(self._refused_call(failure, reason)):
                yield evidence

    def evidence_of(self, refused: RefusedCall) -> Evidence | None:
        raise NotImplementedError

    def is_culprit(self, tensor: Tensor) -> bool:
        """Whether this one of the many targets of a `foreach` op can be the cause."""
        return tensor.requires_grad

    def _refused_call(self, failure: Failure, reason: RefusalReason) -> RefusedCall:
        call = failure.call
        if call is None:  # PyTorch's message and the traceback are all that we have
            raised = innermost_user_place(failure.error.__traceback__, self.run.user_code)
            return RefusedCall(failure, reason, Write(raised, None), raised)
        raised, targets = call.position.place(), list(call.targets)
        if call.op.name in NOT_WRITES and call.inputs:
            targets = [Target(call.inputs[0], memory_of(call.inputs[0]), None)]
        if call.op.compiled or not targets:
            write = Write(raised, call.op.name, compiled=call.op.compiled)
            return RefusedCall(failure, reason, write, raised)
        target = next((t for t in targets if self.is_culprit(t.tensor)), targets[0])
        return RefusedCall(failure, reason, self.run.describe.write(call, target), raised, target)


@dataclass(eq=False)
class Refusal(Evidence):
    """A write that was refused for what its tensor is. A subclass gives the four phrases."""

    what: ClassVar[str]  # follows "tried to write `x`,"
    made: ClassVar[str]  # the remark on the line that made the tensor
    why: ClassVar[str]
    cure: ClassVar[str]

    subject: str | None = None  # the leaf, view, expanded or inference tensor
    origin: AliasLink | None = None  # the op that made it
    is_view: bool = False
    overlaps_itself: bool = False

    @classmethod
    def of(cls, refused: RefusedCall) -> Self:
        refusal = cls(refused.write, refused.write.name, raised=refused.raised)
        if (target := refused.target) and target.memory:
            refusal.is_view = target.tensor._base is not None
            refusal.overlaps_itself = overlaps_itself(target.tensor)
        return refusal

    @property
    def severity(self) -> Severity:
        return Severity.ERROR

    def trial_terms(self, edit: Edit) -> TrialTerms:
        spared = frozenset(filter(None, (self.subject, self.write.name)))
        return TrialTerms(edit.check, spared, Meant(copy_expansions=self.overlaps_itself))

    def card(self, wording: Wording, alike: Sequence[Self]) -> Card:
        write = self.write
        wording.about(self.origin.place if self.origin else None, write.place, self.raised)
        card = Card(self.headline(wording), [], self.why, self.cure)
        if write.compiled:
            card.in_words += " " + eager_advice(write.compiled)
        else:
            self.add_origin(card, wording)
        if write.name != self.subject:
            card.marks += wording.chain_marks(write.chain, write)
        if write.place == self.raised:
            card.marks += wording.mark("refused", write.place, node=write.node)
        else:
            card.marks += wording.write_marks([write], write.name)
            card.marks += wording.mark("refused", self.raised)
        return card

    def headline(self, wording: Wording) -> str:
        write = self.write
        owner = write.place and write.place.owner
        subject = quoted(self.subject, "its input" if owner and owner.inplace else "a tensor")
        if write.name and self.subject and write.name != self.subject:
            relation = "a view of" if self.is_view else "another name for"
            subject = f"`{write.name}`, {relation} {subject}"
        return f"{wording.writer(write)} tried to write {subject}, {self.what}."

    def add_origin(self, card: Card, wording: Wording) -> None:
        """Say on the card where the tensor came from."""
        if self.origin is None:
            card.why += (
                " Could not tell where it was made. If another cell made it, watch that one too."
            )
        else:
            remark = self.made.format(name=quoted(self.subject, "it"), op=op_name(self.origin.op))
            card.marks += wording.mark("made", self.origin.place, remark)

    def edits(self, code: Documents) -> Iterator[Edit]:
        """Edits that send the write to a tensor that can take it."""
        write = self.write
        if write.place is None:
            return
        safety = WriteSafety(code, write, write.place)
        elsewhere = sent_elsewhere(code, write)
        yield from safety.labelled(elsewhere, Safety.SURE)
        yield from self.edits_that_keep_sharing(code)
        if not write.is_parameter:
            yield from safety.labelled(elsewhere, Safety.LIKELY)
        if self.overlaps_itself:  # what it was expanded from cannot take the write anyway
            yield from filter(safety.keeps_result, elsewhere)
        guesses = elsewhere + self.cloned_at_origin(code)
        yield from safety.as_guesses(guesses)
        yield from safety.as_guesses(safety.sparing(guesses))

    def edits_that_keep_sharing(self, code: Documents) -> Iterator[Edit]:
        """Edits after which the write still reaches all that holds its memory."""
        return iter(())

    def cloned_at_origin(self, code: Documents) -> list[Edit]:
        if self.origin is None:
            return []
        text = f"Give {quoted(self.subject, 'the tensor')} its own memory"
        return list(code.at(self.origin.place, clone_result, text, self.origin.op))


def made_by(target: Target | None) -> AliasLink | None:
    """The op that made the target's memory."""
    origin = target.memory.origin if target and target.memory else None
    return origin and AliasLink(origin[0], origin[1].place())


def viewed_by(view: Tensor) -> AliasLink | None:
    """The op that made a view: the first that autograd cannot rebase, or else the first of all."""
    memory = memory_of(view)
    if memory is None or (alias := memory.alias_of(view)) is None:
        return None
    links = alias.lineage()
    return next((link for link in links if link.is_protected), links[0]).evidence()
