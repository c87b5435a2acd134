"""What `saved-overwritten` and `silent-overwrite` share."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from ...facts import Bypass, OlderGraph, Saved, Write
from ...findings.evidence import Evidence, TrialTerms
from ...findings.meant import Landing, Meant, aiming
from ...findings.wording import Wording
from ...model import Change, ChangeKind, Mark, Place
from ...record.state.calls import Backward
from ...record.state.run import Run
from ...record.state.saves import LiveNode, Save
from ...rewrites.recorded import where_data_is_taken
from ...source.document import Documents
from ...source.edit import Check, Edit, read_as
from .overwrite_edits import edits_for
from .shared_write import SharedWrite
from .shares import Shares

_STEPS = ("round_", "sign_", "sgn_", "floor_", "ceil_", "trunc_", "fix_")


@dataclass(eq=False)
class Overwrite(Evidence):
    """A tensor that an op saved for backward, and the writes to it since."""

    needs_own_edit = True  # one write may spoil the tensors of several ops

    write: Write = field(init=False)  # the first
    saved: Saved
    writes: tuple[Write, ...]  # empty if none was seen
    backward: Place | None
    bypass: Bypass | None = field(default=None, kw_only=True)  # None if PyTorch notices
    # These are set if that backward needed the tensor.
    follows_backward: bool = field(default=False, kw_only=True)  # another ran since the save
    would_add_to_update: bool = field(default=False, kw_only=True)  # to a `.grad` that it used
    older: OlderGraph | None = field(default=None, kw_only=True)  # if the saving node has run
    updates: list[tuple[Place, list[Place]]] = field(default_factory=list, kw_only=True)
    # The write also changed a tensor that was passed in, and that the caller then read.
    for_caller: SharedWrite | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        self.write = self.writes[0] if self.writes else Write(None, None)

    def note_need(self, run: Run, save: Save, backward: Backward) -> None:
        """Fill in how the backward that needed the tensor stands to earlier ones."""
        since = save.position
        self.follows_backward = since is not None and run.round.has_backward_since(since.clock)
        is_fed = any(live.memory is save.memory for live in backward.wanted)
        has_grad = any(write.has_grad for write, _ in (*save.noticed, *save.unnoticed))
        self.would_add_to_update = (
            self.follows_backward and backward.call.accumulates and is_fed and has_grad
        )
        self.older = older_graph(save, backward)
        self.for_caller = run.shared(Shares).callers_loss(self.write)
        if self.would_add_to_update and self.saved.place and self.write_places:
            self.updates = backward.updates
            self.updates.append((self.saved.place, self.write_places))

    @property
    def write_places(self) -> list[Place]:
        return [write.place for write in self.writes if write.place]

    @property
    def runs_an_earlier_round(self) -> bool:
        """Whether the backward goes through the graph of an earlier turn of a loop.

        A second loss of the same turn, as in a GAN, also goes through a graph that has run.
        """
        saved, backward = self.saved.place, self.backward
        if not (self.older and saved and backward):
            return False
        turns = backward.iterations
        return saved.iterations[: len(turns)] != turns or self.older.is_repeated

    @property
    def hides_write(self) -> bool:
        """Whether `.data` kept autograd from recording a write to a computed tensor."""
        write = self.write
        is_unseen = self.bypass in (Bypass.DATA, Bypass.REBINDING) and write.skips_history
        return is_unseen and write.grad_enabled and not (write.in_backward or write.is_parameter)

    @property
    def can_copy_between(self) -> bool:
        """Whether a copy above the writing line is made after the save, and so is not saved too."""
        saved, write = self.saved.place, self.write.place
        return saved is None or write is None or saved.clock < write.clock

    @property
    def is_rounding(self) -> bool:
        """Whether a write is a step function, through which no gradient could get if recorded."""
        return any(write.op in _STEPS for write in self.writes)

    def edits(self, code: Documents) -> Iterator[Edit]:
        if (loss := self.for_caller) is None:
            return edits_for(self, code)
        shared, separate = list(edits_for(self, code)), read_as("separate", loss.edits(code))
        if loss.kept is None:  # it writes the argument itself, so first keep the results
            return iter(shared + separate)
        seen = f"`{loss.name}` is still overwritten before the caller reads it."
        return iter(separate + [replace(edit, leaves=seen) for edit in shared])

    def callers_words(self, wording: Wording) -> tuple[list[Mark], str]:
        """The row and the sentence on what the write does to the caller's tensor, if anything."""
        if (loss := self.for_caller) is None or loss.read is None:
            return [], ""
        marks = []
        if not (self.backward and self.backward.location == loss.read.location):
            marks = wording.mark("read", loss.read, f"`{loss.name}` has the new values here")
        line = wording.line(loss.read)
        return marks, f" The write also changes the caller's `{loss.name}`, which {line} reads."

    def is_same_fault(self, other: Evidence) -> bool:
        if not isinstance(other, Overwrite):
            return False
        return (self.saved.op, self.saved.slot) == (other.saved.op, other.saved.slot)

    def trial_terms(self, edit: Edit) -> TrialTerms:
        check = edit.check
        # In the run as meant, a backward that writes what it saved writes only a copy.
        if check is Check.EVERYTHING and self._is_written_by_backward():
            check = Check.LOSSES_AND_GRADIENTS
        spared = frozenset(filter(None, (self.saved.name, *(w.name for w in self.writes))))
        meant = Meant(keep_captured=self.bypass is Bypass.CAPTURED)
        if self.hides_write and not self.is_rounding:
            places = (place for write in self.writes for place in where_data_is_taken(write))
            meant = aiming(Landing.RECORD_DATA, *places)
        return TrialTerms(check, spared, meant)

    def _is_written_by_backward(self) -> bool:
        calls = [(c.location, c.span) for write in self.writes for c in write.frames[1:]]
        return self.backward is not None and (self.backward.location, self.backward.span) in calls

    def known_changes(self) -> Iterator[tuple[Place, Change]]:
        saved, made = self.saved, self.write.before
        if saved.place and saved.is_result and saved.name and made and made.shape == saved.shape:
            yield saved.place, Change(saved.name, ChangeKind.CREATED, None, made)


MAX_OLDER_PLACES = 256
MAX_VIEWS_OF_VIEWS = 4


def older_graph(save: Save, backward: Backward) -> OlderGraph | None:
    """The part of a backward's graph that is older than the write, if the saving node has run before."""
    write = next((write for write, _ in (*save.noticed, *save.unnoticed)), None)
    if not save.ran or write is None or write.place is None or save.position is None:
        return None
    clock = write.place.clock
    placed = [(live, live.position) for live in backward.executed if live.position]
    older = {live: position for live, position in placed if position.clock < clock}
    newer = [(live, position) for live, position in placed if live not in older]
    joints = {parent for live, _ in newer for parent in live.parents if parent in older}
    numbers = {live.sequence_nr for live in joints if live}
    # A view is known by its base's node, which lies a little behind its own.
    behind = {live.sequence_nr for joint in joints for live in _single_file(joint)}
    carriers = [
        holder
        for number, holder in write.holders.histories
        if number in (behind if holder.is_view else numbers)
    ]
    saving = save.position.site.code, save.position.offset
    positions = list({(p.site, p.offset): p for p in older.values()}.values())
    return OlderGraph(
        tuple(p.place() for p in positions) if len(positions) <= MAX_OLDER_PLACES else (),
        tuple(carriers),
        any((position.site.code, position.offset) == saving for _, position in newer),
    )


def _single_file(live: LiveNode | None) -> list[LiveNode]:
    """A node and the next few behind it, for as long as each has one parent."""
    found: list[LiveNode] = []
    while live is not None and len(found) <= MAX_VIEWS_OF_VIEWS:
        found.append(live)
        live = live.parents[0] if len(live.parents) == 1 else None
    return found
