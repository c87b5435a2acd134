"""Measures a hook or a custom backward, without running the user's code twice.

Each torch call that reads a wrong tensor is repeated on that tensor's twin, which has the right
values. Its results get twins in turn. What cannot be repeated, or leaves torch, becomes unknown.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ...compat.modes import Intercepting, unobserved
from ...compat.tensors import innermost, is_ordinary
from ..state.calls import Call, Right
from ..state.checksums import Checksum, are_equal, checksum
from ..state.distance import distance
from ..state.memory import Memory, memory_of, next_serial
from ..state.ops import substitute, tensors_in
from .rights import fitted, merged, unknown

_ONLY_SHOW = ("__repr__", "__format__")
_NEW_TENSORS = ("new_empty", "new_zeros", "new_ones", "new_full")


class Shadow:
    def __init__(self, source: Callable[[Tensor], Right | None]) -> None:
        """`source` gives the right values of a tensor that no call has made."""
        self._source = source
        self._twins: dict[int, tuple[Tensor, Right]] = {}  # kept, so that no id is reused
        self._made: dict[int, Tensor] = {}  # or written, by the calls so far
        self._sums: dict[Memory, tuple[Tensor, Checksum]] = {}  # they show writes outside torch
        self._written: dict[Memory | None, Right] = {}
        self._repeated: dict[Call, tuple[Right, Any]] = {}
        self._escaped: Right | None = None  # as a number or an array, which any call may now use
        self._diverged: Right | None = None  # the code would have taken another branch
        self._first_serial: int | None = None
        self._given: set[Memory | None] = set()
        self.taint: Right | None = None  # all that is wrong here

    def begin_function(self) -> None:
        """From here on, a tensor that appears from nowhere may be computed from wrong ones."""
        self._first_serial = next_serial()

    def give(self, tensor: Tensor, right: Right | None = None) -> None:
        """Note a tensor that the code gets from autograd."""
        self._given.add(memory_of(tensor))
        if right is not None:
            values = None if right.values is None else right.values.clone()  # it may be written
            self._twins[id(tensor)] = tensor, right._replace(values=values, distance=None)
            self.taint = merged((self.taint, right))

    def has_made(self, tensor: Tensor) -> bool:
        return id(tensor) in self._made

    def right_of(self, tensor: Tensor) -> Right | None:
        """A tensor's right values, or None if it is right as it is."""
        memory = memory_of(tensor)
        if self._diverged is not None:
            return self._diverged
        if memory in self._sums and not are_equal(
            _sum(self._sums[memory][0]), self._sums[memory][1]
        ):
            return unknown(self.taint)
        if id(tensor) in self._twins:
            return self._twins[id(tensor)][1]
        if memory in self._written:  # through another view of it
            return unknown(self._written[memory])
        if id(tensor) in self._made:
            return None
        if (right := self._source(tensor)) is not None:
            self.give(tensor, right)
            return self._twins[id(tensor)][1]
        return unknown(self.taint) if self._is_foreign(memory) else None

    def _is_foreign(self, memory: Memory | None) -> bool:
        if self._first_serial is None or memory in self._given:
            return False
        return memory is None or (memory.origin is None and memory.serial > self._first_serial)

    def right_of_result(self, result: Tensor) -> Right | None:
        """`right_of` a Function's result, which the engine may have summed or cast."""
        if id(result) in self._twins or self.has_made(result) or self.taint is None:
            return self.right_of(result)
        known = [*(tensor for tensor, _ in self._twins.values()), *self._made.values()]
        for tensor in reversed(known):
            if _becomes(tensor, result):
                right = self.right_of(tensor)
                if right is None or right.values is None:
                    return right
                return right._replace(values=fitted(right.values, result.shape, result.dtype))
        return self.right_of(result)

    def before(self, call: Call) -> None:
        name = call.op.name
        if name.endswith("_like") or name in _NEW_TENSORS or name in _ONLY_SHOW:
            return  # its result owes nothing to the values of its inputs
        if call.op.sets and call.op.sets != "data":
            return
        rights = {id(t): right for t in call.inputs if (right := self.right_of(t)) is not None}
        if self._escaped is None and not rights:
            return
        inherited = merged((*rights.values(), self._escaped)) or Right(None, 0)
        if call.op.exposes:
            self._escaped = unknown(inherited)
        self._repeated[call] = inherited, None
        if inherited.why is None and _can_repeat(call):
            # The right values may not suit the call, as with a singular matrix.
            with contextlib.suppress(Exception):
                self._repeated[call] = inherited, [self._repeat(call, rights)]

    def _repeat(self, call: Call, rights: dict[int, Right]) -> Any:
        twins = {key: right.values for key, right in rights.items() if right.values is not None}
        for target in call.targets:
            if id(target.tensor) not in twins:
                twins[id(target.tensor)] = target.tensor.clone()
        with Intercepting(_run_if_repeatable):
            result = call.func(*substitute(call.args, twins), **substitute(call.kwargs, twins))
        return [twins[id(target.tensor)] for target in call.targets], result

    def after(self, call: Call) -> None:
        written = [target.tensor for target in call.targets]
        outputs = [t for t in call.outputs if not any(t is given for given in call.inputs)]
        for tensor in (*written, *outputs):
            self._made[id(tensor)] = tensor
            self._note_contents(tensor, is_written=any(tensor is other for other in written))
        if call not in self._repeated:
            return
        inherited, outcome = self._repeated.pop(call)
        twins: dict[int, Tensor] = {}
        if outcome is not None:
            written_twins, result = outcome[0]
            if len(results := tensors_in((result,))) == len(call.outputs):
                twins = dict(zip(map(id, call.outputs), results, strict=True))
            twins |= zip(map(id, written), written_twins, strict=True)
        for tensor in (*written, *outputs):
            self._pair(tensor, twins.get(id(tensor)), inherited)
        for tensor in written:
            if inherited.causes:
                self._written[memory_of(tensor)] = inherited
        if not (call.outputs or written) and (outcome is None or outcome[0][1] != call.result):
            self._escaped = unknown(inherited) or self._escaped
            if type(call.result) is bool:
                self._diverged = self._escaped

    def _pair(self, tensor: Tensor, twin: Tensor | None, inherited: Right) -> None:
        right: Right | None = unknown(inherited)
        if twin is not None:
            # A mask, say, that comes out the same passes no blame on.
            is_same = not distance(tensor, twin).error
            right = inherited._replace(values=twin, causes=0 if is_same else inherited.causes)
        if right is None:
            self._twins.pop(id(tensor), None)
        else:
            self._twins[id(tensor)] = tensor, right

    def _note_contents(self, tensor: Tensor, is_written: bool) -> None:
        memory = memory_of(tensor)
        if memory is None:
            return
        if is_written and memory in self._sums:
            self._sums[memory] = self._sums[memory][0], _sum(self._sums[memory][0])
        elif memory not in self._sums and tensor._base is None and not memory.may_vanish():
            self._sums[memory] = tensor, _sum(tensor)


def _sum(tensor: Tensor) -> Checksum:
    with unobserved():
        return b"" if tensor.is_meta else checksum(innermost(tensor))


def _can_repeat(call: Call) -> bool:
    op = call.op
    if call.func is None or op.exposes or op.is_collective or op.is_composite or op.sets:
        return False
    if any(map(callable, (*call.args, *call.kwargs.values()))):
        return False
    return all(is_ordinary(type(tensor)) for tensor in call.inputs)


def _run_if_repeatable(op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if op.namespace != "aten" or torch.Tag.nondeterministic_seeded in op.tags:
        raise RuntimeError("it could run the user's code, or use up their random numbers")
    return op(*args, **kwargs)


def _becomes(returned: Tensor, result: Tensor) -> bool:
    if (returned.shape, returned.dtype) == (result.shape, result.dtype):
        return False
    try:
        is_gradient = returned.is_floating_point() and returned.device == result.device
        return is_gradient and fitted(returned, result.shape, result.dtype).equal(result)
    except RuntimeError:
        return False
