"""What a trial's process does. Each job runs the program once, and gives back plain data."""

from __future__ import annotations

import contextlib
import gc
import time
from collections.abc import Callable, Set
from dataclasses import dataclass, field

from ..compat.errors import is_out_of_memory
from ..compat.patches import one_dropout_mask
from ..facts import CallKey
from ..findings.diagnose import diagnose
from ..findings.meant import Meant
from ..model import Finding, Source
from ..record.limits import Limits
from ..recorder import Recorder, new_recorder
from ..trials.in_place import InPlaceMode
from ..trials.incidentals import without_incidentals
from ..trials.peaks import peak_by_line, wait_for_accelerators
from ..trials.program import Program, TrialError, headline
from ..trials.reference import as_reference
from ..trials.results import Printed, Results, collect_variables
from ..trials.seal import RefusedError, at_failing_line, refusal_in
from ..trials.stop_after import WHOLE_RUN, StopAfter, StopReached
from ..trials.window import Gauge, Window
from .revision import Texts, revised


@dataclass
class Outcome:
    results: Results
    error: str | None = None
    findings: list[Finding] = field(default_factory=list)
    sources: dict[str, Source] = field(default_factory=dict)
    out_of_reach: str | None = None  # why a part of the edits may have had no effect
    has_landed: bool = True  # in a run as meant: each write that was to be let through has run


Identity = tuple[object, ...]


def identity(finding: Finding) -> Identity:
    """What to know a finding again by: the text of its line, since an edit shifts the numbers."""
    return finding.kind, finding.severity, finding.write and finding.write.source


def observe(
    program: Program,
    run: Callable[[], object],
    stop: StopAfter = WHOLE_RUN,
    gauge: Gauge | None = None,
) -> Outcome:
    """What a run computes up to its stop, and how it ends."""
    window, printed = Window(stop, program.variables, gauge or Gauge()), Printed()
    outcome = Outcome(results := window.results)
    try:
        with window.open(), one_dropout_mask(), contextlib.redirect_stdout(printed):
            value = run()
    except StopReached:
        pass
    except Exception as error:
        if not results.was_cut_short:
            _note_error(outcome, window, error)
    else:
        if not results.was_cut_short:
            collect_variables(results, program.variables, value)
    results.printed = printed.checksum()
    return outcome


def _note_error(outcome: Outcome, window: Window, error: Exception) -> None:
    """Note the error that ended a run. One that says nothing of the program is raised."""
    if is_out_of_memory(error):
        raise error
    results = outcome.results
    if refusal := refusal_in(error):
        if not window.can_end_at_an_effect():
            raise RefusedError(refusal) from error
        results.was_cut_short, results.ending = True, refusal
    else:
        outcome.error = without_incidentals(headline(error))
        results.ending = at_failing_line(f"fails with {headline(error)}", error)
    window.collect_at(error)


def as_meant(program: Program, texts: Texts, stop: StopAfter, meant: Meant) -> Outcome:
    with revised(program, texts) as revision, as_reference(meant) as landings:
        outcome = observe(program, revision.program.run, stop)
    outcome.has_landed = not landings.unmet
    return outcome


class _Watching(Gauge):
    """Has seen enough once a run shows the wanted findings, if any are wanted."""

    def __init__(self, recorder: Recorder, wanted: Set[Identity]) -> None:
        self._recorder = recorder
        self._wanted = wanted
        self._count = 0  # of the evidence when it was last diagnosed

    def statements(self) -> int:
        return self._recorder.statements

    def has_seen_enough(self) -> bool:
        if not self._wanted:
            return False
        count = self._recorder.evidence_count
        is_new, self._count = count != self._count, count
        return is_new and self._wanted <= set(map(identity, diagnose(self._recorder.so_far())))


def watched(
    program: Program,
    texts: Texts,
    stop: StopAfter,
    limits: Limits,
    until: Set[Identity] = frozenset(),
) -> Outcome:
    """A watched run. It also ends once it has shown the findings in `until`, if there are any."""
    with revised(program, texts) as revision:
        recorder = new_recorder(limits, sources=revision.sources)

        def run() -> object:
            recorder.start()
            try:
                value = revision.program.run()
            except BaseException as error:
                recorder.stop(KeyboardInterrupt() if isinstance(error, StopReached) else error)
                raise
            recorder.stop(None)
            return value

        outcome = observe(program, run, stop, _Watching(recorder, until))
    recording = recorder.recording
    outcome.findings, outcome.sources = diagnose(recording), recording.sources
    outcome.out_of_reach = revision.out_of_reach
    if recording.faults:
        cause = recording.faults[0].strip().splitlines()[-1]
        raise TrialError(f"A trial met a fault of inplace_magic's own: {cause}")
    return outcome


def _run_with(program: Program, in_place: frozenset[CallKey]) -> object:
    with InPlaceMode(in_place) as mode:
        value = program.run()
    if mode.changed != len(in_place):
        raise RuntimeError("the cell made other calls this time")
    return value


def with_changes(program: Program, in_place: frozenset[CallKey]) -> Outcome:
    return observe(program, lambda: _run_with(program, in_place))


def peaks(program: Program, in_place: frozenset[CallKey]) -> dict[int, int] | None:
    return peak_by_line(lambda: _run_with(program, in_place), program.source.filename)


def seconds(program: Program, in_place: frozenset[CallKey]) -> float:
    gc.freeze()  # a collection would copy every page that a fork still shares
    start = time.perf_counter()
    _run_with(program, in_place)
    wait_for_accelerators()
    elapsed = time.perf_counter() - start
    gc.unfreeze()
    return elapsed
