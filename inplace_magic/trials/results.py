"""What a trial computed, reduced to plain numbers that another process can compare."""

from __future__ import annotations

import io
import marshal
import sys
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from ..compat.frames import running_frames
from ..compat.modes import hidden_from_modes
from ..record.program.user_code import is_user_frame
from .incidentals import is_identity, without_incidentals
from .leaves import Training
from .seal import RefusedEffect
from .sketch import EXTREME, Sketch, sketch
from .variables import is_array, is_numbers, users_names, values_under

SHOWN = "Out"  # the name of the value that the cell shows
_TRANSPARENT = {*sys.stdlib_module_names, "IPython"}  # they print what the user hands them


@dataclass(slots=True)
class Results:
    losses: dict[int, list[Sketch]] = field(default_factory=dict)  # by backward, counted from 1
    gradients: dict[int, list[Sketch]] = field(default_factory=dict)
    variables: dict[str, Sketch] = field(default_factory=dict)
    training: Training = field(default_factory=Training)
    printed: int = 0  # a checksum
    passes: int = 0  # backward passes begun
    completed: int = 0  # those that have not raised
    work: int = 0  # of the passes from the fault on. `stop_after.py` has the unit
    was_cut_short: bool = False  # at the stop, or at an effect
    ending: RefusedEffect | None = None  # the effect or the error at which it ended
    reruns_graph: bool = False  # one line's backward ran through the same node twice

    @property
    def has_failed(self) -> bool:
        return self.ending is not None and not self.was_cut_short


def _checksum(value: Any) -> int:
    return zlib.crc32(marshal.dumps(value, 2))  # later versions tell shared objects apart


class Printed(io.TextIOWrapper):
    """A standard output that keeps what the user's own lines print.

    A library's progress lines are left out, since they show how busy the machine is.
    """

    def __init__(self) -> None:
        super().__init__(io.BytesIO(), "utf-8", "replace")

    def write(self, text: str) -> int:
        for frame in running_frames(sys._getframe(1)):
            if is_user_frame(frame):
                return super().write(text)
            if str(frame.f_globals.get("__name__")).partition(".")[0] not in _TRANSPARENT:
                break
        return len(text)

    def checksum(self) -> int:
        self.seek(0)
        return _checksum(without_incidentals(self.read()))


def _sketch_of(value: Any) -> Sketch | None:
    if isinstance(value, Tensor):
        return sketch(value)
    if type(value) is str:
        return Sketch((), (), checksum=_checksum(without_incidentals(value)))
    if is_array(value):
        if value.dtype.kind not in "fiubc":
            return None
        wide = {"f": "float64", "c": "complex128"}.get(value.dtype.kind, "int64")
        return sketch(torch.tensor(value.astype(wide), device="cpu"))
    numbers = list(value) if is_numbers(value) else [value]
    if all(isinstance(number, int) for number in numbers):
        numbers = [0 if is_identity(number) else number for number in numbers]
        return Sketch((len(numbers),), (), checksum=_checksum(numbers))
    if type(value) is float and abs(value) < EXTREME:
        return Sketch((), (value,))
    parts = [(number.real, number.imag) for number in numbers]
    return sketch(torch.tensor(parts, dtype=torch.float64, device="cpu"))


def collect_variables(results: Results, variables: Mapping[str, Any], shown: object) -> None:
    roots = [(name, variables[name]) for name in users_names(variables)]
    known: dict[int, tuple[Any, Sketch | None]] = {}  # a model is often under several variables
    with hidden_from_modes():
        for root, holder in [*roots, (SHOWN, shown)]:
            for name, value in values_under(root, holder):
                if id(value) not in known:
                    known[id(value)] = value, _sketch_of(value)
                if (found := known[id(value)][1]) is not None:
                    results.variables[name] = found
