"""What a trial's process does. Each job runs the cell once, and gives back plain data."""

from __future__ import annotations

import gc
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ..cells import Cell, compile_cell
from ..diagnose import diagnose
from ..evidence import CallKey
from ..model import Finding, Source
from ..record.elementwise import InPlaceMode
from ..record.limits import Limits
from ..record.peaks import peak_by_line
from ..record.recorder import Recorder
from ..record.reference import become_reference
from ..record.results import Results, collect_backwards, collect_variables
from .trials import headline


@dataclass
class Outcome:
    results: Results = field(default_factory=Results)
    error: str | None = None
    findings: list[Finding] = field(default_factory=list)
    sources: dict[str, Source] = field(default_factory=dict)
    main_file: str | None = None


def _observe(shell: Any, run: Callable[[], object]) -> Outcome:
    outcome = Outcome()
    collect_backwards(outcome.results)
    try:
        run()
    except Exception as error:
        outcome.error = headline(error)
    collect_variables(outcome.results, shell.user_ns)
    return outcome


def as_meant(shell: Any, cell: Cell, copy_expansions: bool) -> Outcome:
    become_reference(copy_expansions)
    return _observe(shell, lambda: cell.run(shell))


def repaired(shell: Any, cell: Cell, text: str, limits: Limits) -> Outcome:
    header, _, body = text.partition("\n")
    edited = compile_cell(shell, header, body, cell.number)
    recorder = Recorder(limits)
    recorder.tracer.sources[edited.source.filename] = edited.source

    def run() -> None:
        recorder.start()
        try:
            edited.run(shell)
        except Exception as error:
            recorder.stop(error)
            raise
        recorder.stop(None)

    outcome = _observe(shell, run)
    recording = recorder.recording
    outcome.findings, outcome.sources = diagnose(recording), recording.sources
    outcome.main_file = edited.source.filename
    if recording.faults:
        outcome.error = "a fault of inplace_magic's own"
    return outcome


def _run_with(shell: Any, cell: Cell, in_place: frozenset[CallKey]) -> None:
    with InPlaceMode(in_place) as mode:
        cell.run(shell)
    if mode.changed != len(in_place):
        raise RuntimeError("the cell made other calls this time")


def with_changes(shell: Any, cell: Cell, in_place: frozenset[CallKey]) -> Outcome:
    return _observe(shell, lambda: _run_with(shell, cell, in_place))


def peaks(shell: Any, cell: Cell, in_place: frozenset[CallKey]) -> dict[int, int]:
    return peak_by_line(lambda: _run_with(shell, cell, in_place), cell.source.filename)


def seconds(shell: Any, cell: Cell, in_place: frozenset[CallKey]) -> float:
    gc.freeze()  # a collection would copy every page that the fork still shares
    start = time.perf_counter()
    _run_with(shell, cell, in_place)
    return time.perf_counter() - start
