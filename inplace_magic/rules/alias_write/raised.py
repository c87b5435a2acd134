"""An op that raises on values which were written under another name.

labels = ids
labels[ids == PAD] = -100
embedding(ids)
"""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import Tensor

from ...compat.modes import in_transform, unobserved
from ...findings.evidence import Evidence
from ...record.state.calls import Call, Target
from ...record.state.failures import Failure
from ...record.state.interests import INDICES, KEPT, only_if
from ...record.state.memory import Memory, memory_of
from ...record.state.ops import substitute
from ...record.state.run import Run
from ..common.shares import Shares
from ..rule import Rule

MAX_COPIES = 8
MAX_BYTES = 1 << 20  # of each


class RaisedOnValuesRule(Rule):
    """Blames the write only if the op runs on the values from before it."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._shares = run.shared(Shares)
        self._old: dict[Memory, torch.UntypedStorage] = {}

    @only_if(KEPT | INDICES)
    def before_write(self, call: Call, target: Target) -> None:
        memory, tensor = target.memory, target.tensor
        if memory is None or memory.is_weight or tensor.requires_grad or memory in self._old:
            return
        storage = memory.storage()
        # A device reports such an error later, and can run nothing after it.
        if storage is None or not tensor.is_cpu or storage.nbytes() > MAX_BYTES:
            return
        if call.op.sets or in_transform() or memory.may_vanish():
            return
        if len(self._old) >= MAX_COPIES:
            del self._old[next(iter(self._old))]
        with unobserved():
            self._old[memory] = storage.clone()

    def explain(self, failure: Failure) -> Iterator[Evidence]:
        call = failure.call
        if call is None or call.func is None or call.op.is_composite or call.op.is_collective:
            return
        if in_transform() or "generator" in call.kwargs or not all(t.is_cpu for t in call.inputs):
            return
        for memory in filter(None, map(memory_of, call.inputs)):
            share = self._shares.last_read.get(memory)
            if share and memory in self._old and _runs_on(call, memory, self._old[memory]):
                evidence = self._shares.evidence_of(share)
                evidence.raised = call.position.place()
                yield evidence
                return


def _runs_on(call: Call, memory: Memory, old: torch.UntypedStorage) -> bool:
    """Whether a call fails as it is, and succeeds with other values in one memory."""
    with unobserved(), torch.random.fork_rng(devices=[]):
        now = {id(target.tensor): target.tensor.clone() for target in call.targets}
        then = {id(t): _on(old, t) for t in call.inputs if memory_of(t) is memory}
        return not _runs(call, now) and _runs(call, now | then)


def _on(storage: torch.UntypedStorage, like: Tensor) -> Tensor:
    empty = torch.empty(0, dtype=like.dtype, device="cpu")
    return empty.set_(storage.clone(), like.storage_offset(), like.shape, like.stride())


def _runs(call: Call, stand_ins: dict[int, Tensor]) -> bool:
    try:
        call.func(*substitute(call.args, stand_ins), **substitute(call.kwargs, stand_ins))
    except Exception:
        return False
    return True
