"""Finds the hooks that change a gradient, by looking just before and just after each.

For the length of a pass, a table of hooks gets one of ours on either side of each of the user's.
Ours return None and hold only a copy. A node with no hook of the user's gets none.
"""

from __future__ import annotations

import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.hooks import RemovableHandle

from ..compat import hooks
from ..compat.hooks import HookTable
from ..compat.modes import unobserved
from ..compat.tensors import innermost, is_ordinary
from ..model import Gradient, HookChange, Location
from ..record.capture.captured import function_of, is_users
from ..record.program.user_code import location_in
from ..record.state import snapshots
from ..record.state.calls import Backward, Call
from ..record.state.run import Run
from ..record.state.saves import LiveNode, live_node
from ..record.state.slots import Slot
from .gradients import Reading, finished, read


class _TensorHooks(NamedTuple):
    """The hooks on one output of a node. Only the tensor leads to them, and it may be gone."""

    table: weakref.ref[Any]
    registered: dict[int, Location]  # by the id of each hook's handle


_TENSOR_HOOKS: Slot[dict[int, _TensorHooks]] = Slot()  # by `output_nr`
_next_key = count(-1, -1).__next__  # the keys of torch's handles are never negative


def note_tensor_hooks(run: Run) -> None:
    """Have each node remember the hooks that a kept step puts on its outputs."""

    def before(call: Call) -> None:
        if run.frame.is_kept:
            run.events.after_call.add(after)

    def after(call: Call) -> None:
        run.events.after_call.discard(after)
        if call.op.sets != "hooks" or type(handle := call.result) is not RemovableHandle:
            return
        tensor = call.args[0]
        if tensor.grad_fn is None or (live := live_node(tensor.grad_fn)) is None:
            return
        by_output = _TENSOR_HOOKS.get(live) or {}
        known = by_output.setdefault(tensor.output_nr, _TensorHooks(handle.hooks_dict_ref, {}))
        known.registered[handle.id] = call.position.site.location
        _TENSOR_HOOKS.set(live, by_output)

    run.events.hook_added.add(before)


class _Look(NamedTuple):
    """A gradient between two hooks."""

    reading: Reading | None
    copy: Tensor | None


class PendingChange(NamedTuple):
    """What one hook did to one gradient. On a device, it is not yet known whether it changed it."""

    change: HookChange
    before: Reading | None
    after: Reading | None
    differs: tuple[complex, ...] | None  # one flag, or None if only the readings can tell

    def finished(self) -> HookChange | None:
        before, after = map(finished, (self.before, self.after))
        flags = snapshots.fetched(self.differs)
        if not (flags[0] if flags else _reads_differently(before, after)):
            return None
        return replace(self.change, before=before)


def _reads_differently(before: Gradient | None, after: Gradient | None) -> bool:
    return repr(before) != repr(after)  # so that NaN equals NaN


class _Spy(NamedTuple):
    """One of our hooks in a table. Like torch's handles, it has `remove`."""

    table: HookTable
    key: int

    def remove(self) -> None:
        self.table.pop(self.key, None)


class _Post(NamedTuple):
    """The gradients that one table's hooks see."""

    live: LiveNode
    stage: str
    first_slot: int = 0
    registered: dict[int, Location] | None = None


class HookSpies:
    def __init__(self, run: Run, backward: Backward, in_hook: Callable[..., None]) -> None:
        self._run = run
        self._backward = backward
        self._in_hook = in_hook
        self._changes: dict[LiveNode, list[PendingChange]] = defaultdict(list)
        self._looks: list[_Look] = []  # as the last hook left them

    def changes_at(self, live: LiveNode) -> list[PendingChange]:
        """The list that the changes around a node are added to."""
        return self._changes[live]

    def watch(self, live: LiveNode, before: RemovableHandle, after: RemovableHandle) -> None:
        """Watch the hooks around a node. The handles are of our own hooks on it, just added."""
        for stage, handle in (("in", before), ("out", after)):
            if len(table := handle.hooks_dict_ref() or {}) > 1:
                self._spy_on(table, _Post(live, stage), handle.id)
        if live.leaf is not None:
            self._spy_on(hooks.gradient_hooks(live.leaf), _Post(live, "in"))
            self._spy_on(hooks.accumulation_hooks(live.leaf), _Post(live, ".grad"))
        elif by_output := _TENSOR_HOOKS.get(live):
            for output, known in by_output.items():
                self._spy_on(known.table(), _Post(live, "in", output, known.registered))

    def _spy_on(self, table: HookTable | None, post: _Post, ours: int | None = None) -> None:
        if not table:
            return
        present = hooks.in_running_order(table)
        theirs = [key for key, _ in present if key >= 0 and key != ours]

        def spy(hook: HookChange | None, is_last: bool) -> tuple[int, Any]:
            self._backward.handles.append(handle := _Spy(table, _next_key()))
            return handle.key, partial(self._in_hook, self._look, post, hook, is_last)

        mixed = []
        for key, hook in present:
            if theirs[:1] == [key]:
                mixed.append(spy(None, False))
            mixed.append((key, hook))
            if key in theirs:
                mixed.append(spy(self._describe(post, key, hook), key == theirs[-1]))
        hooks.refill(table, mixed)

    def _describe(self, post: _Post, key: int, hook: Any) -> HookChange:
        """A hook's name and line: where it is written, or else where it was registered."""
        behind, locations = hooks.hooks_behind(hook), []
        functions = [function for each in behind if (function := function_of(each))]
        for function in filter(is_users, functions):
            source = self._run.user_code.source(function.__code__.co_filename)
            locations.append(location_in(source, function.__code__.co_firstlineno))
        if not locations and post.registered and key in post.registered:
            locations.append(post.registered[key])
        name = functions[0].__name__ if len(functions) == len(behind) == 1 else ""
        is_telling = name.isidentifier() and name != "__call__"
        return HookChange(post.stage, 0, None, name if is_telling else None, tuple(locations))

    def _look(
        self, post: _Post, hook: HookChange | None, is_last: bool, seen: Any, *_: Any
    ) -> None:
        """Compare the gradients with what they were before `hook`, which has just run."""
        given = (seen.grad,) if post.stage == ".grad" else seen
        gradients: Sequence[Tensor | None] = given if type(given) is tuple else (given,)
        most, earlier = self._run.limits.max_values, self._looks if hook else []
        with unobserved():
            readings = [None if each is None else read(each, most) for each in gradients]
            for slot, (old, gradient) in enumerate(zip(earlier, gradients, strict=False)):
                assert hook is not None
                change = replace(hook, slot=post.first_slot + slot)
                differs = _differs(old.copy, gradient)
                pending = PendingChange(change, old.reading, readings[slot], differs)
                self._changes[post.live].append(pending)
            self._looks = [] if is_last else [*map(_Look, readings, map(_copy, gradients))]


def _comparable(gradient: Tensor | None) -> Tensor | None:
    tensor = None if gradient is None else innermost(gradient)
    if tensor is None or tensor.is_nested or tensor.layout is not torch.strided:
        return None
    is_readable = is_ordinary(type(tensor)) and snapshots.can_be_cloned(tensor)
    return tensor if is_readable else None


def _copy(gradient: Tensor | None) -> Tensor | None:
    tensor = _comparable(gradient)
    try:
        return tensor.detach().clone() if tensor is not None and tensor.data_ptr() else None
    except RuntimeError:  # no memory to spare, or none of its own
        return None


def _differs(old: Tensor | None, gradient: Tensor | None) -> tuple[complex, ...] | None:
    """Whether any element has changed, as values that may still be on a device."""
    new = _comparable(gradient)
    try:
        if old is None or new is None or old.shape != new.shape or not new.data_ptr():
            return None
        return snapshots.values_of(((old != new) & ~(old.isnan() & new.isnan())).any())
    except RuntimeError:
        return None
