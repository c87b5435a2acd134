"""Finishes the timeline: leaves' names, a device's values, and a step for all that evidence cites."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from ..facts import Write
from ..findings.evidence import Evidence
from ..findings.report import Recording
from ..model import Change, ChangeKind, Place, Step
from ..record.state.names import best_name
from ..record.state.run import Run
from ..record.state.snapshots import fetched
from .graph import GraphLog
from .labels import add_names


def name_leaves(run: Run, graph: GraphLog) -> None:
    for (serial, _, identity), node in graph.leaves.items():
        names = [named for named in run.names.on_serial(serial) if id(named.tensor) == identity]
        if name := best_name(names, ()):
            earlier = node.variable
            node.variable = name if "." in name or earlier is None else earlier
            add_names(node, [earlier, *(str(named.path) for named in names)])


def _cited(item: object) -> Iterator[tuple[Place, list[Change]]]:
    """The places in any evidence, with what is known to have changed there."""
    if isinstance(item, Place):
        yield item, []
    elif isinstance(item, Write):
        if item.place and item.after and item.after.shape is not None:
            name = item.name or "(no name)"
            yield item.place, [Change(name, ChangeKind.WRITTEN, item.before, item.after)]
        yield from _cited(item.place)
    elif isinstance(item, tuple | list):
        for part in item:
            yield from _cited(part)
    elif dataclasses.is_dataclass(item):
        if isinstance(item, Evidence):
            yield from ((place, [change]) for place, change in item.known_changes())
        yield from _cited([getattr(item, field.name) for field in dataclasses.fields(item)])


def add_steps_of_evidence(run: Run) -> None:
    recording = run.recording
    clocks = {step.clock for step in recording.steps}
    filenames = {step.location.filename for step in recording.steps}
    for place, changes in _cited(recording.evidence):
        built = place.owner and place.owner.built
        filenames.update(p.location.filename for p in (place, *place.callers, built) if p)
        if place.clock >= run.first_clock and place.clock not in clocks:
            clocks.add(place.clock)
            _insert(recording.steps, place, changes)
    known = run.user_code.sources
    recording.sources = {n: known.get(n) or run.user_code.source(n) for n in sorted(filenames)}


def fetch_values(recording: Recording) -> None:
    """Read the values that are still on a device. Only now is one waited for."""
    changes = [change for step in recording.steps for change in step.changes]
    changes += [change for _, cited in _cited(recording.evidence) for change in cited]
    states = [state for change in changes for state in (change.before, change.after) if state]
    states += [name.state for step in recording.steps if step.memory for name in step.memory.names]
    for state in states:
        state.values = fetched(state.values)
    for node in recording.graph:
        node.values = fetched(node.values)


def _insert(steps: list[Step], place: Place, changes: list[Change]) -> None:
    """Insert a step past the detail limit that a finding involves, rebuilt from its evidence."""
    location, depth = place.location, len(place.callers)
    step = Step(
        location, changes, location.lineno, depth, place.function, place.iterations, place.clock
    )
    step.writes = sum(change.kind is ChangeKind.WRITTEN for change in changes)
    position = len(steps)
    while position and (
        steps[position - 1].clock > place.clock or _encloses(steps[position - 1], place)
    ):
        position -= 1
    steps.insert(position, step)


def _encloses(step: Step, place: Place) -> bool:
    return step.depth < len(place.callers) and any(
        step.location.filename == caller.location.filename
        and step.location.lineno <= caller.location.lineno <= step.end_lineno
        and step.iterations == place.iterations[: len(step.iterations)]
        for caller in place.callers
    )
