"""Who else would see a write, and so whether it may go to a new tensor."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from enum import Enum, auto
from functools import cached_property

from ..facts import Holder, Write, are_apart
from ..model import Place
from ..source.document import Documents
from ..source.edit import Check, Edit, as_guesses, on_purpose
from ..source.expressions import INNER_SCOPES, binds, parameters
from ..source.liveness import Liveness, liveness
from .callers import passed_as, passed_to_same_callee
from .gate import reaches_readers
from .operands import written_reference


class Safety(Enum):
    """How safe it is to keep a write from the other variables that hold its memory."""

    SURE = auto()  # nothing can tell the difference
    LIKELY = auto()  # a variable keeps its old values, and the code that we see never reads it
    UNKNOWN = auto()  # the run did not show who holds the tensor
    UNSAFE = auto()


class WriteSafety:
    """Judges the edits to one write, by who held its tensor when it ran."""

    def __init__(self, code: Documents, write: Write, place: Place) -> None:
        self._code, self._write, self._place = code, write, place
        self._doc = code.doc(place)
        self._target = written_reference(self._doc, place, write)
        self._own = self._own_holder()

    def _own_holder(self) -> Holder | None:
        holders, target = self._write.holders.of_memory or (), self._target
        if target is None:
            return None
        name = ast.unparse(target)
        here = [h for h in holders if h.place and h.place.location == self._place.location]
        if own := next((holder for holder in here if holder.name == name), None):
            return own
        members = [holder for holder in holders if not holder.name.isidentifier()]
        is_only_member = len({holder.slot for holder in members}) == 1
        return members[0] if is_only_member and not isinstance(target, ast.Name) else None

    def _others(self) -> list[Holder]:
        own = self._own
        return [
            holder
            for holder in self._write.holders.of_memory or ()
            if not (own and (holder.slot == own.slot or are_apart(holder.part, own.part)))
        ]

    @cached_property
    def _in_other_runs(self) -> list[Holder]:
        """Who else held the tensor when the line ran for another caller, or in another round."""
        holders = self._write.holders
        own = [self._code.doc(frame).operation(frame) for frame in self._write.frames]
        passed = [holder for call, holder in self._passed_elsewhere() if call not in own]
        return [*holders.in_other_runs, *passed]

    def _passed_elsewhere(self) -> Iterator[tuple[ast.Call, Holder]]:
        """Each call in the source, with the variable that it passes, whether it has run or not."""
        target, scope = self._target, self._target and self._doc.scope_of(self._target)
        if isinstance(target, ast.Name) and isinstance(scope, ast.FunctionDef):
            yield from passed_as(self._code, scope, target)
        elif self._place.is_in_place_layer:
            yield from passed_to_same_callee(self._doc, self._place)

    def liveness_of(self, holder: Holder) -> Liveness:
        if holder.place is None or not holder.name.isidentifier():
            return Liveness.READ
        doc = self._code.doc(holder.place)
        node = doc.operation(holder.place)
        return liveness(doc, node, holder.name, self._code.docs()) if node else Liveness.READ

    def _is_for_the_caller(self) -> bool:
        """Whether it writes an argument and returns nothing, as a hook does for a library that holds it."""
        if not isinstance(self._target, ast.Name):
            return False
        scope = self._doc.scope_of(self._target)
        gives = any(isinstance(n, ast.Return) and n.value for n in ast.walk(scope))
        return self._target.id in parameters(scope) and not gives

    def _is_iterated(self) -> bool:
        """Whether it writes a loop's variable, which a generator may go on using unseen."""
        target = self._target
        if not isinstance(target, ast.Name):
            return False
        loops = (node for node in self._doc.ancestors(target) if isinstance(node, ast.For))
        return any(binds(loop.target, target.id) for loop in loops)

    def _safety(self, holders: Iterable[Holder]) -> Safety:
        if self._write.holders.of_memory is None:
            return Safety.UNKNOWN
        found = {self.liveness_of(holder) for holder in (*holders, *self._in_other_runs)}
        if Liveness.READ in found or self._is_for_the_caller():
            return Safety.UNSAFE
        return Safety.LIKELY if Liveness.LEFT in found or self._is_iterated() else Safety.SURE

    def _can_rebind(self) -> bool:
        target, own = self._target, self._own
        if target is None or any(isinstance(n, INNER_SCOPES) for n in self._doc.ancestors(target)):
            return False
        if isinstance(target, ast.Name):
            return binds(self._doc.scope_of(target), target.id) or self._place.function is None
        return bool(own and own.is_settable)

    def _cuts_history(self) -> bool:
        write = self._write
        is_detached = any(link.op in ("data", "detach") for link in write.chain)
        has_history = write.after is None or write.after.requires_grad or is_detached
        return has_history and not (write.grad_enabled or write.in_backward)

    @property
    def writes_a_member(self) -> bool:
        return not isinstance(self._target, ast.Name)

    @property
    def writes_a_buffer(self) -> bool:
        return self._own is not None and self._own.is_buffer

    def _is_lost(self) -> bool:
        """Whether nothing would read a new tensor under the written name."""
        node = self._doc.operation(self._place)
        is_passed_on = isinstance(node, ast.Call) and not isinstance(
            self._doc.parent[node], ast.Expr
        )
        return bool(self._own and not is_passed_on and self.liveness_of(self._own) is Liveness.GONE)

    def of_others(self) -> Safety:
        """How safe the edit is for every other variable that holds this memory."""
        return self._safety(self._others())

    def of(self, edit: Edit) -> Safety:
        if not edit.rebinds:  # not even the written name sees it
            return self._safety([*self._others(), *filter(None, [self._own])])
        if self._cuts_history() or not self._can_rebind():
            return Safety.UNSAFE
        return self.of_others()

    def labelled(self, edits: Iterable[Edit], *trusted: Safety) -> Iterator[Edit]:
        """Those of the `trusted` safeties. Any that spares a variable says so."""
        for edit in edits:
            if (safety := self.of(edit)) in trusted:
                edit = replace(edit, is_vetted=True)
                yield from [edit] if safety is Safety.SURE else self.sparing([edit], edit.rebinds)

    def sparing(self, edits: Iterable[Edit], keeps_own: bool = True) -> Iterator[Edit]:
        """The edits, each saying which variable is no longer written."""
        holders = self._others() if keeps_own else self._write.holders.of_memory or ()
        names = [h.name for h in holders if h.name and self.liveness_of(h) is not Liveness.GONE]
        spared = f"`{names[0]}`" if names else "The memory that it shared"
        edits = (replace(edit, spares=frozenset(names)) for edit in edits)
        return on_purpose(edits, Check.LOSSES_AND_GRADIENTS, f"{spared} is no longer written.")

    def keeps_result(self, edit: Edit) -> bool:
        """Whether an edit that spares this run's holders on purpose suits the line's other runs."""
        is_relied_on = Liveness.READ in map(self.liveness_of, self._in_other_runs)
        return self.is_of_use(edit) and not is_relied_on

    def is_of_use(self, edit: Edit) -> bool:
        """Whether the edit's own result is used."""
        if not edit.rebinds:
            return True
        if self._is_lost() or self._cuts_history():
            return False
        return self._can_rebind() and reaches_readers(edit)

    def sparing_only(
        self, edits: Iterable[Edit], is_meant: Callable[[Holder], bool]
    ) -> Iterator[Edit]:
        """Those that keep the write from no holder but the ones that are meant. Each says so."""
        for edit in edits:
            missing = self._others() if edit.rebinds else self._write.holders.of_memory or ()
            safety = self._safety(holder for holder in missing if not is_meant(holder))
            if safety in (Safety.SURE, Safety.LIKELY) and self.is_of_use(edit):
                yield from self.sparing([edit])

    def as_guesses(self, edits: Iterable[Edit]) -> list[Edit]:
        """The edits as guesses, each marked if its write would reach nothing.

        A trial sees the variables that outlive it, so it is told of a write that just vanishes.
        """
        is_lost = bool(self._place.function) and self._is_lost()
        return as_guesses(replace(edit, loses_write=is_lost and edit.rebinds) for edit in edits)
