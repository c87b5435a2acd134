"""Names whose tensor was written under another name, and the reads that make that a finding.

NOTE [Two owners]
Sharing memory is no fault. A finding takes three things: a write through one owner, a read through
another, and a sign that they were meant to be separate.

Only names can tell the owners apart, since `moved = shifted(original)` leaves both on one object.
So a write puts each other holder under watch, until it is bound anew. The signs are these:

- It was kept or passed in a way that can be taken for a copy. That is taken back if the run goes on
  to use it as a live reference: one line reads it anew after further writes, or blends it into
  another tensor, as a moving average does.
- One statement or op treats the two as two: it compares them, mixes them, or loads one into the other.
- One line has collected it several times.
- Both owners write it, each as its own state. That does not count if the variable that gave it to
  them goes on to use it, since the program then knows it as one tensor. So that verdict waits for
  the end of the run.
"""

from __future__ import annotations

import ast
import copy
from collections import Counter
from typing import Any

from torch import Tensor

from ...facts import Write
from ...model import Kind, Place, Region
from ...record.program.frames import Frame
from ...record.program.paths import (
    CONTAINERS,
    MISSING,
    Access,
    Found,
    Path,
    ValueKind,
    children,
    is_array,
    is_container,
    is_tensor,
    value_kind,
)
from ...record.program.position import Position, Site
from ...record.program.walk import items_by_any_key, walk
from ...record.state.calls import Call, Target, is_trainable_leaf
from ...record.state.elements import Elements
from ...record.state.memory import ANY_KEY, HolderKey, Memory, memory_of, region_of
from ...record.state.names import find, holder_of
from ...record.state.run import Run
from ...rewrites.own_copy import Form
from .readings import Seen, UseOfShare, is_only_looked_at, names_it_twice
from .share import Proof, Share
from .shared_write import SharedWrite

MAX_WATCHED = 256
MAX_REGIONS = 64
MAX_DESCRIBED = 3  # writes at one site. Later ones are described only if they make a finding
MAX_NESTING = 5  # of the containers that a read is taken to look into
MAX_REMEMBERED = 64  # memories that were read


class Shares:
    """The names that are under watch in one run."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self.by_holder: dict[HolderKey, Share] = {}
        self.last_read: dict[Memory, Share] = {}
        self._words: set[object] = set()  # a statement with none of these reads no watched name
        self._described: Counter[Site] = Counter()
        self._notes: dict[object, set[Memory]] = {}  # by key
        self._settled: set[Memory] = set()
        self._held: dict[Share, SharedWrite] = {}  # warnings that a giver may yet disprove
        self._superseded: set[object] = set()  # the keys of the notes on settled memories
        self._readings: dict[Share, UseOfShare] = {}
        run.events.state_loaded.add(self._on_state_loaded)
        run.events.run_ends.add(self._report_held)

    def put(self, share: Share, call: Call, target: Target) -> None:
        """Watch a name whose tensor this write has changed."""
        memory = target.memory
        if memory is None or memory in self._settled or share.key in self._superseded:
            return
        if share.key in self._run.evidence and not share.is_on_trial:
            if share.proof is Proof.STATE:
                self._settle(memory)
            return
        self._stop_reading(share)
        if share.first_write is None:
            share.first_write = memory.recent[-1], memory
            self._described[call.position.site] += 1
            if self._described[call.position.site] <= MAX_DESCRIBED:
                share.write = self._run.describe.write(call, target, search=False)
        share.rewrites += memory in share.regions
        share.refilled.clear()
        regions = share.regions.setdefault(memory, set())
        if len(regions) < MAX_REGIONS:
            regions.add(call.written_region(target.tensor))
        self.watch(share)

    def watch(self, share: Share) -> None:
        if self.by_holder.get(share.holder) is not share:
            is_full = len(self.by_holder) >= MAX_WATCHED and share.holder not in self.by_holder
            self.forget(next(iter(self.by_holder)) if is_full else share.holder)
            self.by_holder[share.holder] = share
            self._words.update(share.path.words)
            self._run.events.statement_begins.add(self._on_statement)

    def watch_giver(self, holder: HolderKey, memory: Memory, region: Region) -> None:
        share = Share(holder, Path(holder[1], ()), None, None, Proof.GIVER, None)
        share.regions[memory] = {region}
        self.watch(share)

    def forget(self, holder: HolderKey) -> None:
        if (share := self.by_holder.pop(holder, None)) is not None:
            self._stop_reading(share)

    def note_own_write(self, share: Share, call: Call, target: Target) -> None:
        """Take a write through the watched name itself for a read, whatever spelt it."""
        if share not in self._readings and not share.is_live and target.memory in share.regions:
            objects = {id(target.tensor), *share.objects}
            self._start_reading(share, objects, call.position).on_read(call)

    def evidence_of(self, share: Share) -> SharedWrite:
        assert share.first_write is not None and share.describe is not None
        evidence = share.describe(share.write or self._run.describe.past_write(*share.first_write))
        evidence.read, evidence.form = _place_of(share.read_at), evidence.form or share.form
        return evidence

    def callers_loss(self, write: Write) -> SharedWrite | None:
        """The evidence that this very call's write has changed what its caller went on to read."""
        for evidence in self._run.evidence.values():
            if isinstance(evidence, SharedWrite) and evidence.kind is Kind.ARGUMENT_WRITE:
                if _calls_of(evidence.write) == _calls_of(write):
                    return evidence
        return None

    def _on_statement(self, frame: Frame) -> None:
        statement = frame.statement
        if not self.by_holder:
            self._words.clear()
            self._run.events.statement_begins.discard(self._on_statement)
        if self._words.isdisjoint(statement.words):
            return
        frame.at_end.append(self._forget_stored)
        if statement.is_loop and frame.turns[statement.loop_depth - 1] > 1:
            if len(statement.nodes) == 1 and isinstance(statement.nodes[0], ast.For):
                return  # its header is evaluated only once
        for path in (*statement.loads, *statement.updates):
            namespace, found = find(frame, path)
            if found.value is MISSING or is_only_looked_at(found):
                continue
            holders = [(namespace.token, path.root)]
            for owner, link in zip(found.owners, found.path.links, strict=True):
                holders += [(id(owner), link[1]), (id(owner), ANY_KEY)]
            if is_container(found.value):
                holders += [holder for holder in self.by_holder if holder[0] == id(found.value)]
            for holder in holders:
                if (share := self.by_holder.get(holder)) is not None:
                    self._on_read(share, found, frame)

    def _forget_stored(self, frame: Frame) -> None:
        statement = frame.statement
        for path in statement.stores if self.by_holder else ():
            namespace, found = find(frame, path)
            if not found.rest and path not in statement.updates:
                holder = holder_of(namespace, found)
                if (share := self.by_holder.get(holder)) is not None:
                    share.drop_keepers()
                    self.forget(holder)

    def _on_read(self, share: Share, found: Found, frame: Frame) -> None:
        if share.proof is Proof.PASSED:
            is_calling = any(f.clock == share.passed_at for f in self._run.thread.stack)
            if is_calling or is_container(found.value):
                return
        earlier = share.reads.get(frame.site.location)
        if earlier is not None and (share.is_live or earlier == share.rewrites):
            return
        if not (hits := _written_parts(share, found)):
            return
        share.reads[frame.site.location] = share.rewrites
        if share.proof is not Proof.GIVER:
            self._remember(share, found, frame)
        if earlier is not None and share.may_be_live and not share.is_collected:
            self._take_as_live(share)
        elif share.proof is Proof.PASSED:
            self._report(share, is_sure=not share.may_be_live)
        elif share.proof in (Proof.STATE, Proof.GIVER):
            self._start_reading(share, set(map(id, hits)), frame.position())
        else:
            self._on_kept_read(share, hits, hits[0] is found.value, frame)

    def _on_kept_read(self, share: Share, hits: list[Any], is_named: bool, frame: Frame) -> None:
        """`is_named` is false for a container, whose items may or may not be read in turn."""
        objects = set(map(id, hits))
        if share.is_collected or (share.proof is Proof.KEPT and len(objects) < len(hits)):
            self._report(share)
        elif not is_tensor(hits[0]):  # an array, whose reads make no op
            self._on_seen(share, Seen.READ)
        elif is_named and names_it_twice(frame, hits[0]):
            self._report(share)
        else:
            is_display = not (is_named or share.objects or share.op or share.holder[1] is ANY_KEY)
            share.is_reference |= is_display or is_trainable_leaf(hits[0])
            if is_named:
                self._on_seen(share, Seen.READ)
            self._start_reading(share, objects, frame.position())

    def _remember(self, share: Share, found: Found, frame: Frame) -> None:
        share.read_at = frame.position()
        kept = find(frame, share.path)[1].value
        if share.holder[1] is ANY_KEY and is_container(kept):
            kept = next((item for _, item in children(kept, value_kind(kept))), None)
        share.form = form_of(found.value if kept is MISSING and not share.op else kept)
        if len(self.last_read) > MAX_REMEMBERED:
            self.last_read.clear()
        self.last_read.update(dict.fromkeys(share.regions, share))

    def _start_reading(self, share: Share, objects: set[int], position: Position) -> UseOfShare:
        self._stop_reading(share)
        share.read_at = position
        reading = self._readings[share] = UseOfShare(self._run, share, objects, self._on_seen)
        for memory in share.regions:
            self._run.trails.follow(memory, reading)
        return reading

    def _stop_reading(self, share: Share) -> None:
        if (reading := self._readings.pop(share, None)) is not None:
            self._run.trails.unfollow(reading)

    def _on_seen(self, share: Share, seen: Seen) -> None:
        if seen is Seen.NO_MORE:
            self._stop_reading(share)
        elif share.proof is Proof.GIVER:
            self.forget(share.holder)
            for memory in share.regions:
                self._settle(memory)
                self._held = {s: e for s, e in self._held.items() if memory not in s.regions}
        elif seen is Seen.REPLACED:
            self.forget(share.holder)
        elif seen is Seen.AS_TWO or share.proof is Proof.STATE:
            self._report(share)
        elif seen is Seen.BLENDED:
            self._take_as_live(share)
        elif share.proof is Proof.KEPT and not (share.is_reference or share.is_live):
            self._report(share, is_sure=False)

    def _on_state_loaded(self, owner: Any, state: Any) -> None:
        """An optimizer that is set back to tensors that have been updated has not been set back."""
        if value_kind(owner) is ValueKind.OPTIMIZER:
            clock = self._run.frame.position().clock
            for share, reading in list(self._readings.items()):
                if reading.read_at == clock:
                    self._report(share)

    def _report(self, share: Share, is_sure: bool = True) -> None:
        is_wanted = self._settled.isdisjoint(share.regions) and share.key not in self._superseded
        if is_sure and share.is_on_trial:
            self._run.withdraw(share.key)  # the read that proves it says more
        if is_wanted and share.proof is Proof.STATE:
            self._warn(share)
        elif is_wanted and (is_sure or share.key not in self._run.evidence):
            self._run.report(share.key, lambda: self.evidence_of(share))
            share.is_on_trial = not is_sure
            self._notes[share.key] = set(share.regions)
        if is_sure:
            self.forget(share.holder)

    def _warn(self, share: Share) -> None:
        givers = (other for other in self.by_holder.values() if other.proof is Proof.GIVER)
        if any(memory in giver.regions for giver in givers for memory in share.regions):
            self._held[share] = self.evidence_of(share)
        else:
            self._run.report(share.key, lambda: self.evidence_of(share))
        for memory in share.regions:
            self._settle(memory)

    def _report_held(self, error: BaseException | None) -> None:
        for share, evidence in self._held.items():
            self._run.add(share.key, copy.copy(evidence))  # the end may be only on paper

    def _settle(self, memory: Memory) -> None:
        """Say no more of a memory: it has a warning, or it has turned out to be shared on purpose."""
        self._settled.add(memory)
        for key in [key for key, memories in self._notes.items() if memory in memories]:
            del self._notes[key]
            self._superseded.add(key)
            self._run.withdraw(key)

    def _take_as_live(self, share: Share) -> None:
        if share.is_on_trial:
            self._run.withdraw(share.key)
        share.is_live, share.is_on_trial = True, False
        self._stop_reading(share)


def _calls_of(write: Write) -> list[object]:
    return [(place.location, place.span, place.owner) for place in write.frames]


def _place_of(read: Position | None) -> Place | None:
    """The place of a whole statement."""
    return read and Position(read.site, 0, read.iterations, read.clock).place()


def _written_parts(share: Share, found: Found) -> list[Any]:
    """The tensors and arrays in what an expression reads that the write has reached."""
    hits = []
    is_by_op = share.proof in (Proof.STATE, Proof.GIVER)  # which will show what it reads
    written = {m: regions for m, regions in share.regions.items() if not _is_put_back(share, m)}
    for _, value, kind in walk(found.value, parts=items_by_any_key, max_depth=MAX_NESTING):
        if kind is ValueKind.TENSOR:
            regions = written.get(memory_of(value), ())  # type: ignore[arg-type]
            if share.is_carried and id(value) not in share.objects:
                continue
            if (regions and is_by_op) or any(_reads(value, found, region) for region in regions):
                hits.append(value)
        elif id(value) == share.array or any(m.holds_array(value) for m in written):
            hits.append(value)
    return hits


def _is_put_back(share: Share, memory: Memory) -> bool:
    """Whether it was out of its container when it was written, as a buffer from a pool is."""
    keeper = memory.keepers.get(share.holder) if memory.keepers else None
    if share.holder[1] is not ANY_KEY or keeper is None or keeper.position is None:
        return False
    return not keeper.is_collected and keeper.position.clock > memory.recent[-1][0].clock


def _reads(tensor: Tensor, found: Found, written: Region) -> bool:
    """Whether the expression reads an element that was written. False if we cannot tell."""
    region = region_of(tensor)
    is_indexed = tensor is found.value and found.rest and found.rest[0][0] is not Access.ATTRIBUTE
    if region == written or not is_indexed:
        return Elements(written).reach(region)
    index = found.rest[0][1]
    try:
        return index is not None and Elements(written).count_in(region, index) > 0
    except (IndexError, TypeError):
        return False


def form_of(value: Any) -> Form | None:
    kind = value_kind(value)
    if kind in CONTAINERS:
        if {value_kind(item) for _, item in children(value, kind)} != {ValueKind.TENSOR}:
            return None
        return Form.DICT if kind is ValueKind.DICT else Form.LIST
    if kind is ValueKind.TENSOR:
        return Form.TENSOR
    return Form.ARRAY if is_array(value) else None
