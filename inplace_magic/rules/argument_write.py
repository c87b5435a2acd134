"""`argument-write`: a function or module wrote its caller's tensor, and the caller then read it.

    difference = shifted(original) - 1    # `shifted` does `t += 1`
    print(original)

Left alone:
- parameters and gradients, which are there to be updated;
- a function that says so as PyTorch does, by a name that ends in `_` or an argument called `out`;
- a call made only for its effect, that fills its argument or steps round autograd.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from typing import Self

import torch

from ..findings.wording import Card, Wording
from ..model import Kind
from ..record.program.frames import Frame
from ..record.program.paths import GRAD, MISSING, Found, is_tensor
from ..record.program.position import Position, function_name
from ..record.program.syntax import running_part
from ..record.state.calls import Call, Target, is_trainable_leaf
from ..record.state.interests import IN_CALL, only_if
from ..record.state.memory import HolderKey, Memory
from ..record.state.names import find, holder_of
from ..record.state.run import Run
from ..rewrites.clone import clone_arguments
from ..rewrites.elsewhere import sent_elsewhere
from ..rewrites.operands import roles_at
from ..rewrites.safety import WriteSafety
from ..source.document import Documents
from ..source.edit import Edit, as_guesses
from .common.shared_write import SharedWrite
from .common.watched_names import MAX_CALLERS, Share, WatchedNames, is_by_user, part_on
from .rule import Rule


class ArgumentWrite(SharedWrite):
    kind = Kind.ARGUMENT_WRITE

    def card(self, wording: Wording, alike: Sequence[Self]) -> Card:
        wording.about(self.shared, self.write.place, self.read)
        remark = f"`{self.sharing_op}` gets `{self.name}` itself"
        return Card(
            f"{wording.writer(self.write)} changed the caller's `{self.name}`, which "
            f"{wording.line(self.read)} goes on to read.",
            wording.mark("passed", self.shared, remark) + self.later_marks(wording),
            "A function gets its caller's tensor, not a copy, so a write in place shows outside.",
            f"Pass `{self.name}.clone()`, or compute out of place.",
        )

    def edits(self, code: Documents) -> Iterator[Edit]:
        write = self.write
        assert write.place is not None
        elsewhere = sent_elsewhere(code, write)
        useful = list(filter(WriteSafety(code, write, write.place).keeps_result, elsewhere))
        cloned = list(code.at(self.shared, clone_arguments, roles_at(write.holders, self.shared)))
        if elsewhere and not useful:  # a function whose only effect is the write would do nothing
            cloned = as_guesses(cloned)
        return self.keeping_values(useful + cloned)


class ArgumentWriteRule(Rule):
    """At each write inside a call, puts the caller's names for that memory under watch."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._watched = run.shared(WatchedNames)

    @only_if(IN_CALL)
    def after_write(self, call: Call, target: Target) -> None:
        thread, memory = self.run.thread, target.memory
        if memory is None or call.op.sets or thread.function_depth:
            return
        made = _made_at(target, memory)
        if not call.position.site.in_library and made > thread.stack[-1].first_clock:
            return  # the innermost function has made it, so no caller has passed it
        if not is_by_user(call, target, thread):
            return
        frames = [f for f in thread.stack[-2 * MAX_CALLERS :] if not f.code.is_comprehension]
        frames = frames[-MAX_CALLERS:]
        for frame, callee in zip(frames, [*frames[1:], None], strict=True):
            if callee is not None and made > callee.first_clock:
                continue
            if frame.statement.arguments and (name := _callee_name(frame, callee, call)):
                for holder, found in _arguments_on(memory, frame, callee, name, call, target):
                    share = self._watched.by_holder.get(holder)
                    if share is None:
                        share = Share(
                            ArgumentWrite, True, holder, found.path, _calling_position(frame), name
                        )
                        share.array = None if is_tensor(found.value) else id(found.value)
                    self._watched.put(share, call, target)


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
        found = part_on(memory, argument, look_inside=not is_procedure)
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
