"""`overlap-write`: PyTorch refused a write whose target overlaps itself or its source.

torch.ones(1).expand(3).add_(1)
t[1:] += t[:-1]
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from torch import Tensor

from ..compat.errors import RefusalReason
from ..facts import Write
from ..findings.wording import Wording
from ..model import Kind, Place
from ..record.state.memory import memory_of, overlaps_itself
from ..rewrites.clone import clone_each
from ..rewrites.operands import is_direct, is_on_memory, operands, roles_at
from ..source.document import Document, Documents
from ..source.edit import Edit
from .common.expansions import expansion_of, for_live_objects
from .common.refusal import Refusal, RefusalRule, RefusedCall, viewed_by


@dataclass(eq=False)
class OverlapWrite(Refusal):
    kind = Kind.OVERLAP_WRITE
    what = "whose elements overlap in memory"
    made = "{op} made no copy"
    why = "Several elements share one address, so the result would depend on the order of writing."
    cure = "Clone the expanded tensor, or the source, first."

    attribute: str | None = None  # that holds it, if an `__init__` from before the run made it

    def headline(self, wording: Wording) -> str:
        headline = super().headline(wording)
        if self.overlaps_itself:
            return headline
        return headline.replace(self.what, "from a source that overlaps it in memory")

    def edits(self, code: Documents) -> Iterator[Edit]:
        if self.overlaps_itself:
            yield from for_live_objects(self.cloned_at_origin(code), self.attribute)
        else:
            yield from code.at(self.write.place, _source_cloned, self.write)
        yield from super().edits(code)


def _source_cloned(doc: Document, place: Place, write: Write) -> Iterator[Edit]:
    if not is_direct(place):
        return
    node, statement, roles = (
        doc.operation(place),
        doc.statement(place),
        roles_at(write.holders, place),
    )
    if isinstance(node, ast.Subscript) and isinstance(statement, ast.Assign):
        sources = [statement.value]
    else:
        sources = operands(doc, node, roles)[1:]
    yield from clone_each(doc, [part for part in sources if is_on_memory(part, roles)], roles)


class OverlapWriteRule(RefusalRule):
    reasons = {RefusalReason.OVERLAP}

    def is_culprit(self, tensor: Tensor) -> bool:
        return overlaps_itself(tensor)

    def evidence_of(self, refused: RefusedCall) -> OverlapWrite:
        refusal, target = OverlapWrite.of(refused), refused.target
        if target is None or target.memory is None:
            return refusal
        if refusal.overlaps_itself:
            refusal.origin, refusal.attribute = expansion_of(self.run, target.tensor, target.memory)
        else:
            views = [t for t in (*refused.sources, target.tensor) if memory_of(t) is target.memory]
            refusal.origin = next(filter(None, map(viewed_by, views)), None)
        return refusal
