"""Checks each gradient that a row names after a variable against a hook on that very tensor."""

import re
import sys
from collections import defaultdict
from dataclasses import dataclass, field

import pytest
import torch

from inplace_magic.view.backward.story import Pass

from ..conftest import IMPORTS, dedent

_INNER = "<lambda>", "<listcomp>"
_NAME = re.compile(r"(part of )?∂[^/]+/∂([^( ]\S*)(?: \((.+)\))?")


@dataclass(eq=False)
class Hooked:
    """One tensor, at one version."""

    tensor: torch.Tensor
    version: int
    is_rebuilt: bool  # a view whose base was written, which gets its node only when it is used
    lines: dict = field(default_factory=dict)  # where each of its names was first seen
    gradient: list | None = None

    def hook(self, gradient):
        if gradient is not None:
            self.gradient = gradient.flatten().tolist()


def tensors_in(variables):
    for name, value in variables.items():
        items = enumerate(value) if type(value) in (list, tuple) else ()
        for key, item in value.items() if type(value) is dict and name[0] != "_" else items:
            yield from tensors_in({f"{name}[{key!r}]": item})
        if isinstance(value, torch.Tensor) and value.requires_grad:
            yield name, value


def hooked_run(cell):
    """Runs a cell unwatched, and hooks each tensor as soon as a variable holds it."""
    hooked, lines, held = {}, {}, defaultdict(dict)

    def trace(frame, event, _):
        if frame.f_code.co_filename != "<unwatched>" or frame.f_code.co_name in _INNER:
            return None
        frame.f_trace_opcodes = True  # `h[0] *= 2` writes twice
        for name, tensor in tensors_in(frame.f_locals):
            try:
                key = tensor.grad_fn or id(tensor), tensor.output_nr
            except RuntimeError:  # a piece of a tensor that has been written
                continue
            if event != "call" and held[frame].get(name) != key:
                if key not in hooked:
                    is_known = any(other.tensor is tensor for other in hooked.values())
                    is_rebuilt = is_known and tensor._base is not None
                    hooked[key] = Hooked(tensor, tensor._version, is_rebuilt)
                    tensor.register_hook(hooked[key].hook)
                hooked[key].lines.setdefault(name, lines[frame])
            held[frame][name] = key
        lines[frame] = frame.f_lineno
        return trace

    torch.manual_seed(0)
    code, earlier = compile(f"{IMPORTS}\n{dedent(cell)}", "<unwatched>", "exec"), sys.gettrace()
    sys._getframe().f_trace_opcodes = True  # Python 3.12 wants one such frame beforehand
    sys.settrace(trace)
    try:
        exec(code, {})
    finally:
        sys.settrace(earlier)
    return list(hooked.values())


def meant_by(name, detail, hooked):
    """The tensors that a reader could take a row's name for."""
    found = [each for each in hooked if name in each.lines]
    found = [each for each in found if each.gradient or not each.is_rebuilt]
    where, _, which = (detail or "").partition(", ")
    if where.startswith("v"):
        found = [each for each in found if each.version == int(where[1:])]
    elif where:
        line = int(where.removeprefix("line "))
        found = [each for each in found if each.lines[name] == line or each.is_rebuilt]
    if which and not any(each.is_rebuilt for each in found):
        place = int(re.search(r"\d+", which)[0]) - 1
        is_of_all = which.startswith("iteration")
        return [[each for each in found if is_of_all or each.gradient][place]]
    return [each for each in found if each.gradient]


def rows_of(trace):
    (step,) = [step for step in trace.steps if step.backward]
    story = Pass(step, trace._report.recording.graph)
    return [entry for index in range(len(story.runs)) for entry in story.entries(index)]


def checked_names(trace, cell):
    """The names of the gradients, once each is found to be true and to be the only such."""
    hooked, by_name = hooked_run(cell), defaultdict(list)
    for entry in rows_of(trace):
        if entry.role in ("in", "out") and (match := _NAME.fullmatch(entry.name)):
            by_name[match[2], match[3]].append((entry, bool(match[1])))

    def values(figure):
        return [float(value) for value in figure.values.split()]

    for (name, detail), rows in by_name.items():
        assert len({entry.inlet for entry, _ in rows}) == 1, (name, detail)
        meant = meant_by(name, detail, hooked)
        assert len(meant) == 1 or (detail and any(each.is_rebuilt for each in meant)), name
        # Our hook is the tensor's first, so it sees the gradient before any of the cell's.
        wholes = [
            values(entry.before if entry.role == "in" and entry.before else entry.figure)
            for entry, is_part in rows
            if not is_part
        ]
        if parts := [values(entry.figure) for entry, is_part in rows if is_part]:
            wholes.append([sum(column) for column in zip(*parts, strict=True)])
        slack = 2e-3 * max(abs(value) for shown in wholes + parts for value in shown)
        for whole in wholes:
            assert pytest.approx(whole, abs=slack) in [each.gradient for each in meant], name
    return {f"{name} ({detail})" if detail else name for name, detail in by_name}
