"""A weight was written, and a cached copy of it was used afterwards."""

from __future__ import annotations

from ...facts import StaleCache
from ...findings.wording import Wording, op_name, quoted
from ...model import Finding, Flag, Kind, Severity


def finding(stale: StaleCache, wording: Wording) -> Finding:
    write, use, name = stale.write, stale.use, quoted(stale.name, "a weight")
    wording.about(stale.block, write.place, use.place)
    cache = "autocast" if stale.is_autocast else "`parametrize.cached()`"
    kept = "casts each weight once" if stale.is_autocast else "computes each weight once"
    user = wording.line(use.place) if use.place else "a later op"
    writing = wording.line(write.place) if write.place else "the write"
    flag = Flag(stale.name or "", "cache is stale")
    return wording.finding(
        Kind.STALE_CACHE,
        Severity.WARNING,
        stale,
        f"{wording.writer(write)} changed {name}, but {user} still used the old values, which "
        f"{cache} had cached.",
        wording.mark("cached", stale.block, "the copies last until this block ends")
        + wording.mark(
            "written", write.place, "the copy stays as it was", node=write.node, flag=flag
        )
        + wording.mark("read", use.place, f"{op_name(use.op)} gets the old copy", node=use.node),
        f"Within its outermost block, {cache} {kept}, and does not notice a write. The block "
        f"should hold only the forward pass, and end before {writing}.",
        "End the block before the write.",
        write=write.place,
    )
