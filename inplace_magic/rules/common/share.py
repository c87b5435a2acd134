"""One name that is under watch. See NOTE [Two owners]."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto

from ...facts import Write
from ...model import Location, Region
from ...record.program.paths import Path
from ...record.program.position import Position
from ...record.state.memory import HolderKey, Memory, PastWrite
from ...rewrites.own_copy import Form
from .shared_write import SharedWrite


class Proof(Enum):
    """What the run has shown so far of the two owners being meant as separate."""

    NONE = auto()
    KEPT = auto()  # in a way that can be taken for a copy
    PASSED = auto()  # to a function that wrote it
    STATE = auto()  # both have written it
    GIVER = (
        auto()
    )  # it is the variable that gave it to those two. A use of it shows they share on purpose


@dataclass(eq=False, slots=True)
class Share:
    """A name that may later be read as if it had its own values."""

    holder: HolderKey
    path: Path
    position: Position | None  # where it came to share
    op: str | None
    proof: Proof
    describe: Callable[[Write], SharedWrite] | None
    may_be_live: bool = False  # reading it round after round would show it to be a reference
    is_collected: bool = False
    is_carried: bool = False  # from an earlier cell, so unwatched code may have kept it anew
    passed_at: int = 0  # the clock of the call that it was last passed to
    objects: set[int] = field(default_factory=set)  # the ids of its tensors that are only its own
    array: int | None = None  # the id of the NumPy array that was passed, if it was one

    first_write: tuple[PastWrite, Memory] | None = None
    write: Write | None = None
    regions: dict[Memory, set[Region]] = field(default_factory=dict)
    refilled: list[Region] = field(default_factory=list)  # by its own owner, since the last write
    rewrites: int = 0  # the writes to a memory that had been written already

    reads: dict[Location, int] = field(default_factory=dict)  # with `rewrites` at the last one
    read_at: Position | None = None
    form: Form | None = None
    is_reference: bool = False  # a list of tensors, or a name for a parameter, passes for no copy
    is_on_trial: bool = False  # it has a note, which may yet be taken back
    is_live: bool = False

    @property
    def key(self) -> object:
        """That of its evidence."""
        path = None if self.proof is Proof.STATE else self.path
        return Share, self.position and self.position.site.location, path

    def drop_keepers(self) -> None:
        """Take it off its memories, unless it has been kept there anew."""
        for memory in self.regions:
            if memory.keepers and (keeper := memory.keepers.get(self.holder)):
                if keeper.position is self.position:
                    del memory.keepers[self.holder]
