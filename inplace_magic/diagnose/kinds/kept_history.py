"""A write ties a long-lived tensor to each round's graph."""

from __future__ import annotations

from ...facts import KeptHistory
from ...findings.wording import Wording, quoted
from ...model import Finding, Flag, Kind, Severity

MAX_COLUMNS = 4


def _growth(kept: KeptHistory, name: str) -> tuple[tuple[str, ...], ...]:
    sizes = kept.sizes
    if len(sizes) > MAX_COLUMNS:
        sizes = (sizes[0], sizes[len(sizes) // 2], *sizes[-2:])
    if len(sizes) < 2:
        return ()
    return (
        ("after round", *(f"{turn:,}" for turn, _ in sizes)),
        (f"graph nodes behind {name}", *(f"{size:,}" for _, size in sizes)),
    )


def finding(kept: KeptHistory, wording: Wording) -> Finding:
    write = kept.write
    wording.about(write.place, kept.backward, kept.raised)
    name = quoted(write.name or kept.outer_name)
    flag = Flag(write.name or "", "keeps history", write.after)
    remark = f"the value brings its graph, and {name} holds on to it"
    marks = wording.mark("written", write.place, remark, node=write.node, flag=flag)
    why = f"A write in place adds to the history of {name}, and never replaces it. "
    if kept.raised:
        headline = (
            f"tied {name} to an earlier round's graph, so backward ran into it a second time."
        )
        marks += wording.mark("freed", kept.backward, "frees what that graph had saved")
        marks += wording.mark("raised", kept.raised, f"reaches that graph again through {name}")
        why += "`retain_graph=True` would only hide this, and send gradients into old rounds."
    else:
        headline = f"ties {name} to the graph of every round, so that graph keeps growing."
        why += f"All of it stays in memory for as long as {name} does."
    return wording.finding(
        Kind.KEPT_HISTORY,
        Severity.ERROR if kept.raised else Severity.NOTE,
        kept,
        f"{wording.writer(write)} {headline}",
        marks,
        why,
        f"Call `.detach_()` on {name} between rounds."
        if kept.trains_through
        else "Write a `.detach()` of the value.",
        write=write.place,
        raised=kept.raised,
        table=_growth(kept, name),
    )
