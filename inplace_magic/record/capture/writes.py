"""Follows one write from before to after."""

from __future__ import annotations

from collections.abc import Iterable
from sys import getrefcount

from torch import Tensor, is_grad_enabled

from ...compat.modes import is_caching_weights
from ...compat.tensors import handle_of, is_wrapped, sparse_parts, users_of, version_of
from ...facts import Bypass
from ..state.calls import Call, Target
from ..state.interests import (
    COLLECTIVE,
    EVERY_WRITE,
    FIRST,
    FROM_HISTORY,
    IN_CALL,
    INDICES,
    KEPT,
    PART,
    PROTECTED,
    RECORDED,
    SAVED,
    STATE,
    WHILE_CACHING,
)
from ..state.memory import RECENT_WRITES, may_overlap_itself, memory_of, region_of
from ..state.run import Run
from ..state.saves import add_save, live_saves, may_be_saved, saves_overlapping
from ..state.snapshots import state_of
from .nodes import Nodes


class Writes:
    def __init__(self, run: Run, nodes: Nodes) -> None:
        self._run = run
        self._nodes = nodes
        self._surpluses = run.every_run.surpluses
        self._before_write = run.events.before_write
        self._after_write = run.events.after_write

    def begin(self, call: Call, tensors: list[Tensor]) -> None:
        if call.op.sets and _changes_nothing(call):
            return  # the second half of `t.data -= x`
        call.targets = targets = []
        for tensor in tensors:
            targets.append(self._target(call, tensor))
        if call.op.bypass or targets[0].alias or not is_grad_enabled():
            self._nodes.read_histories(call.inputs)  # no new node will lead to them
        for target in targets:
            if (memory := target.memory) is not None:
                mask = EVERY_WRITE | SAVED if memory.saves is not None else EVERY_WRITE
                if memory.keepers:
                    mask |= KEPT
                if memory.protections:
                    mask |= PROTECTED
                if call.position.site.caller and not target.tensor.is_floating_point():
                    mask |= INDICES if call.from_user else 0
                for handler in self._before_write[mask]:
                    handler(call, target)

    def _target(self, call: Call, tensor: Tensor) -> Target:
        base = tensor._base
        if tensor.requires_grad and (base is not None or not tensor.is_leaf):
            self._nodes.read_history(tensor)
        if base is not None and not call.needed_grad:
            call.needed_grad = tuple([source.requires_grad for source in call.inputs])
        memory = memory_of(tensor)
        if memory is None:
            return self._saved_values(call, tensor) or Target(tensor, None, version_of(tensor))
        target = Target(tensor, memory, version_of(tensor, memory.is_wrapped))
        position = call.position
        site = position.site
        if call.from_user or (site.in_library and site.modules[-1].inplace):  # it can be edited
            of_base = 0 if base is None else getrefcount(base)
            counts = getrefcount(tensor), of_base, users_of(handle_of(memory.storage()))
            known = self._surpluses.get((site, position.offset, counts))
            target.surplus = known or self._run.every_run.look(call, tensor, memory, counts)
        if memory.aliases:
            target.alias = memory.alias_of(tensor)
        if memory.saves is not None and may_be_saved(memory):
            target.before = state_of(tensor, self._run.limits.max_values)
            if call.op.bypass is Bypass.REBINDING:
                target.saves = live_saves(memory)
            else:
                target.saves = saves_overlapping(memory, call.written_region(tensor))
        elif not call.from_user and memory.origin and memory.origin[1].clock == position.clock:
            is_users = memory.origin[0] == "__getitem__" or call.in_inplace_module
            target.is_scratch = not (is_users or self._run.names.knows(memory))
        return target

    def _saved_values(self, call: Call, sparse: Tensor) -> Target | None:
        """The target for a sparse tensor whose values are saved.

        A write to a sparse tensor counts as one to its values, where those are saved.
        """
        parts = sparse_parts(sparse)
        if not (parts and (memory := memory_of(parts[0])) and may_be_saved(memory)):
            return None
        if call.op.sets or (is_grad_enabled() and any(t.requires_grad for t in call.inputs)):
            remedy = "Compute it out of place, or after the backward."
            self._run.blind_spot("a write to a saved sparse tensor", call.position, remedy)
            return None
        return self._target(call, parts[0])

    def add_moved(self, call: Call, versions: Iterable[tuple[Tensor, int | None]]) -> None:
        """Add a target for each tensor whose version is no longer the one beside it."""
        for tensor, version in versions:
            if version is not None and version != version_of(tensor):
                self.add_late(call, tensor, version)

    def add_late(self, call: Call, tensor: Tensor, version: int) -> None:
        """Add a target for a write that only a moved version counter has given away."""
        target = Target(tensor, memory := memory_of(tensor), version)
        if memory is not None:
            target.alias = memory.alias_of(tensor)
            target.saves = saves_overlapping(memory, region_of(tensor))
        call.targets = [*call.targets, target]

    def finish(self, call: Call) -> None:
        """Log each write of a call that has returned, and tell the rules that it concerns."""
        op, position = call.op, call.position
        of_call = EVERY_WRITE | COLLECTIVE if op.is_collective else EVERY_WRITE
        if op.sets:
            of_call |= FIRST
        is_in_call = not call.from_user or len(self._run.thread.stack) > 1
        if is_in_call and (not position.site.in_library or call.in_inplace_module):
            of_call |= IN_CALL
        from_history = None
        for target in call.targets:
            tensor, memory, node = target.tensor, target.memory, target.node
            if target.is_scratch and node is None:
                continue
            # Backward adds to `.grad` with no op, so only some of those writes could be counted.
            name = op.name
            if name == "backward" or (name == "__setitem__" and _writes_itself_back(call, target)):
                target.is_echo = True
            else:
                self._run.recording.writes += 1
            if memory is None:
                continue
            write = position, name, target.version, version_of(tensor, memory.is_wrapped)
            recent = memory.recent
            memory.recent = (*recent[1 - RECENT_WRITES :], write)
            if op.sets:
                _move_saves(target)
            mask = of_call if len(recent) > 1 else of_call | FIRST
            if memory.saves is not None or target.saves:
                mask |= SAVED
            if memory.keepers:
                mask |= KEPT
            if memory.protections:
                mask |= PROTECTED
            if call.from_user and not memory.is_weight:
                mask |= 0 if position.offset in position.site.plain_writes else STATE
            if (alias := target.alias) is not None and alias.whole is not None:
                mask |= PART
            elif op.is_selective and (alias is not None or 0 in tensor.stride()):
                mask |= PART if may_overlap_itself(tensor, alias) else 0
            if node is not None:
                mask |= RECORDED | IN_CALL if is_in_call else RECORDED
            if node is None or target.alias is not None:
                if from_history is None:
                    from_history = FROM_HISTORY if _takes_from_history(call) else 0
                mask |= from_history
                may_be_weight = target.alias or tensor.requires_grad or tensor._base is not None
                if may_be_weight and is_caching_weights():
                    mask |= WHILE_CACHING
            for handler in self._after_write[mask]:
                handler(call, target)


def _takes_from_history(call: Call) -> bool:
    """Whether an input requires grad, other than the one tensor that is written."""
    only = call.targets[0].tensor if len(call.targets) == 1 else None
    for source in call.inputs:  # noqa: SIM110  (a generator would double the cost)
        if source is not only and source.requires_grad:
            return True
    return False


def _move_saves(target: Target) -> None:
    """Point the saves of a tensor at its new memory.

    After `t.data = new`, a node that saved `t` itself will read `new`.
    """
    tensor, memory = target.tensor, memory_of(target.tensor)
    if memory is not None:
        for save in target.saves:
            assert memory is not None
            if save.object_id == id(tensor) and not save.is_result:
                save.point_at(tensor, memory)
                if save.old is not None:
                    save.old.stretch = None
            elif save.base_id == id(tensor):
                add_save(memory, save)  # it keeps the old values, but still shares the counter


def _writes_itself_back(call: Call, target: Target) -> bool:
    """The second half of `x[i] += 1`, which bumps the version again and changes no value."""
    value = call.args[-1]
    if not isinstance(value, Tensor) or not target.memory or memory_of(value) is not target.memory:
        return False
    return region_of(value) == call.written_region(target.tensor)


def _changes_nothing(call: Call) -> bool:
    old, new = call.args
    memory = memory_of(old)
    if (
        memory is None
        or not isinstance(new, Tensor)
        or memory_of(new) is not memory
        or is_wrapped(old)
    ):
        return False
    return (old.data_ptr(), old.shape, old.stride()) == (new.data_ptr(), new.shape, new.stride())
