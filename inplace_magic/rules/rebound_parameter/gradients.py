"""After `w = w - lr * w.grad` the name gets no `.grad`. That is a fault once one is wanted."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from torch import Tensor

from ...compat.errors import is_about_missing_history, is_about_none
from ...findings.evidence import Evidence
from ...model import Location
from ...record.program.frames import Frame
from ...record.program.paths import GRAD, is_tensor
from ...record.program.position import Position, Site
from ...record.program.tracebacks import innermost_user_place
from ...record.program.walk import tensors_under, weights_in
from ...record.state.calls import Backward
from ...record.state.failures import Failure
from ...record.state.memory import Memory, memory_of
from ...record.state.names import find
from ...record.state.run import Run
from ..rule import Rule
from .assignments import Assignments
from .evidence import ReboundParameter
from .rebinding import Rebinding, is_trainable
from .symptom import Symptom

MAX_SUSPECTS = 32


@dataclasses.dataclass(eq=False, slots=True)
class _Suspect:
    rebinding: Rebinding
    memories: set[Memory]  # of the new tensors
    has_history: bool
    is_optimized: bool  # an optimizer holds an old one
    feeds_no_history: bool = False  # read since the last backward, and it needs no gradient


class MissingGradientRule(Rule):
    """Keeps each such rebinding as a suspect, until a line asks for its gradient or makes it a leaf."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._suspects: dict[object, _Suspect] = run.cross_cell.state_of(self, {})
        for key, suspect in list(self._suspects.items()):
            if not any(memory.storage() is not None for memory in suspect.memories):
                del self._suspects[key]
        self._words = {"grad"}  # a statement with none of these concerns no suspect
        self._asked: tuple[_Suspect, Position] | None = None
        run.shared(Assignments).handlers.append(self._on_rebinding)
        self._subscribe()

    def _on_rebinding(self, rebinding: Rebinding, tensors: list[Tensor], frame: Frame) -> None:
        had_gradient = any(memory and memory.got_gradient for _, memory in rebinding.old)
        had_gradient = had_gradient or "grad" in frame.statement.words
        if rebinding.is_update and had_gradient and not any(map(is_trainable, tensors)):
            if len(self._suspects) >= MAX_SUSPECTS:
                del self._suspects[next(iter(self._suspects))]
            memories = {memory for _, memory in rebinding.new if memory}
            key = rebinding.position.site.location, rebinding.path
            has_history = any(tensor.requires_grad for tensor in tensors)
            self._suspects[key] = _Suspect(
                rebinding, memories, has_history, self._is_optimized(rebinding)
            )
            self._subscribe()

    def _is_optimized(self, rebinding: Rebinding) -> bool:
        old = next(iter(rebinding.old))[1]
        if old is None or old.storage() is None:
            return False
        return any(holder.is_optimizer for holder in self.run.holders(old) or ())

    def _has_had_backward(self, suspect: _Suspect) -> bool:
        return self.run.round.has_backward_since(suspect.rebinding.position.clock)

    def _subscribe(self) -> None:
        for suspect in self._suspects.values():
            self._words.update(suspect.rebinding.path.words)
            self.run.events.statement_begins.add(self._on_statement)
            self.run.events.backward_ends.add(self._after_backward)

    def _on_statement(self, frame: Frame) -> None:
        statement = frame.statement
        if not self._suspects:
            self.run.events.statement_begins.discard(self._on_statement)
        # A constant fails the very next backward, under whatever name it is read.
        is_urgent = any(
            not (s.has_history or self._has_had_backward(s)) for s in self._suspects.values()
        )
        if self._words.isdisjoint(statement.words) and not is_urgent:
            return
        for path in statement.loads:
            namespace, found = find(frame, path)
            is_single = is_tensor(found.value)
            if not (is_single or type(found.value) in (list, tuple, dict)):
                continue
            tensors = [tensor for _, tensor in tensors_under(found.value, found.path, weights_in)]
            wants_grad = found.rest[:1] == (GRAD,) if is_single else "grad" in statement.words
            if not tensors:
                continue
            memories = set(map(memory_of, tensors))
            for key, suspect in list(self._suspects.items()):
                rebinding = suspect.rebinding
                is_same = not suspect.memories.isdisjoint(memories)
                if is_same or (rebinding.scope, rebinding.path) == (namespace.token, found.path):
                    if any(map(is_trainable, tensors)):
                        del self._suspects[key]
                        continue
                    suspect.feeds_no_history = not any(t.requires_grad for t in tensors)
                    if wants_grad:
                        self._on_asked(suspect, frame.position(), is_same and is_single)

    def _on_asked(self, suspect: _Suspect, position: Position, is_sure: bool) -> None:
        if self._asked is None or self._asked[1].clock != position.clock:
            self._asked = suspect, position
        if is_sure and self._has_had_backward(suspect):
            key = "rebound", suspect.rebinding.position.site.location
            self.run.report(key, partial(self._evidence, suspect, position))

    def _after_backward(self, backward: Backward) -> None:
        for suspect in self._suspects.values():
            suspect.feeds_no_history = False

    def explain(self, failure: Failure) -> Iterator[Evidence]:
        error, cause = failure.error, None
        if failure.backward is not None and is_about_missing_history(error):
            if suspect := next((s for s in self._suspects.values() if s.feeds_no_history), None):
                cause = suspect, failure.backward.position
        elif failure.ends_run and self._asked and is_about_none(error):
            raised = innermost_user_place(error.__traceback__, self.run.user_code)
            if raised and _is_in_statement(raised.location, self._asked[1].site):
                cause = self._asked
        if cause is not None:
            yield replace(self._evidence(*cause), raised=cause[1].place())

    def _evidence(self, suspect: _Suspect, noticed: Position) -> ReboundParameter:
        rebinding, site = suspect.rebinding, suspect.rebinding.position.site
        others = [other.rebinding for other in self._suspects.values()]
        alike = [str(other.path) for other in others if _is_beside(other.position.site, site)]
        return rebinding.evidence(
            Symptom.NO_GRADIENT,
            noticed=noticed.place(),
            untrained=tuple(dict.fromkeys((str(rebinding.path), *alike))),
            is_optimized=suspect.is_optimized,
            functions_run=frozenset(self.run.user_code.functions_run),
        )


def _is_in_statement(line: Location, site: Site) -> bool:
    first, last = map(site.source.editor_line, (site.statement.lineno, site.statement.end_lineno))
    return line.filename == site.location.filename and first <= line.lineno <= last


def _is_beside(one: Site, other: Site) -> bool:
    """Whether two lines are in one function, and equally deep in its loops."""
    return one.code is other.code and one.statement.loop_depth == other.statement.loop_depth
