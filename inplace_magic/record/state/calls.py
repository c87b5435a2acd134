"""The records that events carry: a call, a tensor that it writes, and a backward pass."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, final

from torch import Tensor

from ...compat.landmarks import EngineCall
from ...compat.modes import in_transform, unobserved
from ...compat.nodes import Node, in_backward, sequence_nr
from ...compat.tensors import base_of
from ...facts import Counts, Harm, Unmeasured, Write
from ...model import GraphNode, Place, Region, TensorState
from ..program.position import Position
from .distance import Distance
from .memory import Alias, Memory, region_of
from .names import Named
from .ops import Args, Kwargs, Op, tensors_in
from .saves import LiveNode, Save, live_node

_OPERATORS = {"add_": "+=", "sub_": "-=", "mul_": "*=", "div_": "/=", "pow_": "**="}
SPELLINGS = {"__setitem__": "[...] =", "data=": ".data ="}


class Target:
    """One tensor that a call writes."""

    __slots__ = (
        "alias",
        "before",
        "evidence",
        "is_echo",
        "is_scratch",
        "memory",
        "name",
        "names",
        "node",
        "saves",
        "shown",
        "surplus",
        "tensor",
        "version",
    )

    def __init__(self, tensor: Tensor, memory: Memory | None, version: int | None) -> None:
        self.tensor = tensor
        self.memory = memory
        self.version = version  # before the write
        self.alias: Alias | None = None  # how it came to be on its memory
        self.saves: list[Save] | tuple[()] = ()  # those whose values the write may reach
        self.node: LiveNode | None = None  # set if autograd recorded the write
        self.shown: GraphNode | None = None
        self.before: TensorState | None = None
        self.names: list[Named] | None = None
        self.name: str | None = None
        self.evidence: Write | None = None
        self.surplus: Counts | None = None  # see every_run.py
        self.is_scratch = False  # a library is filling a tensor that it has just made
        self.is_echo = False  # it adds to `.grad`, or is the second half of `x[i] += 1`


@final
class Call:
    __slots__ = (
        "_inputs",
        "args",
        "first_number",
        "from_user",
        "func",
        "is_dropped",
        "kwargs",
        "needed_grad",
        "node",
        "op",
        "outputs",
        "position",
        "result",
        "targets",
        "versions",
    )

    def __init__(
        self, op: Op, func: Any, args: Args, kwargs: Kwargs, position: Position, from_user: bool
    ) -> None:
        self.op = op
        self.func = func  # None where the mode did not see it, as with an optimizer's step
        self.args = args
        self.kwargs = kwargs
        self.position = position
        self.from_user = from_user  # the user's line called it, and not a library
        self.first_number: int = sequence_nr()
        self.targets: list[Target] | tuple[()] = ()
        self.outputs: list[Tensor] | tuple[()] = ()
        self.needed_grad: tuple[bool, ...] = ()  # of each input, before a write
        self.versions: list[int | None] | None = None  # of each input, if it may write any of them
        self.result: Any = None
        self.is_dropped = False  # the user's line throws its result away
        self.node: LiveNode | None = None  # the new history of the first output that has one
        self._inputs: list[Tensor] | None = None

    @property
    def results(self) -> tuple[Tensor, ...]:
        """The tensors that it returned, and then those that it wrote."""
        return *self.outputs, *(target.tensor for target in self.targets)

    @property
    def inputs(self) -> list[Tensor]:
        if (found := self._inputs) is None:
            values = (*self.args, *self.kwargs.values()) if self.kwargs else self.args
            found = self._inputs = tensors_in(values)
        return found

    @property
    def in_optimizer(self) -> bool:
        modules = self.position.site.modules
        return bool(modules) and modules[-1].is_optimizer

    @property
    def in_inplace_module(self) -> bool:
        modules = self.position.site.modules
        return bool(modules) and modules[-1].inplace

    @property
    def spelling(self) -> str:
        name, site = self.op.name, self.position.site
        operator = _OPERATORS.get(name)
        if operator and self.from_user and operator in site.location.source:
            return operator
        return SPELLINGS.get(name) or (f"{name}(out=)" if "out" in self.kwargs else name)

    def promotes(self, written: Tensor) -> bool:
        """Whether its result would have another dtype, were it not in place."""
        for other in self.inputs[:3]:
            if other.dtype != written.dtype and (other.dim() or not written.dim()):
                if other.is_floating_point() or not written.is_floating_point():
                    return True
        return False

    def reads(self, target: Target) -> bool:
        """Whether what it writes to a target depends on what was there."""
        if "out" in self.kwargs:
            return any(argument is target.tensor for argument in self.args)
        return self.op.reads_target

    @property
    def has_plain_index(self) -> bool:
        """Whether it assigns at an index that is only numbers and slices."""
        if self.op.name != "__setitem__":
            return False
        index = self.args[1]
        return all(map(_is_basic_index, index if type(index) is tuple else (index,)))

    def written_region(self, tensor: Tensor) -> Region:
        """The part of the tensor's memory that this call writes.

        Exact for plain indexes and slices. A mask or index tensor counts as the whole target.
        """
        if self.op.is_selective and self.has_plain_index and not in_transform():
            try:
                with unobserved():
                    return region_of(tensor.detach()[self.args[1]])
            except (IndexError, ValueError):  # the write is about to raise the same
                pass
        return region_of(tensor)


def _is_basic_index(part: Any) -> bool:
    if type(part) is slice:
        return all(type(end) is int or end is None for end in (part.start, part.stop, part.step))
    return type(part) is int or part is None or part is Ellipsis


def is_users_work(call: Call, target: Target) -> bool:
    """Whether a write is the user's own work on data, and not a library's state or an update."""
    if call.position.site.in_library and not (call.in_inplace_module or target.node):
        return False
    return not (in_backward() or is_trainable_leaf(target.tensor))


def is_trainable_leaf(tensor: Tensor) -> bool:
    base = base_of(tensor)
    return base.requires_grad and base.grad_fn is None


class RawWrite:
    """A saved tensor changed with no op to show for it."""

    shown: GraphNode | None = None

    def __init__(self, save: Save, position: Position | None) -> None:
        self.save = save
        self.position = position  # None if it could have been one of several statements


class Right(NamedTuple):
    """What a tensor in backward would be, had nothing been overwritten."""

    values: Tensor | None  # None if that could not be measured
    causes: int  # a bit for each overwrite that has a part in the difference
    why: Unmeasured | None = None
    floor: float = 0.0  # the coarsest rounding on its way
    distance: Distance | None = None  # from the real tensor, once both are known

    @property
    def is_rounding(self) -> bool:
        return self.distance is not None and self.distance.relative <= self.floor


class Measured(NamedTuple):
    """One node that an overwrite has reached. A gradient that is right has None."""

    incoming: Sequence[Right | None]
    outgoing: Sequence[Right | None]
    changed: Sequence[Save]  # what it read in another state than was saved
    is_at_fault: bool  # and that made a difference


class Backward:
    """One call of the engine."""

    error: BaseException | None = None
    is_nested = False  # in another backward, as that of a reentrant checkpoint is
    met_left_over_graph = False  # it failed on one, and a finding says how to be rid of that

    def __init__(self, call: EngineCall, position: Position, roots: list[Node]) -> None:
        self.call = call
        self.position = position
        self.roots = roots
        self.executed: set[LiveNode] = set()  # unless it raises first
        self.wanted: dict[LiveNode, Tensor] = {}  # whose gradients it gives
        self.asked: dict[LiveNode, list[int]] = {}  # the places in `call.inputs`, by node
        # Each overwrite that has spoilt a wanted gradient. Naming those takes time, hence a call.
        self.harms: dict[object, Callable[[], Harm]] = {}
        self.saves: list[Save] = []  # of the executed nodes
        self.stale: list[Save] = []  # those of them that were stale as it began
        # For each updated parameter that it needed: where that was saved, and then written.
        self.updates: list[tuple[Place, list[Place]]] = []
        self.handles: list[Any] = []  # of our hooks on its nodes, which go when it ends

    @property
    def ends_round(self) -> bool:
        return self.error is None and not (self.is_nested or self.call.only_builds_graph)

    def needs(self, live: LiveNode | None) -> bool:
        """Whether a gradient for this node is computed at all."""
        return live in self.executed or live in self.wanted

    def nodes(self, among: set[LiveNode]) -> Iterator[tuple[Node, LiveNode]]:
        """The real nodes, which our records must not hold."""
        if not among:
            return
        pending, seen, left = list(self.roots), set(self.roots), len(among)
        while pending and left:
            node = pending.pop()
            if (live := live_node(node)) is not None and live in among:
                left -= 1
                yield node, live
            for parent, _ in node.next_functions:
                if parent is not None and parent not in seen:
                    seen.add(parent)
                    pending.append(parent)

    def remove_hooks(self) -> None:
        while self.handles:
            self.handles.pop().remove()
