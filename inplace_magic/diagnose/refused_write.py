"""The writes that PyTorch refuses: to a leaf, a protected view, an overlap, an inference tensor."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ..evidence import Evidence, Refusal
from ..model import Finding, Kind, Severity
from .wording import Wording, op_name, quoted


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
        "Clone the view first, or use the out-of-place form.",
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
    "no_grad mode": "that was made under `no_grad`",
    "inference mode": "that was made under `inference_mode`",
    "BackwardHook": "that a full backward hook wraps",
    "custom Function": "that a custom Function returned",
    "multiple views": "that is one of several from one call, as with `chunk` or `unbind`",
}


def findings(evidence: list[Evidence], wording: Wording) -> Iterator[Finding]:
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


def _finding(refusal: Refusal, wording: Wording) -> Finding:
    phrases, write, origin = _PHRASES[refusal.kind], refusal.write, refusal.origin
    wording.about(origin.place if origin else None, write.place, refusal.raised)
    maker = next((text for key, text in _VIEW_MAKERS.items() if key in refusal.error), "like this")
    why = phrases.why.format(maker=maker)
    marks = []
    if origin is not None:
        remark = phrases.origin.format(name=quoted(refusal.subject, "it"), op=op_name(origin.op))
        marks += wording.mark("made", origin.place, remark)
    else:
        why += " Could not tell where it was made: watch the cell that makes it."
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
        wording.suggestion(refusal, phrases.otherwise, 2 if refusal.kind is Kind.LEAF_WRITE else 1),
        write=write.place,
        raised=refusal.raised,
        count=refusal.count,
    )
