"""Finishes a recording: the verdicts that wait for the end, and the data that the view needs."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from ..evidence import (
    Evidence,
    GradientCut,
    Outcome,
    Refusal,
    Saved,
    SharedWrite,
    StaleSave,
    Write,
)
from ..model import Change, ChangeKind, Place, Step
from .names import best_name
from .refusals import refusal_kind
from .torch_private import STALE_ERROR
from .tracebacks import innermost_user_place

if TYPE_CHECKING:
    from .recorder import Recorder


def conclude(recorder: Recorder, error: BaseException | None) -> None:
    recorder.skimming.catch_up()
    recorder.skimming.add_up()
    if error is not None:
        recorder.recording.ended_by = type(error).__name__
        if id(error) != recorder.explained and isinstance(error, RuntimeError):
            _explain_from_message(recorder, error)
    if not isinstance(error, KeyboardInterrupt):  # the backward may have been just about to come
        recorder.stale.report_pending()
        recorder.cuts.report()
    for (serial, offset), node in recorder.graph.leaves.items():
        names = [n for n in recorder.names.on_serial(serial) if n.tensor.storage_offset() == offset]
        leaves = tuple(id(named.tensor) for named in names if named.tensor.requires_grad)
        if name := best_name([n for n in names if id(n.tensor) in leaves], ()):
            node.variable = name if "." in name or node.variable is None else node.variable


def _explain_from_message(recorder: Recorder, error: RuntimeError) -> None:
    """PyTorch raised where we could not look, so its message is all that we have."""
    raised = innermost_user_place(error.__traceback__, recorder.tracer.source)
    evidence: Evidence
    if versions := STALE_ERROR.search(str(error)):
        saved = Saved(None, "", "", False, None, int(versions[2]), ())
        evidence = StaleSave(saved, (), int(versions[1]), Outcome.RAISED, raised, raised)
    elif kind := refusal_kind(error):
        is_later_use = "has been modified" in str(error)
        evidence = Refusal(kind, str(error), Write(None if is_later_use else raised, None), raised)
    else:
        return
    recorder.report("message", lambda: evidence)


def _moments(evidence: Evidence) -> Iterator[tuple[Place | None, list[Change]]]:
    """The places that a finding will point at, with what is known to have changed there."""
    if isinstance(evidence, Refusal):
        yield evidence.raised, []
        yield evidence.write.place, []
        yield evidence.origin.place if evidence.origin else None, []
        return
    single = isinstance(evidence, GradientCut | SharedWrite)
    for write in (evidence.write,) if single else evidence.writes:  # type: ignore[union-attr]
        change = Change(write.name or "(no name)", ChangeKind.WRITTEN, write.before, write.after)
        yield write.place, [change] if write.after and write.after.shape is not None else []
    if isinstance(evidence, SharedWrite):
        yield evidence.shared, []
        yield evidence.read, []
        return
    yield evidence.backward, []
    if not isinstance(evidence, GradientCut):
        saved = evidence.saved
        made = saved.is_result and saved.name and evidence.writes and evidence.writes[0].before
        if made and saved.name and made.shape == saved.shape:
            yield saved.place, [Change(saved.name, ChangeKind.CREATED, None, made)]
        else:
            yield saved.place, []


def gather(recorder: Recorder) -> None:
    recording, tracer = recorder.recording, recorder.tracer
    steps = recorder.steps.steps
    clocks = {step.clock for step in steps}
    filenames = {step.location.filename for step in steps}
    for evidence in recording.evidence:
        for place, changes in _moments(evidence):
            if place is None:
                continue
            built = place.owner and place.owner.built
            filenames.update(p.location.filename for p in (place, *place.callers, built) if p)
            if place.clock >= recorder.first_clock and place.clock not in clocks:
                clocks.add(place.clock)
                _insert(steps, place, changes)
                recording.omitted_steps = max(recording.omitted_steps - 1, 0)
    recording.steps = steps
    recording.graph = recorder.graph.nodes
    recording.sites = recorder.usage.sites() if recorder.usage else []
    recording.main_file = tracer.main_file
    recording.sources = {name: tracer.source(name) for name in sorted(filenames)}


def _insert(steps: list[Step], place: Place, changes: list[Change]) -> None:
    """A step past the detail limit that a finding involves, rebuilt from its evidence."""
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
