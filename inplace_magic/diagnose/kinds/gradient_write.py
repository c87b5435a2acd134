"""A hook or a custom backward wrote a gradient that another path shares."""

from __future__ import annotations

from ...facts import GradientWrite
from ...findings.wording import Wording, quoted
from ...model import Finding, Flag, Kind
from ...rules.common import harm


def finding(written: GradientWrite, wording: Wording) -> Finding:
    write, fork, other = written.write, written.fork, written.other
    wording.about(fork.place, write.place, other.place, written.backward)
    flag = Flag(write.name or "", "shared gradient", write.after)
    marks = wording.mark(
        "shared", fork.place, "its backward hands one tensor to both sides", node=fork.node
    )
    marks += wording.mark("written", write.place, "changes it for both", node=write.node, flag=flag)
    if other.place is not None:
        marks += wording.mark("needed", other.place, "the other path", node=other.node)
    marks += wording.mark("needed", written.backward, harm.remark(written.harm))
    return wording.finding(
        Kind.GRADIENT_WRITE,
        harm.severity(written.harm),
        written,
        f"{wording.writer(write)} wrote {quoted(write.name, 'a gradient')}, which another path "
        f"shares, so {harm.consequence(written.harm)}.",
        marks,
        "Backward does not copy a gradient that several inputs get unchanged. So a hook or a "
        "custom `backward` must never write the gradient that it is given.",
        "Compute a new gradient out of place, and return it.",
        write=write.place,
        count=written.count,
        table=harm.table(written.harm),
        off_by=written.harm.off_by,
    )
