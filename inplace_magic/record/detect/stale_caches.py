"""A weight is written while autocast or `parametrize.cached()` keeps a copy, which is then used."""

from __future__ import annotations

import dataclasses
import inspect
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils import parametrize

from ...compat.modes import cached_parametrizations, in_autocast_block, is_intercepted, unobserved
from ...compat.nodes import CAST_NODE, sequence_nr
from ...compat.tensors import base_of
from ...facts import GraphPoint, StaleCache, Write
from ...model import GraphNode
from ..program.frames import Frame
from ..program.paths import resolve
from ..program.position import Position
from ..state.calls import Call, Target, is_trainable_leaf
from ..state.memory import Memory, PastWrite, memory_of
from ..state.names import find
from ..state.run import Run
from ..state.saves import LiveNode, ancestors, live_node

# Autocast lowers these. They draw no random number and write nothing, so they can be run again.
_REPEATABLE = frozenset(
    "linear matmul __rmatmul__ mm bmm mv addmm baddbmm addbmm prelu conv1d conv2d conv3d "
    "conv_transpose1d conv_transpose2d conv_transpose3d".split()
)


@dataclasses.dataclass(slots=True)
class _Written:
    memory: Memory
    past: PastWrite
    shown: GraphNode | None
    number: int  # of the first node made after it
    block: Position | None


class _Kept(NamedTuple):
    cast: dict[Memory, _Written]  # weights that autocast may have a copy of
    computed: dict[Memory, tuple[tuple[int, str], _Written]]  # by the cached tensor


def _cast_of(memory: Memory, call: Call) -> LiveNode | None:
    """The node of the cast through which the call read that weight."""
    pending = [call.node] if call.node else []
    for live in pending:
        source = live.parents[0] if live.name == CAST_NODE else None
        if source is not None and source.memory is memory:
            return live
        if live.position is call.position:
            pending += [parent for parent in live.parents if parent and parent not in pending]
    return None


def _differs_without_cache(call: Call) -> bool:
    """With no graph to show which cast was used, the op is run again on fresh ones."""
    if call.op.name not in _REPEATABLE or torch.is_grad_enabled() or is_intercepted():
        return False
    was_enabled = torch.is_autocast_cache_enabled()
    torch.set_autocast_cache_enabled(False)
    try:
        fresh = call.func(*call.args, **call.kwargs)
    finally:
        torch.set_autocast_cache_enabled(was_enabled)
    with unobserved():
        return not (fresh.is_meta or torch.equal(fresh.nan_to_num(), call.result.nan_to_num()))


class StaleCaches:
    def __init__(self, run: Run) -> None:
        self._run = run
        kept: _Kept = run.cross_cell.by_detector.setdefault(type(self), _Kept({}, {}))
        self._cast, self._computed = kept
        self._blocks: dict[bool, Position] = {}  # the outermost, by whether it is autocast's
        if self._cast or self._computed:
            run.events.after_call.add(self._after_call)
        run.events.site_found.add(self._on_site_found)
        run.events.after_write.add(self._after_write)

    def _on_site_found(self, frame: Frame) -> None:
        for path in frame.statement.callees if frame.statement.is_with else ():
            callee = find(frame, path)[1].value
            if inspect.isclass(callee) and issubclass(callee, torch.autocast):
                frame.site.listeners.append(self._open_autocast)
            elif callee is parametrize.cached:
                frame.site.listeners.append(self._open_cached)

    def _open_autocast(self, frame: Frame) -> None:
        if not in_autocast_block():
            self._blocks[True] = frame.position()

    def _open_cached(self, frame: Frame) -> None:
        if not cached_parametrizations():
            self._blocks[False] = frame.position()

    def _block(self, is_autocast: bool) -> Position | None:
        """None if a decorator or a library opened it."""
        block = self._blocks.get(is_autocast)
        for frame in self._run.thread.stack if block else ():
            if block and frame.code.code is block.site.code:
                if block.site.lineno < frame.site.lineno <= block.site.statement.block_end:
                    return block
        return None

    def _after_write(self, call: Call, target: Target) -> None:
        if target.node is not None or not (cached_parametrizations() or in_autocast_block()):
            return
        tensor, memory = target.tensor, memory_of(target.tensor)
        is_weight = is_trainable_leaf(tensor) or (target.alias and target.alias.is_detached)
        if memory is None or not is_weight or target.is_echo:
            return
        past = call.position, call.op.name, None, None
        written = _Written(memory, past, target.shown, sequence_nr(), self._block(True))
        if in_autocast_block():
            self._cast.setdefault(memory, written)
        for key, cached in cached_parametrizations().items():
            copy = memory_of(cached)
            if copy and copy is not memory and self._is_made_from(memory, key, cached):
                block = self._block(False)
                self._computed.setdefault(copy, (key, dataclasses.replace(written, block=block)))
        self._run.events.after_call.add(self._after_call)

    def _is_made_from(self, memory: Memory, key: tuple[int, str], cached: Tensor) -> bool:
        base = base_of(cached)
        if base.grad_fn is not None and (live := live_node(base.grad_fn)):
            return any(node.memory is memory for node in ancestors([live]))
        for namespace, path, _ in self._run.names.candidates(memory, search=True):
            owners = resolve(namespace.variables().get(path.root), path).owners
            if key[0] in map(id, owners) and key[1] in path.words:
                return True
        return False

    def _after_call(self, call: Call) -> None:
        if not in_autocast_block():
            self._cast.clear()
        if not cached_parametrizations():
            self._computed.clear()
        if not (self._cast or self._computed):
            self._run.events.after_call.discard(self._after_call)
            return
        if call.targets or call.op.may_alias or self._run.thread.backwards:
            return
        for tensor in call.inputs:
            memory = memory_of(tensor)
            if memory in self._cast and tensor.requires_grad and tensor._base is None:
                self._judge_cast(call, self._cast[memory])
            elif memory in self._computed:
                key, written = self._computed[memory]
                cached = cached_parametrizations().get(key)
                if cached is not None and memory_of(cached) is memory:
                    self._report(call, written, is_autocast=False)

    def _judge_cast(self, call: Call, written: _Written) -> None:
        cast = _cast_of(written.memory, call)
        if cast.sequence_nr < written.number if cast else _differs_without_cache(call):
            self._report(call, written, is_autocast=True)
        elif cast is None and call.op.name not in _REPEATABLE:
            return
        del self._cast[written.memory]

    def _report(self, call: Call, written: _Written, is_autocast: bool) -> None:
        describe = self._run.describe

        def evidence() -> StaleCache:
            write: Write = describe.past_write(written.past, written.memory)
            write = dataclasses.replace(write, node=describe.node_id(written.shown))
            node = describe.node_id(call.node.shown if call.node else None)
            use = GraphPoint(call.op.name, call.position.place(), node)
            block = written.block and written.block.place()
            return StaleCache(write, write.name, is_autocast, use, block)

        key = "cache", written.past[0].site.location, is_autocast
        if key not in self._run.evidence:
            self._run.report(key, evidence)
