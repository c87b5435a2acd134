"""What a trial's process does. Each job runs the program once, and gives back plain data."""

from __future__ import annotations

import contextlib
import gc
import io
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from ..compat.patches import one_dropout_mask
from ..facts import CallKey
from ..findings.diagnose import diagnose
from ..findings.meant import Meant
from ..model import Finding, Source
from ..record.limits import Limits
from ..recorder import new_recorder
from ..trials.in_place import InPlaceMode
from ..trials.peaks import peak_by_line, wait_for_accelerators
from ..trials.program import Program, headline
from ..trials.reference import as_reference
from ..trials.results import Results, collect_printed, collect_variables, collecting_backwards
from ..trials.seal import RefusedError, refusal_in
from ..trials.stop_after import WHOLE_RUN, StopAfter, StopReached
from .revision import Texts, revised


@dataclass
class Outcome:
    results: Results = field(default_factory=Results)
    error: str | None = None
    findings: list[Finding] = field(default_factory=list)
    sources: dict[str, Source] = field(default_factory=dict)
    out_of_reach: str | None = None  # why a part of the edits may have had no effect
    has_landed: bool = True  # in a run as meant: each write that was to be let through has run


def _observe(program: Program, run: Callable[[], object], stop: StopAfter = WHOLE_RUN) -> Outcome:
    outcome, value, printed = Outcome(), None, io.TextIOWrapper(io.BytesIO(), "utf-8", "replace")
    results = outcome.results
    try:
        with (
            collecting_backwards(results, stop, program.variables),
            one_dropout_mask(),
            contextlib.redirect_stdout(printed),
        ):
            value = run()
    except StopReached:
        pass
    except Exception as error:
        if refusal := refusal_in(error):
            raise RefusedError(refusal) from error
        outcome.error = None if results.was_cut_short else headline(error)
    results.has_failed = outcome.error is not None
    if not results.was_cut_short:
        collect_variables(results, program.variables, value)
    printed.seek(0)
    collect_printed(results, printed.read())
    return outcome


def as_meant(program: Program, texts: Texts, stop: StopAfter, meant: Meant) -> Outcome:
    with revised(program, texts) as revision, as_reference(meant) as landings:
        outcome = _observe(program, revision.program.run, stop)
    outcome.has_landed = not landings.unmet
    return outcome


def watched(program: Program, texts: Texts, stop: StopAfter, limits: Limits) -> Outcome:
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

        outcome = _observe(program, run, stop)
    recording = recorder.recording
    outcome.findings, outcome.sources = diagnose(recording), recording.sources
    outcome.out_of_reach = revision.out_of_reach
    if recording.faults:
        outcome.error = "a fault of inplace_magic's own"
    return outcome


def _run_with(program: Program, in_place: frozenset[CallKey]) -> object:
    with InPlaceMode(in_place) as mode:
        value = program.run()
    if mode.changed != len(in_place):
        raise RuntimeError("the cell made other calls this time")
    return value


def with_changes(program: Program, in_place: frozenset[CallKey]) -> Outcome:
    return _observe(program, lambda: _run_with(program, in_place))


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
