"""The plain data that a run leaves behind. Nothing here holds a tensor, a node or a frame."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple


class ChangeKind(StrEnum):
    CREATED = "created"
    REBOUND = "rebound"
    WRITTEN = "written"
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


class Region(NamedTuple):
    """The part of a storage that a tensor covers, in elements."""

    offset: int
    shape: tuple[int, ...]
    stride: tuple[int, ...]
    itemsize: int

    def byte_range(self) -> tuple[int, int]:
        if 0 in self.shape:
            return 0, 0
        reach = sum((size - 1) * step for size, step in zip(self.shape, self.stride, strict=True))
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
    values: tuple[complex, ...] | None = None  # flattened; small CPU tensors only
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
    count: int = 1
    is_group: bool = False  # all that one library call wrote, such as an optimizer's step
    tensors: int = 1


@dataclass(frozen=True, slots=True)
class Source(_InCellOrFile):
    filename: str
    cell: str | None
    lines: tuple[str, ...]
    shift: int = 0  # blank lines at the top, which the editor counts and IPython does not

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


@dataclass(frozen=True, slots=True)
class Mark:
    """One row of a finding: a line of the user's, its part in the story, and a remark."""

    role: str
    place: Place
    remark: str = ""
    node: int | None = None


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


@dataclass(slots=True)
class Profile:
    """What one variant of a cell costs."""

    peak_bytes: int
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
