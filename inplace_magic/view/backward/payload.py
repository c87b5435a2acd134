"""The backward passes as the viewer reads them. `js/src/data.ts` has the matching types."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Callable
from typing import Any

from ...findings.report import Recording
from ...model import Location, NodeRun
from ..folding import Box, Picture
from ..rows import Json
from .story import Pass
from .words import is_at_fault, is_faulty, rule, verdict

MAX_BYTES = 400_000  # for all the passes of one view
MAX_FAULTY_RUNS = 10  # of one pass, beyond that


class Passes:
    """The backward passes that a page shows.

    Which runs fit is worked out once, for both the table and the drawing.
    """

    def __init__(self, recording: Recording) -> None:
        self._steps = recording.steps
        self._kept = _kept_runs(recording)

    def rows(self, line: Callable[[Location], Json]) -> dict[int, Json]:
        turns = {step.clock: step.iterations for step in self._steps}
        return {step: _pass(*kept, line, turns) for step, kept in self._kept.items()}

    def routes(self, picture: Picture) -> dict[int, Json]:
        return {step: _route(*kept, picture) for step, kept in self._kept.items()}


def _sparse(value: Any) -> Any:
    """A row of a backward pass, without its empty members."""
    if not dataclasses.is_dataclass(value):
        return value
    members = ((field.name, getattr(value, field.name)) for field in dataclasses.fields(value))
    return {name: _sparse(item) for name, item in members if item is not None and item is not False}


def _kept_runs(recording: Recording) -> dict[int, tuple[Pass, list[int]]]:
    """By step: its pass, and the runs that the page has room for. The first and faults always have."""
    room, kept = MAX_BYTES, {}
    steps = [(number, step) for number, step in enumerate(recording.steps) if step.backward]
    for number, step in sorted(steps, key=lambda pair: not is_faulty(pair[1])):
        story = Pass(step, recording.graph)
        faults = [index for index, run in enumerate(story.runs) if is_at_fault(run)]
        fitting = 0
        while fitting < len(story.runs) and room > 0:
            room -= len(json.dumps(_run(story, fitting)))
            fitting += 1
        kept[number] = story, sorted({0, *range(fitting), *faults[:MAX_FAULTY_RUNS]})
    return kept


def _run(story: Pass, number: int) -> Json:
    run = story.runs[number]
    state = "raised" if run.raised else "wrong" if is_at_fault(run) else None
    return {
        "number": number + 1,
        "name": run.name,
        "state": state or ("tainted" if run.is_tainted else None),
        "verdict": verdict(run),
        "rule": rule(run),
        "entries": list(map(_sparse, story.entries(number))),
    }


def _pass(
    story: Pass,
    kept: list[int],
    line: Callable[[Location], Json],
    turns: dict[int, tuple[int, ...]],
) -> Json:
    def made(run: NodeRun) -> Json | None:
        node = story.node(run.node)
        when = turns.get(node.clock, ()) if node and node.count == 1 else ()
        return {**line(run.location), "turns": when} if run.location else None

    runs = [{**_run(story, number), "made": made(story.runs[number])} for number in kept]
    return {"length": len(story.runs), "omitted": story.omitted, "runs": runs}


def _route(story: Pass, kept: list[int], picture: Picture) -> Json:
    """Where a pass goes in this drawing. A node with no box goes with the one that fed it.

    So the gradient for a view that is in an edge, and then the one from it, go up that edge.
    """

    def drawn(node: int | None) -> Box | None:
        return None if node is None or node in picture.absorbed else picture.box_of.get(node)

    homes: list[Box | None] = []
    members: dict[Box, list[int]] = {}
    for number, (run, senders) in enumerate(zip(story.runs, story.senders, strict=True)):
        homes.append(home := drawn(run.node) or (homes[senders[-1]] if senders else None))
        if home is not None and home.title is not None and run.node not in picture.passed:
            members.setdefault(home, []).append(number)
    targets = {parent for number in kept for parent in story.runs[number].parents}
    sources = {node: picture.source_of(node) for node in targets if node is not None}
    return {
        "homes": [home and home.id for home in map(homes.__getitem__, kept)],
        "targets": {node: box.id for node, source in sources.items() if (box := drawn(source))},
        "totals": {
            box.id: {"nodes": len(runs), "entries": list(map(_sparse, story.totals(runs)))}
            for box, runs in members.items()
            if runs[0] <= kept[-1]
        },
    }
