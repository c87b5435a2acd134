"""Starts and stops a recording, and hands each event to the part that it concerns."""

from __future__ import annotations

import os
import threading
import time
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any

from ..evidence import Evidence, Recording
from . import closing, opaque, optimizers
from .backward import Backwards
from .calls import Call, Calls
from .checkpoints import Checkpoints
from .copies import Copies
from .cuts import Cuts
from .functions import Functions
from .graph import GraphLog
from .hits import Hits
from .limits import Limits
from .mode import WatchMode
from .names import Names
from .nodes import Nodes
from .ops import Op
from .owners import Owners, note_built
from .position import Spot
from .refusals import Refusals
from .shadow import Shadow
from .sharing import Sharing
from .skimming import Skimming
from .stale import StaleSaves
from .steps import StepLog
from .torch_private import Landmark, hidden_from_modes, insert_mode, remove_mode, sequence_nr
from .tracer import Activation, Leave, Tracer, next_clock
from .usage import Usage
from .writes import Writes

MAX_GAPS = 12
PROGRESS_AFTER_SECONDS = 2.0
_DISPLACED = "A debugger or another tracer took over, so the rest ran unwatched."
_UNSEEN_WRITE = Op("a call that could not be seen into")
_running = threading.local()


def _stop_in_child() -> None:
    """A forked DataLoader worker inherits the trace function and the mode."""
    recorder = getattr(_running, "recorder", None)
    while recorder is not None:
        recorder.tracer.stop()
        remove_mode(recorder.mode)
        recorder = recorder.outer
    _running.recorder = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_stop_in_child)


class Recorder:
    def __init__(
        self,
        limits: Limits,
        advise: bool = False,
        progress: Callable[[str], None] | None = None,
    ) -> None:
        self.limits = limits
        self.recording = Recording()
        self.tracer = Tracer(self)
        self.names = Names(self.tracer)
        self.owners = Owners(self.tracer, self.names)
        self.graph = GraphLog()
        self.steps = StepLog(self.tracer, self.names, self.graph, limits)
        self.copies = Copies(limits.copy_budget_mb, self.note_gap)
        self.nodes = Nodes(self)
        self.skimming = Skimming(self, allowed=not advise)
        self.hits = Hits(self)
        self.writes = Writes(self)
        self.cuts = Cuts(self)
        self.sharing = Sharing(self)
        self.refusals = Refusals(self)
        self.functions = Functions(self)
        self.checkpoints = Checkpoints(self)
        self.backwards = Backwards(self)
        self.stale = StaleSaves(self)
        self.calls = Calls(self)
        self.mode = WatchMode(self)
        self.usage = Usage(self) if advise else None
        self.shadow: Shadow | None = None
        self.explained: int | None = None  # the id of the last exception that has its evidence
        self.outer: Recorder | None = None
        self._resume_outer: Leave | None = None
        self._evidence: dict[object, Evidence] = {}
        self._progress = progress
        self.first_clock = next_clock()
        self._started = self._next_progress = 0.0

    def start(self, root: FrameType | None = None) -> None:
        self.outer = getattr(_running, "recorder", None)
        if self.outer is not None:
            self.outer.note_gap("Part of the run was watched by another watch(), and is not shown.")
            self._resume_outer = self.outer.suspend()
        _running.recorder = self
        self._started = time.monotonic()
        self._next_progress = self._started + PROGRESS_AFTER_SECONDS
        if self.copies.polled:
            self.guarded(self.hits.poll, None, False, True)  # what changed while nobody watched
        insert_mode(self.mode)
        self.tracer.start(root)

    def stop(self, error: BaseException | None) -> Recording:
        healthy = self.tracer.active
        undisturbed = self.tracer.stop()
        remove_mode(self.mode)
        for run in self.backwards.running:
            run.remove_hooks()
        _running.recorder = self.outer
        if healthy and not undisturbed and not isinstance(error, KeyboardInterrupt):
            healthy = False
            self.note_gap(_DISPLACED)
        try:
            with hidden_from_modes():
                for activation in reversed(self.tracer.stack) if healthy else ():
                    if activation.statement is not None:
                        self.end_statement(activation)
                closing.conclude(self, error)
            self.recording.evidence = list(self._evidence.values())
            closing.gather(self)
        except Exception:
            self.fail()
        self.tracer.release()
        self.mode.relays.clear()
        if self._resume_outer is not None:
            self._resume_outer(None, None)
        return self.recording

    def fail(self) -> None:
        """Our own code raised. The user's run goes on, unwatched."""
        self.tracer.active = False
        self.recording.faults.append(traceback.format_exc())

    def lose_sight(self) -> None:
        """With no line events, every write would be put down to the wrong line."""
        if self.tracer.active:
            self.tracer.active = False
            self.note_gap(_DISPLACED)

    def guarded(self, action: Callable[..., None], *args: Any) -> None:
        try:
            with hidden_from_modes():
                action(*args)
        except Exception:
            self.fail()

    def report(self, key: object, evidence: Callable[..., Evidence]) -> None:
        if not self.count_again(key):
            self._evidence[key] = evidence()

    def count_again(self, key: object) -> bool:
        known: Any = self._evidence.get(key)
        if hasattr(known, "count"):
            known.count += 1
        return known is not None

    def count_writes(self, count: int) -> None:
        self.recording.writes += count
        for current in self.steps.open:
            current.step.writes += count

    def note_gap(self, text: str) -> None:
        if text not in self.recording.gaps and len(self.recording.gaps) < MAX_GAPS:
            self.recording.gaps.append(text)

    def note_blind_spot(self, what: str, spot: Spot) -> None:
        location = spot[0].site.location
        where = location.file_label
        self.note_gap(f"Could not see into {what}, on line {location.lineno} of {where}.")

    def begin_statement(self, activation: Activation) -> None:
        steps, recording, moment = self.steps, self.recording, activation.moment
        assert moment is not None
        site = moment.site
        recording.statements += 1
        if (steps.room or not site.last_clock) and steps.admits(moment):
            with hidden_from_modes():
                steps.begin(activation)
            self.graph.detailed = True
        else:
            self.graph.detailed = False
            recording.omitted_steps += 1
        site.last_clock = moment.clock
        if self.sharing.marks:
            with hidden_from_modes():
                self.sharing.begin_statement(activation)
        if self._progress is not None and time.monotonic() > self._next_progress:
            self._show_progress(site.location.lineno)

    def _show_progress(self, lineno: int) -> None:
        assert self._progress is not None
        now = time.monotonic()
        self._next_progress = now + 1
        self._progress(
            f"Watching for {now - self._started:.0f} s: {self.recording.statements:,} statements, "
            f"{self.recording.writes:,} in-place writes, now on line {lineno}"
        )

    def end_statement(self, activation: Activation) -> None:
        statement, moment = activation.statement, activation.moment
        assert statement is not None and moment is not None
        if self.functions.returning:
            self.functions.finish_returning()
        if (number := sequence_nr()) != self.nodes.next_number:
            self.nodes.account_for(number, (moment, 0), bool(self.backwards.running))
        sharing = self.sharing
        if not (
            activation.step
            or statement.kept
            or sharing.copies
            or sharing.marks
            or self.copies.polled
        ):
            return
        with hidden_from_modes():
            if self.copies.polled:
                likely = statement.assigns_into and self.writes.last_clock != moment.clock
                self.hits.poll((moment, 0), likely)
            sharing.end_statement(activation)
            if activation.step is not None:
                for tensor, version in self.steps.end(activation):
                    call = Call(_UNSEEN_WRITE, None, (), {}, (moment, 0), from_user=True)
                    self.nodes.read_history(tensor)
                    self.writes.finish(call, self.writes.begin_late(tensor, version))
        stack = self.tracer.stack
        self.graph.detailed = len(stack) > 1 and stack[-2].step is not None

    def enter_landmark(self, mark: Landmark, frame: FrameType) -> Leave | None:
        if self.functions.returning and mark is not Landmark.CHECKPOINT_PACK:
            self.functions.finish_returning()
        if mark is Landmark.MODULE_INIT:
            note_built(frame.f_locals["self"], self.tracer.spot())
            return None
        if mark in opaque.NAMES:
            return opaque.enter(self, mark, frame)
        with hidden_from_modes():
            match mark:
                case Landmark.MODULE_CALL:
                    return self.tracer.enter_owner(self.owners.of(frame.f_locals["self"]))
                case Landmark.OPTIMIZER_STEP:
                    return optimizers.enter_step(self, frame)
                case Landmark.BACKWARD:
                    return self.backwards.enter(frame)
                case Landmark.FUNCTION_APPLY:
                    return self.functions.enter(frame)
                case Landmark.FUNCTION_FORWARD:
                    return self.functions.enter_forward(frame)
                case Landmark.CHECKPOINT:
                    return self.checkpoints.enter(frame)
                case Landmark.CHECKPOINT_PACK:
                    return self.checkpoints.on_pack(frame)
                case _:
                    return self.checkpoints.on_unpack(frame)

    def suspend(self) -> Leave:
        """Take the mode off and stop following calls, until the returned function is called."""
        position = remove_mode(self.mode)
        self.tracer.look_away()

        def resume(result: Any, error: BaseException | None) -> None:
            if position is not None:
                insert_mode(self.mode, position)
            self.tracer.look_back()

        return resume
