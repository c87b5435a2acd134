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

from torch import Tensor
from torch.nn import Parameter

from ...compat.modes import in_transform, unobserved
from ...facts import Write
from ...model import Region
from ...record.program.frames import Frame
from ...record.program.paths import Found
from ...record.program.statements import Statement
from ...record.state.calls import Call, Target
from ...record.state.checksums import Checksum, are_equal, checksum
from ...record.state.elements import Elements
from ...record.state.interests import KEPT, STATE, only_if
from ...record.state.memory import HolderKey, Memory, region_of
from ...record.state.names import written_through
from ...record.state.ops import SHAPE_ONLY_WRITES
from ...record.state.run import Run
from ...record.state.slots import Slot
from ...record.state.snapshots import may_wait_for_device
from ..common.share import Proof, Share
from ..common.shares import Shares
from ..rule import Rule
from .members import Member, made_at, member_behind, spreads_one_value
from .shared_state import SharedState, sharing_lines


@dataclass(slots=True)
class _LastWrite:
    owner: Member
    region: Region  # of the owner's whole tensor
    is_update: bool
    written: Region | None  # None where a mask or an index tensor picks the elements
    op: str
    clock: int
    checksum: Checksum | None = None


_RESETS = frozenset(("zero_", "fill_"))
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
        site, offset = call.position.site, call.position.offset
        part = site.writing_part(offset)
        if _continues(call, part, target, _LAST_WRITE.get(memory)):
            return
        if (named := written_through(frame, memory, part)) is None:
            if not part.updates:  # `+=` may yet make the attribute
                site.plain_writes.add(offset)
            return
        tensor = named[1].value
        if type(tensor) is Parameter:
            memory.is_weight = True
        elif (owner := member_behind(frame, *named, memory)) is not None:
            site.plain_writes.discard(offset)
            self._note(call, part, target, memory, owner, tensor)
            return
        if _may_be_borrowed(frame, named[1], memory, target):
            site.plain_writes.discard(offset)
        else:
            site.plain_writes.add(offset)

    def _note(
        self,
        call: Call,
        part: Statement,
        target: Target,
        memory: Memory,
        owner: Member,
        whole: Tensor,
    ) -> None:
        is_update = call.reads(target) or bool(part.updates)
        is_picked = call.op.is_selective and not call.has_plain_index
        written = None if is_picked else call.written_region(target.tensor)
        last = _LAST_WRITE.get(memory)
        is_whole = whole is target.tensor and not call.op.is_selective
        region = written if written and is_whole else region_of(whole)
        now = _LastWrite(owner, region, is_update, written, call.op.name, call.position.clock)
        _LAST_WRITE.set(memory, now)
        is_other = last is not None and last.owner.holder != owner.holder
        if not is_update and written and (is_other or memory.keepers) and may_wait_for_device():
            with unobserved():
                values = memory.tensor_at(written, whole.dtype)
                now.checksum = None if values is None or whole.is_meta else checksum(values)
        share = self._shares.by_holder.get(owner.holder)
        if share is not None and share.proof is Proof.STATE:
            self._shares.note_own_write(share, call, target)
        if last is not None and is_other and _spoils(now, last, spreads_one_value(made_at(memory))):
            self._watch(last.owner, owner, call, target, memory)

    def _watch(
        self, owner: Member, writer: Member, call: Call, target: Target, memory: Memory
    ) -> None:
        share = self._shares.by_holder.get(owner.holder)
        if share is None or share.proof is not Proof.STATE:
            names = self.run.names_by_slot(memory)
            if owner.holder not in names or writer.holder not in names:
                return  # one has let go of it, or is of no concern beyond its own call
            lines = sharing_lines(memory, (owner.holder, writer.holder))
            describe = partial(_evidence, names[owner.holder], names[writer.holder], lines)
            share = Share(owner.holder, owner.path, call.position, None, Proof.STATE, describe)
            both = names[owner.holder], names[writer.holder]
            for holder, name in names.items():
                if name not in both and _is_giver(holder, name, both, memory):
                    self._shares.watch_giver(holder, memory, region_of(target.tensor))
        self._shares.put(share, call, target)


def _continues(call: Call, part: Statement, target: Target, last: _LastWrite | None) -> bool:
    """Whether it only goes on with a whole update, as `add_` in `v.mul_(a).add_(b)`."""
    if last is None or last.clock != call.position.clock or not part.methods:
        return False
    is_whole_update = last.is_update and last.written == last.region
    is_chained = part.methods[0].links[-1][1] == last.op != call.op.name
    return is_whole_update and is_chained and call.reads(target)


def _is_giver(holder: HolderKey, name: str, owners: tuple[str, str], memory: Memory) -> bool:
    """Whether a third name had the tensor first: a variable, or an attribute of what has both owners."""
    if (made := made_at(memory)) is not None:
        bound = [(path.words[-1], not path.links) for path in made.site.statement.keepers]
        was_first = (holder[1], name.isidentifier()) in bound and not spreads_one_value(made)
    else:
        keeper = memory.keepers.get(holder) if memory.keepers else None
        was_first = keeper is not None and keeper.position is None
    parent = name.rpartition(".")[0]
    is_above = all(other.rpartition(".")[0].startswith(f"{parent}.") for other in owners)
    return was_first and (name.isidentifier() or is_above)


def _evidence(name: str, other: str, lines: tuple, write: Write) -> SharedState:
    return SharedState(write, name, lines[-1][0] if lines else None, None, other, lines)


def _spoils(now: _LastWrite, last: _LastWrite, began_alike: bool) -> bool:
    """Whether one owner's write is like the other's, and has changed what that one left.

    `began_alike` is set if one statement gave both their first value.
    """
    if now.region != last.region:
        return False  # a view and its base
    if now.is_update != last.is_update and (not began_alike or _RESETS & {now.op, last.op}):
        return False  # one fills or resets what the other updates
    if _sort_of(now.owner) != _sort_of(last.owner):
        return False  # as with a list that is only there to loop over some attributes
    if now.written is None or last.written is None:
        return now.is_update and now.written == last.written
    if not Elements(now.written).reach(last.written):
        return False
    if now.is_update or last.is_update:
        return True
    if now.checksum is None or last.checksum is None or now.written != last.written:
        return not (now.op == last.op and now.op in _RESETS)
    return not are_equal(now.checksum, last.checksum)


def _sort_of(owner: Member) -> object:
    """What is alike for two attributes, two items of lists, two of dicts, or two variables."""
    return [(access, type(key)) for access, key in owner.path.links[-1:]]


def _may_be_borrowed(frame: Frame, found: Found, memory: Memory, target: Target) -> bool:
    """Whether later runs of this line may write an attribute or an item, with no keeper to say so."""
    if found.owners or spreads_one_value(made_at(memory)):
        return True
    given_by = frame.binder_of(found.path.root)
    return isinstance(given_by, ast.For) or (given_by is not None and target.node is None)
