"""The card of `rebound-parameter`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from ...findings.evidence import Evidence
from ...findings.wording import Card, Wording, capitalised, listed, quoted
from ...model import Flag, Kind, Place, Severity, TensorState
from ...source.document import Documents
from ...source.edit import Check, Edit, on_purpose
from .edits import edits_for
from .symptom import Symptom

MAX_VALUES = 4
_ASSIGNING = (
    "`{plain} = ...` only moves the name, to a new tensor. `{plain} -= ...` would change the "
    "tensor itself."
)
_WHY = {
    Symptom.NO_GRADIENT: f"{_ASSIGNING} Backward fills `.grad` only for a leaf that requires grad, "
    "and the new tensor is {new}.",
    Symptom.DISCARDED: f"{_ASSIGNING} {{name}} is only a passing name for {{holder}}, so moving it "
    "changes nothing there.",
    Symptom.LEFT_OUT: "An optimizer keeps the tensors that it was given, not their names. "
    "Assigning to a name does not reach it.",
    Symptom.REJECTED: f"{_ASSIGNING} A module takes only an `nn.Parameter` in a parameter's place.",
}
_IN_PLACE = "Update it in place, under `torch.no_grad()`."


def _holder(rebound: ReboundParameter) -> str:
    if rebound.holders[:1] == (rebound.write.name,):
        return f"the caller's {quoted(rebound.write.name)}"
    is_weight = rebound.old is not None and rebound.old.requires_grad
    return quoted(
        next(iter(rebound.holders), None), "the parameter" if is_weight else "the old one"
    )


def _values(state: TensorState) -> str:
    if state.values is None:
        return ""
    shown = [f"{value:.3g}" for value in state.values[:MAX_VALUES]]
    return f"[{', '.join(shown)}{', ...' * (len(state.values) > MAX_VALUES)}]"


def _gets_gradient(state: TensorState) -> str:
    if not state.requires_grad:
        return "no: it does not require grad"
    return "yes" if state.is_leaf else "no: it is computed, not a leaf"


def _side_by_side(rebound: ReboundParameter) -> tuple[tuple[str, ...], ...]:
    """A table of the old and the new tensor."""
    old, new, name = rebound.old, rebound.new, quoted(rebound.tensor_name, "the name")
    if old is None or new is None:
        return ()
    optimizer = quoted(rebound.optimizer, "the optimizer")
    holders = [f"`{holder}`" for holder in rebound.holders]
    is_left_out = rebound.symptom is Symptom.LEFT_OUT
    if is_left_out:
        holders.append(optimizer)
    keeper = f"only {name}" if rebound.symptom is Symptom.DISCARDED else name
    rows: list[tuple[str, ...]] = [
        ("", "old tensor", "new tensor"),
        ("held by", " and ".join(holders) or "nothing", keeper),
    ]
    if is_left_out:
        rows.append((f"known to {optimizer}", "yes", "no"))
        if new.requires_grad and new.is_leaf and not rebound.holders:
            rows.append(("gets a `.grad`", "no", "yes"))
    elif rebound.symptom is Symptom.DISCARDED:
        rows.append(("used afterwards", "yes", "no"))
    else:
        rows.append(("gets a `.grad`", _gets_gradient(old), _gets_gradient(new)))
    if old.shape != new.shape:
        rows.append(("shape", *(str(list(state.shape or ())) for state in (old, new))))
    elif old.values is not None and new.values is not None:
        rows.append(("values", _values(old), _values(new)))
    return tuple(rows)


def _headline(rebound: ReboundParameter, wording: Wording) -> str:
    write, name = rebound.write, quoted(rebound.write.name)
    optimizer = quoted(rebound.optimizer, "the optimizer")
    names = rebound.untrained
    untrained = listed(names) if names else name
    if rebound.symptom is Symptom.LEFT_OUT:
        ending = f"so {untrained} {'are' if len(names) > 1 else 'is'} never updated."
        if write.place is None:
            return f"{capitalised(optimizer)} holds parameters that were replaced, {ending}"
        return (
            f"{wording.writer(write)} replaced {name} after {optimizer} took the old one, {ending}"
        )
    if rebound.symptom is Symptom.REJECTED:
        return (
            f"{wording.writer(write)} tried to replace the parameter {name} instead of updating it."
        )
    moved = f"{wording.writer(write)} made a new tensor instead of updating {name}"
    if rebound.symptom is Symptom.DISCARDED:
        if not rebound.is_update:
            moved = f"{wording.writer(write)} only moved the name {name} to another tensor"
        return f"{moved}, so {_holder(rebound)} never changes."
    if len(names) > 1:
        return f"{moved}, so {untrained} get no gradient any more."
    return f"{moved}, and the new one gets no gradient."


def _in_words(rebound: ReboundParameter) -> str:
    if rebound.symptom is Symptom.LEFT_OUT and not rebound.is_update:
        return "Build the optimizer again after the replacement."
    if rebound.severity is Severity.NOTE:
        return "Store the new tensor where the old one is kept, or return it."
    return _IN_PLACE


@dataclass(eq=False)
class ReboundParameter(Evidence):
    kind = Kind.REBOUND_PARAMETER
    is_missed_write = True

    symptom: Symptom
    old: TensorState | None
    new: TensorState | None
    holders: tuple[str, ...] = ()  # of the old one
    noticed: Place | None = None
    untrained: tuple[str, ...] = ()
    optimizer: str | None = None
    tensor_name: str | None = None  # of `new`, which may be one of a layer's parameters
    is_update: bool = False  # the new tensor is computed from the old
    is_optimized: bool = False  # an optimizer holds the old one
    functions_run: frozenset[tuple[str, str]] = frozenset()  # each by its file and its name

    @property
    def severity(self) -> Severity:
        is_plain_tensor = self.symptom is Symptom.DISCARDED and self.noticed is not None
        return Severity.NOTE if is_plain_tensor else super().severity

    @property
    def counts_if_caught(self) -> bool:
        return self.symptom is Symptom.LEFT_OUT

    def edits(self, code: Documents) -> Iterator[Edit]:
        if (place := self.write.place) and (statement := code.doc(place).statement(place)):
            is_data = self.symptom is Symptom.DISCARDED and not (
                self.old and self.old.requires_grad
            )
            check = Check.NOTHING if is_data else Check.FIRST_LOSS
            yield from on_purpose(edits_for(code, place, statement, self), check, "")

    def card(self, wording: Wording, alike: Sequence[Self]) -> Card:
        write, symptom, new = self.write, self.symptom, self.new
        wording.about(write.place, self.noticed)
        name = quoted(write.name)
        why = _WHY[symptom].format(
            name=name,
            plain=write.name,
            holder=_holder(self),
            new="computed from the old one" if new and new.requires_grad else "a plain constant",
        )
        if write.place is None:
            why += " Could not tell which line replaced them: watch the cell that does."
        remark = (
            f"{name} now names a new {'tensor' if self.tensor_name == write.name else 'object'}"
        )
        flag = Flag(self.tensor_name or "", "not trained", new)
        is_rejected = symptom is Symptom.REJECTED
        marks = (
            wording.mark("refused", write.place, node=write.node)
            if is_rejected
            else wording.mark("rebound", write.place, remark, node=write.node, flag=flag)
        )
        if symptom is Symptom.LEFT_OUT and not self.raised:
            marks += wording.mark("stepped", self.noticed, "knows only the old one")
        elif symptom is Symptom.DISCARDED:
            marks += wording.mark("read", self.noticed, "still gets the old tensor")
        elif not is_rejected:
            role = "raised" if self.raised else "read"
            is_stale = symptom is Symptom.LEFT_OUT
            problem = "is still what that line computed" if is_stale else "has no gradient"
            marks += wording.mark(role, self.noticed, f"{name} {problem}")
        return Card(
            headline=_headline(self, wording),
            marks=marks,
            why=why,
            in_words=_in_words(self),
            table=_side_by_side(self),
        )
