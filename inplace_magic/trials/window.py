"""Follows a trial's backward passes, notes their results, and ends the run at its window's end."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import traceback
from collections.abc import Iterable, Iterator, Mapping
from itertools import takewhile
from types import FrameType
from typing import Any, NoReturn

from torch import Tensor
from torch.nn import Parameter

from ..compat.frames import is_function, running_frames, variables_of
from ..compat.modes import hidden_from_modes
from ..compat.nodes import LEAF_NODE, incoming_elements
from ..compat.patches import wrapped_engine
from ..compat.tensors import base_of
from ..record.program.user_code import is_user_frame
from .fixed_clock import FixedClock
from .leaves import LeafNames
from .results import Results, collect_variables
from .seal import RefusedEffect, hearing_of_effects
from .sketch import sketch
from .stop_after import (
    MIN_PASSES,
    WORK_OF_A_NODE,
    WORK_OF_A_SECOND,
    WORK_OF_A_STATEMENT,
    StopAfter,
    StopReached,
)
from .worker import Worker


def _users_frames() -> list[FrameType]:
    """The running frames of the trial's program, without those that a fork has inherited."""
    outermost = Worker.run.__code__
    frames = takewhile(lambda f: f.f_code is not outermost, running_frames(sys._getframe()))
    return list(filter(is_user_frame, frames))


def _nodes_behind(outputs: Any) -> Iterator[Any]:
    pending = [base_of(output).grad_fn for output in outputs if isinstance(output, Tensor)]
    seen = set()
    while pending:
        node: Any = pending.pop()
        if node is not None and node not in seen:
            seen.add(node)
            yield node
            pending += [parent for parent, _ in node.next_functions]


def _leaves_among(nodes: list[Any]) -> list[Tensor]:
    return [node.variable for node in nodes if type(node).__name__ == LEAF_NODE]


class Gauge:
    """What a job can tell the window of its run. It is asked before each backward."""

    def has_seen_enough(self) -> bool:
        return False

    def statements(self) -> int:
        """The number of the user's statements that have run, if they are counted."""
        return 0


class Window:
    """The part of one trial's run that is compared. Only for a trial's process."""

    def __init__(self, stop: StopAfter, variables: Mapping[str, Any], gauge: Gauge) -> None:
        self.results = Results()
        self._stop = stop
        self._variables = variables
        self._gauge = gauge
        self._other_work = self._work_outside_graphs()
        self._owner = os.getpid(), threading.get_ident()
        self._names = LeafNames(self.results.training, lambda: self._in_reach(_users_frames()))
        self._leaves: list[Tensor] | None = None  # of the backward that is running

    @contextlib.contextmanager
    def open(self) -> Iterator[None]:
        with wrapped_engine(self._backward), hearing_of_effects(self._before_effect):
            yield

    def _backward(self, engine: Any, outputs: Any, *args: Any, **kwargs: Any) -> Any:
        if self._leaves is not None:
            # It is a reentrant checkpoint's, whose leaves the outer graph does not show.
            with hidden_from_modes():
                inner = _leaves_among(self._count_work(outputs))
            self._leaves += [leaf for leaf in inner if isinstance(leaf, Parameter)]
            return engine(outputs, *args, **kwargs)
        results = self.results
        before, self._other_work = self._other_work, self._work_outside_graphs()
        self._add_work(self._other_work - before)
        is_reached = self._stop.is_reached(results.passes, results.work)
        if results.was_cut_short or is_reached or self._gauge.has_seen_enough():
            self._cut_short()
        results.passes += 1
        run = self._compared if self._stop.compares(results.passes - 1) else self._unseen
        try:
            returned = run(engine, outputs, *args, **kwargs)
        finally:
            self._leaves = None
        results.completed += 1
        return returned

    def _unseen(self, engine: Any, *args: Any, **kwargs: Any) -> Any:
        self._leaves = []
        return engine(*args, **kwargs)

    def _compared(self, engine: Any, outputs: Any, *args: Any, **kwargs: Any) -> Any:
        results = self.results
        with hidden_from_modes():
            nodes = self._count_work(outputs)
            self._note_reruns(nodes)
            self._leaves = leaves = _leaves_among(nodes)
            del nodes  # which must be freed when the program's own are
            results.losses[results.passes] = [sketch(t) for t in outputs if isinstance(t, Tensor)]
        try:
            returned = engine(outputs, *args, **kwargs)
        finally:
            with hidden_from_modes():
                self._names.note(leaves)
        self._add_work(self._names.frozen_elements)  # a frozen backbone is in no graph
        with hidden_from_modes():
            grads = returned or [leaf.grad for leaf in dict.fromkeys(leaves)]
            results.gradients[results.passes] = [sketch(g) for g in grads if g is not None]
        return returned

    def _count_work(self, outputs: Any) -> list[Any]:
        """The nodes of a backward, whose size is added to the work."""
        nodes = list(_nodes_behind(outputs))
        self._add_work(sum(WORK_OF_A_NODE + incoming_elements(node) for node in nodes))
        return nodes

    def _work_outside_graphs(self) -> int:
        of_statements = self._gauge.statements() * WORK_OF_A_STATEMENT
        return of_statements + round(FixedClock.slept * WORK_OF_A_SECOND)

    def _add_work(self, work: int) -> None:
        if self.results.passes >= (self._stop.fault or 0):
            self.results.work += work

    def _note_reruns(self, nodes: list[Any]) -> None:
        """Note whether a backward from the same line has been through one of these before."""
        line = tuple((frame.f_code.co_filename, frame.f_lineno) for frame in _users_frames())
        for node in nodes:
            if node.next_functions:
                lines = node.metadata.setdefault(__name__, set())
                self.results.reruns_graph |= line in lines
                lines.add(line)

    def can_end_at_an_effect(self) -> bool:
        has_an_end = self._stop != StopAfter()
        is_between_passes = self._leaves is None
        return has_an_end and is_between_passes and self._stop.is_past_fault(self.results.completed)

    def _before_effect(self, effect: RefusedEffect, is_refused: bool) -> None:
        """End the window at an effect that comes after the fault's own backward.

        One that the seal could divert, as it can a large checkpoint, ends it only a little later.
        """
        if self._owner != (os.getpid(), threading.get_ident()):
            return
        if self.results.was_cut_short:  # it is in a `finally` block, on the way out
            raise StopReached
        fault = self._stop.fault
        has_enough = fault is not None and self.results.completed >= fault + MIN_PASSES
        if self.can_end_at_an_effect() and (is_refused or has_enough):
            self.results.ending = effect
            self._cut_short()

    def _cut_short(self) -> NoReturn:
        if not self.results.was_cut_short:
            self.results.was_cut_short = True
            collect_variables(self.results, self._in_reach(_users_frames()), None)
        raise StopReached

    def collect_at(self, error: BaseException) -> None:
        """Note the variables of the functions that an error has ended."""
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        collect_variables(self.results, self._in_reach(filter(is_user_frame, frames[::-1])), None)

    def _in_reach(self, innermost_first: Iterable[FrameType]) -> dict[str, Any]:
        """The program's variables, and those of these functions, which would have handed them on."""
        running = [frame for frame in innermost_first if is_function(frame.f_code)]
        scopes = [self._variables, *map(variables_of, reversed(running))]
        return {name: value for scope in scopes for name, value in scope.items()}
