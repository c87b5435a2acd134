"""A write left something out of the graph, so that a gradient does not get through it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ..facts import Cutter, GradientCut, OldEvidence
from ..findings.wording import Wording, listed, quoted
from ..model import Finding, Kind, Severity


class _Words(NamedTuple):
    """Templates, filled in by `_finding`."""

    predicate: str
    written: str
    needed: str
    why: str
    cure: str


_NO_HISTORY = "the values arrive, their history does not"
_WORDS = {
    Cutter.UNRECORDED: _Words(
        "put {source} into {target} without autograd recording it, "
        "so no gradient reaches {losers}.",
        _NO_HISTORY,
        "the loss uses those values",
        "Writes through `.data` or under `no_grad` copy numbers only. If that is what you "
        "want, `.detach()` the source to say so.",
        "Make the write with gradients enabled, and without `.data`.",
    ),
    Cutter.COLLECTIVE: _Words(
        "sent {source} through {op}(), which autograd does not record, "
        "so no gradient reaches {losers}.",
        _NO_HISTORY,
        "the loss uses those values",
        "The collectives of `torch.distributed` move numbers only, even this rank's own. If that "
        "is what you want, `.detach()` the source to say so.",
        "Use its counterpart in `torch.distributed.nn`, which carries gradients between ranks.",
    ),
    Cutter.REDUCTION: _Words(
        "combined {target} across ranks with {op}(), which autograd does not record, "
        "so the gradient misses the other ranks' part.",
        "the values change, their history does not",
        "backward treats the result as this rank's alone",
        "Each rank's value now feeds every rank's loss, but backward sends it only this rank's "
        "gradient. With equal losses, a sum over n ranks gets 1/n of its gradient.",
        "Take the result of `torch.distributed.nn.all_reduce`, which carries gradients between "
        "ranks. To log a value, reduce `.detach().clone()` of it.",
    ),
    Cutter.LOST_HOOK: _Words(
        "wrote {target}, the output of a sharded module, and so dropped FSDP's backward hook.",
        "a write to a view gives it a new history, without the hook",
        "the module's backward runs without its weights being gathered",
        "FSDP hangs a hook on a module's output, which gathers the weights for backward. Without "
        "it, backward can raise or give wrong gradients.",
        "Compute it out of place, or `.clone()` the output before writing it.",
    ),
}
_OWN_SLOT = "Put this rank's own tensor back afterwards, as in `slots[rank] = mine`. Or use"


def findings(evidence: list[OldEvidence], wording: Wording) -> Iterator[Finding]:
    groups: dict[object, list[GradientCut]] = {}
    for cut in evidence:
        if isinstance(cut, GradientCut) and cut.write.place:
            groups.setdefault((cut.write.place.location, cut.cutter), []).append(cut)
    return (_finding(group, wording) for group in groups.values())


def _finding(group: list[GradientCut], wording: Wording) -> Finding:
    cut, write, words = group[0], group[0].write, _WORDS[group[0].cutter]
    wording.about(write.place, cut.backward)
    starved = list(dict.fromkeys(name for item in group for name in item.starved))
    predicate = words.predicate.format(
        source=quoted(cut.source, "a computed value"),
        target=quoted(write.name),
        op=write.op,
        losers=listed(starved) if starved else "the parameters behind it",
    )
    has_slots = cut.cutter is Cutter.COLLECTIVE and write.op == "all_gather"
    return wording.finding(
        Kind.GRADIENT_CUT,
        Severity.ERROR if cut.raised else Severity.WARNING,
        cut,
        f"{wording.writer(write)} {predicate}",
        wording.mark("written", write.place, words.written, node=write.node)
        + wording.mark("needed", cut.backward, words.needed),
        words.why,
        _OWN_SLOT + words.cure.removeprefix("Use") if has_slots else words.cure,
        write=write.place,
        raised=cut.backward if cut.raised else None,
    )
