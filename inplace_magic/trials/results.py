"""What a trial computed, reduced to plain numbers that another process can compare."""

from __future__ import annotations

import contextlib
import marshal
import math
import re
import sys
import time
import traceback
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, NoReturn

import torch
from torch import Tensor

from ..compat.frames import is_function
from ..compat.modes import hidden_from_modes, in_transform, unobserved
from ..compat.nodes import LEAF_NODE
from ..compat.patches import wrapped_engine
from ..compat.tensors import base_of, innermost, is_wrapped, version_of
from ..record.program.user_code import is_user_frame
from .stop_after import StopAfter, StopReached
from .variables import is_array, is_numbers, users_names, values_under

BUCKETS = 2048  # a larger tensor is kept as this many weighted sums
SHOWN = "Out"  # the name of the value that the cell shows
RELATIVE_TOLERANCE = {torch.float16: 1e-2, torch.bfloat16: 4e-2}
FLOAT_TOLERANCE = 1e-4
# What any right repair may change in a printed tensor or object.
_INCIDENTAL = re.compile(r"grad_fn=<\w+>|\w+Backward\d*|0x[0-9a-f]+")


@dataclass(frozen=True, slots=True)
class Sketch:
    shape: tuple[int, ...]
    numbers: tuple[float, ...]
    tolerance: float = FLOAT_TOLERANCE
    was_written: bool = False  # in place, and it is no parameter
    checksum: int = 0  # of a string, or of integers

    def matches(self, other: Sketch) -> bool:
        floor = max((abs(n) for n in self.numbers if math.isfinite(n)), default=0) * self.tolerance
        outlines = [(side.shape, len(side.numbers), side.checksum) for side in (self, other)]
        return outlines[0] == outlines[1] and all(
            math.isclose(a, b, rel_tol=self.tolerance, abs_tol=floor / 100) or (a != a and b != b)
            for a, b in zip(self.numbers, other.numbers, strict=True)
        )


@dataclass(slots=True)
class Results:
    losses: list[list[Sketch]] = field(default_factory=list)  # by backward
    gradients: list[list[Sketch]] = field(default_factory=list)
    variables: dict[str, Sketch] = field(default_factory=dict)
    printed: int = 0  # a checksum
    passes: int = 0  # backward passes begun
    was_cut_short: bool = False  # at the stop
    reruns_graph: bool = False  # one line's backward ran through the same node twice


def sketch(tensor: Tensor) -> Sketch:
    if not (in_transform() or is_wrapped(tensor)):
        return _sketch(tensor)
    with unobserved():  # under `vmap`, the values are in the tensor inside
        return _sketch(innermost(tensor))


def _sketch(tensor: Tensor) -> Sketch:
    if tensor.is_meta or tensor.is_nested or torch.nn.parameter.is_lazy(tensor):
        return Sketch((), ())
    values = tensor.data.dequantize() if tensor.is_quantized else tensor.data.to_dense()
    values = torch.view_as_real(values.resolve_conj()) if values.is_complex() else values
    flat = values.cpu().double().flatten()
    if len(flat) > BUCKETS:
        rows = torch.nn.functional.pad(flat, (0, -len(flat) % BUCKETS)).view(-1, BUCKETS)
        flat = torch.linspace(1, 2, len(rows), dtype=torch.float64, device="cpu") @ rows
    is_float = tensor.is_floating_point() or tensor.is_complex()
    tolerance = RELATIVE_TOLERANCE.get(tensor.dtype, FLOAT_TOLERANCE) if is_float else 0.0
    base = base_of(tensor)
    was_written = bool(version_of(tensor)) and not (base.requires_grad and base.grad_fn is None)
    return Sketch(tuple(tensor.shape), tuple(flat.tolist()), tolerance, was_written)


def _users_frames() -> list[FrameType]:
    return [frame for frame, _ in traceback.walk_stack(sys._getframe()) if is_user_frame(frame)]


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
    depth, started = 0, time.monotonic()

    def run(engine: Any, outputs: Any, *args: Any, **kwargs: Any) -> Any:
        nonlocal depth
        if depth:
            return engine(outputs, *args, **kwargs)
        if results.passes >= stop.passes and time.monotonic() - started >= stop.seconds:
            _cut_short(results, variables)
        is_compared = stop.compares(results.passes)
        results.passes += 1
        if is_compared:
            with hidden_from_modes():
                results.losses.append([sketch(out) for out in outputs if isinstance(out, Tensor)])
        depth += 1
        try:
            returned = engine(outputs, *args, **kwargs)
        finally:
            depth -= 1
        if is_compared:
            with hidden_from_modes():
                leaves = _leaves(outputs, results)
                grads = returned or [leaf.grad for leaf in leaves]
                results.gradients.append([sketch(grad) for grad in grads if grad is not None])
        return returned

    return wrapped_engine(run)


def _cut_short(results: Results, variables: Mapping[str, Any]) -> NoReturn:
    """The running functions hold what the program's variables would have held at its end."""
    if not results.was_cut_short:
        results.was_cut_short = True
        running = [frame for frame in _users_frames() if is_function(frame.f_code)]
        scopes = [variables, *(frame.f_locals for frame in reversed(running))]
        collect_variables(results, {k: v for scope in scopes for k, v in scope.items()}, None)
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
    if type(value) is float:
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
