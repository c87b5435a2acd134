"""What the recorder saw happen, before `diagnose` puts it into words. Plain data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from typing import NamedTuple

from .model import Location, Place, Source, TensorState

# `Saved.slot` of a tensor that the user's code reaches in backward with no help from autograd.
HOOK_SLOT = "hook"  # a gradient hook has captured it
FUNCTION_SLOT = "function"  # it lies inside an object on `ctx`
OUTSIDE_SLOT = "outside"  # the call that made the node had no part in it, as with a global


class Bypass(StrEnum):
    """How a write got past the version check."""

    DATA = "data"
    REBINDING = "rebinding"
    RAW = "raw"
    SHARED_STORAGE = "shared storage"
    SPARSE = "sparse"  # to the dense tensor that a sparse one was built on
    BUFFER_SYNC = "buffer sync"  # DistributedDataParallel's
    KERNEL = "kernel"
    STATISTICS = "statistics"
    CTX = "ctx"
    CAPTURED = "captured"  # by a hook or a custom backward, through a variable or an object
    CHECKPOINT = "checkpoint"
    REPEATED = "repeated"  # by a checkpointed block's second run
    HOOKS = "hooks"


class Unmeasured(Enum):
    """Why the right gradient could not be worked out."""

    BUDGET = auto()
    NO_COPY = auto()  # nothing showed beforehand that backward would read the tensor
    RECOMPUTED = auto()
    OPAQUE = auto()  # code that we can neither follow nor run a second time
    RAISED = auto()


@dataclass(frozen=True, slots=True)
class Harm:
    """What one line's overwrite did to the gradients that a backward was asked for."""

    off_by: Mapping[str, float | None]  # as in `Finding.off_by`
    unnamed: Set[str] = frozenset()  # those of its keys that only describe a tensor
    why_unmeasured: Unmeasured | None = None

    @property
    def is_measured(self) -> bool:
        return any(error is not None for error in self.off_by.values())


@dataclass(frozen=True, slots=True)
class AliasLink:
    """An op that returned the same memory."""

    op: str
    place: Place


class Role(Enum):
    """What a name or a path in a statement was, beside the memory that a finding is about."""

    SAME = auto()  # a tensor on that memory
    HOLDS = auto()  # a list, tuple or dict with such a tensor in it
    ARRAY = auto()  # a NumPy array on it
    TENSOR = auto()
    NAMESPACE = auto()  # a Python module or a class
    CHECKPOINT = auto()  # `torch.utils.checkpoint.checkpoint`
    OTHER = auto()


class Holder(NamedTuple):
    """A variable, attribute or item that leads to a tensor."""

    name: str  # as code; empty for what no code can name, such as a closure's cell
    place: Place | None  # where its variable's scope was running, if it was
    slot: tuple[int, object]  # equal for two spellings of one attribute or item
    is_settable: bool = False
    part: tuple[int, int] | None = None  # the call that split the memory, and which part
    container: str | None = None  # "tuple" or "list", if it holds several tensors
    is_view: bool = False
    is_optimizer: bool = False
    is_buffer: bool = False  # of a module

    @property
    def key(self) -> tuple[object, ...]:
        """What is the same for this holder in each round."""
        if self.place is None:
            return (self.name,)
        return self.name, self.place.location.filename, self.place.span and self.place.span[2:]


UNSEEN = Holder("", None, (0, "unseen"))  # one that is there, though no name was found for it
# The references to a tensor, those to its base, and the tensors on its storage.
Counts = tuple[int, ...]


@dataclass(slots=True, eq=False)
class EveryRun:
    """What the runs of one writing line have shown so far, from all of its callers."""

    variables: dict[object, Holder] = field(default_factory=dict)  # that held the memory, by `key`
    most: Counts = (0, 0, 0)  # the highest surplus
    promotes: bool = False  # as in `Write`
    was_recorded: bool = False  # the tensor had a history

    def add(self, holder: Holder) -> None:
        self.variables.setdefault(holder.key, holder)


@dataclass(frozen=True, slots=True, eq=False)
class Holders:
    """The user's variables at the moment of a write."""

    roles: Mapping[Location, Mapping[str, Role]] = field(default_factory=dict)  # by statement
    of_memory: Sequence[Holder] | None = None  # those that hold it; None if that is unknown
    histories: Sequence[tuple[int, Holder]] = ()  # each tensor that has one, by its node's number
    trainable: Set[str] = frozenset()  # the leaves that require grad
    hooks: Mapping[str, Location] = field(default_factory=dict)  # backward hooks, by module
    imports: Set[str] = frozenset()  # the names of Python modules
    has_forward_hooks: bool = False  # on any module
    every_run: EveryRun = field(default_factory=EveryRun)
    surplus: Counts | None = None  # of the run that `of_memory` was first found in

    @property
    def in_other_runs(self) -> list[Holder]:
        """The holders that only other runs of the line had."""
        known = {holder.key for holder in self.of_memory or ()}
        found = [holder for key, holder in self.every_run.variables.items() if key not in known]
        if self.surplus and exceeds(self.every_run.most, self.surplus):
            found.append(UNSEEN)
        return found


def are_apart(one: tuple[int, int] | None, other: tuple[int, int] | None) -> bool:
    """Whether these are two parts from one call, which do not overlap."""
    return bool(one and other and one[0] == other[0] and one != other)


def exceeds(counts: Counts, others: Counts) -> bool:
    return any(count > other for count, other in zip(counts, others, strict=True))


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
    grad_enabled: bool = True
    compiled: str | None = None  # the compiled function inside which it happened
    holders: Holders = field(default=Holders(), compare=False, repr=False)
    promotes: bool = False  # out of place, its result would have another dtype
    skips_history: bool = False  # it went through `.data` to a tensor that has one
    has_grad: bool = False  # the written leaf had a `.grad`
    in_backward: bool = False
    in_transform: bool = False  # of `torch.func`

    @property
    def frames(self) -> tuple[Place, ...]:
        """Its place and the calls that led there, innermost first."""
        return (self.place, *self.place.callers) if self.place else ()

    @property
    def location(self) -> Location | None:
        return self.place.location if self.place else None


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
    holders: Holders = field(default=Holders(), compare=False, repr=False)  # its roles only
    by_write: bool = False  # the op that saved it wrote it too
    modules_deep: int = 0  # how many modules its line had entered


@dataclass(frozen=True, slots=True)
class OlderGraph:
    """The part of a backward's graph that was built before the write, and has run before."""

    places: tuple[Place, ...]
    carriers: tuple[Holder, ...]  # the variables through which the newer part is tied to it
    is_repeated: bool  # the newer part has the saving op again


@dataclass(frozen=True, slots=True)
class GraphPoint:
    op: str
    place: Place | None
    node: int | None


@dataclass(frozen=True, slots=True)
class Redefined:
    """A class or function whose name now stands for a newer definition."""

    name: str  # qualified
    old: Source
    new: Source
    functions: tuple[tuple[str, int, int], ...]  # of the old one, each with its first and last line
    is_text_known: bool  # a file that was reloaded has lost its old text
    builds_alike: bool  # an instance of the new one would start with the same attributes

    @property
    def has_new_text(self) -> bool:
        """False if Jupyter has only run the same cell again, whose text is then still current."""
        return self.old.filename != self.new.filename or not self.is_text_known

    def function_at(self, filename: str, lineno: int) -> str | None:
        """The name of the old function that has this line."""
        if filename != self.old.filename:
            return None
        return next((name for name, first, last in self.functions if first <= lineno <= last), None)


@dataclass(frozen=True, slots=True)
class OlderObject:
    """An instance, class or function that runs the code of older definitions."""

    name: str  # as code
    path: str  # as in `Owner`
    definitions: tuple[Redefined, ...]
    is_instance: bool
    update: tuple[str, ...]  # statements that give it the newer code; none if it must be rebuilt
    preparation: tuple[str, ...]  # those of them that a new instance needs too
    new_class: str  # as code, if it is a module whose own class is an older one


@dataclass(frozen=True, slots=True)
class OlderVariable:
    """A model with the older objects in it, or an older object that is in no model."""

    name: str  # as code
    is_module: bool
    built: tuple[str, ...]  # the statements that make it anew, if it needs that
    objects: tuple[OlderObject, ...]
    spare_for_part: str  # names that no variable has
    spare_for_weights: str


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
    KEPT = auto()  # where no op shows it being read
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
    has_run: bool = False  # a dropout in eval mode only hands its input back
    output_bytes: int = 0
    copied_bytes: int = 0  # what autograd copies when the op runs in place
    obstacle: Obstacle | None = None
    clashes: list[CallKey] = field(default_factory=list)  # sites that cannot be in place as well
