"""A backward has raised. Finds the gradients that would be wrong once that error is cured."""

from __future__ import annotations

from graphlib import TopologicalSorter

from ...facts import Unmeasured
from ..state.calls import Backward, Right
from ..state.copies import has_changed
from ..state.run import Run
from ..state.saves import LiveNode, Save
from .causes import Causes
from .changes import edges_reading
from .rights import merged

_NOT_REACHED = (
    "Backward raised before it had read everything, so could not tell whether a silent write "
    "spoils a gradient as well. Watch it again once the error is gone."
)


def spread_past_error(
    run: Run,
    backward: Backward,
    causes: Causes,
    unfinished: set[LiveNode],
    wrong: dict[LiveNode, Right | None],
) -> dict[LiveNode, Right | None]:
    """What may be wrong at each unfinished node. `wrong` has what had already arrived."""
    parents = {live: [p for p in live.parents if p in unfinished] for live in unfinished}
    reached = {live: right for live, right in wrong.items() if right is not None}
    for live in reversed([*TopologicalSorter(parents).static_order()]):
        if live not in backward.executed:
            continue
        sent = dict.fromkeys(range(len(live.parents)), reached.get(live))
        for save in live.saves:
            if (edges := edges_reading(backward, live, save)) and _would_be_misread(run, save):
                own = Right(None, causes.add_unweighed(save), Unmeasured.RAISED)
                sent |= {edge: merged((sent[edge], own)) for edge in edges}
        for edge, right in sent.items():
            parent = live.parents[edge]
            if parent is not None and (total := merged((reached.get(parent), right))):
                reached[parent] = total
    return dict(reached)


def _would_be_misread(run: Run, save: Save) -> bool:
    if save.is_ignored or (save.old is None and not save.unnoticed) or _was_declared(save):
        return False
    if save.is_captured:
        if save.unnoticed:
            run.gap(_NOT_REACHED)
        return False
    if save.memory.may_vanish():
        if not save.unnoticed:
            run.gap(_NOT_REACHED)
        return bool(save.unnoticed)
    if save.old is None or save.holder is not None or save.is_rewritten:
        return bool(save.unnoticed)
    return has_changed(save)


def _was_declared(save: Save) -> bool:
    """Whether each silent write lies inside a call that moved the version, as by `mark_dirty`."""
    loud = {write.place.location for write, _ in save.noticed if write.place}
    return bool(save.unnoticed) and all(
        write.place and any(caller.location in loud for caller in write.place.callers)
        for write, _ in save.unnoticed
    )
