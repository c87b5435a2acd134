"""Grades a call that stands alone on its line, by what the run shows of it.

It is a warning if the call wrote values that died, or if the unchanged tensor is being trained or
goes on into a backward. It is a note otherwise, and also if the call looks like a measurement or a
probe: it is repeated on the very same operands, or it is all that a `try` is for.
"""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from ...compat.modes import in_transform, unobserved
from ...compat.op_table import FALSE_COPIES
from ...model import Location
from ...record.program.paths import is_tensor
from ...record.program.syntax import running_part
from ...record.state.calls import Backward, Call
from ...record.state.memory import Memory, memory_of
from ...record.state.run import Run
from ...record.state.trails import GraphTag, tags_behind
from ...source.document import Document
from ..rule import Rule
from .evidence import LostWrite

_COMPARISONS = ("equal", "allclose", "eq", "__eq__", "isclose")


@dataclass(eq=False)
class _BareCall(GraphTag):
    """One such call, over all of its runs. It is a tag on the tensor that it left unchanged."""

    evidence: LostWrite
    is_probe: bool
    has_consequence: bool = False
    operands: object = None  # of its last run
    repeats: int = 0  # runs on the very same operands as the one before
    checks: int = 0  # runs after which the tensor was at once found equal to another
    is_unread: bool = False  # since its last run

    def on_read(self, call: Call) -> bool:
        passes_on = super().on_read(call)
        if self.is_unread and _only_hands_on(call):
            return True
        if self.is_unread and _finds_equal(call):
            self.checks += 1
        self.is_unread = False
        return passes_on

    @property
    def is_measurement(self) -> bool:
        others = self.evidence.count - self.repeats
        return self.repeats > 0 and (others == 1 or self.repeats > others)


class BareCalls(Rule):
    """Collects these calls for the other rules, and reports them when the run ends."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._calls: dict[Location, _BareCall] = {}

    def lost_values(self, call: Call, copied: Tensor, evidence: Callable[[], LostWrite]) -> None:
        """Take in a call that wrote a temporary. `copied` stands for that among its operands."""
        self._count(call, [copied, *call.inputs[1:]], evidence).has_consequence = True

    def left_unchanged(self, call: Call, memory: Memory, evidence: Callable[[], LostWrite]) -> None:
        """Take in a call that wrote nothing, where its in-place twin would have written `memory`."""
        bare = self._count(call, call.inputs, evidence)
        bare.has_consequence |= memory.got_gradient
        bare.is_unread = True
        if bare.checks == bare.evidence.count - 1 or not bare.has_consequence:
            self.run.trails.follow(memory, bare)
        else:
            self.run.trails.unfollow(bare)  # no later read can change the verdict

    def _count(
        self, call: Call, tensors: list[Tensor], evidence: Callable[[], LostWrite]
    ) -> _BareCall:
        location = call.position.site.location
        if (bare := self._calls.get(location)) is None:
            is_probe = _opens_a_try(self.run.frame.code.table.doc, running_part(call.position))
            bare = self._calls[location] = _BareCall(evidence(), is_probe)
        else:
            bare.evidence.count += 1
        operands = self.run.round.last_backward, _operands(call, tensors)
        if operands == bare.operands:
            bare.repeats += 1
        bare.operands = operands
        return bare

    def backward_ends(self, backward: Backward) -> None:
        if not self._calls:
            return
        if undecided := [bare for bare in self._calls.values() if not bare.has_consequence]:
            reached = tags_behind(backward)
            for bare in undecided:
                bare.has_consequence = bare in reached

    def run_ends(self, error: BaseException | None) -> None:
        for bare in self._calls.values():
            lost = bare.evidence
            if bare.checks < lost.count:
                lost.looks_meant = bare.is_measurement or bare.is_probe
                lost.may_be_meant = lost.looks_meant or not bare.has_consequence
                self.run.add(lost.key, lost)


def _operands(call: Call, tensors: list[Tensor]) -> list[object]:
    """A value that is equal for two calls on the same numbers and the same, unwritten, memory."""
    found: list[object] = [value for value in call.args if type(value) in (int, float)]
    for tensor in tensors:
        memory = memory_of(tensor)
        found += (memory, memory and (memory.recent[-1:], tensor.storage_offset()))
    return found


def _only_hands_on(call: Call) -> bool:
    """Whether a call gives the very values that it was given, as on the way to a comparison.

    torch.neg(w)
    assert torch.equal(w.detach().cpu(), before)
    """
    is_a_copy = call.op.name in FALSE_COPIES and is_tensor(call.result)
    return is_a_copy and call.result.dtype == call.inputs[0].dtype


def _finds_equal(call: Call) -> bool:
    if call.op.name not in _COMPARISONS:
        return False
    if not is_tensor(result := call.result):
        return result is True
    with unobserved():
        return not (result.is_meta or in_transform()) and bool(result.all())


def _opens_a_try(doc: Document, statement: ast.AST | None) -> bool:
    """Whether a statement starts a short `try` block that has a handler."""
    block = doc.parent.get(statement) if statement else None
    if not (isinstance(block, ast.Try) and block.handlers):
        return False
    return block.body[0] is statement and len(block.body) <= 2
