"""What the recorder saw happen, before `diagnose` puts it into words. Plain data."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from typing import NamedTuple

from .model import GraphNode, Kind, Place, Source, Step, TensorState


class Bypass(StrEnum):
    """How a write got past the version check."""

    DATA = "data"
    REBINDING = "rebinding"
    RAW = "raw"
    SHARED_STORAGE = "shared storage"
    KERNEL = "kernel"
    STATISTICS = "statistics"
    CTX = "ctx"
    CHECKPOINT = "checkpoint"
    HOOKS = "hooks"


class Outcome(StrEnum):
    """What became of a stale saved tensor."""

    RAISED = "raised"
    NEEDED = "needed"  # by the backward that raised, which stopped at another tensor first
    PENDING = "pending"
    UNNEEDED = "unneeded"


@dataclass(frozen=True, slots=True)
class AliasLink:
    """An op that returned the same memory."""

    op: str
    place: Place


@dataclass(frozen=True, slots=True)
class Write:
    place: Place | None  # None if it ran unwatched
    op: str | None  # None if no torch op showed it
    name: str | None = None
    chain: tuple[AliasLink, ...] = ()  # oldest first
    before: TensorState | None = None
    after: TensorState | None = None
    helper: str | None = None  # the library function that the user's line called
    is_parameter: bool = False
    node: int | None = None


@dataclass(frozen=True, slots=True)
class Saved:
    place: Place | None
    op: str
    slot: str  # PyTorch's name for it: "self", "result", "weight", ...
    is_result: bool
    name: str | None
    version: int | None
    shape: tuple[int, ...]
    node: int | None = None


@dataclass(slots=True)
class StaleSave:
    saved: Saved
    writes: tuple[Write, ...]
    version: int | None
    outcome: Outcome
    backward: Place | None = None
    raised: Place | None = None
    carried: bool = False  # an earlier backward had already run through this node
    would_add_to_update: bool = False  # this backward feeds a `.grad` that the write had used
    count: int = 1


@dataclass(slots=True)
class SilentChange:
    saved: Saved
    writes: tuple[Write, ...]
    bypass: Bypass
    backward: Place
    gradients: tuple[str, ...]
    gradient_count: int
    relative_error: float | None
    count: int = 1


@dataclass(slots=True)
class Refusal:
    kind: Kind
    error: str
    write: Write
    raised: Place | None
    subject: str | None = None  # the leaf, view, expanded or inference tensor
    origin: AliasLink | None = None
    overlaps_itself: bool = False
    is_view: bool = False
    is_parameter: bool = False
    brings_history: bool = False  # `no_grad` would cut the gradient of what is written
    is_forward: bool = False  # it looks like part of the model, and not like an update
    count: int = 1


@dataclass(slots=True)
class GradientCut:
    write: Write
    source: str | None
    starved: tuple[str, ...]
    backward: Place


@dataclass(slots=True)
class SharedWrite:
    """A name that the user went on reading after its tensor was written under another."""

    kind: Kind
    name: str
    shared: Place  # the call that passed it, or the line that kept it
    sharing_op: str | None  # the callee, or the op that made no copy
    write: Write
    read: Place


Evidence = StaleSave | SilentChange | Refusal | GradientCut | SharedWrite


class CallKey(NamedTuple):
    """Identifies one call across runs: the nth call of `op` under a line."""

    filename: str
    lineno: int
    op: str
    nth: int


class Hindrance(Enum):
    NO_FORM = auto()
    LEAF = auto()
    PROTECTED = auto()
    OWN_INPUT = auto()
    CALLERS = auto()
    SAVED = auto()
    READ_LATER = auto()
    WRITTEN_LATER = auto()


@dataclass(frozen=True, slots=True)
class Obstacle:
    """Why an op cannot run in place, and the other op that is the cause."""

    hindrance: Hindrance
    op: str | None = None
    place: Place | None = None


@dataclass(slots=True)
class ElementwiseSite:
    """An activation, dropout or element-wise update, over all of its calls."""

    place: Place
    op: str
    inplace: bool
    calls: list[CallKey] = field(default_factory=list)
    output_bytes: int = 0
    copied_bytes: int = 0  # what autograd copies when the op runs in place
    obstacle: Obstacle | None = None
    clashes: list[CallKey] = field(default_factory=list)  # sites that cannot be in place as well


@dataclass(slots=True)
class Recording:
    steps: list[Step] = field(default_factory=list)
    graph: list[GraphNode] = field(default_factory=list)
    evidence: list[Evidence] = field(default_factory=list)
    sites: list[ElementwiseSite] = field(default_factory=list)
    sources: dict[str, Source] = field(default_factory=dict)
    main_file: str | None = None
    statements: int = 0
    omitted_steps: int = 0
    used_tensors: bool = False
    writes: int = 0
    gaps: list[str] = field(default_factory=list)  # what could not be seen or checked
    faults: list[str] = field(default_factory=list)  # tracebacks of our own failures
    ended_by: str | None = None  # the class of the exception, if one ended the run
