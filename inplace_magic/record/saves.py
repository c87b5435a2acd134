"""Our record of an autograd node and of what it saved.

A `LiveNode` sits in `node.metadata`, so it lives and dies with the node, also across cells.
Everything else refers to a `Save` weakly, and a `Save` holds none of the saved tensor's memory.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from torch import Tensor

from ..evidence import Bypass, Write
from ..model import GraphNode, Region
from .memory import Memory
from .position import Moment, Spot
from .torch_private import Node, sequence_nr_of

if TYPE_CHECKING:
    from .copies import Copy

METADATA_KEY = "inplace_magic"
FREED_KEY = "inplace_magic.freed"  # a backward has left a skimmed node with nothing to read
MAX_WRITES = 6  # listed for one saved tensor

LoggedWrite = tuple[Write, GraphNode | None]
# All that a skimmed node carries: the routine, the spot, and its call's first sequence number.
# One flat tuple, since the garbage collector's work is most of what a long graph costs.
Stub = tuple[Any, Moment, int, int]


class Save:
    # Class-level defaults keep the common case, a tensor that nobody writes, cheap to make.
    listening = True
    bypass: Bypass | None = None  # set if PyTorch checks no version for this one
    probe: Tensor | None = None
    is_result = False
    is_polled = False
    is_ignored = False  # backward never reads its values
    is_replayed = False  # an input of a checkpointed block, read again when it is recomputed
    holder: Any = None  # checkpoint's stand-in for the tensor
    ran = False  # a backward has gone through its node
    name: str | None = None
    old: Copy | None = None
    noticed: tuple[LoggedWrite, ...] = ()
    unnoticed: tuple[LoggedWrite, ...] = ()
    slipped_by: Bypass | None = None
    shown: GraphNode | None = None

    def __init__(
        self, slot: str, op: str, spot: Spot | None, tensor: Tensor, memory: Memory, version: int
    ) -> None:
        self.slot = slot
        self.op = op
        self.spot = spot
        self.version = version
        self.object_id = id(tensor)
        base = tensor._base
        self.base_id = self.object_id if base is None else id(base)
        self.point_at(tensor, memory)

    def point_at(self, tensor: Tensor, memory: Memory) -> None:
        self.memory = memory
        self.shape = (*tensor.shape,)  # the collector soon forgets a plain tuple, but no Size
        self.stride = tensor.stride()
        self.offset: Any = tensor.storage_offset()
        self.dtype = tensor.dtype
        memory.add_save(self)

    @property
    def region(self) -> Region:
        """Expanded dimensions count once, so that the region can be copied and written."""
        sizes = zip(self.shape, self.stride, strict=True)
        shape = tuple(size if step else min(size, 1) for size, step in sizes)
        return Region(self.offset, shape, self.stride, self.dtype.itemsize)

    @property
    def is_stale(self) -> bool:
        return self.probe is not None and self.probe._version != self.version

    def release(self) -> None:
        self.listening = False
        self.probe = self.old = self.holder = None


class LiveNode:
    saves: tuple[Save, ...] = ()
    shown: GraphNode | None = None
    graph_token: object = None
    leaf: Tensor | None = None  # AccumulateGrad holds it anyway
    memory: Memory | None = None  # the leaf's
    cuts: frozenset | None = None
    skimmed: Stub | None = None  # until it has been read in full
    is_complete = False  # no stub is behind it
    checkpoint: Any = None  # torch's frame, which recomputes this node's saved tensors

    def __init__(self, node: Node, parents: tuple[LiveNode | None, ...]) -> None:
        self.name = type(node).__name__
        self.sequence_nr: int = sequence_nr_of(node)
        self.parents = parents


def live_node(node: Node) -> LiveNode | None:
    record = node.metadata.get(METADATA_KEY)
    if type(record) is not tuple:
        return record
    live = node.metadata[METADATA_KEY] = LiveNode(node, ())
    live.skimmed = record
    return live


def ancestors(roots: list[LiveNode]) -> set[LiveNode]:
    seen, pending = set(roots), list(roots)
    while pending:
        for parent in pending.pop().parents:
            if parent is not None and parent not in seen:
                seen.add(parent)
                pending.append(parent)
    return seen
