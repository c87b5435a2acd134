"""Any refusal of an in-place op that has no kind of its own. It counts if it ends the run."""

from __future__ import annotations

from torch import Tensor

from ...compat.errors import objection, refusal_kind, stale_error, wanted_by_result
from ...compat.modes import in_transform
from ...compat.tensors import batch_levels
from ...facts import AliasLink, RefusalReason, RefusedWrite, Write
from ..program.tracebacks import innermost_user_place
from ..state.calls import Call, Target
from ..state.memory import memory_of
from ..state.ops import NOT_WRITES
from ..state.run import Run
from ..state.snapshots import state_of

MAX_OPERANDS = 3
# An op that is not in place can give the others too.
_ONLY_OF_WRITES = set(RefusalReason) - {
    RefusalReason.OTHER,
    RefusalReason.FIT,
    RefusalReason.BATCHED_OUT,
}


def _fingerprint(error: BaseException) -> tuple[int, str]:
    """Keeping the error would keep its frames."""
    return id(error), str(error)


def _first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]


class Objections:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._last: tuple[tuple[int, str], RefusedWrite] | None = None
        self._seen: tuple[int, str] | None = None  # the last error of any op
        run.events.call_failed.add(self._on_error)
        run.events.run_ends.add(self._conclude)

    def _on_error(self, call: Call, error: BaseException) -> None:
        found, op = objection(error), call.op
        self._seen = None if op.compiled else _fingerprint(error)
        if refusal_kind(error) or stale_error(error) or op.compiled or op.is_collective:
            return
        targets = list(call.targets)
        if op.name in NOT_WRITES and call.inputs:
            targets = [Target(tensor := call.inputs[0], memory_of(tensor), None)]
        # A layer that updates its statistics, or an optimizer, can fail for many other reasons.
        is_side_effect = call.func is None or op.name.endswith(("norm", "embedding", "bag"))
        if not targets or (is_side_effect and found not in _ONLY_OF_WRITES):
            return
        target = targets[0]
        is_again = self._last and self._last[1].raised and self._last[0][1] == str(error)
        write = self._run.describe.write(call, target, search=not is_again)
        others = [tensor for tensor in _operands(call) if tensor is not target.tensor]
        refused = RefusedWrite(found, write, write.place, _first_line(error))
        refused.operands = tuple(state_of(tensor, 0) for tensor in others[:MAX_OPERANDS])
        refused.wanted = wanted_by_result(error)
        if target.memory and (origin := target.memory.origin):
            refused.origin = AliasLink(origin[0], origin[1].place())
        if in_transform():
            self._note_batching(refused)
        self._last = _fingerprint(error), refused

    def _note_batching(self, refused: RefusedWrite) -> None:
        variables = self._run.frame.locals.variables()
        levels = {n: batch_levels(v) for n, v in variables.items() if issubclass(type(v), Tensor)}
        best = max(levels, key=lambda name: len(levels[name]), default=None)
        if best is None or not levels[best] or levels.get(refused.write.name or "") == levels[best]:
            return
        is_read = any(levels.get(path.root) for path in self._run.frame.statement.loads)
        if refused.objection is RefusalReason.SHAPE and is_read:  # the batch is a hidden dimension
            refused.objection = RefusalReason.UNBATCHED
        if all(found <= levels[best] for found in levels.values()):
            refused.batched = best
            refused.operands = (state_of(variables[best], 0),)

    def _conclude(self, error: BaseException | None) -> None:
        run = self._run
        if error is None or id(error) == run.explained or isinstance(error, MemoryError):
            return
        causes = [cause for cause in (error, error.__cause__) if cause is not None]
        if self._last and self._last[0] in map(_fingerprint, causes):
            refused = self._last[1]
        elif objection(error) in _ONLY_OF_WRITES and self._seen != _fingerprint(error):
            raised = innermost_user_place(error.__traceback__, run.user_code)  # where we cannot see
            refused = RefusedWrite(
                objection(error), Write(raised, None), raised, _first_line(error)
            )
        else:
            return
        run.report("refused", lambda: refused)
        run.explained = id(error)


def _operands(call: Call) -> list[Tensor]:
    """Without the index of an assignment."""
    if call.op.name == "__setitem__":
        return [value for value in call.args[2:] if issubclass(type(value), Tensor)]
    return call.inputs
