"""A value went into the loss through an unrecorded write, so its parameters get no gradient."""

from __future__ import annotations

from collections.abc import Iterator

from ..evidence import Evidence, GradientCut
from ..model import Finding, Kind, Severity
from .wording import Wording, listed, quoted


def findings(evidence: list[Evidence], wording: Wording) -> Iterator[Finding]:
    groups: dict[object, list[GradientCut]] = {}
    for cut in evidence:
        if isinstance(cut, GradientCut) and cut.write.place:
            groups.setdefault(cut.write.place.location, []).append(cut)
    for group in groups.values():
        cut, write = group[0], group[0].write
        wording.about(write.place, cut.backward)
        starved = list(dict.fromkeys(name for item in group for name in item.starved))
        losers = listed(starved) if starved else "the parameters behind it"
        yield wording.finding(
            Kind.GRADIENT_CUT,
            Severity.WARNING,
            cut,
            f"{wording.writer(write)} put {quoted(cut.source, 'a computed value')} into "
            f"{quoted(write.name)} without autograd recording it, so no gradient reaches {losers}.",
            wording.mark(
                "written", write.place, "the values arrive, their history does not", node=write.node
            )
            + wording.mark("needed", cut.backward, "the loss uses those values"),
            "Writes through `.data` or under `no_grad` copy numbers only. If that is what you "
            "want, `.detach()` the source to say so.",
            wording.suggestion(cut, "Make the write with gradients enabled, and without `.data`."),
            write=write.place,
        )
