"""The card of `refused-write`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from ...compat.errors import RefusalReason
from ...facts import AliasLink
from ...findings.evidence import Evidence, TrialTerms
from ...findings.meant import Landing, Meant, aiming
from ...findings.wording import Card, Wording, op_name, quoted
from ...model import Flag, Kind, Severity, TensorState
from ...source.document import Documents
from ...source.edit import Check, Edit, on_purpose
from .edits import edits_for


class _ReasonWords(NamedTuple):
    headline: str
    why: str
    otherwise: str


_ONE_FOR_ALL = (
    "Make it from a batched tensor, with `new_zeros` or `zeros_like`, or compute out of place."
)
_PHRASES = {
    RefusalReason.DTYPE: _ReasonWords(
        "tried to write {wanted} values into {name}, which holds {dtype}.",
        "A write in place keeps the tensor's memory, and so its dtype. Out of place, PyTorch makes "
        "a new tensor of the dtype that the result needs.",
        "Compute it out of place, or convert one side first.",
    ),
    RefusalReason.SHAPE: _ReasonWords(
        "tried to write a result of shape {wanted} into {name}, which has shape {shape}.",
        "In place, only the other operands can broadcast: the written tensor cannot grow. Out of "
        "place, PyTorch makes a new tensor of the full shape.",
        "Compute it out of place.",
    ),
    RefusalReason.FIT: _ReasonWords(
        "tried to write values that do not fit into {name}.",
        "The values must broadcast to the part that is written, which cannot grow. {said}",
        "Reshape the values, or change the index.",
    ),
    RefusalReason.OUT_GRADIENT: _ReasonWords(
        "used `out=` on {name} while a tensor in the call requires grad.",
        "Autograd records no op that has `out=`, so PyTorch refuses rather than lose a gradient.",
        "Drop `out=` and assign the result. If no gradient is needed, use `torch.no_grad()`.",
    ),
    RefusalReason.RESIZE_GRADIENT: _ReasonWords(
        "tried to resize {name}, which requires grad.",
        "`resize_` can drop elements or add uninitialised ones, so it has no gradient.",
        "Use `reshape`, a slice or `torch.cat`.",
    ),
    RefusalReason.RESIZE_STORAGE: _ReasonWords(
        "tried to grow {name}, whose memory cannot grow.",
        "Memory that is shared with NumPy, or mapped from a file, has a fixed size.",
        "Clone it first, or build a larger tensor.",
    ),
    RefusalReason.UNBATCHED: _ReasonWords(
        "tried to write a whole batch into {name}, which `vmap` does not map over.",
        "Under `vmap` the function runs once, for all samples. {name} has room for one of them, "
        "and a write in place cannot make it grow.",
        _ONE_FOR_ALL,
    ),
    RefusalReason.UNBATCHED_RANDOM: _ReasonWords(
        "tried to draw different numbers for each sample into {name}, which `vmap` does not map over.",
        "Under `vmap` the function runs once, for all samples. {name} has room for one draw.",
        _ONE_FOR_ALL,
    ),
    RefusalReason.BATCH_STATISTICS: _ReasonWords(
        "tried to update running statistics under `vmap`.",
        "Each sample has statistics of its own, and the layer has one buffer to write them into.",
        "Call `.eval()`, or use `torch.func.replace_all_batch_norm_modules_`.",
    ),
    RefusalReason.BATCHED_OUT: _ReasonWords(
        "used `out=` under `vmap`.",
        "`vmap` has no rule for this form of the op. {said}",
        "Drop `out=` and assign the result.",
    ),
    RefusalReason.CAPTURED: _ReasonWords(
        "tried to write {name}, which comes from outside a `torch.func` transform.",
        "`grad`, `jacrev` and their kin need a function with no side effects. It may write only "
        "tensors that it made or was passed.",
        "Return the new values, or pass the tensor in. For BatchNorm, call `.eval()`.",
    ),
    RefusalReason.HISTORY: _ReasonWords(
        "tried to change in place whether {name} has a history.",
        "Only a leaf has a flag of its own, and a view shares its history with its base.",
        "Take a `.detach()`, and go on with that.",
    ),
    RefusalReason.OTHER: _ReasonWords(
        "tried to write {name}, and PyTorch refused.",
        "{said}",
        "Check the op's arguments against that message.",
    ),
}
_CAN_LAND = (RefusalReason.DTYPE, RefusalReason.SHAPE, RefusalReason.OUT_GRADIENT)
_BATCHED = (RefusalReason.UNBATCHED, RefusalReason.UNBATCHED_RANDOM)


def _shape(state: TensorState | None) -> str:
    return "?" if state is None or state.shape is None else str(list(state.shape))


def _operands(refused: RefusedWrite, name: str) -> tuple[tuple[str, ...], ...]:
    target = refused.write.after
    if target is None or not refused.operands or refused.reason not in _COMPARED:
        return ()
    states = target, *refused.operands
    return (
        ("", name, *["operand"] * len(refused.operands)),
        ("dtype", *(state.dtype for state in states)),
        ("shape", *map(_shape, states)),
    )


_COMPARED = (RefusalReason.DTYPE, RefusalReason.SHAPE, RefusalReason.FIT, RefusalReason.OTHER)


@dataclass(eq=False)
class RefusedWrite(Evidence):
    kind = Kind.REFUSED_WRITE

    reason: RefusalReason
    message: str  # the first line of PyTorch's
    operands: tuple[TensorState, ...] = ()
    origin: AliasLink | None = None  # the op that made the target
    batched: str | None = None  # a variable that is batched wherever the operands are
    wanted: str | None = None  # the dtype or shape that the result has

    @property
    def severity(self) -> Severity:
        return Severity.ERROR

    @property
    def counts_if_caught(self) -> bool:
        return False  # programs try an op to learn whether it works

    @property
    def can_land(self) -> bool:
        """Whether a trial can let the write through, to have a run to hold the edits to."""
        return self.reason in _CAN_LAND and not self.write.in_transform

    def edits(self, code: Documents) -> Iterator[Edit]:
        edits = edits_for(self, code)
        return edits if self.can_land else on_purpose(edits, Check.NOTHING, "")

    def trial_terms(self, edit: Edit) -> TrialTerms:
        meant = aiming(Landing.REFUSED, self.write.place) if self.can_land else Meant()
        return TrialTerms(edit.check, meant=meant)

    def card(self, wording: Wording, alike: Sequence[Self]) -> Card:
        write, target, reason = self.write, self.write.after, self.reason
        is_telling = reason in (RefusalReason.DTYPE, RefusalReason.SHAPE, *_BATCHED)
        origin = self.origin if is_telling else None
        wording.about(origin.place if origin else None, write.place)
        others = [state.dtype for state in self.operands if target and state.dtype != target.dtype]
        facts = {
            "name": quoted(write.name),
            "dtype": target.dtype if target else "another dtype",
            "shape": _shape(target),
            "wanted": self.wanted or (others[-1] if others else "these"),
            "said": f"PyTorch says: {self.message}",
        }
        phrases = _ReasonWords(*(text.format(**facts) for text in _PHRASES[reason]))
        marks = []
        if origin and write.place and origin.place.location != write.place.location:
            what = {
                RefusalReason.DTYPE: f"as {facts['dtype']}",
                RefusalReason.SHAPE: f"as {facts['shape']}",
            }
            remark = f"{op_name(origin.op)} makes it {what.get(reason, 'once for all samples')}"
            marks += wording.mark("made", origin.place, remark)
        flag = Flag(write.name, "refused", target) if write.name else None
        return Card(
            headline=f"{wording.writer(write)} {phrases.headline}",
            marks=marks + wording.mark("refused", write.place, node=write.node, flag=flag),
            why=phrases.why,
            in_words=phrases.otherwise,
            table=_operands(self, quoted(write.name, "written")),
        )
