"""PyTorch refused an in-place op for a reason that no other kind covers."""

from __future__ import annotations

from typing import NamedTuple

from ...facts import RefusalReason, RefusedWrite
from ...findings.wording import Wording, op_name, quoted
from ...model import Finding, Flag, Kind, Severity, TensorState


class Phrases(NamedTuple):
    headline: str
    why: str
    otherwise: str


_ONE_FOR_ALL = (
    "Make it from a batched tensor, with `new_zeros` or `zeros_like`, or compute out of place."
)
_PHRASES = {
    RefusalReason.DTYPE: Phrases(
        "tried to write {wanted} values into {name}, which holds {dtype}.",
        "A write in place keeps the tensor's memory, and so its dtype. Out of place, PyTorch makes "
        "a new tensor of the dtype that the result needs.",
        "Compute it out of place, or convert one side first.",
    ),
    RefusalReason.SHAPE: Phrases(
        "tried to write a result of shape {wanted} into {name}, which has shape {shape}.",
        "In place, only the other operands can broadcast: the written tensor cannot grow. Out of "
        "place, PyTorch makes a new tensor of the full shape.",
        "Compute it out of place.",
    ),
    RefusalReason.FIT: Phrases(
        "tried to write values that do not fit into {name}.",
        "The values must broadcast to the part that is written, which cannot grow. {said}",
        "Reshape the values, or change the index.",
    ),
    RefusalReason.OUT_GRADIENT: Phrases(
        "used `out=` on {name} while a tensor in the call requires grad.",
        "Autograd records no op that has `out=`, so PyTorch refuses rather than lose a gradient.",
        "Drop `out=` and assign the result. If no gradient is needed, use `torch.no_grad()`.",
    ),
    RefusalReason.RESIZE_GRADIENT: Phrases(
        "tried to resize {name}, which requires grad.",
        "`resize_` can drop elements or add uninitialised ones, so it has no gradient.",
        "Use `reshape`, a slice or `torch.cat`.",
    ),
    RefusalReason.RESIZE_STORAGE: Phrases(
        "tried to grow {name}, whose memory cannot grow.",
        "Memory that is shared with NumPy, or mapped from a file, has a fixed size.",
        "Clone it first, or build a larger tensor.",
    ),
    RefusalReason.UNBATCHED: Phrases(
        "tried to write a whole batch into {name}, which `vmap` does not map over.",
        "Under `vmap` the function runs once, for all samples. {name} has room for one of them, "
        "and a write in place cannot make it grow.",
        _ONE_FOR_ALL,
    ),
    RefusalReason.UNBATCHED_RANDOM: Phrases(
        "tried to draw different numbers for each sample into {name}, which `vmap` does not map over.",
        "Under `vmap` the function runs once, for all samples. {name} has room for one draw.",
        _ONE_FOR_ALL,
    ),
    RefusalReason.BATCH_STATISTICS: Phrases(
        "tried to update running statistics under `vmap`.",
        "Each sample has statistics of its own, and the layer has one buffer to write them into.",
        "Call `.eval()`, or use `torch.func.replace_all_batch_norm_modules_`.",
    ),
    RefusalReason.BATCHED_OUT: Phrases(
        "used `out=` under `vmap`.",
        "`vmap` has no rule for this form of the op. {said}",
        "Drop `out=` and assign the result.",
    ),
    RefusalReason.CAPTURED: Phrases(
        "tried to write {name}, which comes from outside a `torch.func` transform.",
        "`grad`, `jacrev` and their kin need a function with no side effects. It may write only "
        "tensors that it made or was passed.",
        "Return the new values, or pass the tensor in. For BatchNorm, call `.eval()`.",
    ),
    RefusalReason.HISTORY: Phrases(
        "tried to change in place whether {name} has a history.",
        "Only a leaf has a flag of its own, and a view shares its history with its base.",
        "Take a `.detach()`, and go on with that.",
    ),
    RefusalReason.OTHER: Phrases(
        "tried to write {name}, and PyTorch refused.",
        "{said}",
        "Check the op's arguments against that message.",
    ),
}
_BATCHED = (RefusalReason.UNBATCHED, RefusalReason.UNBATCHED_RANDOM)


def _shape(state: TensorState | None) -> str:
    return "?" if state is None or state.shape is None else str(list(state.shape))


def _operands(refused: RefusedWrite, name: str) -> tuple[tuple[str, ...], ...]:
    target = refused.write.after
    if target is None or not refused.operands or refused.objection not in _COMPARED:
        return ()
    states = target, *refused.operands
    return (
        ("", name, *["operand"] * len(refused.operands)),
        ("dtype", *(state.dtype for state in states)),
        ("shape", *map(_shape, states)),
    )


_COMPARED = (RefusalReason.DTYPE, RefusalReason.SHAPE, RefusalReason.FIT, RefusalReason.OTHER)


def finding(refused: RefusedWrite, wording: Wording) -> Finding:
    write, target, objection = refused.write, refused.write.after, refused.objection
    is_telling = objection in (RefusalReason.DTYPE, RefusalReason.SHAPE, *_BATCHED)
    origin = refused.origin if is_telling else None
    wording.about(origin.place if origin else None, write.place)
    others = [state.dtype for state in refused.operands if target and state.dtype != target.dtype]
    facts = {
        "name": quoted(write.name),
        "dtype": target.dtype if target else "another dtype",
        "shape": _shape(target),
        "wanted": refused.wanted or (others[-1] if others else "these"),
        "said": f"PyTorch says: {refused.message}",
    }
    phrases = Phrases(*(text.format(**facts) for text in _PHRASES[objection]))
    marks = []
    if origin and write.place and origin.place.location != write.place.location:
        what = {
            RefusalReason.DTYPE: f"as {facts['dtype']}",
            RefusalReason.SHAPE: f"as {facts['shape']}",
        }
        remark = f"{op_name(origin.op)} makes it {what.get(objection, 'once for all samples')}"
        marks += wording.mark("made", origin.place, remark)
    flag = Flag(write.name, "refused", target) if write.name else None
    return wording.finding(
        Kind.REFUSED_WRITE,
        Severity.ERROR,
        refused,
        f"{wording.writer(write)} {phrases.headline}",
        marks + wording.mark("refused", write.place, node=write.node, flag=flag),
        phrases.why,
        phrases.otherwise,
        write=write.place,
        raised=refused.raised,
        table=_operands(refused, quoted(write.name, "written")),
    )
