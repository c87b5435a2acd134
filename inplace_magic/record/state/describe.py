"""Turns live writes and saves into the plain data that evidence is made of."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from ...compat.frames import running_frames
from ...compat.modes import in_transform
from ...compat.nodes import in_backward
from ...compat.tensors import base_of
from ...facts import Holders, Saved, Write
from ...model import GraphNode, TensorState
from ..program.position import Position, Site
from ..program.user_code import PACKAGE_DIR
from .calls import SPELLINGS, Call, Target, is_trainable_leaf
from .holders import HolderSurveys
from .memory import Memory, PastWrite, memory_of
from .names import Named, Names, best_name
from .saves import LoggedWrite, Save
from .snapshots import state_of

_WRAPPERS = ("wrapper", "inner", "decorate_context", "handle_torch_function")


class Describe:
    def __init__(self, names: Names, surveys: HolderSurveys, max_values: int) -> None:
        self._surveys = surveys
        self._names = names
        self._max_values = max_values
        # The timeline sets this, since a node from an earlier cell has another id in this one.
        self.node_id: Callable[[GraphNode | None], int | None] = lambda shown: None

    def write(self, call: Call, target: Target, search: bool = True) -> Write:
        """The facts of a write that is done, or refused. With `search`, also who holds its memory."""
        if target.evidence is not None:
            return target.evidence
        tensor, names = target.tensor, self._names
        memory = memory_of(tensor) if call.op.sets else target.memory  # `.data =` has moved it
        chain: tuple = ()
        holders = Holders()
        if memory is not None:
            if search:
                holders = self._surveys.of_write(call.position, memory, target.surplus)
            else:
                holders = self._surveys.glance(call.position, memory)
            target.names = names.candidates(memory, search)
            target.name = names.written_name(memory, tensor, target.names)
            if alias := memory.alias_of(tensor):
                chain = tuple(link.evidence() for link in alias.lineage())
        after = state_of(tensor, self._max_values)
        sharing = tensor, *(named.tensor for named in target.names or ())
        leaves = [base_of(other) for other in sharing if is_trainable_leaf(other)]
        has_history = any(base_of(other).grad_fn is not None for other in sharing)
        write = Write(
            call.position.place(),
            call.spelling,
            target.name,
            chain,
            target.before or replace(after, version=target.version, values=None),
            after,
            self.helper(call),
            bool(leaves),
            self.node_id(target.shown),
            torch.is_grad_enabled(),
            call.op.compiled,
            holders,
            promotes=call.promotes(tensor),
            skips_history=has_history
            and (call.op.sets == "data" or any(link.op == "data" for link in chain)),
            has_grad=any(leaf.grad is not None for leaf in leaves),
            in_backward=in_backward(),
            in_transform=in_transform(),
        )
        if search:
            target.evidence = write
        return write

    def hit(self, call: Call, target: Target, save: Save) -> LoggedWrite:
        """A write that spoils `save`, which gets its name now, while it is sure to have one."""
        write = self.write(call, target)
        self.name_save(save, target.names or ())
        return write, target.shown

    def name_save(self, save: Save, names: Sequence[Named]) -> None:
        if save.name is None:
            statement = save.position and save.position.site.statement
            save.name = best_name(names, (save.object_id, save.base_id), statement)
        self._holders_of(save)

    def _holders_of(self, save: Save) -> Holders:
        """The first call decides, since the saving line's variables may be gone later."""
        position = save.position
        return self._surveys.glance(position, save.memory, save.slot) if position else Holders()

    def past_write(self, past: PastWrite, memory: Memory, tensor: Tensor | None = None) -> Write:
        position, op, *versions = past
        before, after = (TensorState(None, 0, v, None, False, None, None, "", "") for v in versions)
        name = best_name(self._names.candidates(memory, search=True), (id(tensor),))
        is_parameter = op == "step" or memory.got_gradient
        spelling = SPELLINGS.get(op, op)
        write = Write(position.place(), spelling, name, (), before, after)
        return replace(
            write, is_parameter=is_parameter, holders=self._surveys.glance(position, memory)
        )

    def with_holders(self, past: PastWrite, memory: Memory, tensor: Tensor) -> Write:
        """`past_write`, with who held its memory."""
        holders = self._surveys.of_past_write(past[0], memory)
        return replace(self.past_write(past, memory, tensor), holders=holders)

    def mentioned(self, position: Position, tensor: Tensor) -> Holders:
        """What the statement at `position` mentions, beside this tensor."""
        memory = memory_of(tensor)
        return self._surveys.glance(position, memory) if memory else Holders()

    def writes(self, logged: tuple[LoggedWrite, ...]) -> tuple[Write, ...]:
        return tuple(replace(write, node=self.node_id(shown)) for write, shown in logged)

    def saved(self, save: Save) -> Saved:
        name = save.name
        if name is None:
            names = self._names.candidates(save.memory, search=True)
            name = best_name(names, (save.object_id, save.base_id)) or save.memory.label
        return Saved(
            save.position and save.position.place(),
            save.op,
            save.slot,
            save.is_result,
            name,
            save.version,
            save.shape,
            self.node_id(save.shown),
            self._holders_of(save),
            any(write[0] is save.position for write in save.memory.recent),
            _modules_entered(save.position.site) if save.position else 0,
        )

    def helper(self, call: Call) -> str | None:
        """The library function that the user's innermost line is calling."""
        if call.from_user or call.in_optimizer:
            return None if call.from_user else "step"
        name = None
        for frame in running_frames(sys._getframe(1), below=self._names.stack[-1].native):
            code = frame.f_code
            is_plumbing = code.co_name.startswith(("_", "<")) or code.co_name in _WRAPPERS
            if not (is_plumbing or code.co_filename.startswith(PACKAGE_DIR)):
                name = code.co_name
        return name


def _modules_entered(site: Site) -> int:
    return len(site.modules) - (len(site.caller[0].modules) if site.caller else 0)
