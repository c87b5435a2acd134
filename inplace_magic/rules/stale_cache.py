"""`stale-cache`: a weight is written while a block keeps a copy of it, which is then used.

    with torch.autocast("cpu"):      # or parametrize.cached()
        for batch in batches:
            model(batch).sum().backward()
            optimizer.step()

Left alone: a write before the block's first use of the weight, or after its last.
"""

from __future__ import annotations

import ast
import dataclasses
import inspect
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.utils import parametrize

from ..compat.modes import cached_parametrizations, in_autocast_block, is_intercepted, unobserved
from ..compat.nodes import CAST_NODE, sequence_nr
from ..compat.tensors import base_of
from ..facts import GraphPoint, Write
from ..findings.evidence import Evidence
from ..findings.wording import Card, Wording, op_name, quoted
from ..model import Flag, GraphNode, Kind, Place
from ..record.program.frames import Frame
from ..record.program.paths import resolve
from ..record.program.position import Position
from ..record.state.calls import Call, Target, is_trainable_leaf
from ..record.state.interests import WHILE_CACHING, only_if
from ..record.state.memory import Memory, PastWrite, memory_of
from ..record.state.names import find
from ..record.state.run import Run
from ..record.state.saves import LiveNode, ancestors, live_node
from ..source.document import Document, Documents
from ..source.edit import Check, Edit, on_purpose
from .rule import Rule


@dataclass(eq=False)
class StaleCache(Evidence):
    kind = Kind.STALE_CACHE

    is_autocast: bool  # else `parametrize.cached()`
    use: GraphPoint
    block: Place | None

    def card(self, wording: Wording, alike: Sequence[Self]) -> Card:
        write, use, name = self.write, self.use, quoted(self.write.name, "a weight")
        wording.about(self.block, write.place, use.place)
        cache = "autocast" if self.is_autocast else "`parametrize.cached()`"
        kept = "casts each weight once" if self.is_autocast else "computes each weight once"
        user = wording.line(use.place) if use.place else "a later op"
        writing = wording.line(write.place) if write.place else "the write"
        flag = Flag(self.write.name or "", "cache is stale")
        return Card(
            headline=(
                f"{wording.writer(write)} changed {name}, but {user} still used the old values, which "
                f"{cache} had cached."
            ),
            marks=(
                wording.mark("cached", self.block, "the copies last until this block ends")
                + wording.mark(
                    "written", write.place, "the copy stays as it was", node=write.node, flag=flag
                )
                + wording.mark(
                    "read", use.place, f"{op_name(use.op)} gets the old copy", node=use.node
                )
            ),
            why=(
                f"Within its outermost block, {cache} {kept}, and does not notice a write. The block "
                f"should hold only the forward pass, and end before {writing}."
            ),
            in_words="End the block before the write.",
        )

    def edits(self, code: Documents) -> Iterator[Edit]:
        write = self.write.place
        if self.is_autocast:
            found = [*code.at(self.block, _cache_off), *code.at(write, _cache_cleared)]
        else:
            found = [*code.at(self.block, _block_ended, write)]
        return on_purpose(found, Check.FIRST_LOSS, "")


# Autocast lowers these. They draw no random number and write nothing, so they can be run again.
_REPEATABLE = frozenset(
    "linear matmul __rmatmul__ mm bmm mv addmm baddbmm addbmm prelu conv1d conv2d conv3d "
    "conv_transpose1d conv_transpose2d conv_transpose3d".split()
)


@dataclasses.dataclass(slots=True)
class _WeightWrite:
    """A write to a weight, made while a block may hold a copy of it."""

    memory: Memory
    past: PastWrite
    shown: GraphNode | None
    number: int  # of the first node made after it
    block: Position | None


class _Cached(NamedTuple):
    cast: dict[Memory, _WeightWrite]  # weights that autocast may have a copy of
    computed: dict[Memory, tuple[tuple[int, str], _WeightWrite]]  # by the cached tensor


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
    """Whether the op gives another result on fresh casts.

    With gradients off, no graph shows which cast it used, so it is run again.
    """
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


class StaleCacheRule(Rule):
    """Notes a write inside a caching block, and then looks at each op that reads that weight."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._cast, self._computed = run.cross_cell.state_of(self, _Cached({}, {}))
        self._blocks: dict[bool, Position] = {}  # the outermost, by whether it is autocast's
        if self._cast or self._computed:
            run.events.after_call.add(self._after_call)

    def site_found(self, frame: Frame) -> None:
        if frame.statement.is_with:
            for path in frame.statement.callees:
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
        """The user's line that opened the running block. None if a decorator or a library did."""
        block = self._blocks.get(is_autocast)
        if block:
            for frame in self.run.thread.stack:
                if frame.code.code is block.site.code:
                    if block.site.lineno < frame.site.lineno <= block.site.statement.block_end:
                        return block
        return None

    @only_if(WHILE_CACHING)
    def after_write(self, call: Call, target: Target) -> None:
        if target.node is not None:
            return
        tensor, memory = target.tensor, memory_of(target.tensor)
        is_weight = is_trainable_leaf(tensor) or (target.alias and target.alias.is_detached)
        if memory is None or not is_weight or target.is_echo:
            return
        past = call.position, call.op.name, None, None
        written = _WeightWrite(memory, past, target.shown, sequence_nr(), self._block(True))
        if in_autocast_block():
            self._cast.setdefault(memory, written)
        for key, cached in cached_parametrizations().items():
            copy = memory_of(cached)
            if copy and copy is not memory and self._is_made_from(memory, key, cached):
                block = self._block(False)
                self._computed.setdefault(copy, (key, dataclasses.replace(written, block=block)))
        self.run.events.after_call.add(self._after_call)

    def _is_made_from(self, memory: Memory, key: tuple[int, str], cached: Tensor) -> bool:
        base = base_of(cached)
        if base.grad_fn is not None and (live := live_node(base.grad_fn)):
            return any(node.memory is memory for node in ancestors([live]))
        for namespace, path, _ in self.run.names.candidates(memory, search=True):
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
            self.run.events.after_call.discard(self._after_call)
            return
        if call.targets or call.op.may_alias or self.run.thread.backwards:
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

    def _judge_cast(self, call: Call, written: _WeightWrite) -> None:
        cast = _cast_of(written.memory, call)
        if cast.sequence_nr < written.number if cast else _differs_without_cache(call):
            self._report(call, written, is_autocast=True)
        elif cast is None and call.op.name not in _REPEATABLE:
            return
        del self._cast[written.memory]

    def _report(self, call: Call, written: _WeightWrite, is_autocast: bool) -> None:
        describe = self.run.describe

        def evidence() -> StaleCache:
            write: Write = describe.past_write(written.past, written.memory)
            write = dataclasses.replace(write, node=describe.node_id(written.shown))
            node = describe.node_id(call.node.shown if call.node else None)
            use = GraphPoint(call.op.name, call.position.place(), node)
            block = written.block and written.block.place()
            return StaleCache(write, is_autocast, use, block)

        key = "cache", written.past[0].site.location, is_autocast
        if key not in self.run.evidence:
            self.run.report(key, evidence)


def _opening(doc: Document, place: Place, word: str) -> tuple[ast.With, ast.Call] | None:
    """The `with` statement at `place`, and its call whose name ends in `word`."""
    block = doc.statement(place)
    if isinstance(block, ast.With):
        for item in block.items:
            call = item.context_expr
            if isinstance(call, ast.Call) and ast.unparse(call.func).endswith(word):
                return block, call
    return None


def _cache_off(doc: Document, place: Place) -> Iterator[Edit]:
    if opening := _opening(doc, place, "autocast"):
        call = opening[1]
        kept = [*call.args, *(k for k in call.keywords if k.arg != "cache_enabled")]
        code = f"{doc.code(call.func)}({', '.join((*map(doc.code, kept), 'cache_enabled=False'))})"
        yield doc.edit("Cast the weights anew each time", doc.replace(call, code))


def _cache_cleared(doc: Document, place: Place) -> Iterator[Edit]:
    if isinstance(statement := doc.statement(place), ast.Expr | ast.Assign | ast.AugAssign):
        line = f"{doc.torch_name()}.clear_autocast_cache()"
        yield doc.edit("Drop the old casts after the write", doc.insert_after(statement, line))


def _block_ended(doc: Document, place: Place, write: Place | None) -> Iterator[Edit]:
    if (opening := _opening(doc, place, "cached")) is None or write is None:
        return
    block, call = opening
    if len(block.items) > 1:
        others = ", ".join(doc.code(i) for i in block.items if i.context_expr is not call)
        span = doc.range(block.items[0].context_expr)[0], doc.range(block.items[-1])[1]
        yield doc.edit("Do without the cache", (*span, others))
        return
    lines = [
        p.location.lineno
        for p in (write, *write.callers)
        if p.location.filename == doc.source.filename
    ]
    first = next(
        (s for s in block.body if any(s.lineno <= n <= (s.end_lineno or 0) for n in lines)), None
    )
    spans = [doc.lines_of(node) for node in (block, first, block.body[0]) if node]
    if first is None or not (spans[0] and spans[1] and spans[2]):
        return
    if not all(doc.shifted(moved, "") for moved in block.body[block.body.index(first) :]):
        return  # unindenting would change a string
    body = doc.text[spans[1][0] : spans[0][1]]
    body = re.sub(rf"(?m)^{doc.indent(first)}", doc.indent(block), body)
    if first is block.body[0]:
        yield doc.edit("Do without the cache", (*spans[0], body))
    else:
        text = f"End the block before line {first.lineno}"
        yield doc.edit(text, (spans[1][0], spans[0][1], body))
