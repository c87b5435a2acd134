"""Wires the parts of one recording. It is the only file that knows them all."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from types import FrameType

import torch

from .compat.modes import hidden_from_modes
from .compat.self_test import cannot_check
from .findings.report import Recording, Report
from .model import Source
from .record.breaking import Breaking
from .record.capture.calls import Calls
from .record.capture.earlier_keepers import EarlierKeepers
from .record.capture.keepers import Keepers
from .record.capture.nodes import Nodes
from .record.capture.raw_writes import RawWrites
from .record.capture.regions import Regions
from .record.capture.threads import Threads
from .record.capture.writes import Writes
from .record.limits import Limits
from .record.lookout import Announce, Lookout
from .record.measure import Measuring
from .record.program.user_code import DescribeCell, UserCode
from .record.state.cross_cell import CrossCellState
from .record.state.failures import Failure
from .record.state.older_code import OlderCode
from .record.state.protections import Protection, in_force
from .record.state.run import Run
from .record.state.thread import Thread
from .record.usage import Usage
from .rules import RULES
from .timeline import Timeline
from .timeline.closing import fetch_values
from .timeline.progress import ProgressTicker

PROGRESS_AFTER_SECONDS = 2.0


class Recorder:
    def __init__(
        self,
        limits: Limits,
        advise: bool = False,
        progress: Callable[[str], None] | None = None,
        describe_cell: DescribeCell | None = None,
        cross_cell: CrossCellState | None = None,
    ) -> None:
        """`cross_cell` is what the recordings before this one have left, and it is added to."""
        user_code = UserCode(limits.include, describe_cell)
        self._run = run = Run(limits, user_code, cross_cell or CrossCellState())
        self.recording = run.recording
        self._timeline = Timeline(run)  # first, so that a rule finds each write drawn
        Measuring(run)  # next, so that a rule finds each backward judged
        for rule in RULES:
            rule(run)
        self._usage = Usage(run) if advise else None
        if limits.on_harmful_write is not None:
            Breaking(run, limits.on_harmful_write)
        Keepers(run)
        EarlierKeepers(run)
        nodes = Nodes(run)
        writes = Writes(run, nodes)
        calls = Calls(run, nodes, writes)
        self._raw_writes = RawWrites(run)
        self._threads = Threads(run, calls, Regions(run, nodes, writes, calls))
        self._progress = progress
        self._stance = ExitStack()

    def start(self, root: FrameType | None = None) -> None:
        run = self._run
        self._note_what_torch_hides()
        if run.limits.eager:
            self._stance.enter_context(torch.compiler.set_stance("force_eager"))
        if self._progress is not None:
            ProgressTicker(run, self._progress, lambda: self.statements, PROGRESS_AFTER_SECONDS)
        run.is_active = True
        run.guarded(run.thread, self._raw_writes.look)
        _running.append(run)
        self._threads.start(root)

    @property
    def statements(self) -> int:
        """The number of the user's statements so far."""
        return self._threads.statements

    @property
    def evidence_count(self) -> int:
        """The number of pieces of evidence so far."""
        return len(self._run.evidence)

    def look_out(self, report_so_far: Callable[[bool], Report], announce: Announce) -> None:
        """Have each error and warning announced as it is found."""
        Lookout(self._run, report_so_far, announce)

    def so_far(self, as_if_interrupted: bool = False, has_steps: bool = False) -> Recording:
        """A copy of the recording of a run that goes on. Any thread may ask for it.

        `as_if_interrupted` adds the verdicts that are due only when a run ends.
        """
        run = self._run
        with run.lock, hidden_from_modes(), run.on_paper() as recording:
            if as_if_interrupted:
                self._conclude(KeyboardInterrupt())
            recording.evidence = list(run.evidence.values())
            self._note_older_code()
            if has_steps:
                self._timeline.fill_in(self.statements)
            else:
                recording.sources = dict(run.user_code.sources)
                fetch_values(recording)
        return recording

    def _note_what_torch_hides(self) -> None:
        for subject in cannot_check():
            self._run.gap(
                f"On torch {torch.__version__}, {subject} cannot be checked. "
                "Install a release from 2.10 to 2.14."
            )

    def stop(self, error: BaseException | None) -> Recording:
        run = self._run
        if run in _running:
            _running.remove(run)
        self._threads.uninstall(was_interrupted=isinstance(error, KeyboardInterrupt))
        try:
            self._threads.finish()
            # What was seen before a fault of ours still gets its verdict.
            run.is_active = True
            run.guarded(run.thread, self._close, error)
        finally:
            with run.lock:
                run.is_active = False
                self._threads.release()
                self._timeline.release()
                run.release()
            self._stance.close()
        return self.recording

    def _close(self, error: BaseException | None) -> None:
        run = self._run
        if error is not None:
            run.explain(Failure(error))
        self._conclude(error)
        run.recording.evidence = list(run.evidence.values())
        self._note_older_code()
        if self._usage is not None:
            self._usage.conclude()
        self._timeline.fill_in(self.statements)

    def _conclude(self, error: BaseException | None) -> None:
        """Take in the gaps and the verdicts that are known only at the end."""
        run = self._run
        self._note_what_torch_hides()  # in the parts that the run has imported
        for source in run.user_code.out_of_date:
            run.gap(
                f"{source.file_label} has changed since the running code was loaded, so its lines "
                "cannot be read or quoted. Reload it, and build its objects again."
            )
        run.recording.ended_by = None if error is None else type(error).__name__
        run.events.run_ends.emit(error)

    def _note_older_code(self) -> None:
        """Look for what still runs a definition that the user has replaced, if there is a card."""
        run = self._run
        if run.evidence and (main := next(iter(run.names.modules.values()), None)):
            run.recording.older_variables = OlderCode(main.mapping, run.user_code).variables()


_running: list[Run] = []
_cross_cell = CrossCellState()  # a cache of weak references, since graphs and models outlive a cell


def _own_thread(run: Run) -> Thread | None:
    return next((each for each in run.threads if each.ident == threading.get_ident()), None)


def is_watching() -> bool:
    """Whether a recording follows this thread."""
    return any(map(_own_thread, _running))


def begin_protection(protection: Protection) -> None:
    if protection not in in_force:
        protection.begin()
        for run in _running:
            run.guarded(
                _own_thread(run) or run.thread, run.events.protection_begins.emit, protection
            )


def end_protection(protection: Protection) -> None:
    if protection in in_force:
        for run in _running:
            run.guarded(_own_thread(run) or run.thread, run.events.protection_ends.emit, protection)
        protection.end()


def new_recorder(
    limits: Limits,
    advise: bool = False,
    progress: Callable[[str], None] | None = None,
    sources: Mapping[str, Source] | None = None,
) -> Recorder:
    """A recorder that knows this process's notebook cells and earlier recordings.

    `sources` are, by file name, texts that no file or shell has, such as an edited cell.
    """
    known = sources or {}
    ipython = sys.modules.get("IPython")
    shell = ipython and ipython.get_ipython()
    magics = shell and shell.magics_manager.registry.get("AutogradWatch")

    def describe_cell(filename: str) -> Source | None:
        return known.get(filename) or (magics.sources.describe(filename) if magics else None)

    return Recorder(limits, advise, progress, describe_cell, _cross_cell)
