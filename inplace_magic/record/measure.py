"""Finds out whether changed saved values matter, by calling built-in nodes with old and new ones.

All of this runs inside a hook of the node, where the engine still knows which gradients were asked
for. Calling a built-in node runs none of the user's hooks and frees nothing.
"""

from __future__ import annotations

import contextlib
import heapq
from collections.abc import Iterator, Sequence
from itertools import count

import torch
from torch import Tensor

from .copies import current_values
from .saves import LiveNode, Save, live_node
from .torch_private import CustomNode, Node, input_count, input_shape, raw_saved

Grads = Sequence[Tensor | None]
# By edge: how far a gradient is off. None stands for "by an amount that we cannot compute".
Deltas = dict[int, Tensor | None]

# Below these relative errors a difference is rounding, as after adding noise and subtracting it.
_ROUNDING = {torch.float64: 1e-12, torch.float16: 1e-2, torch.bfloat16: 2e-2}
_FLOAT32_ROUNDING = 1e-5
_VANISHED = 1e-6  # of its size at the node before
# For products: the edges whose gradient reads a slot. Any other slot is taken to feed all edges.
_FACTORS = {"self": (1,), "other": (0,), "mat2": (0,), "vec": (0,), "tensor": (0,)}
_READERS = {
    **dict.fromkeys(("Mul", "Mm", "Bmm", "Mv", "Dot"), _FACTORS),
    "Addmm": {"mat1": (2,), "mat2": (1,)},
    "Convolution": {"input": (1,), "weight": (0,)},
}


def edges_reading(live: LiveNode, save: Save) -> Sequence[int]:
    readers = {} if save.is_replayed else _READERS.get(live.name.removesuffix("Backward0"), {})
    return readers.get(save.slot, range(len(live.parents)))


def can_call(node: Node, live: LiveNode) -> bool:
    """Whether calling the node again runs no code of the user's."""
    if isinstance(node, CustomNode) or live.checkpoint is not None:
        return False
    hooks = [raw.unpack_hook for _, raw in raw_saved(node) if raw.unpack_hook is not None]
    return all(getattr(hook, "__module__", "").startswith("torch.") for hook in hooks)


def call(node: Node, grads: Grads) -> list[Tensor | None]:
    results = node(*[grad if grad is None else grad.detach().clone() for grad in grads])
    outputs = results if isinstance(results, tuple) else (results,)
    # An output may be a view of a saved tensor, whose values we are about to swap back.
    return [output if output is None else output.to_dense().clone() for output in outputs]


@contextlib.contextmanager
def old_values_in_place(saves: list[Save]) -> Iterator[None]:
    """Put the saved values back for a moment, through tensors whose writes bump no version."""
    swapped = []
    try:
        for save in saves:
            now = current_values(save)
            if now is None or save.old is None or now.shape != save.old.values.shape:
                raise RuntimeError("the saved tensor has another shape now")
            if now.is_cpu and now.is_shared():
                raise RuntimeError("another process could see the swap")
            swapped.append((now, now.clone()))
            now.copy_(save.old.values)
        yield
    finally:
        for now, values in reversed(swapped):
            now.copy_(values)


def _size(tensor: Tensor) -> float:
    wide = tensor.to(torch.promote_types(tensor.dtype, torch.float32))
    return float(wide.abs().nan_to_num(nan=0.0).cpu().double().norm())


def compare(right: Grads, actual: Grads) -> tuple[Deltas, dict[int, float]]:
    """The edges on which two sets of gradients differ, and the relative error on each."""
    deltas: Deltas = {}
    errors = {}
    for edge, (good, bad) in enumerate(zip(right, actual, strict=False)):
        if good is None or bad is None:
            continue
        good, bad = good.to_dense(), bad.to_dense()
        if good.shape != bad.shape or not torch.equal(good.isfinite(), bad.isfinite()):
            deltas[edge], errors[edge] = None, float("inf")
            continue
        delta = torch.where(good.isfinite(), bad - good, 0)
        off, scale = _size(delta), _size(torch.where(good.isfinite(), good, 0))
        if off > _ROUNDING.get(good.real.dtype, _FLOAT32_ROUNDING) * scale:
            deltas[edge], errors[edge] = delta, off / scale if scale else float("inf")
    return deltas, errors


def reached(
    node: Node, deltas: Deltas, executed: set[LiveNode], wanted: set[LiveNode]
) -> list[LiveNode]:
    """The wanted gradients that an error at `node` gets through to.

    Backward is linear, so the error can be sent on by itself. It may die on the way: in a part
    that was overwritten, say, or against an equal and opposite one.
    """
    arriving: dict[LiveNode, dict[int, list[Tensor | None]]] = {}
    queue: list[tuple[float, int, LiveNode, Node]] = []
    order = count()

    def send(source: Node, outputs: Deltas) -> None:
        for edge, delta in outputs.items():
            parent, index = source.next_functions[edge]
            live = parent and live_node(parent)
            if live is None or (live not in executed and live not in wanted):
                continue
            if live not in arriving:
                rank = float("inf") if live.leaf is not None else -live.sequence_nr
                heapq.heappush(queue, (rank, next(order), live, parent))
            arriving.setdefault(live, {}).setdefault(index, []).append(delta)

    send(node, deltas)
    found = []
    while queue:
        _, _, live, current = heapq.heappop(queue)
        inputs = _summed(current, arriving.pop(live))
        if not inputs:
            continue
        if live in wanted and live not in found:
            found.append(live)
        if live in executed and live.leaf is None:
            send(current, _through(current, live, inputs))
    return found


def _summed(node: Node, arrivals: dict[int, list[Tensor | None]]) -> Deltas:
    inputs: Deltas = {}
    for index, deltas in arrivals.items():
        known = [delta for delta in deltas if delta is not None]
        try:
            total = sum(delta.sum_to_size(input_shape(node, index)) for delta in known)
        except RuntimeError:
            total = 0
        if len(known) < len(deltas) or not isinstance(total, Tensor):
            inputs[index] = None
        elif _size(total) > _VANISHED * max(map(_size, known)):
            inputs[index] = total
    return inputs


def _through(node: Node, live: LiveNode, inputs: Deltas) -> Deltas:
    known = [delta for delta in inputs.values() if delta is not None]
    if len(known) == len(inputs) and can_call(node, live):
        with contextlib.suppress(RuntimeError):  # stale, or it dislikes the delta's dtype
            outputs = call(node, [inputs.get(index) for index in range(input_count(node))])
            return {
                edge: output
                for edge, output in enumerate(outputs)
                if output is not None and _size(output) > 0
            }
    return dict.fromkeys(range(len(live.parents)))
