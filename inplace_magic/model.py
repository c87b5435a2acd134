"""The plain data that a run leaves behind. Nothing here holds a tensor, a node or a frame."""

from __future__ import annotations

import os
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from operator import mul
from typing import Any, NamedTuple

NO_WRITE = "no write"  # the name of a node for a line that was meant to write
CULPRIT_ROLES = ("written", "refused", "lost", "rebound")  # of the mark on the line at fault


class ChangeKind(StrEnum):
    CREATED = "created"
    REBOUND = "rebound"
    WRITTEN = "written"
    ADJUSTED = "adjusted"  # the same object with the same values, as after `requires_grad_()`
    DELETED = "deleted"


class Kind(StrEnum):
    SAVED_OVERWRITTEN = "saved-overwritten"
    LEAF_WRITE = "leaf-write"
    VIEW_WRITE = "view-write"
    OVERLAP_WRITE = "overlap-write"
    INFERENCE_WRITE = "inference-write"
    SILENT_OVERWRITE = "silent-overwrite"
    GRADIENT_CUT = "gradient-cut"
    ARGUMENT_WRITE = "argument-write"
    ALIAS_WRITE = "alias-write"
    REFUSED_WRITE = "refused-write"
    LOST_WRITE = "lost-write"
    REBOUND_PARAMETER = "rebound-parameter"
    KEPT_HISTORY = "kept-history"
    GRADIENT_WRITE = "gradient-write"
    STALE_CACHE = "stale-cache"
    PROTECTED_WRITE = "protected-write"


class Severity(StrEnum):
    ERROR = "error"
    WARNING = "warning"
    NOTE = "note"


class NodeKind(StrEnum):
    OP = "op"  # a real autograd node
    LEAF = "leaf"  # AccumulateGrad
    TENSOR = "tensor"  # a tensor that autograd does not follow
    WRITE = "write"  # a write that autograd did not record


class _InCellOrFile:
    __slots__ = ()
    filename: str
    cell: str | None

    @property
    def file_label(self) -> str:
        return self.cell or os.path.basename(self.filename)


@dataclass(frozen=True, slots=True)
class Location(_InCellOrFile):
    """A line of the user's code. `cell` is a label such as "In[3]", or None for a file."""

    filename: str
    lineno: int
    source: str
    cell: str | None = None
    library: Location | None = field(default=None, compare=False)  # installed code's own line


class Span(NamedTuple):
    """An expression's position as `ast` gives it: columns count UTF-8 bytes."""

    lineno: int
    col_offset: int
    end_lineno: int
    end_col_offset: int


@dataclass(frozen=True, slots=True)
class Owner:
    """The module or optimizer that was running."""

    path: str
    class_name: str
    is_optimizer: bool = False
    inplace: bool = False
    built: Place | None = None
    is_single: bool = False  # a module with no submodules


@dataclass(frozen=True, slots=True)
class Place:
    """One moment of the run: a line, the calls that led to it, and the loop iteration."""

    location: Location
    span: Span | None = None
    function: str | None = None
    callers: tuple[Place, ...] = ()  # innermost first
    owner: Owner | None = None
    in_library: bool = False  # the work is `owner`'s own, and this line only called it
    iterations: tuple[int, ...] = ()  # counted from 1, outermost loop first
    clock: int = 0  # orders statements within one process

    @property
    def is_in_place_layer(self) -> bool:
        """Whether the work is that of a library's module whose `inplace` flag is on."""
        return bool(self.in_library and self.owner and self.owner.inplace)


class Region(NamedTuple):
    """The part of a storage that a tensor covers, in elements."""

    offset: int
    shape: tuple[int, ...]
    stride: tuple[int, ...]
    itemsize: int

    def byte_range(self) -> tuple[int, int]:
        if 0 in self.shape:
            return 0, 0
        reach = sum(map(mul, self.shape, self.stride)) - sum(self.stride)
        return self.offset * self.itemsize, (self.offset + reach + 1) * self.itemsize

    def may_overlap(self, other: Region) -> bool:
        (start, end), (other_start, other_end) = self.byte_range(), other.byte_range()
        return start < other_end and other_start < end


@dataclass(slots=True)
class TensorState:
    """A tensor at one instant. A member is None where PyTorch cannot give it."""

    address: int | None
    object_id: int
    version: int | None
    is_leaf: bool | None
    requires_grad: bool
    grad_fn: str | None
    shape: tuple[int, ...] | None
    dtype: str
    device: str
    values: tuple[complex, ...] | None = None  # flattened; small tensors only
    memory: int | None = None  # equal for tensors on one storage; never reused, unlike an address
    memory_bytes: int = 0
    region: Region | None = None


@dataclass(slots=True)
class Change:
    name: str
    kind: ChangeKind
    before: TensorState | None
    after: TensorState | None
    via: str | None = None  # the other name that the write went through
    written: Region | None = None
    scope: str | None = None  # the function that owns the name, if it is not the running one


class MappedName(NamedTuple):
    """A name that points into a storage."""

    name: str
    scope: str | None  # as in `Change`
    state: TensorState


class MappedHolder(NamedTuple):
    """A name for a model, an optimizer or a long container, whose tensors share one row."""

    name: str
    scope: str | None
    class_name: str
    object_id: int


class MemoryMap(NamedTuple):
    """What the names point at once a step has run."""

    names: tuple[MappedName, ...]
    holders: tuple[MappedHolder, ...]
    is_partial: bool  # there was no room for some


@dataclass(frozen=True, slots=True)
class Gradient:
    shape: tuple[int, ...]
    norm: float | None  # NaN or infinite if an element is; None if it has no values to read
    values: tuple[complex, ...] | None = None  # flattened; small tensors only
    difference: float | None = None  # of a right gradient: the norm of the real one's error


@dataclass(frozen=True, slots=True)
class SavedState:
    """A tensor that a node saved, as backward finds it."""

    slot: str  # PyTorch's name for it: "self", "result", "weight", ...
    name: str | None
    shape: tuple[int, ...]
    version_then: int | None
    version_now: int | None
    values: tuple[complex, ...] | None = None
    is_changed: bool = False  # since it was saved, whether or not the version shows it
    values_then: tuple[complex, ...] | None = None  # before a change that moved no version
    changed_by: float | None = None  # the norm of that change, over the norm of what was saved


@dataclass(frozen=True, slots=True)
class Inlet:
    """Where one backward pass collects the gradient for one output of a node."""

    number: int  # no other inlet of the run has it
    output: int  # that tensor's `output_nr`
    terms: int  # the number of gradients that are added up here


@dataclass(frozen=True, slots=True)
class HookChange:
    """A hook has changed a gradient. `stage` and `slot` say which of a node's gradients."""

    stage: str  # "in", "out" or ".grad"
    slot: int
    before: Gradient | None
    name: str | None  # of the hook's function, if it has one
    locations: tuple[Location, ...]  # several if it was one of a module's hooks


@dataclass(slots=True)
class NodeRun:
    """One autograd node at work. `incoming` is by forward output, and `outgoing` by input."""

    name: str
    location: Location | None  # of the forward line
    incoming: list[Gradient | None] = field(default_factory=list)
    outgoing: list[Gradient | None] = field(default_factory=list)
    right: list[Gradient | None] | None = None  # `outgoing`, had no saved value changed
    node: int | None = None  # its id in the graph
    parents: list[int | None] = field(default_factory=list)  # the ids that `outgoing` goes to
    saved: list[SavedState] = field(default_factory=list)
    is_tainted: bool = False  # a wrong gradient comes in
    raised: bool = False
    leaf: str | None = None  # for AccumulateGrad: the leaf's name, and its `.grad` around the run
    grad_before: Gradient | None = None
    grad_after: Gradient | None = None
    right_incoming: list[Gradient | None] | None = None  # as `right` is to `outgoing`
    is_at_fault: bool = False  # it read a changed value, and that made a difference
    inlets: list[Inlet] = field(default_factory=list)  # where `incoming` was collected
    parent_inlets: list[Inlet | None] = field(default_factory=list)  # where `outgoing` goes
    hooks: list[HookChange] = field(default_factory=list)  # in the order that they ran


@dataclass(slots=True)
class Step:
    """One execution of one statement. A call's steps come before the step of the calling line."""

    location: Location
    changes: list[Change]
    end_lineno: int = 0
    depth: int = 0
    function: str | None = None
    iterations: tuple[int, ...] = ()
    clock: int = 0
    writes: int = 0
    graph_size: int = 0  # nodes that exist once it has run
    backward: list[NodeRun] = field(default_factory=list)
    omitted_nodes: int = 0  # of its backward, past the limit on nodes
    memory: MemoryMap | None = field(default=None, repr=False, compare=False)  # if it was kept


@dataclass(frozen=True, slots=True)
class OutputName:
    """The first name of a tensor whose `grad_fn` is a node, and the statement that gave it."""

    name: str
    location: Location | None = None
    iterations: tuple[int, ...] = ()
    version: int | None = None
    is_after_write: bool = False  # it had the name already, and a write has given it this node


@dataclass(slots=True)
class GraphNode:
    """A node of the drawing. Past the detail limit, one node stands for `count` repeats."""

    id: int
    kind: NodeKind
    name: str
    fold_key: int  # equal for the repeats of one op in a loop
    location: Location | None = None
    modules: tuple[Owner, ...] = ()  # outermost first
    clock: int = 0
    parents: set[int] = field(default_factory=set)
    unrecorded_parents: set[int] = field(default_factory=set)
    write: str | None = None  # the in-place op, such as "+="
    variable: str | None = None
    via: str | None = None
    version: int | None = None
    shape: tuple[int, ...] | None = None
    values: tuple[complex, ...] | None = None  # of a scalar or a short vector, as this node left it
    count: int = 1
    is_group: bool = False  # all that one library call wrote, such as an optimizer's step
    tensors: int = 1
    outputs: dict[int, OutputName] = field(default_factory=dict)  # by `output_nr`
    other_names: tuple[str, ...] = ()  # that its outputs were given later
    made_by: int | None = None  # the node in whose backward it was made
    reads: tuple[str, ...] = ()  # the variables among its inputs that no node is named after
    memory: int | None = field(default=None, repr=False)  # of a write, as in `TensorState`


@dataclass(frozen=True, slots=True)
class Source(_InCellOrFile):
    filename: str
    cell: str | None
    lines: tuple[str, ...]
    shift: int = 0  # blank lines at the top, which the editor counts and IPython does not
    joined: tuple[int, ...] = ()  # a Python line, once for each line that IPython joined to it
    # If it is an edited text: for each of its lines, the number that the user knows it by.
    numbers: tuple[int, ...] = field(default=(), repr=False, compare=False)

    def users_line(self, lineno: int) -> int:
        return self.numbers[lineno - 1] if 0 < lineno <= len(self.numbers) else lineno

    def editor_line(self, lineno: int) -> int:
        return lineno + self.shift + bisect_left(self.joined, lineno)

    @property
    def text(self) -> str:
        return "\n".join(self.lines) + "\n"


@dataclass(slots=True)
class Fix:
    """An edit to the user's source. `reason` says what was checked, or why nothing was."""

    description: str
    diff: str
    cell: str
    verified: bool
    reason: str = ""
    changed: list[str] = field(default_factory=list)  # what must be undone before it is run
    sources: dict[str, str] = field(default_factory=dict)  # whole texts, by cell label or file name
    failed: bool = False  # a trial showed that it is no repair
    # What a verified edit changes on purpose, as its trial measured it.
    differences: list[str] = field(default_factory=list)
    next_steps: list[str] = field(default_factory=list)  # for `changed`, as `reason` ends with them
    edited: tuple[Any, ...] = field(default=(), repr=False, compare=False)  # each an `EditedSource`
    # It says what it did. Its flag asks for the change to each cell too.
    applier: Callable[[Fix, bool], str] | None = field(default=None, repr=False, compare=False)

    @property
    def texts(self) -> dict[Source, str]:
        """Each source as it ran, with its repaired text, magics and all."""
        return {edited.source: edited.text for edited in self.edited}

    def apply(self) -> None:
        """Write the edited files, and update the live functions, classes and module flags.

        It prints what it did, and the change to make in each cell. It raises `RuntimeError`, and
        changes nothing, if a file is read-only or has changed since the run.
        """
        if self.applier is None:
            raise RuntimeError("Only a fix from a trace's findings can be applied.")
        print(self.applier(self, True))


@dataclass(frozen=True, slots=True)
class Flag:
    """What a finding says of one tensor, in the table of a step."""

    name: str
    label: str
    state: TensorState | None = None  # for a row of its own, if the step has none for it


@dataclass(frozen=True, slots=True)
class Mark:
    """One row of a finding: a line of the user's, its part in the story, and a remark."""

    role: str
    place: Place
    remark: str = ""
    node: int | None = None
    flag: Flag | None = None
    own_remark: str = field(default="", repr=False)  # without the module, iteration and callers


@dataclass(slots=True)
class Finding:
    kind: Kind
    severity: Severity
    message: str
    saved: Location | None = None
    write: Location | None = None
    raised: Location | None = None
    fixes: list[Fix] = field(default_factory=list)
    marks: list[Mark] = field(default_factory=list)
    why: str = ""
    suggestion: str = ""
    count: int = 1
    evidence: object = field(default=None, repr=False, compare=False)
    table: tuple[tuple[str, ...], ...] = ()  # figures side by side; the first row has the headings
    proposal: Fix | None = None  # the edit that `suggestion` spells out
    in_words: str = field(default="", repr=False, compare=False)  # the advice if no edit is sure
    # For a wrong gradient: each spoiled leaf's relative error, worst first. None if not measured.
    off_by: dict[str, float | None] = field(default_factory=dict)
    in_trial: bool = False  # only a trial of `--fix` showed it, once an earlier fault was cured

    @property
    def headline(self) -> str:
        return self.message.partition("\n")[0]


@dataclass(slots=True)
class Advice:
    """Whether one op can run in place. `bytes_saved` is the allocation that one call avoids."""

    location: Location
    name: str
    inplace: bool
    safe: bool
    reason: str
    bytes_saved: int
    op: str = ""
    module: str | None = None  # the module whose `forward` has the line, if `name` is an op
    calls: int = 1
    recommended: bool = False
    checked: bool = True  # False for an op that did nothing in this run, as a dropout in eval mode


@dataclass(slots=True)
class Profile:
    """What one variant of a cell costs."""

    peak_bytes: int | None  # None on a device whose memory cannot be measured
    peak_by_line: dict[int, int]
    seconds: float
    seconds_spread: float
    runs: int


@dataclass(slots=True)
class Comparison:
    """The cell as written beside the cell with the recommended changes."""

    remark: str
    as_written: Profile | None = None
    in_place: Profile | None = None
