"""`x[index] += v` with an index that repeats: each place keeps only one of its updates."""

from __future__ import annotations

import ast
from typing import Any

import torch
from torch import Tensor

from ....compat.modes import in_transform, unobserved
from ....facts import Loss, LostWrite
from ...program.frames import Frame
from ...program.paths import is_tensor
from ...program.statements import Statement
from ...program.syntax import simple_parts
from ...state.calls import Call, Target
from ...state.run import Run

_ADDING = (ast.Add, ast.Sub)
_BASIC = (int, slice, type(None), type(...))


def _adds_at_index(node: ast.stmt) -> bool:
    match node:
        case ast.AugAssign(target=ast.Subscript(), op=op):
            return isinstance(op, _ADDING)
        case ast.Assign(targets=[ast.Subscript() as target], value=ast.BinOp(left=left, op=op)):
            return isinstance(op, _ADDING) and ast.unparse(left) == ast.unparse(target)
    return False


def _can_repeat(part: Any) -> bool:
    if is_tensor(part):
        return part.numel() > 1 and part.dtype not in (torch.bool, torch.uint8)
    return type(part) not in _BASIC


def _is_unique(part: Any) -> bool:
    """A quick answer for the usual case, one tensor of indices."""
    return is_tensor(part) and len(found := part.unique()) == part.numel() and found[0] >= 0


def _places(tensor: Tensor, index: Any) -> Tensor:
    """The number of the element that each update goes to. It takes no more room than they do."""
    places, step = torch.zeros((), dtype=torch.long, device=tensor.device), 1
    for dim in reversed(range(tensor.dim())):
        along = torch.arange(tensor.size(dim), device=tensor.device) * step
        along = along.view(-1, *[1] * (tensor.dim() - dim - 1))
        places, step = places + along.expand(tensor.shape)[index], step * tensor.size(dim)
    return places.flatten()


def _count(tensor: Tensor, index: Any, value: Tensor) -> tuple[int, int] | None:
    """Updates and places, if a place that repeats has an update that is not zero."""
    places, which, repeats = _places(tensor, index).unique(return_inverse=True, return_counts=True)
    if len(places) == len(which):
        return None
    is_change = (value != tensor[index]).flatten()
    return (len(which), len(places)) if (is_change & (repeats[which] > 1)).any() else None


class RepeatedIndices:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._adding: set[Statement] = set()
        self._found: tuple[int, int] | None = None
        run.events.site_found.add(self._on_site_found)

    def _on_site_found(self, frame: Frame) -> None:
        parts = simple_parts(frame.statement)
        if parts and all(map(_adds_at_index, parts)):
            self._adding.add(frame.statement)
            self._run.events.before_write.add(self._before_write)

    def _before_write(self, call: Call, target: Target) -> None:
        if call.op.name != "__setitem__" or call.position.site.statement not in self._adding:
            return
        tensor, index, value = call.args
        parts = index if type(index) is tuple else (index,)
        lists = [part for part in parts if _can_repeat(part)]
        if not (lists and call.from_user and is_tensor(value)) or in_transform() or tensor.is_meta:
            return
        self._found = None
        with unobserved():
            try:
                if not (len(lists) == 1 and _is_unique(lists[0])):
                    self._found = _count(tensor, index, value)
            except (IndexError, RuntimeError):  # the write is about to raise the same
                return
        if self._found:
            self._run.events.after_write.add(self._after_write)

    def _after_write(self, call: Call, target: Target) -> None:
        self._run.events.after_write.discard(self._after_write)
        found, self._found = self._found, None
        if found is None or call.op.name != "__setitem__":
            return

        def evidence() -> LostWrite:
            write, index = self._run.describe.write(call, target), call.args[1]
            lost = LostWrite(Loss.REPEATED_INDEX, write, write.name or "the tensor", write.after)
            lost.updates, lost.places = found
            parts = index if type(index) is tuple else (index,)
            lost.index_shapes = tuple((*p.shape,) if is_tensor(p) else None for p in parts)
            return lost

        self._run.report(("lost", call.position.site.location), evidence)
