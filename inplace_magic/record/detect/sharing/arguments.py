"""Functions, in-place modules and data sets that write a tensor which is not their own."""

from __future__ import annotations

import torch

from ....model import Kind
from ...program.frames import Frame
from ...program.paths import GRAD, MISSING, Found, Path, ValueKind, children, is_tensor, value_kind
from ...program.position import Position, function_name
from ...state.calls import Call, Target, is_trainable_leaf
from ...state.memory import Memory, memory_of
from ...state.names import find, mentions
from ...state.run import Run
from .marks import Marks, Share, holder_of

MAX_CALLERS = 4


def _passed(found: Found, memory: Memory, look_inside: bool) -> Found | None:
    """The tensor or array on `memory` that an argument is, or that it holds as a dict or list."""
    shape = value_kind(found.value)
    if shape is ValueKind.TENSOR:
        return found if memory_of(found.value) is memory else None
    if shape is ValueKind.LIBRARY_OBJECT:
        return found if memory.holds_array(found.value) else None
    is_container = shape in (ValueKind.SEQUENCE, ValueKind.DICT) and look_inside and not found.rest
    for link, child in children(found.value, shape) if is_container else ():
        if is_tensor(child) and memory_of(child) is memory:
            return Found(child, found.path.then(link), (), (*found.owners, found.value))
    return None


def _is_output(callee: Frame | None, value: object) -> bool:
    if callee is None or callee.locals.variables().get("out", MISSING) is not value:
        return False
    code = callee.code.code
    return "out" in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]


class Arguments:
    def __init__(self, run: Run, marks: Marks) -> None:
        self._run = run
        self._marks = marks
        run.events.after_write.add(self._after_write)

    def _after_write(self, call: Call, target: Target) -> None:
        thread, memory = self._run.thread, target.memory
        if (call.from_user and len(thread.stack) == 1) or memory is None or call.op.sets:
            return
        if call.position.site.in_library and not (call.in_inplace_module or target.node):
            return  # its own state and buffers
        if thread.function_depth or thread.backwards or is_trainable_leaf(target.tensor):
            return
        frames = [
            frame for frame in thread.stack[-2 * MAX_CALLERS :] if not frame.code.is_comprehension
        ]
        frames = frames[-MAX_CALLERS:]
        for frame, callee in zip(frames, [*frames[1:], None], strict=True):
            if frame.statement.arguments and (name := _callee_name(frame, callee, call)):
                self._mark_arguments(frame, callee, name, call, target, memory)
            if frame.code.code.co_name == "__getitem__" and call.op.reads_target:
                self._mark_stored_items(frame, call, target, memory)

    def _mark_arguments(
        self,
        frame: Frame,
        callee: Frame | None,
        name: str,
        call: Call,
        target: Target,
        memory: Memory,
    ) -> None:
        statement = frame.statement
        # A trailing underscore is PyTorch's way to say "in place". A call that is made only for
        # its effect, and fills its argument or steps round autograd, says the same.
        is_deliberate = not (call.op.reads_target and torch.is_grad_enabled()) or bool(
            target.alias and target.alias.is_detached
        )
        if name.endswith("_") or (statement.discards_result and is_deliberate):
            return
        for path in statement.arguments:
            is_leaving = statement.returns and path.root in frame.code.local_names
            if not path.links and (is_leaving or path in statement.stores):
                continue  # `x = f(x)`: the old name will be gone
            namespace, argument = find(frame, path)
            # A procedure that is handed a container is usually meant to update it.
            found = _passed(argument, memory, look_inside=not statement.discards_result)
            if found is None or found.path.links[-1:] == (GRAD,) or _is_output(callee, found.value):
                continue
            if not (is_tensor(found.value) and is_trainable_leaf(found.value)):
                holder = holder_of(namespace, found)
                share = self._marks.by_holder.get(holder)
                at = _calling_position(frame)
                array = None if is_tensor(found.value) else id(found.value)
                self._marks.put(
                    share or Share(Kind.ARGUMENT_WRITE, holder, found.path, at, name, array),
                    call,
                    target,
                )

    def _mark_stored_items(self, frame: Frame, call: Call, target: Target, memory: Memory) -> None:
        """A data set that updates the item it hands out changes its own storage, each epoch."""
        code = frame.code.code
        root = Path(code.co_varnames[0] if code.co_argcount else "", ())
        namespace, owner = find(frame, root)
        if not issubclass(type(owner.value), torch.utils.data.Dataset):
            return
        named = {
            path.links[0]
            for path in mentions(frame.statement)
            if path.root == root.root and path.links
        }
        for link, child in children(owner.value, ValueKind.USER_OBJECT):
            found = _passed(Found(child, root.then(link), (), (owner.value,)), memory, True)
            if found is not None and link not in named:
                holder = holder_of(namespace, found)
                made = target.alias.lineage()[0] if target.alias else None
                at, op = (made.position, made.op) if made else (call.position, None)
                share = self._marks.by_holder.get(holder)
                self._marks.put(
                    share or Share(Kind.ALIAS_WRITE, holder, found.path, at, op), call, target
                )


def _calling_position(frame: Frame) -> Position:
    """Of the user's own line, and not of the module that it has entered."""
    position = frame.position()
    position.site = frame.path.sites.get(frame.site.lineno, frame.site)
    return position


def _callee_name(frame: Frame, callee: Frame | None, call: Call) -> str | None:
    outer = len(frame.path.modules)
    if callee is not None:
        modules = callee.path.modules
        return (
            modules[outer].path
            if len(modules) > outer
            else function_name(callee.code.code) or "exec"
        )
    modules = call.position.site.modules
    return (
        modules[outer].path
        if len(modules) > outer and not frame.statement.discards_result
        else None
    )
