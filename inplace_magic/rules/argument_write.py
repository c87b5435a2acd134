"""`argument-write`: a function or module wrote its caller's tensor, and the caller then read it.

    difference = shifted(original) - 1    # `shifted` does `t += 1`
    print(original)

Left alone:
- parameters and gradients, which are there to be updated;
- a function that says so as PyTorch does, by a name that ends in `_` or an argument called `out`;
- a call made only for its effect, that fills its argument or steps round autograd;
- such a call that is made round after round, if it has no other use for what it has written.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Self

import torch

from ..facts import Write
from ..findings.wording import Card, Wording
from ..model import Kind, Place
from ..record.program.frames import Frame
from ..record.program.paths import (
    CONTAINERS,
    GRAD,
    MISSING,
    Found,
    Path,
    ValueKind,
    children,
    is_array,
    is_tensor,
    value_kind,
)
from ..record.program.position import Position, function_name
from ..record.program.syntax import running_part
from ..record.state.calls import Call, Target, is_trainable_leaf, is_users_work
from ..record.state.interests import IN_CALL, only_if
from ..record.state.memory import HolderKey, Keeper, Memory, memory_of
from ..record.state.names import find, holder_of
from ..record.state.run import Run
from ..rewrites.clone import clone_arguments
from ..rewrites.elsewhere import computed_anew, sent_elsewhere
from ..rewrites.operands import roles_at
from ..rewrites.own_copy import statement_storing, values_kept
from ..rewrites.safety import WriteSafety
from ..source.document import Document, Documents
from ..source.edit import Edit, as_guesses
from ..source.liveness import only_serves_updates
from .common.share import Proof, Share
from .common.shared_write import SharedWrite
from .common.shares import Shares
from .rule import Rule

MAX_CALLERS = 4  # of a write, whose arguments are looked at
MAX_CALLS = 256  # whose arguments are remembered
_ARRAY = object()  # stands for a NumPy array, which may lie on any memory


class ArgumentWrite(SharedWrite):
    kind = Kind.ARGUMENT_WRITE

    def card(self, wording: Wording, alike: Sequence[Self]) -> Card:
        wording.about(self.shared, self.write.place, self.read)
        reader = self.raised or self.read
        assert reader is not None
        remark = f"`{self.sharing_op}` gets `{self.name}` itself"
        return Card(
            f"{wording.writer(self.write)} changed the caller's `{self.name}`, which "
            f"{wording.line(reader)} {'then fails on' if self.raised else 'goes on to read'}.",
            wording.mark("passed", self.shared, remark) + self.later_marks(wording),
            "A function gets its caller's tensor, not a copy, so a write in place shows outside.",
            f"Pass `{self.name}.clone()`, or compute out of place.",
        )

    def edits(self, code: Documents) -> Iterator[Edit]:
        write = self.write
        assert write.place is not None and self.shared is not None
        elsewhere = sent_elsewhere(code, write)
        safety = WriteSafety(code, write, write.place)
        useful = list(filter(safety.keeps_result, elsewhere))
        cloned = list(code.at(self.shared, clone_arguments, roles_at(write.holders, self.shared)))
        if elsewhere and not any(map(safety.is_of_use, elsewhere)):
            # A function whose only effect is the write would do nothing.
            cloned = as_guesses(cloned)
        anew = computed_anew(code, write)
        real_copy = list(code.at(self.kept[0], _real_copy, self.kept[1])) if self.kept else []
        if useful and not any(edit in anew for edit in useful):
            useful = real_copy + useful
        return self.keeping_values(useful + cloned)


def _real_copy(doc: Document, place: Place, name: str) -> Iterator[Edit]:
    values = values_kept(statement_storing(doc, place, name), name)
    yield doc.edit("Keep a real copy", *(doc.call_method(value) for value in values))


class ArgumentWriteRule(Rule):
    """At each write inside a call, puts the caller's names for that memory under watch."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._shares = run.shared(Shares)
        self._only_updates: dict[object, bool] = {}  # by the statement of a write
        self._passed: dict[int, set[object]] = {}  # to each call, by its frame's first clock

    @only_if(IN_CALL)
    def after_write(self, call: Call, target: Target) -> None:
        thread, memory = self.run.thread, target.memory
        if memory is None or call.op.sets or thread.function_depth:
            return
        calls = self._calls_given(memory, _made_at(target, memory))
        if call.position.site.in_library:  # a module that the innermost line has called writes it
            frames = (frame for frame in reversed(thread.stack) if not frame.code.is_comprehension)
            calls += [(frame, None) for frame in islice(frames, 1)]
        if calls and is_users_work(call, target):
            for frame, callee in calls:
                self._watch_arguments(frame, callee, call, target)

    def _calls_given(self, memory: Memory, made: int) -> list[tuple[Frame, Frame | None]]:
        """Each running frame that may have passed this memory on, with its callee. Outermost first."""
        calls: list[tuple[Frame, Frame | None]] = []
        callee, frames = None, 0
        for frame in reversed(self.run.thread.stack):
            if frame.code.is_comprehension:
                continue
            if callee is not None and callee.first_clock > made and frame.site.statement.arguments:
                passed = self._passed.get(callee.first_clock) or self._note_passed(frame, callee)
                if memory in passed or _ARRAY in passed:
                    calls.insert(0, (frame, callee))
            callee, frames = frame, frames + 1
            if frames == MAX_CALLERS:
                break
        return calls

    def _note_passed(self, frame: Frame, callee: Frame) -> set[object]:
        """The memories of a call's arguments, which are looked up once, at its first write."""
        if len(self._passed) > MAX_CALLS:
            self._passed.clear()
        passed: set[object] = {None}  # never empty, so that it counts as known
        self._passed[callee.first_clock] = passed
        for path in frame.statement.arguments:
            value = find(frame, path)[1].value
            kind = value_kind(value)
            if kind is ValueKind.LIBRARY_OBJECT and is_array(value):
                passed.add(_ARRAY)
            parts = [part for _, part in children(value, kind)] if kind in CONTAINERS else [value]
            passed.update(memory_of(part) for part in parts if is_tensor(part))
        return passed

    def _watch_arguments(
        self, frame: Frame, callee: Frame | None, call: Call, target: Target
    ) -> None:
        name = _callee_name(frame, callee, call) if frame.statement.arguments else None
        if not (name and target.memory):
            return
        for holder, found in _arguments_on(target.memory, frame, callee, name, call, target):
            share = self._shares.by_holder.get(holder)
            if share is None or share.proof is not Proof.PASSED:
                position = _calling_position(frame)
                kept = _kept_inside(target.memory, callee)
                describe = partial(_evidence, found.path, position, name, kept)
                share = Share(holder, found.path, position, name, Proof.PASSED, describe)
                share.may_be_live = _drops_result(frame) and self._is_only_updated(target.memory)
                share.array = None if is_tensor(found.value) else id(found.value)
            share.passed_at = frame.position().clock
            self._shares.put(share, call, target)

    def _is_only_updated(self, memory: Memory) -> bool:
        """Whether the writing function uses its name for this memory for nothing but updates."""
        frame = self.run.frame
        if frame.statement not in self._only_updates:
            mentioned = self.run.names.mentioned(frame)
            names = {each.path.root for each in mentioned if memory_of(each.tensor) is memory}
            doc, nodes = frame.code.table.doc, frame.statement.nodes
            self._only_updates[frame.statement] = bool(names and nodes) and all(
                only_serves_updates(doc, nodes[0], name) for name in names
            )
        return self._only_updates[frame.statement]


def _evidence(
    path: Path, call: Position, callee: str, kept: Keeper | None, write: Write
) -> ArgumentWrite:
    inside = (kept.position.place(), str(kept.path)) if kept and kept.position else None
    return ArgumentWrite(write, str(path), call.place(), callee, kept=inside)


def _kept_inside(memory: Memory, callee: Frame | None) -> Keeper | None:
    """The second name that the callee has given its argument, as in `out = x`."""
    for keeper in (memory.keepers or {}).values() if callee else ():
        if keeper.is_snapshot and keeper.scope and not keeper.is_gone and keeper.position:
            if callee and keeper.position.clock > callee.first_clock:
                return keeper
    return None


def _part_on(memory: Memory, found: Found, look_inside: bool) -> Found | None:
    """The tensor or array on `memory` that a value is, or that it holds as a dict or list."""
    kind = value_kind(found.value)
    if kind is ValueKind.TENSOR:
        return found if memory_of(found.value) is memory else None
    if kind is ValueKind.LIBRARY_OBJECT:
        return found if memory.holds_array(found.value) else None
    if not (look_inside and kind in CONTAINERS) or found.rest:
        return None
    for link, child in children(found.value, kind):
        if is_tensor(child) and memory_of(child) is memory:
            return Found(child, found.path.then(link), (), (*found.owners, found.value))
    return None


def _made_at(target: Target, memory: Memory) -> int:
    """The clock when a watched op made the written memory, or 0 if we cannot tell."""
    if memory.aliases or not memory.is_torchs:
        return 0
    if memory.origin is not None:
        return 0 if memory.origin[0] == "requires_grad_" else memory.origin[1].clock
    maker = target.node.parents[0] if target.node and target.node.parents else None
    is_first_write = len(memory.recent) == 1 and target.version == 0
    if maker and maker.position and is_first_write and target.tensor._base is None:
        return maker.position.clock
    return 0


def _arguments_on(
    memory: Memory, frame: Frame, callee: Frame | None, name: str, call: Call, target: Target
) -> Iterator[tuple[HolderKey, Found]]:
    """The arguments of a running call that are on the written memory, and not meant to be written."""
    statement, is_procedure = frame.statement, _drops_result(frame)
    is_detached = bool(target.alias and target.alias.is_detached)
    is_deliberate = is_detached or not (call.op.reads_target and torch.is_grad_enabled())
    if name.endswith("_") or (is_procedure and is_deliberate):
        return
    for path in statement.arguments:
        is_leaving = statement.returns and path.root in frame.code.local_names
        if not path.links and (is_leaving or path in statement.stores):
            continue  # `x = f(x)`: the old name will be gone
        namespace, argument = find(frame, path)
        # A procedure that is handed a container is usually meant to update it.
        found = _part_on(memory, argument, look_inside=not is_procedure)
        if found is None or found.path.links[-1:] == (GRAD,) or _is_output(callee, found.value):
            continue
        if not (is_tensor(found.value) and is_trainable_leaf(found.value)):
            yield holder_of(namespace, found), found


def _drops_result(frame: Frame) -> bool:
    """Whether the frame is running a statement that is only an expression."""
    return isinstance(running_part(frame.position()), ast.Expr)


def _is_output(callee: Frame | None, value: object) -> bool:
    """Whether the value is the callee's argument called `out`."""
    if callee is None or callee.locals.variables().get("out", MISSING) is not value:
        return False
    code = callee.code.code
    return "out" in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]


def _calling_position(frame: Frame) -> Position:
    """The position of the user's own line, and not of the module that it has entered."""
    position = frame.position()
    position.site = frame.path.sites.get(frame.site.lineno, frame.site)
    return position


def _callee_name(frame: Frame, callee: Frame | None, call: Call) -> str | None:
    """The module or function that the frame has called. None if its own line makes the write."""
    outer = len(frame.path.modules)
    if callee is not None:
        modules = callee.path.modules
        return (
            modules[outer].path
            if len(modules) > outer
            else function_name(callee.code.code) or "exec"
        )
    modules = call.position.site.modules
    return modules[outer].path if len(modules) > outer and not _drops_result(frame) else None
