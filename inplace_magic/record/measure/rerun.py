"""Calls a built-in node again, with the right incoming gradients and the values that it saved.

It happens inside a hook of that node, where the engine still knows which outputs are needed.
Calling a node runs none of the user's hooks and frees nothing. The old values are handed to its
ops in place of the saved tensors, so nothing of the user's is written.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ...compat import nodes
from ...compat.modes import Intercepting, is_torchs_own, unobserved
from ...compat.nodes import Node
from ...compat.tensors import is_ordinary, sparse_parts, with_sparse_parts
from ...facts import Unmeasured
from ..state.calls import Backward, Right
from ..state.distance import distance, rounding_floor, size_of
from ..state.memory import memory_of
from ..state.saves import LiveNode, Save
from .causes import Causes
from .changes import Recomputed, lies_at, old_values
from .rights import Grads, Rights, fitted, merged, values_or

_LAST_BITS = 4 * torch.finfo(torch.float32).eps  # by which two ways to one result may differ
_MAY_BE_NOISE = 1000  # roundings of the incoming gradient. A larger output is no noise


class Rerun:
    def __init__(
        self, backward: Backward, node: Node, live: LiveNode, recomputed: Recomputed
    ) -> None:
        self._backward = backward
        self._node = node
        self._live = live
        self._recomputed = recomputed
        # For each output that leads somewhere, the shape and dtype that its receiver takes.
        self._receivers = {
            edge: (nodes.input_shape(*receiver), nodes.input_dtype(*receiver))
            for edge, receiver in enumerate(node.next_functions)
            if receiver[0] is not None
        }
        self._noise_levels: dict[int, float] = {}
        self.own_causes = 0  # the changed saves that make a difference

    def obstacle(self, incoming: Grads, max_bytes: float) -> Unmeasured | None:
        """Why the node cannot be called again, if it cannot."""
        live = self._live
        size = sum(
            math.prod(shape) * dtype.itemsize
            for edge, (shape, dtype) in self._receivers.items()
            if self._backward.needs(live.parents[edge])
        )
        if size > max_bytes:
            return Unmeasured.BUDGET
        is_unseen = live.name == nodes.VIEW_WRITE_NODE and live.position is None
        if live.hides_python or is_unseen or not nodes.is_built_in(live.name):
            return Unmeasured.OPAQUE
        tensors = [gradient for gradient in incoming if gradient is not None]
        for _, raw in nodes.raw_saved(self._node):
            saved = raw.data
            if nodes.is_checkpoint_holder(saved):
                if id(saved) not in self._recomputed or live.checkpoint is NotImplemented:
                    return Unmeasured.RECOMPUTED
            elif raw.unpack_hook is not None and not is_torchs_own(raw.unpack_hook):
                return Unmeasured.OPAQUE
            elif isinstance(saved, Tensor):
                tensors.append(saved)
        return None if all(is_ordinary(type(tensor)) for tensor in tensors) else Unmeasured.OPAQUE

    def rights(
        self, incoming: Grads, arriving: Rights, changed: list[Save], causes: Causes
    ) -> Rights:
        """The right outputs. Each save in `changed` must be restorable. May raise as the node."""
        grads = [
            None if real is None else values_or(real, right)
            for real, right in zip(incoming, arriving, strict=True)
        ]
        outputs = self._call(grads, changed)
        self._noise_levels = self._noise(grads, changed, outputs)
        own = self._blame(grads, changed, outputs, causes)
        inherited = merged(arriving) or Right(None, 0)
        rights: Rights = [None] * len(self._live.parents)
        for edge, output in outputs.items():
            self.own_causes |= own[edge]
            rights[edge] = inherited._replace(values=output, causes=inherited.causes | own[edge])
        return rights

    def is_noise(self, edge: int, right: Right | None) -> bool:
        """Whether an output and its right value are both zero but for rounding."""
        if right is None or right.distance is None:
            return False
        return right.distance.error <= self._noise_levels.get(edge, -1)

    def _blame(
        self,
        grads: Grads,
        changed: list[Save],
        right: dict[int, Tensor],
        causes: Causes,
    ) -> dict[int, int]:
        """For each output, the bits of the saves whose change alters it."""
        bits = dict.fromkeys(right, 0)
        # Two changed factors that were both zero alter a product only together.
        suspects = [[save] for save in changed] + ([changed] if len(changed) > 1 else [])
        for group in suspects:
            restored = [save for save in changed if save not in group]
            strength, edges = 0.0, []
            for edge, wrong in self._call(grads, restored).items():
                if edge not in right or (len(group) > 1 and bits[edge]):
                    continue
                off, floor = distance(wrong, right[edge]), rounding_floor(wrong.dtype)
                is_noise = off.error <= self._noise_levels.get(edge, -1)
                if off.relative > min(_LAST_BITS, floor / 20) and not is_noise:
                    strength = max(strength, off.relative / floor)
                    edges.append(edge)
            if edges:
                for save in group:
                    bit = causes.add(save, save.culprit, strength)
                    for edge in edges:
                        bits[edge] |= bit
        return bits

    def _noise(
        self, grads: Grads, changed: list[Save], right: dict[int, Tensor]
    ) -> dict[int, float]:
        """For each output that is zero but for rounding, how large that rounding may be.

        The gradient of a bias in front of a BatchNorm is one. Nudging all inputs shows it.
        """
        present = [grad for grad in grads if grad is not None]
        floor = max(rounding_floor(grad.dtype) for grad in present)
        limit = min(0.1, _MAY_BE_NOISE * floor) * max(map(size_of, present))
        small = {edge: size for edge, out in right.items() if (size := size_of(out)) <= limit}
        if not small:
            return {}
        nudged = self._call(
            [grad if grad is None else _nudged(grad) for grad in grads], changed, True
        )
        noise = {edge: distance(nudged[edge], right[edge]).error for edge in small}
        return {edge: level for edge, level in noise.items() if small[edge] <= level < math.inf}

    def _call(self, grads: Grads, restored: list[Save], nudge: bool = False) -> dict[int, Tensor]:
        """The outputs, with the old values in the place of `restored`."""
        olds = {save: old for save in restored if (old := old_values(save)) is not None}
        if nudge:
            olds = {save: _nudged(old) for save, old in olds.items()}
        for holder, tensor in self._recomputed.values():
            tensor = next((old for save, old in olds.items() if save.holder is holder), tensor)
            nodes.restage_recomputed(self._live.checkpoint, holder, tensor)
        stand_ins = _StandIns({save: old for save, old in olds.items() if save.holder is None})
        grads = [*map(stand_ins.kept_apart, grads)]
        if stand_ins or nodes.has_scratch_space(self._live.name):
            with Intercepting(stand_ins.run):
                results = self._node(*grads)
        else:
            results = self._node(*grads)
        results = results if isinstance(results, tuple) else (results,)
        outputs = {edge: stand_ins.swap(out) for edge, out in enumerate(results) if out is not None}
        for edge in outputs.keys() & self._receivers.keys():
            outputs[edge] = fitted(outputs[edge], *self._receivers[edge])
        return outputs


class _StandIns(dict[Save, Tensor]):
    """Old values, which replace each tensor that lies exactly where their save does."""

    def kept_apart(self, gradient: Tensor | None) -> Tensor | None:
        """The gradient, or a copy if it could be taken for a saved tensor."""
        if gradient is not None and any(save.memory is memory_of(gradient) for save in self):
            return gradient.clone()
        return gradient

    def swap(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(self.swap, value))
        if not isinstance(value, Tensor):
            return value
        if parts := sparse_parts(value):
            swapped = self.swap(parts)
            is_same = all(new is part for new, part in zip(swapped, parts, strict=True))
            return value if is_same else with_sparse_parts(value, swapped)
        memory = memory_of(value)
        for save, old in self.items():
            if save.memory is memory and lies_at(value, save):
                old = old.conj() if value.is_conj() else old
                return old.neg() if value.is_neg() else old
        return value

    def run(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        args = [
            value.clone() if name in nodes.SCRATCH_ARGUMENTS and value is not None else value
            for name, value in zip(nodes.argument_names(op), self.swap(args), strict=False)
        ]
        return op(*args, **{name: self.swap(value) for name, value in kwargs.items()})


def _nudged(tensor: Tensor) -> Tensor:
    """Each element moved by up to its rounding floor. The user's random numbers are not used."""
    if not (tensor.is_floating_point() or tensor.is_complex()) or tensor.layout != torch.strided:
        return tensor
    with unobserved():
        floor = rounding_floor(tensor.dtype)
        factors = torch.empty(tensor.shape, dtype=tensor.dtype.to_real(), device=tensor.device)
        factors.uniform_(1 - floor, 1 + floor, generator=torch.Generator(tensor.device))
    return tensor * factors
