"""Finds the variables through which a failed backward came to an older graph."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

from ...facts import Holder
from ...findings.wording import listed
from ...model import Place
from ...record.program.position import Position, Site
from ...record.state.calls import Backward
from ...record.state.run import Run
from ...record.state.saves import LiveNode, ancestors, leading_to, live_node
from ...rewrites.detach import detaching
from ...source.uses import uses_of

MAX_RESETS = 8  # that are spelt out


@dataclass(frozen=True, slots=True)
class Carriers:
    """The variables that tie a backward to a spoilt part of an older graph."""

    holders: tuple[Holder, ...]
    entry: Place | None  # the first line that built on the older graph
    is_repeated: bool  # the newer part does the same work again, as a loop's next round does
    is_state: bool  # and has given the variables new values, computed from their old ones

    @property
    def names(self) -> str:
        return listed([holder.name for holder in self.holders])

    @property
    def them(self) -> str:
        return "it" if len(self.holders) == 1 else "them"

    def headline(self, fate: str) -> str:
        """That of a graph which was left over. `fate` says what had happened to it."""
        verb = "holds" if len(self.holders) == 1 else "hold"
        return f"{self.names} still {verb} a graph from before this run, {fate}."

    def reset(self) -> str:
        """The advice for a graph which was left over."""
        again = f"run the code that made {self.them} again"
        lines = [detaching(holder) for holder in self.holders if holder.is_settable]
        block = "".join(f"\n    {line}" for line in lines)
        if not self.is_repeated:
            return f"Compute {self.names} anew: {again}, and watch that forward pass too."
        then = "Then watch this again, to see where the fault begins."
        if len(lines) < len(self.holders) or len(lines) > MAX_RESETS:
            return f"Reset {self.names}: detach each tensor, or make {self.them} anew. {then}"
        if self.is_state:
            # The line that made an attribute would build its model anew.
            is_plain = all(holder.name.isidentifier() for holder in self.holders)
            how = f": run the line that first made {self.them} again, or" if is_plain else ", and"
            return (
                f"Reset {self.names}{how} keep the values with:{block}\n"
                f"{then} If it runs clean, each run needs that reset first."
            )
        return (
            f"Compute {self.names} anew: {again}, at the top of the watched code. "
            f"If only the values should go on, this is enough:{block}\n{then}"
        )


def made_before_run(run: Run, backward: Backward) -> set[LiveNode]:
    """The nodes of a backward, other than those of leaves, that are older than this run."""
    found = set()
    for live in backward.executed:
        if live.position is not None:
            is_old = live.position.clock < run.first_clock
        else:
            unseen = (each for thread in run.threads for each in thread.unseen)
            is_old = not any(live.sequence_nr in each.numbers for each in unseen)
        if is_old and live.leaf is None:
            found.add(live)
    return found


def comes_first(carriers: Carriers, run: Run) -> bool:
    """Whether their reset goes before an edit that earlier watched runs would suggest.

    It does once a backward has failed on them, since the user has had that edit by then.
    """
    return carriers.is_state and run.round.has_backward_since(run.round.began)


def left_over(
    run: Run, backward: Backward, old: set[LiveNode], spoilt: set[LiveNode]
) -> Carriers | None:
    """What has brought `spoilt` into this run from before it. None if no variable shows."""
    main = run.user_code.sources.get(run.recording.main_file or "")
    own = uses_of(main).bound_first if main and main.cell else set()
    outliving = [
        (live, holder)
        for live, holder in run.histories()
        if not (holder.place and holder.place.callers) and _words(holder)[0] not in own
    ]
    return _carriers(backward, old, spoilt, outliving, may_be_unread=True)


def from_earlier_round(
    run: Run, backward: Backward, old: set[LiveNode], spoilt: set[LiveNode]
) -> Carriers | None:
    """What has brought `spoilt` into this round of a loop. None if no variable shows."""
    return _carriers(backward, old, spoilt, run.histories(), may_be_unread=False)


def _carriers(
    backward: Backward,
    old: set[LiveNode],
    spoilt: set[LiveNode],
    histories: list[tuple[LiveNode, Holder]],
    may_be_unread: bool,
) -> Carriers | None:
    """The holders of the older graph itself, or else those that have been computed from it.

    In `out, h = rnn(x, h)`, the old `h` is gone by now, and both new tensors lead to its graph.
    Only `h` is read by the line that built on that graph.
    """
    newer = {live for live in backward.executed - old if live.leaf is None}
    leading = spoilt | leading_to(spoilt, backward.executed | ancestors([n for n, _ in histories]))
    older = old & leading
    entries = [live for live in newer if not older.isdisjoint(live.parents)]
    positions = sorted(filter(None, (live.position for live in entries)), key=lambda p: p.clock)
    joints = {parent for live in entries for parent in live.parents}
    joints |= set(map(live_node, backward.roots))
    # A view is known by its base's node, which lies behind its own.
    direct = [h for live, h in histories if live in older and (live in joints or h.is_view)]
    since = min((live.sequence_nr for live in entries), default=None)
    computed = [
        holder
        for live, holder in histories
        if live in leading and since is not None and live.sequence_nr >= since
    ]
    read = _words_read(positions)
    found = direct or computed
    holders = [holder for holder in found if _words(holder)[-1] in read]
    if not holders and (direct or may_be_unread):
        holders = found
    if not holders:
        return None
    is_repeated = _does_the_same(newer, spoilt)
    return Carriers(
        _one_for_each_slot(holders),
        positions[0].place() if positions else None,
        is_repeated,
        is_repeated and not direct,
    )


def _does_the_same(newer: set[LiveNode], spoilt: set[LiveNode]) -> bool:
    """Whether the newer nodes have a spoilt node's op, and use a leaf that it came from."""
    names = {live.name for live in newer}
    used = {parent for live in newer for parent in live.parents if parent}
    behind = ancestors([live for live in spoilt if live.name in names])
    return any(live.leaf is not None for live in used & behind)


def _words(holder: Holder) -> list[str]:
    return re.findall(r"[^\W\d]\w*", holder.name)


def _words_read(positions: list[Position]) -> set[str]:
    """The variables, attributes and keys that these lines read, and the lines that called them."""
    words: set[str] = set()
    for start in {position.site for position in positions}:
        site: Site | None = start
        while site is not None:
            statement = site.statement
            for path in (*statement.loads, *statement.updates, *statement.methods):
                words.update(path.words)
            site = site.caller and site.caller[0]
    return words


def _one_for_each_slot(holders: Iterable[Holder]) -> tuple[Holder, ...]:
    by_slot: dict[object, Holder] = {}
    for holder in holders:
        by_slot.setdefault(holder.slot, holder)
    return tuple(by_slot.values())
