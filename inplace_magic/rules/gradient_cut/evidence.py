"""The card and the edits for a write that autograd did not record."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple, Self

from ...facts import Write
from ...findings.evidence import Evidence, TrialTerms
from ...findings.wording import Card, Wording, listed, quoted
from ...model import Kind, Place
from ...rewrites.elsewhere import sent_elsewhere
from ...rewrites.no_grad import functional_call, parameter_replaced, within
from ...rewrites.operands import is_direct
from ...rewrites.recorded import data_dropped, rebound_without_data
from ...rewrites.safety import Safety, WriteSafety
from ...source.document import Document, Documents
from ...source.edit import Check, Edit, as_guesses, on_purpose
from ...source.expressions import keyword


class Cutter(Enum):
    """Why a gradient does not get through a write."""

    UNRECORDED = auto()  # through `.data`, or under `no_grad`
    COLLECTIVE = auto()  # it brought values, and no history
    REDUCTION = auto()  # it added other ranks' values to a tensor with history
    LOST_HOOK = auto()  # it rebuilt a view's history, without a sharded module's hook


class _CutWords(NamedTuple):
    """Templates, filled in by `GradientCut.card`."""

    predicate: str
    written: str
    needed: str
    why: str
    cure: str


_NO_HISTORY = "the values arrive, their history does not"
_WORDS = {
    Cutter.UNRECORDED: _CutWords(
        "put {source} into {target} without autograd recording it, "
        "so no gradient reaches {losers}.",
        _NO_HISTORY,
        "the loss uses those values",
        "Writes through `.data` or under `no_grad` copy numbers only. If that is what you "
        "want, `.detach()` the source to say so.",
        "Make the write with gradients enabled, and without `.data`.",
    ),
    Cutter.COLLECTIVE: _CutWords(
        "sent {source} through {op}(), which autograd does not record, "
        "so no gradient reaches {losers}.",
        _NO_HISTORY,
        "the loss uses those values",
        "The collectives of `torch.distributed` move numbers only, even this rank's own. If that "
        "is what you want, `.detach()` the source to say so.",
        "Use its counterpart in `torch.distributed.nn`, which carries gradients between ranks.",
    ),
    Cutter.REDUCTION: _CutWords(
        "combined {target} across ranks with {op}(), which autograd does not record, "
        "so the gradient misses the other ranks' part.",
        "the values change, their history does not",
        "backward treats the result as this rank's alone",
        "Each rank's value now feeds every rank's loss, but backward sends it only this rank's "
        "gradient. With equal losses, a sum over n ranks gets 1/n of its gradient.",
        "Take the result of `torch.distributed.nn.all_reduce`, which carries gradients between "
        "ranks. To log a value, reduce `.detach().clone()` of it.",
    ),
    Cutter.LOST_HOOK: _CutWords(
        "wrote {target}, the output of a sharded module, and so dropped FSDP's backward hook.",
        "a write to a view gives it a new history, without the hook",
        "the module's backward runs without its weights being gathered",
        "FSDP hangs a hook on a module's output, which gathers the weights for backward. Without "
        "it, backward can raise or give wrong gradients.",
        "Compute it out of place, or `.clone()` the output before writing it.",
    ),
}
_OWN_SLOT = "Put this rank's own tensor back afterwards, as in `slots[rank] = mine`. Or use"


@dataclass(eq=False)
class GradientCut(Evidence):
    kind = Kind.GRADIENT_CUT

    cutter: Cutter
    backward: Place
    source: str | None = None
    starved: tuple[str, ...] = ()  # the parameters that get no gradient

    def card(self, wording: Wording, alike: Sequence[Self]) -> Card:
        write, words = self.write, _WORDS[self.cutter]
        wording.about(write.place, self.backward)
        starved = list(dict.fromkeys(name for item in alike for name in item.starved))
        predicate = words.predicate.format(
            source=quoted(self.source, "a computed value"),
            target=quoted(write.name),
            op=write.op,
            losers=listed(starved) if starved else "the parameters behind it",
        )
        has_slots = self.cutter is Cutter.COLLECTIVE and write.op == "all_gather"
        return Card(
            headline=f"{wording.writer(write)} {predicate}",
            marks=(
                wording.mark("written", write.place, words.written, node=write.node)
                + wording.mark("needed", self.backward, words.needed)
            ),
            why=words.why,
            in_words=_OWN_SLOT + words.cure.removeprefix("Use") if has_slots else words.cure,
        )

    def trial_terms(self, edit: Edit) -> TrialTerms:
        # A parameter that only stands in for computed values hands its gradient on to them.
        return TrialTerms(edit.check, keeps_training=not self.write.is_parameter)

    def edits(self, code: Documents) -> Iterator[Edit]:
        write, place = self.write, self.write.place
        if place is None:
            return iter(())
        sharing = WriteSafety(code, write, place)
        if self.cutter is Cutter.UNRECORDED:
            found = _recorded(write, place, sharing, code)
        elif self.cutter is Cutter.LOST_HOOK:
            elsewhere = sent_elsewhere(code, write)
            found = sharing.labelled(elsewhere, Safety.SURE, Safety.LIKELY)
        else:
            found = code.at(place, _collective, write)
        starved = ", ".join(f"`{name}`" for name in self.starved) or "the parameters behind it"
        return on_purpose(found, Check.FIRST_LOSS, f"Gradients now reach {starved}.")


def _recorded(write: Write, place: Place, sharing: WriteSafety, code: Documents) -> Iterator[Edit]:
    """Edits that let autograd record the write."""
    if not is_direct(place):
        yield from code.at(place, functional_call)
        return
    if write.is_parameter:  # a leaf refuses a recorded write
        yield from code.at(place, parameter_replaced, write)
    dropped = data_dropped(code, write)
    if write.grad_enabled:
        rebound = rebound_without_data(code, write)
        if not (write.is_parameter and sharing.writes_a_member):
            yield from sharing.labelled(rebound, Safety.SURE, Safety.LIKELY)
        yield from as_guesses(dropped) if write.is_parameter else dropped
        yield from sharing.as_guesses(rebound)
        return
    enabled = code.at(place, within, "enable_grad", "Let autograd record this write")
    yield from as_guesses(enabled) if write.is_parameter or dropped else enabled


def _collective(doc: Document, place: Place, write: Write) -> Iterator[Edit]:
    """Edits that carry the gradient through a collective."""
    call, statement = doc.operation(place), doc.statement(place)
    if not (isinstance(call, ast.Call) and isinstance(statement, ast.Expr) and is_direct(place)):
        return
    if statement.value is not call or keyword(call, "async_op") or not call.args:
        return
    first, torch = doc.code(call.args[0]), doc.torch_name()
    if write.op == "all_gather" and len(call.args) > 1:
        group = (
            call.args[2] if len(call.args) > 2 else getattr(keyword(call, "group"), "value", None)
        )
        home = doc.code(call.func.value) if isinstance(call.func, ast.Attribute) else None
        rank = f"{home or f'{torch}.distributed'}.get_rank({doc.code(group) if group else ''})"
        line = f"{first}[{rank}] = {doc.code(call.args[1])}"
        text = "Put this rank's own tensor back, with its history"
        yield doc.edit(text, doc.insert_after(statement, line))
    elif write.op == "all_reduce" and isinstance(call.args[0], ast.Name):
        yield doc.edit(
            "Use the `all_reduce` that autograd records",
            doc.insert_before(statement, "import torch.distributed.nn as dist_nn"),
            doc.replace(call.func, f"{first} = dist_nn.all_reduce"),
        )
