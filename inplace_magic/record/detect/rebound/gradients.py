"""After `w = w - lr * w.grad` the name gets no `.grad`. That is a fault once one is wanted."""

from __future__ import annotations

import dataclasses

from torch import Tensor

from ....compat.errors import is_about_missing_history, is_about_none
from ....facts import Symptom
from ...program.frames import Frame
from ...program.paths import GRAD, is_tensor
from ...program.position import Position
from ...program.tracebacks import innermost_user_place
from ...program.walk import tensors_under, weights_in
from ...state.calls import Backward
from ...state.memory import Memory, memory_of
from ...state.names import find
from ...state.run import Run
from .rebinding import Rebinding, is_trainable

MAX_SUSPECTS = 32


@dataclasses.dataclass(eq=False, slots=True)
class _Suspect:
    rebinding: Rebinding
    memories: set[Memory]  # of the new tensors
    has_history: bool
    backwards: int = 0  # since
    feeds_no_history: bool = False  # read since the last backward, and it needs no gradient


class MissingGradients:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._suspects: dict[object, _Suspect] = run.cross_cell.by_detector.setdefault(
            type(self), {}
        )
        for key, suspect in list(self._suspects.items()):
            if not any(memory.storage() is not None for memory in suspect.memories):
                del self._suspects[key]
        self._words = {"grad"}  # a statement with none of these concerns no suspect
        self._asked: tuple[_Suspect, Position] | None = None
        self._failed: tuple[int, _Suspect, Position] | None = None
        run.events.run_ends.add(self._conclude)
        self._subscribe()

    def add(self, rebinding: Rebinding, tensors: list[Tensor], frame: Frame) -> None:
        had_gradient = any(memory and memory.got_gradient for _, memory in rebinding.old)
        had_gradient = had_gradient or "grad" in frame.statement.words
        if rebinding.is_update and had_gradient and not any(map(is_trainable, tensors)):
            if len(self._suspects) >= MAX_SUSPECTS:
                del self._suspects[next(iter(self._suspects))]
            memories = {memory for _, memory in rebinding.new if memory}
            key = rebinding.position.site.location, rebinding.path
            self._suspects[key] = _Suspect(
                rebinding, memories, any(t.requires_grad for t in tensors)
            )
            self._subscribe()

    def _subscribe(self) -> None:
        for suspect in self._suspects.values():
            self._words.update(suspect.rebinding.path.words)
            self._run.events.statement_begins.add(self._on_statement)
            self._run.events.backward_ends.add(self._after_backward)

    def _on_statement(self, frame: Frame) -> None:
        statement = frame.statement
        if not self._suspects:
            self._run.events.statement_begins.discard(self._on_statement)
        # A constant fails the very next backward, under whatever name it is read.
        is_urgent = any(not (s.backwards or s.has_history) for s in self._suspects.values())
        if self._words.isdisjoint(statement.words) and not is_urgent:
            return
        for path in statement.loads:
            namespace, found = find(frame, path)
            is_single = is_tensor(found.value)
            if not (is_single or type(found.value) in (list, tuple, dict)):
                continue
            tensors = [tensor for _, tensor in tensors_under(found.value, found.path, weights_in)]
            wants_grad = found.rest[:1] == (GRAD,) if is_single else "grad" in statement.words
            memories = set(map(memory_of, tensors))
            for key, suspect in list(self._suspects.items()) if tensors else ():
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
        if is_sure and suspect.backwards:
            self._report(suspect, position, raised=False)

    def _after_backward(self, backward: Backward) -> None:
        suspects = list(self._suspects.values())
        if is_about_missing_history(backward.error):
            if cause := next((suspect for suspect in suspects if suspect.feeds_no_history), None):
                self._failed = id(backward.error), cause, backward.position
        for suspect in suspects:
            suspect.backwards += 1
            suspect.feeds_no_history = False

    def _conclude(self, error: BaseException | None) -> None:
        if self._failed and self._failed[0] == id(error) and is_about_missing_history(error):
            self._report(*self._failed[1:], raised=True)
        elif error is not None and self._asked and is_about_none(error):
            raised = innermost_user_place(error.__traceback__, self._run.user_code)
            site = self._asked[1].site
            first, last = map(
                site.source.editor_line, (site.statement.lineno, site.statement.end_lineno)
            )
            if raised and raised.location.filename == site.location.filename:
                if first <= raised.location.lineno <= last:
                    self._report(*self._asked, raised=True)

    def _report(self, suspect: _Suspect, position: Position, raised: bool) -> None:
        run, rebinding = self._run, suspect.rebinding
        key = "rebound", rebinding.position.site.location
        if raised:
            run.evidence.pop(key, None)
        site = rebinding.position.site
        alike = [
            str(other.rebinding.path)
            for other in self._suspects.values()
            if other.rebinding.position.site.code is site.code
            and other.rebinding.position.site.statement.loop_depth == site.statement.loop_depth
        ]
        names = tuple(dict.fromkeys((str(rebinding.path), *alike)))
        run.report(
            key,
            lambda: rebinding.evidence(
                Symptom.NO_GRADIENT, noticed=position.place(), raised=raised, untrained=names
            ),
        )
