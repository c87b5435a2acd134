"""Explains an error of an in-place op that no other rule has."""

from __future__ import annotations

from torch import Tensor

from ...compat.errors import RefusalReason, stale_error, wanted_by_result
from ...compat.modes import in_transform
from ...compat.tensors import batch_levels
from ...record.state.calls import Call
from ...record.state.failures import fingerprint
from ...record.state.run import Run
from ...record.state.snapshots import state_of
from ..common.refusal import RefusalRule, RefusedCall, made_by
from .evidence import RefusedWrite

MAX_OPERANDS = 3
# An op that is not in place can give these too.
_OF_ANY_OP = (RefusalReason.OTHER, RefusalReason.FIT, RefusalReason.BATCHED_OUT)


class RefusedWriteRule(RefusalRule):
    """Takes every reason that is left, and so stands last in the list of rules."""

    reasons = set(RefusalReason)

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._judged: tuple[int, str] | None = None  # the last error of an op that we saw

    def is_culprit(self, tensor: Tensor) -> bool:
        return True

    def evidence_of(self, refused: RefusedCall) -> RefusedWrite | None:
        (error, call, _), target = refused.failure, refused.target
        message = str(error).strip().partition("\n")[0]
        evidence = RefusedWrite(refused.write, refused.reason, message, raised=refused.raised)
        if call is None:
            is_unseen = self._judged != fingerprint(error)
            return evidence if is_unseen and refused.reason not in _OF_ANY_OP else None
        self._judged = None if call.op.compiled else fingerprint(error)
        if target is None or call.op.is_collective or isinstance(error, MemoryError):
            return None
        # A layer that updates its statistics, or an optimizer, can fail for many other reasons.
        is_side_effect = call.func is None or call.op.name.endswith(("norm", "embedding", "bag"))
        if stale_error(error) or (is_side_effect and refused.reason in _OF_ANY_OP):
            return None
        others = [tensor for tensor in _operands(call) if tensor is not target.tensor]
        evidence.operands = tuple(state_of(tensor, 0) for tensor in others[:MAX_OPERANDS])
        evidence.wanted, evidence.origin = wanted_by_result(error), made_by(target)
        if in_transform():
            self._note_batching(evidence)
        return evidence

    def _note_batching(self, refused: RefusedWrite) -> None:
        """Look for a variable that `vmap` maps over, where it does not map over the target."""
        variables = self.run.frame.locals.variables()
        levels = {n: batch_levels(v) for n, v in variables.items() if issubclass(type(v), Tensor)}
        best = max(levels, key=lambda name: len(levels[name]), default=None)
        if best is None or not levels[best] or levels.get(refused.write.name or "") == levels[best]:
            return
        is_read = any(levels.get(path.root) for path in self.run.frame.statement.loads)
        if refused.reason is RefusalReason.SHAPE and is_read:  # the batch is a hidden dimension
            refused.reason = RefusalReason.UNBATCHED
        if all(found <= levels[best] for found in levels.values()):
            refused.batched = best
            refused.operands = (state_of(variables[best], 0),)


def _operands(call: Call) -> list[Tensor]:
    """A call's tensors, without the index of an assignment."""
    if call.op.name == "__setitem__":
        return [value for value in call.args[2:] if issubclass(type(value), Tensor)]
    return call.inputs
