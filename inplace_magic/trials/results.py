"""What a trial computed, reduced to plain numbers that another process can compare."""

from __future__ import annotations

import contextlib
import marshal
import re
import sys
import time
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import takewhile
from types import FrameType
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.nn import Parameter

from ..compat.frames import is_function, running_frames, variables_of
from ..compat.modes import hidden_from_modes
from ..compat.nodes import LEAF_NODE
from ..compat.patches import wrapped_engine
from ..compat.tensors import base_of
from ..record.program.user_code import is_user_frame
from .leaves import LeafNames, Training
from .sketch import EXTREME, Sketch, sketch
from .stop_after import StopAfter, StopReached
from .variables import is_array, is_numbers, users_names, values_under
from .worker import Worker

SHOWN = "Out"  # the name of the value that the cell shows
# What any right repair may change in a printed tensor or object.
_INCIDENTAL = re.compile(r"grad_fn=<\w+>|\w+Backward\d*|0x[0-9a-f]+")


@dataclass(slots=True)
class Results:
    losses: dict[int, list[Sketch]] = field(default_factory=dict)  # by backward, counted from 1
    gradients: dict[int, list[Sketch]] = field(default_factory=dict)
    variables: dict[str, Sketch] = field(default_factory=dict)
    training: Training = field(default_factory=Training)
    printed: int = 0  # a checksum
    passes: int = 0  # backward passes begun
    was_cut_short: bool = False  # at the stop
    has_failed: bool = False
    reruns_graph: bool = False  # one line's backward ran through the same node twice


def _users_frames() -> list[FrameType]:
    """The running frames of the trial's program, without those that a fork has inherited."""
    outermost = Worker.run.__code__
    frames = takewhile(lambda f: f.f_code is not outermost, running_frames(sys._getframe()))
    return list(filter(is_user_frame, frames))


def _leaves(outputs: Any, results: Results) -> list[Tensor]:
    """The leaves behind a backward's outputs.

    On the way, it notes whether a backward from the same line has been here before.
    """
    line = tuple((frame.f_code.co_filename, frame.f_lineno) for frame in _users_frames())
    pending = [base_of(output).grad_fn for output in outputs if isinstance(output, Tensor)]
    seen, leaves = set(), []
    while pending:
        node: Any = pending.pop()
        if node is not None and node not in seen:
            seen.add(node)
            if type(node).__name__ == LEAF_NODE:
                leaves.append(node.variable)
            elif node.next_functions:
                lines = node.metadata.setdefault(__name__, set())
                results.reruns_graph |= line in lines
                lines.add(line)
            pending += [parent for parent, _ in node.next_functions]
    return leaves


def collecting_backwards(
    results: Results, stop: StopAfter, variables: Mapping[str, Any]
) -> contextlib.AbstractContextManager[None]:
    """Notes each backward's loss and gradients, up to the stop. Only for a trial's process."""
    started = time.monotonic()
    names = LeafNames(results.training, lambda: _in_reach(variables))
    leaves: list[Tensor] | None = None  # of the backward that is running

    def run(engine: Any, outputs: Any, *args: Any, **kwargs: Any) -> Any:
        nonlocal leaves
        if leaves is not None:
            # It is a reentrant checkpoint's, whose leaves the outer graph does not show.
            with hidden_from_modes():
                leaves += [t for t in _leaves(outputs, Results()) if isinstance(t, Parameter)]
            return engine(outputs, *args, **kwargs)
        if results.passes >= stop.passes and time.monotonic() - started >= stop.seconds:
            _cut_short(results, variables)
        is_compared = stop.compares(results.passes)
        results.passes += 1
        with hidden_from_modes():
            leaves = reached = _leaves(outputs, results) if is_compared else []
            if is_compared:
                losses = [sketch(output) for output in outputs if isinstance(output, Tensor)]
                results.losses[results.passes] = losses
        try:
            returned = engine(outputs, *args, **kwargs)
        finally:
            leaves = None
            if is_compared:
                with hidden_from_modes():
                    names.note(reached)
        if is_compared:
            with hidden_from_modes():
                grads = returned or [leaf.grad for leaf in dict.fromkeys(reached)]
                results.gradients[results.passes] = [sketch(g) for g in grads if g is not None]
        return returned

    return wrapped_engine(run)


def _in_reach(variables: Mapping[str, Any]) -> dict[str, Any]:
    """The program's variables, and those of the functions that are running."""
    running = [frame for frame in _users_frames() if is_function(frame.f_code)]
    scopes = [variables, *(variables_of(frame) for frame in reversed(running))]
    return {name: value for scope in scopes for name, value in scope.items()}


def _cut_short(results: Results, variables: Mapping[str, Any]) -> NoReturn:
    """The running functions hold what the program's variables would have held at its end."""
    if not results.was_cut_short:
        results.was_cut_short = True
        collect_variables(results, _in_reach(variables), None)
    raise StopReached


def _checksum(value: Any) -> int:
    return zlib.crc32(marshal.dumps(value, 2))  # later versions tell shared objects apart


def collect_printed(results: Results, text: str) -> None:
    results.printed = _checksum(_INCIDENTAL.sub("", text))


def _sketch_of(value: Any) -> Sketch | None:
    if isinstance(value, Tensor):
        return sketch(value)
    if type(value) is str:
        return Sketch((), (), checksum=_checksum(_INCIDENTAL.sub("", value)))
    if is_array(value):
        if value.dtype.kind not in "fiubc":
            return None
        wide = {"f": "float64", "c": "complex128"}.get(value.dtype.kind, "int64")
        return sketch(torch.tensor(value.astype(wide), device="cpu"))
    numbers = list(value) if is_numbers(value) else [value]
    if all(isinstance(number, int) for number in numbers):
        return Sketch((len(numbers),), (), checksum=_checksum(numbers))
    if type(value) is float and abs(value) < EXTREME:
        return Sketch((), (value,))
    parts = [(number.real, number.imag) for number in numbers]
    return sketch(torch.tensor(parts, dtype=torch.float64, device="cpu"))


def collect_variables(results: Results, variables: Mapping[str, Any], shown: object) -> None:
    roots = [(name, variables[name]) for name in users_names(variables)]
    with hidden_from_modes():
        for root, holder in [*roots, (SHOWN, shown)]:
            for name, value in values_under(root, holder):
                if (found := _sketch_of(value)) is not None:
                    results.variables[name] = found
