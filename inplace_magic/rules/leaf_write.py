"""`leaf-write`: PyTorch refused a write to a leaf that requires grad, or to a view of one.

x = torch.ones(3, requires_grad=True)
x += 1
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from torch import Tensor
from torch.nn import Parameter

from ..compat.errors import RefusalReason
from ..compat.tensors import base_of
from ..findings.evidence import TrialTerms
from ..findings.meant import Landing, aiming
from ..findings.wording import quoted
from ..model import Kind
from ..record.state.history import history_of
from ..record.state.memory import Memory
from ..rewrites.elsewhere import arguments_cloned, sent_elsewhere
from ..rewrites.no_grad import as_update, without_requires_grad
from ..rewrites.safety import WriteSafety
from ..source.document import Documents
from ..source.edit import Check, Edit, as_guesses, on_purpose, read_as
from ..source.expressions import reads_attribute
from .common.refusal import Refusal, RefusalRule, RefusedCall, made_by


@dataclass(eq=False)
class LeafWrite(Refusal):
    kind = Kind.LEAF_WRITE
    what = "a leaf that requires grad"
    made = "{name} starts here, with no history"
    why = (
        "A leaf's gradient is taken at the values it started with, so autograd cannot record a "
        "write to it."
    )
    cure = "Use `torch.no_grad()` for an update, or work on a clone to keep it differentiable."

    is_parameter: bool = False  # an `nn.Parameter`
    brings_history: bool = False  # `no_grad` would cut the gradient of what is written
    is_forward: bool = False  # it looks like part of the model, and not like an update
    is_model: bool = False  # and what is written is meant to get a gradient by way of it

    def trial_terms(self, edit: Edit) -> TrialTerms:
        terms = super().trial_terms(edit)
        if self.is_model:
            return terms._replace(meant=aiming(Landing.RECORD_LEAF, self.write.place))
        return terms

    def edits(self, code: Documents) -> Iterator[Edit]:
        write, subject = self.write, quoted(self.subject, "the tensor")
        if write.place is None:
            return
        safety = WriteSafety(code, write, write.place)
        # An update, or a part of the model? Only its author knows.
        updates = read_as(
            "update", [] if write.compiled else code.at(write.place, as_update, write)
        )
        if write.holders.every_run.was_recorded:  # `no_grad` would cut that other run's gradient
            updates = as_guesses(updates)
        if self.brings_history:
            changes = "No gradient flows back into the values that are written."
            check = Check.FIRST_LOSS if self.is_model else Check.EVERYTHING
            updates = list(on_purpose(updates, check, changes))
        owner = write.place.owner
        is_in_model = owner and not owner.is_optimizer and write.op in ("+=", "-=", "*=", "/=")
        is_forward = self.is_forward or (is_in_model and not safety.writes_a_member)
        if not is_forward:
            yield from updates
        elif self.brings_history and self.origin:
            plain = code.at(self.origin.place, without_requires_grad)
            changes = f"Gradients flow through {subject}, which gets no `.grad` of its own."
            yield from on_purpose(plain, Check.FIRST_LOSS, changes)
        # Only a leaf gets a `.grad`, and a module takes no plain tensor under a parameter's name.
        is_step = reads_attribute(code.doc(write.place).statement(write.place), "grad")
        is_step |= bool(updates and write.place.iterations and not is_forward)
        changes = f"The leaf {subject} keeps its values, and gradients flow through this op."
        elsewhere = sent_elsewhere(code, write)
        for edit in on_purpose(elsewhere, Check.FIRST_LOSS, changes):
            is_refused = edit.rebinds and self.is_parameter and safety.writes_a_member
            is_sure = safety.keeps_result(edit) and not (is_step or is_refused)
            yield from [edit] if is_sure else safety.as_guesses([edit])
        arguments = arguments_cloned(code, write)
        yield from as_guesses(on_purpose(arguments, Check.FIRST_LOSS, changes))
        yield from as_guesses(updates) if self.brings_history else updates


class LeafWriteRule(RefusalRule):
    reasons = {RefusalReason.LEAF}

    def evidence_of(self, refused: RefusedCall) -> LeafWrite:
        refusal, target = LeafWrite.of(refused), refused.target
        if target is None or target.memory is None:
            return refusal
        leaf = base_of(target.tensor)
        refusal.subject = self.run.names.describe(leaf) or refusal.subject
        refusal.origin = made_by(target)
        refusal.is_parameter = isinstance(leaf, Parameter)
        _guess_purpose(refusal, leaf, target.memory, refused.sources)
        return refusal


def _guess_purpose(refusal: LeafWrite, leaf: Tensor, memory: Memory, sources: list[Tensor]) -> None:
    """Set what the write looks meant for, which ranks the edits and gives the run as meant."""
    histories = [h for t in sources if t.requires_grad and (h := history_of(t))]
    refusal.brings_history = any(m is not memory for h in histories for m in h.leaves)
    owner = refusal.raised and refusal.raised.owner
    in_forward = bool(owner and not owner.is_optimizer)
    if refusal.is_parameter:
        is_computed = not all(history.only_copies for history in histories)
        storages = filter(None, (m.storage() for h in histories for m in h.leaves))
        is_blend = {storage.nbytes() for storage in storages} <= {leaf.nbytes}  # as in an average
        refusal.is_forward = refusal.brings_history and is_computed and (in_forward or not is_blend)
    else:
        is_untrained = leaf.grad is None and not memory.got_gradient
        in_function = bool(refusal.raised and refusal.raised.function)
        refusal.is_forward = refusal.brings_history or (is_untrained and in_function)
    # Outside a forward, `layer.weight += up @ down` merges an adapter.
    is_merge = refusal.is_parameter and not (in_forward or str(refusal.write.name).isidentifier())
    refusal.is_model = refusal.is_forward and refusal.brings_history and not is_merge
