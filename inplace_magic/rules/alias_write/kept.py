"""A second name that is taken for a copy, and that follows its source.

best = model.state_dict()
optimizer.step()
model.load_state_dict(best)
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

from ...facts import Write
from ...findings.wording import Card, Wording, op_name
from ...model import Kind, Place, Region
from ...record.program.paths import is_tensor
from ...record.state.calls import Call, Target
from ...record.state.interests import KEPT, only_if
from ...record.state.memory import (
    ANY_KEY,
    HolderKey,
    Keeper,
    Memory,
    PastWrite,
    memory_of,
    region_of,
)
from ...record.state.names import best_name, find, holder_of, mentions, written_through
from ...record.state.run import Run
from ...rewrites.own_copy import Form, parts_copied, statement_storing, values_kept
from ...source.document import Document, Documents
from ...source.edit import Edit
from ...source.expressions import REFERENCES
from ..common.share import Proof, Share
from ..common.shared_write import SharedWrite
from ..common.shares import Shares
from ..rule import Rule

_NOT_SEEN = " Could not tell which line made it one. If another cell did, watch that."


@dataclass(eq=False)
class KeptName(SharedWrite):
    kind = Kind.ALIAS_WRITE

    kept_as: str | None = None  # the second name, if `name` is the one that it was taken from

    def card(self, wording: Wording, alike: Sequence[Self]) -> Card:
        wording.about(self.shared, self.write.place, self.read)
        headline = f"{wording.writer(self.write)} changed `{self.name}`"
        why = f"`{self.name}` is another name for the same memory, so it holds the latest values."
        if self.kept_as:
            why = f"`{self.kept_as}` is no copy of `{self.name}`, but another name for its memory."
        if self.raised:
            headline += f" through another name, and {wording.line(self.raised)} fails on that."
        elif self.shared is None:
            headline += ", which shares its memory."
        elif self.kept_as:
            headline += f", of which {wording.line(self.shared)} made no copy."
        else:
            headline += f", which {wording.line(self.shared)} kept without copying."
        how = f"{op_name(self.sharing_op)} made" if self.sharing_op else "assignment makes"
        is_nested = self.form in (None, Form.DICT, Form.LIST, Form.NESTED)
        return Card(
            headline,
            wording.mark("kept", self.shared, f"{how} no copy") + self.later_marks(wording),
            why if self.shared else why + _NOT_SEEN,
            f"Make `{self.kept_as or self.name}` a copy, with "
            f"{'`copy.deepcopy(...)`' if is_nested else '`.clone()`'}.",
        )

    def edits(self, code: Documents) -> Iterator[Edit]:
        return self.keeping_values(code.at(self.shared, self._copied))

    def _copied(self, doc: Document, place: Place) -> Iterator[Edit]:
        name, source = (self.kept_as, self.name) if self.kept_as else (self.name, self.write.name)
        changes = []
        for value in values_kept(statement_storing(doc, place, name), name):
            form = Form.NESTED if self.sharing_op == "load_state_dict" else self.form
            if self.kept_as and not isinstance(value, REFERENCES):
                form = None  # that of its source says nothing of what is around it
            changes += parts_copied(doc, value, form, self.sharing_op, source)
        yield doc.edit("Keep a real copy", *changes)


class _StaleSnapshot(NamedTuple):
    holder: HolderKey
    keeper: Keeper
    first_write: tuple[PastWrite, Memory]
    regions: dict[Memory, set[Region]]


class _InUse(NamedTuple):
    holders: set[HolderKey]
    objects: set[int]  # the ids of their tensors
    borrowed: set[HolderKey]  # the attributes and items that those variables were taken from


class KeptNameRule(Rule):
    """At each write, puts the other names that keep its memory under watch."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._shares = run.shared(Shares)
        self._unread: list[_StaleSnapshot] = run.cross_cell.state_of(self, [])
        for holder, keeper, first_write, regions in self._unread:
            memory = first_write[1]
            if memory.storage() is not None and (memory.keepers or {}).get(holder) is keeper:
                share = self._share_of(holder, keeper, memory)
                share.first_write, share.regions, share.is_carried = first_write, regions, True
                share.objects = _kept_objects(holder, regions)
                self._shares.watch(share)

    def run_ends(self, error: BaseException | None) -> None:
        """Leave for the next cell the snapshots that have changed, and that nothing has read."""
        self._unread.clear()
        for holder, share in self._shares.by_holder.items():
            if (
                share.proof is Proof.KEPT
                and share.objects
                and share.first_write
                and not share.reads
            ):
                keeper = (share.first_write[1].keepers or {}).get(holder)
                if keeper is not None and keeper.scope is None:
                    self._unread.append(
                        _StaleSnapshot(holder, keeper, share.first_write, share.regions)
                    )

    @only_if(KEPT)
    def after_write(self, call: Call, target: Target) -> None:
        memory = target.memory
        if memory is None or not memory.keepers or call.op.sets or self.run.thread.function_depth:
            return
        in_use, changes_nothing = None, _is_onto_itself(call, memory)
        for holder, keeper in list(memory.keepers.items()):
            if keeper.is_gone:
                del memory.keepers[holder]
                continue
            if keeper.is_tie:
                continue
            share = self._watched(holder, keeper)
            is_idle = share is not None and (share.is_live or share.proof is Proof.GIVER)
            if share is not None and is_idle and memory in share.regions:
                continue
            in_use = in_use or self._in_use(call, memory)
            if not _is_written_through(holder, keeper, target, in_use):
                if changes_nothing:
                    continue
                share = share or self._share_of(holder, keeper, memory)
                share.is_collected |= keeper.is_collected
                if keeper.object_id:
                    share.objects.add(keeper.object_id)
                self._shares.put(share, call, target)
            elif share is not None and keeper.object_id and not share.is_carried:
                self._shares.note_own_write(share, call, target)

    def _watched(self, holder: HolderKey, keeper: Keeper) -> Share | None:
        share = self._shares.by_holder.get(holder)
        if share is None or share.proof in (Proof.PASSED, Proof.STATE, Proof.GIVER):
            return share
        # What was appended to a container earlier is in there still.
        return share if holder[1] is ANY_KEY or share.position is keeper.position else None

    def _in_use(self, call: Call, memory: Memory) -> _InUse:
        """The name that a write goes through, or else all on its line, and those of its callers."""
        *callers, frame = self.run.thread.stack
        part = call.position.site.writing_part(call.position.offset)
        written = written_through(frame, memory, part) if call.from_user else None
        names = [written] if written else []
        for each in callers if written else (*callers, frame):
            found = (find(each, path) for path in mentions(each.statement))
            names += [(holder_of(*pair), pair[1]) for pair in found]
        in_use = _InUse(set(), set(), set())
        for holder, name in names:
            in_use.holders.add(holder)
            if is_tensor(name.value) and memory_of(name.value) is memory:
                in_use.objects.add(id(name.value))
                in_use.holders.update((id(owner), ANY_KEY) for owner in name.owners[-1:])
                keeper = memory.keepers.get(holder) if memory.keepers else None
                if keeper is not None and keeper.source is not None and not name.owners:
                    in_use.borrowed.add(keeper.source[0])
        return in_use

    def _share_of(self, holder: HolderKey, keeper: Keeper, memory: Memory) -> Share:
        kept_as = None
        if keeper.is_source:
            others = (other for other in (memory.keepers or {}).values() if not other.is_source)
            kept_as = next((str(o.path) for o in others if o.position is keeper.position), None)
        proof = Proof.KEPT if keeper.is_snapshot else Proof.NONE
        describe = partial(self._evidence, holder, keeper, memory, kept_as)
        return Share(holder, keeper.path, keeper.position, keeper.op, proof, describe, True)

    def _evidence(
        self, holder: HolderKey, keeper: Keeper, memory: Memory, kept_as: str | None, write: Write
    ) -> KeptName:
        name = str(keeper.path)
        if holder == (keeper.object_id, "data"):  # its line knew it only by a loop's variable
            self.run.names.scan_open_frames(again=True)
            name = best_name(self.run.names.on(memory), (keeper.object_id,)) or name
        shared = keeper.position and keeper.position.place()
        return KeptName(write, name, shared, keeper.op, kept_as)


def _is_onto_itself(call: Call, memory: Memory) -> bool:
    """Whether it copies a tensor onto the very same elements."""
    if call.op.name != "copy_" or len(call.inputs) != 2 or memory_of(call.inputs[1]) is not memory:
        return False
    return region_of(call.inputs[0]) == region_of(call.inputs[1])


def _kept_objects(holder: HolderKey, memories: Iterable[Memory]) -> set[int]:
    keepers = ((memory.keepers or {}).get(holder) for memory in memories)
    return {keeper.object_id for keeper in keepers if keeper is not None}


def _is_written_through(holder: HolderKey, keeper: Keeper, target: Target, in_use: _InUse) -> bool:
    """Whether a write goes through the kept name itself, or through a view of it."""
    if holder in in_use.holders or keeper.object_id in (id(target.tensor), *in_use.objects):
        return True
    if holder in in_use.borrowed and not keeper.is_source:
        return True
    lineage = target.alias.lineage() if target.alias else []
    if keeper.alias is None and not keeper.is_source:
        return bool(keeper.op and lineage and target.tensor._base is not None)
    return keeper.alias in lineage
