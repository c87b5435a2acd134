"""Two attributes or items that are one tensor, and that are each written as state of its own.

totals = [torch.zeros(3)] * 2
totals[0] += a
totals[1] += b
print(totals[0])
"""

from __future__ import annotations

import ast
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import NamedTuple

from torch import Tensor
from torch.nn import Parameter

from ...compat.modes import in_transform, unobserved
from ...facts import Write
from ...model import Region
from ...record.program.frames import Frame
from ...record.program.paths import (
    CONTAINERS,
    Access,
    Found,
    Path,
    children,
    is_tensor,
    value_kind,
)
from ...record.program.statements import path_of
from ...record.state.calls import Call, Target
from ...record.state.checksums import Checksum, are_equal, checksum
from ...record.state.elements import Elements
from ...record.state.interests import KEPT, STATE, only_if
from ...record.state.memory import HolderKey, Memory, memory_of, region_of
from ...record.state.names import find, holder_of, written_through
from ...record.state.ops import SHAPE_ONLY_WRITES
from ...record.state.run import Run
from ...record.state.slots import Slot
from ...record.state.snapshots import may_wait_for_device
from ...source.expressions import parameters
from ...source.liveness import binder_of
from ..common.share import Proof, Share
from ..common.shares import Shares
from ..rule import Rule
from .shared_state import SharedState, sharing_lines, spreads_one_value

MAX_CALLERS = 4  # through which an argument is traced back


class _Member(NamedTuple):
    """The attribute or item that a write goes through, whatever variable has borrowed it."""

    holder: HolderKey
    path: Path


@dataclass(slots=True)
class _LastWrite:
    owner: _Member
    region: Region  # of the owner's whole tensor
    is_update: bool
    written: Region | None  # None where a mask or an index tensor picks the elements
    op: str
    checksum: Checksum | None = None


_LAST_WRITE: Slot[_LastWrite] = Slot()


class SharedStateRule(Rule):
    """Notes the owner of each write to state, and watches the one before if that was another."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._shares = run.shared(Shares)

    @only_if(STATE | KEPT)
    def after_write(self, call: Call, target: Target) -> None:
        memory, frame = target.memory, self.run.frame
        if memory is None or memory.is_weight or not call.from_user or target.is_echo:
            return
        if call.op.sets or call.op.name in SHAPE_ONLY_WRITES or in_transform():
            return
        site, named = call.position.site, written_through(frame, call.op.name, memory)
        if named is None:
            site.may_write_state = bool(site.statement.updates)  # `+=` may yet make the attribute
            return
        site.may_write_state = _may_be_borrowed(frame, named[1], memory, target)
        tensor = named[1].value
        if type(tensor) is Parameter:
            memory.is_weight = True
        elif (owner := _owner_of(frame, *named, memory)) is not None:
            self._note(call, target, memory, owner, tensor)

    def _note(
        self, call: Call, target: Target, memory: Memory, owner: _Member, whole: Tensor
    ) -> None:
        is_update = call.reads(target) or bool(call.position.site.statement.updates)
        is_picked = call.op.is_selective and not call.has_plain_index
        written = None if is_picked else call.written_region(target.tensor)
        last = _LAST_WRITE.get(memory)
        now = _LastWrite(owner, region_of(whole), is_update, written, call.op.name)
        _LAST_WRITE.set(memory, now)
        is_other = last is not None and last.owner.holder != owner.holder
        if not is_update and written and (is_other or memory.keepers) and may_wait_for_device():
            with unobserved():
                values = memory.tensor_at(written, whole.dtype)
                now.checksum = None if values is None or whole.is_meta else checksum(values)
        share = self._shares.by_holder.get(owner.holder)
        if share is not None and share.proof is Proof.STATE:
            self._shares.note_own_write(share, call, target)
        if last is not None and is_other and _spoils(now, last):
            self._watch(last.owner, owner, call, target, memory)

    def _watch(
        self, owner: _Member, writer: _Member, call: Call, target: Target, memory: Memory
    ) -> None:
        share = self._shares.by_holder.get(owner.holder)
        if share is None or share.proof is not Proof.STATE:
            names = self.run.names_by_slot(memory)
            if owner.holder not in names or writer.holder not in names:
                return  # one has let go of it, or is of no concern beyond its own call
            lines = sharing_lines(memory, (owner.holder, writer.holder))
            describe = partial(_evidence, names[owner.holder], names[writer.holder], lines)
            share = Share(owner.holder, owner.path, call.position, None, Proof.STATE, describe)
        self._shares.put(share, call, target)


def _evidence(name: str, other: str, lines: tuple, write: Write) -> SharedState:
    return SharedState(write, name, lines[-1][0] if lines else None, None, other, lines)


def _spoils(now: _LastWrite, last: _LastWrite) -> bool:
    """Whether one owner's write is like the other's, and has changed what that one left."""
    if now.region != last.region or now.is_update != last.is_update:
        return False  # a view and its base, or one that resets what the other updates
    if _sort_of(now.owner) != _sort_of(last.owner):
        return False  # as with a list that is only there to loop over some attributes
    if now.written is None or last.written is None:
        return now.is_update and now.written == last.written
    if not Elements(now.written).reach(last.written):
        return False
    if now.is_update:
        return True
    if now.checksum is None or last.checksum is None or now.written != last.written:
        return not (now.op == last.op and now.op in ("zero_", "fill_"))
    return not are_equal(now.checksum, last.checksum)


def _sort_of(owner: _Member) -> object:
    """What is alike for two attributes, two items of lists, two of dicts, or two variables."""
    return [(access, type(key)) for access, key in owner.path.links[-1:]]


def _binder(frame: Frame, name: str) -> ast.AST | None:
    nodes = frame.statement.nodes
    return binder_of(frame.code.table.doc, nodes[0], name) if nodes else None


def _may_be_borrowed(frame: Frame, found: Found, memory: Memory, target: Target) -> bool:
    """Whether later runs of this line may write an attribute or an item, with no keeper to say so."""
    if found.owners or (memory.origin is not None and spreads_one_value(memory.origin[1])):
        return True
    binder = _binder(frame, found.path.root)
    return isinstance(binder, ast.For) or (binder is not None and target.node is None)


def _owner_of(frame: Frame, holder: HolderKey, found: Found, memory: Memory) -> _Member | None:
    for _ in range(MAX_CALLERS):
        if found.owners:
            is_grad = found.path.links[-1] == (Access.ATTRIBUTE, "grad")
            return None if is_grad else _Member(holder, found.path)
        keeper = memory.keepers.get(holder) if memory.keepers else None
        if keeper is not None and keeper.source is not None:
            return _Member(*keeper.source)
        binder, made = _binder(frame, found.path.root), memory.origin and memory.origin[1]
        if isinstance(binder, ast.For):
            return _item_of_turn(frame, binder, found.path, memory)
        if made and Path(found.path.root, ()) in made.site.statement.keepers:
            return _Member(holder, found.path) if spreads_one_value(made) else None
        if binder is None or frame.parent is None or found.path.root not in parameters(binder):
            return None
        frame = frame.parent
        passed = [find(frame, path) for path in frame.statement.arguments]
        passed = [pair for pair in passed if pair[1].value is found.value and not pair[1].rest]
        if len(passed) != 1:
            return None
        holder, found = holder_of(*passed[0]), passed[0][1]
    return None


def _item_of_turn(frame: Frame, loop: ast.For, name: Path, memory: Memory) -> _Member | None:
    """The item that a loop's variable stands for, if just one of the loop's containers has it."""
    header = frame.code.statement_at(loop.lineno)
    index, members = frame.turns[header.loop_depth - 1] - 1, []
    for path in _iterated(loop, name) or dict.fromkeys(header.loads):
        found = find(frame, path)[1]
        if index >= 0 and (kind := value_kind(found.value)) in CONTAINERS:
            for link, item in islice(children(found.value, kind), index, index + 1):
                if is_tensor(item) and memory_of(item) is memory:
                    members.append(_Member((id(found.value), link[1]), found.path.then(link)))
    return members[0] if len(members) == 1 else None


def _iterated(loop: ast.For, name: Path) -> list[Path]:
    """`variances` for `v` in `for m, v in zip(means, variances)`. Empty for any other loop."""
    match loop:
        case ast.For(ast.Tuple(names), ast.Call(ast.Name("zip"), given)) if len(names) == len(
            given
        ):
            pairs = zip(map(path_of, names), map(path_of, given), strict=True)
            return [path for own, path in pairs if own == name and path is not None]
    return []
