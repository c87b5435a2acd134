"""The writes that PyTorch refuses: to a leaf, a protected view, an overlap, an inference tensor."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ..facts import OldEvidence, Refusal
from ..findings.wording import Wording, eager_advice, op_name, quoted
from ..model import Finding, Kind, Mark, Place, Severity


class Phrases(NamedTuple):
    what: str
    origin: str
    why: str
    otherwise: str


_PHRASES = {
    Kind.LEAF_WRITE: Phrases(
        "a leaf that requires grad",
        "{name} starts here, with no history",
        "A leaf's gradient is taken at the values it started with, so autograd cannot record a "
        "write to it.",
        "Use `torch.no_grad()` for an update, or work on a clone to keep it differentiable.",
    ),
    Kind.VIEW_WRITE: Phrases(
        "a view that autograd cannot rewrite",
        "{op} returned a view",
        "After a write, autograd rebuilds a view's history from its base. It cannot do that for a "
        "view {maker}.",
        "If the write must reach the tensor that is viewed, make it by indexing that tensor. "
        "If not, clone the view first.",
    ),
    Kind.OVERLAP_WRITE: Phrases(
        "whose elements overlap in memory",
        "{op} made no copy",
        "Several elements share one address, so the result would depend on the order of writing.",
        "Clone the expanded tensor, or the source, first.",
    ),
    Kind.INFERENCE_WRITE: Phrases(
        "an inference tensor, outside inference mode",
        "{name} was made under `inference_mode`",
        "A tensor made under `inference_mode` has no version counter, so outside that mode a "
        "write to it could not be checked.",
        "Clone it first, or use `torch.no_grad()` where it is made.",
    ),
}
_VIEW_MAKERS = {
    "no_grad": "that was made under `no_grad`",
    "inference_mode": "that was made under `inference_mode`",
    "backward hook": "that a full backward hook wraps",
    "custom Function": "that a custom Function returned",
    "several outputs": "that is one of several from one call, as with `chunk` or `unbind`",
}


def findings(evidence: list[OldEvidence], wording: Wording) -> Iterator[Finding]:
    for refusal in evidence:
        if isinstance(refusal, Refusal):
            yield _finding(refusal, wording)


def _headline(refusal: Refusal, what: str, wording: Wording) -> str:
    write = refusal.write
    owner = write.place and write.place.owner
    subject = quoted(refusal.subject, "its input" if owner and owner.inplace else "a tensor")
    if refusal.raised and write.place != refusal.raised:
        return (
            f"{wording.writer(write)} wrote {quoted(write.name, 'the base')}, and "
            f"{wording.line(refusal.raised)} then used its view {quoted(refusal.subject, 'again')}."
        )
    if write.name and refusal.subject and write.name != refusal.subject:
        relation = "a view of" if refusal.is_view else "another name for"
        subject = f"`{write.name}`, {relation} {subject}"
    if refusal.kind is Kind.OVERLAP_WRITE and not refusal.overlaps_itself:
        what = "from a source that overlaps it in memory"
    return f"{wording.writer(write)} tried to write {subject}, {what}."


def _hook_marks(refusal: Refusal, wording: Wording) -> list[Mark]:
    hooks, origin = refusal.write.scene.hooks, refusal.origin
    owner = origin.place.owner if origin else None
    paths = [owner.path] if owner and owner.path in hooks else list(hooks) * (len(hooks) == 1)
    return [
        mark
        for path in paths
        for mark in wording.mark("hook", Place(hooks[path]), f"a full backward hook on `{path}`")
    ]


def _finding(refusal: Refusal, wording: Wording) -> Finding:
    phrases, write, origin = _PHRASES[refusal.kind], refusal.write, refusal.origin
    wording.about(origin.place if origin else None, write.place, refusal.raised)
    maker = _VIEW_MAKERS.get(refusal.view_maker or "", "like this")
    why = phrases.why.format(maker=maker)
    marks, otherwise = [], phrases.otherwise
    if write.compiled:
        otherwise += " " + eager_advice(write.compiled)
    elif refusal.view_maker == "backward hook":
        marks += _hook_marks(refusal, wording)
        why += " A module with such a hook hands on views of its inputs and outputs."
        otherwise = "Turn `inplace` off, or compute out of place, in and just after that module."
    elif origin is not None:
        remark = phrases.origin.format(name=quoted(refusal.subject, "it"), op=op_name(origin.op))
        marks += wording.mark("made", origin.place, remark)
    else:
        why += " Could not tell where it was made. If another cell made it, watch that one too."
    if write.name != refusal.subject:
        marks += wording.chain_marks(write.chain, write)
    if write.place == refusal.raised:
        marks += wording.mark("refused", write.place, node=write.node)
    else:
        marks += wording.write_marks([write], write.name) + wording.mark("refused", refusal.raised)
    return wording.finding(
        refusal.kind,
        Severity.ERROR,
        refusal,
        _headline(refusal, phrases.what, wording),
        marks,
        why,
        otherwise,
        write=write.place,
        raised=refusal.raised,
        count=refusal.count,
    )
