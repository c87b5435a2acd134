"""A gradient was asked for with respect to a tensor that had been written since."""

from __future__ import annotations

from ...facts import WrittenInput
from ...findings.wording import Wording, quoted
from ...model import Finding, Flag, Kind, Severity


def finding(written: WrittenInput, wording: Wording) -> Finding:
    write, name = written.write, quoted(written.write.name, "the input")
    wording.about(write.place, written.asked)
    outcome = "finds no way to it" if written.raised else "leaves that step out"
    flag = Flag(write.name or "", "gradient stops here")
    return wording.finding(
        Kind.GRADIENT_CUT,
        Severity.ERROR if written.raised else Severity.WARNING,
        written,
        f"{wording.writer(write)} wrote {name}, so the gradient that {wording.line(written.asked)} "
        f"takes with respect to it {outcome}.",
        wording.mark(
            "written", write.place, "it now stands for the result", node=write.node, flag=flag
        )
        + wording.mark("needed", written.asked, "asks about the new values, not the old"),
        "A tensor stands for its latest values. After a write in place, a gradient with respect to "
        "it stops at the result of that write.",
        f"Compute out of place, or write a clone of {name}.",
        write=write.place,
        raised=written.asked if written.raised else None,
        count=written.count,
    )
