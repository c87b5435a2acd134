"""The state that all parts of one recording share, and the way to leave evidence."""

from __future__ import annotations

import contextlib
import copy
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from ...compat.modes import hidden_from_modes
from ...compat.signals import is_from_a_signal_handler
from ...facts import Harm, Holder
from ...findings.evidence import Evidence
from ...findings.report import Recording
from ..limits import Limits
from ..program.frames import Frame, next_clock
from ..program.position import Position
from ..program.user_code import UserCode
from .copies import Copies
from .cross_cell import CrossCellState
from .describe import Describe
from .events import Event, Events
from .every_run import EveryRuns
from .failures import Explanation, Failure
from .holders import HolderSurveys
from .memory import HolderKey, Memory
from .names import Names
from .saves import LiveNode
from .thread import Thread
from .trails import Trails

MAX_GAPS = 12
T = TypeVar("T")


class Run:
    def __init__(self, limits: Limits, user_code: UserCode, cross_cell: CrossCellState) -> None:
        self.limits = limits
        self.user_code = user_code
        self.cross_cell = cross_cell
        self.recording = Recording(naming=limits.naming)
        self.events = Events()
        self.names = Names()
        self.every_run = EveryRuns(self.names)
        self._surveys = HolderSurveys(self.names, user_code, self.every_run)
        self.describe = Describe(self.names, self._surveys, limits.max_values)
        self.copies = Copies(limits.copy_budget_mb, cross_cell, self.events)
        self.lock = threading.RLock()
        self.threads: list[Thread] = []
        self.thread = Thread()  # the one whose event is being handled
        self.is_active = False
        self.is_on_paper = False
        self.has_users_functions = False  # a custom Function with a backward of the user's has run
        self.first_clock = next_clock()
        self.round = cross_cell.round
        self.trails = Trails(self.events)
        self.explainers: list[Callable[[Failure], Iterator[Evidence]]] = []  # asked in order
        self._explanation: Explanation | None = None  # of the last error that has one
        self._shared: dict[object, Any] = {}
        self.evidence: dict[object, Evidence] = {}

    @property
    def frame(self) -> Frame:
        """The innermost frame of the user's."""
        return self.thread.stack[-1]

    def switch_to(self, thread: Thread) -> None:
        self.thread = thread
        self.names.stack = thread.stack

    def guarded(self, thread: Thread, action: Callable[..., Any], *args: Any) -> Any:
        """Run our own code, so that neither its faults nor its tensor work reach the program."""
        if not self.is_active:
            return None
        try:
            with self.lock, hidden_from_modes():
                if self.thread is not thread:
                    self.switch_to(thread)
                return action(*args) if self.is_active else None
        except Exception as error:
            self.fail(error)
        return None

    def fail(self, error: Exception) -> None:
        """Take in a fault of our own. The user's run goes on, unwatched."""
        if isinstance(error, RecursionError):
            self.gap("Calls at Python's recursion limit were not checked. Raise that limit.")
        elif is_from_a_signal_handler(error):
            raise error  # the program's own, which has only landed in our code
        else:
            self.is_active = False
            self.recording.faults.append(traceback.format_exc())

    @contextlib.contextmanager
    def on_paper(self) -> Iterator[Recording]:
        """A copy of the recording so far. What is reported meanwhile goes to copies alone."""
        real = self.recording, self.evidence, self.events.evidence_found
        self.recording = replace(real[0], gaps=[*real[0].gaps], faults=[*real[0].faults])
        self.evidence = {key: copy.copy(item) for key, item in self.evidence.items()}
        self.events.evidence_found, self.is_on_paper = Event(), True
        try:
            yield self.recording
        finally:
            self.recording, self.evidence, self.events.evidence_found = real
            self.is_on_paper = False

    def release(self) -> None:
        """Let go of all handlers and variables.

        Nothing of the user's may stay alive through us, not even until the next collection.
        """
        self.events.clear()
        self.explainers.clear()
        self._shared.clear()
        self.trails.clear()
        for namespace in self.names.modules.values():
            namespace.close()

    def shared(self, part: Callable[[Run], T]) -> T:
        """This run's one instance of a part that several rules use."""
        if part not in self._shared:
            self._shared[part] = part(self)
        return self._shared[part]

    def holders(self, memory: Memory) -> Sequence[Holder] | None:
        """All that holds a memory, or None if we could not tell. See NOTE [Holders]."""
        return self._surveys.of_write(self.frame.position(), memory, (0, 0, 0)).of_memory

    def histories(self) -> list[tuple[LiveNode, Holder]]:
        """The named tensors that have a history just now, each with its node, or its base's."""
        return self._surveys.histories()

    def names_by_slot(self, memory: Memory) -> dict[HolderKey, str]:
        """The best name of each variable, attribute and item that holds a memory just now."""
        holders = self._surveys.of_now(self.frame.position(), memory) or []
        holders.sort(key=lambda holder: bool(holder.place and holder.place.function))
        return {holder.slot: holder.name for holder in reversed(holders)}

    @property
    def has_had_backward(self) -> bool:
        return self.round.has_backward_since(self.first_clock)

    def report(self, key: object, evidence: Callable[[], Evidence]) -> None:
        """Keep evidence under a key. For a key that is known, only count it."""
        if not self.count_again(key):
            self.evidence[key] = found = evidence()
            self.events.evidence_found.emit(found.severity)

    def explain(self, failure: Failure) -> None:
        """Report the cause of an error, as the first rule that knows one gives it."""
        if not (self._explanation and self._explanation.covers(failure)):
            answers = (list(explain(failure)) for explain in self.explainers)
            if not (answer := next(filter(None, answers), None)):
                return
            self._explanation = Explanation(failure.error, answer)
        for evidence in list(self._explanation.unreported):
            if evidence.counts_if_caught or failure.ends_run:
                self._explanation.unreported.remove(evidence)
                self.add(("raised", evidence.group), evidence)

    def add(self, key: object, evidence: Evidence) -> None:
        """`report`, for evidence that is already made."""
        self.report(key, lambda: evidence)

    def withdraw(self, key: object) -> None:
        """Take back a finding on what the run has since shown to be meant."""
        self.evidence.pop(key, None)

    def report_harm(
        self, key: object, harm: Callable[[], Harm], evidence: Callable[[Harm], Evidence]
    ) -> None:
        """`report`, for a wrong gradient. Its figures are those of the first round that has any."""
        known: Any = self.evidence.get(key)
        if known is not None and not known.harm.is_measured and harm().is_measured:
            better: Any = evidence(harm())
            better.count, self.evidence[key] = known.count, better
            self.events.evidence_found.emit(better.severity)
        self.report(key, lambda: evidence(harm()))

    def count_again(self, key: object) -> bool:
        """Count one more time for the evidence under `key`. False if there is none yet."""
        if (known := self.evidence.get(key)) is not None:
            known.count += 1
        return known is not None

    def gap(self, text: str) -> None:
        """Say that something was not checked, which makes the trace incomplete."""
        if text not in self.recording.gaps and len(self.recording.gaps) < MAX_GAPS:
            self.recording.gaps.append(text)

    def blind_spot(self, what: str, position: Position | None, remedy: str) -> None:
        location = position and position.site.location
        where = f", on {self.limits.naming.line(location)}" if location else ""
        self.gap(f"Could not see into {what}{where}. {remedy}")
