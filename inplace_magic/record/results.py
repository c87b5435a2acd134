"""What a trial computed, reduced to plain numbers that another process can compare."""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from .names import is_users_name
from .paths import Path, Shape, children, walk
from .torch_private import base_of, hidden_from_modes, version_of, wrap_engine

BUCKETS = 2048  # a larger tensor is kept as this many weighted sums
MAX_BACKWARDS = 32
RELATIVE_TOLERANCE = {torch.float16: 1e-2, torch.bfloat16: 4e-2}
FLOAT_TOLERANCE = 1e-4


@dataclass(frozen=True, slots=True)
class Sketch:
    shape: tuple[int, ...]
    numbers: tuple[float, ...]
    tolerance: float = FLOAT_TOLERANCE
    was_written: bool = False  # in place, and it is no parameter

    def matches(self, other: Sketch) -> bool:
        floor = max((abs(n) for n in self.numbers if math.isfinite(n)), default=0) * self.tolerance
        return (self.shape, len(self.numbers)) == (other.shape, len(other.numbers)) and all(
            math.isclose(a, b, rel_tol=self.tolerance, abs_tol=floor / 100) or (a != a and b != b)
            for a, b in zip(self.numbers, other.numbers, strict=True)
        )


@dataclass(slots=True)
class Results:
    losses: list[list[Sketch]] = field(default_factory=list)  # by backward
    gradients: list[list[Sketch]] = field(default_factory=list)
    variables: dict[str, Sketch] = field(default_factory=dict)


def sketch(tensor: Tensor) -> Sketch:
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


def _leaves(outputs: Any) -> list[Tensor]:
    pending = [base_of(output).grad_fn for output in outputs if isinstance(output, Tensor)]
    seen, leaves = set(), []
    while pending:
        node: Any = pending.pop()
        if node is not None and node not in seen:
            seen.add(node)
            leaves += [node.variable] if type(node).__name__ == "AccumulateGrad" else []
            pending += [parent for parent, _ in node.next_functions]
    return leaves


def collect_backwards(results: Results) -> None:
    """From now on, note each backward's loss and gradients. Only for a trial's own process."""
    depth = 0

    def run(engine: Any, outputs: Any, *args: Any, **kwargs: Any) -> Any:
        nonlocal depth
        if depth or len(results.losses) >= MAX_BACKWARDS:
            return engine(outputs, *args, **kwargs)
        with hidden_from_modes():
            results.losses.append([sketch(out) for out in outputs if isinstance(out, Tensor)])
        depth += 1
        try:
            returned = engine(outputs, *args, **kwargs)
        finally:
            depth -= 1
        with hidden_from_modes():
            grads = returned or [leaf.grad for leaf in _leaves(outputs)]
            results.gradients.append([sketch(grad) for grad in grads if grad is not None])
        return returned

    wrap_engine(run)


def _number_sketch(value: Any) -> Sketch | None:
    numpy = sys.modules.get("numpy")
    if numpy is not None and type(value) is numpy.ndarray and value.dtype.kind in "fiub":
        return sketch(torch.tensor(value.astype(float)))
    return Sketch((), (value,)) if type(value) is float else None


def collect_variables(results: Results, variables: Mapping[str, Any]) -> None:
    with hidden_from_modes():
        for root, value in list(variables.items()):
            if not is_users_name(root):
                continue
            found = {root: _number_sketch(value)}
            for path, item, shape in walk(value, Path(root, ())):
                if shape is Shape.TENSOR:
                    found[str(path)] = sketch(item)
                elif shape in (Shape.SEQUENCE, Shape.DICT):
                    for link, child in children(item, shape):
                        found[str(path.then(link))] = _number_sketch(child)
            results.variables.update((name, item) for name, item in found.items() if item)


def shares_memory_with_other_processes(variables: Mapping[str, Any]) -> str | None:
    """The name of a tensor that a forked trial would write for real."""
    with hidden_from_modes():
        for root, value in list(variables.items()):
            for path, item, shape in walk(value, Path(root, ())) if is_users_name(root) else ():
                if shape is Shape.TENSOR and item.layout is torch.strided and item.is_cpu:
                    if not torch.nn.parameter.is_lazy(item) and item.is_shared():
                        return str(path)
    return None
