"""Makes long loops cheap, by putting off the reading of nodes that nothing has put at risk.

Past the detail limit, a call that has twice proved uneventful is only skimmed: its node gets a
stub that says where it was made, and a write is only noted on its memory. PyTorch's version check
still guards those nodes, and they are read in full as soon as that could matter: before a write
that is not known to be uneventful, when a backward fails, and at the end. A write that the version
check could miss ends skimming for the rest of the run.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from torch import Tensor
from torch.nn import Parameter

from ..model import GraphNode
from .memory import Memory, memory_of
from .names import is_users_name
from .ops import Args, Kwargs, Op
from .paths import Path, Shape, walk
from .position import Moment, Spot
from .saves import METADATA_KEY, LiveNode
from .torch_private import (
    Node,
    active_unpack_hook,
    base_of,
    hidden_from_modes,
    sequence_nr,
    version_of,
)

if TYPE_CHECKING:
    from .calls import Call
    from .recorder import Recorder

LESSONS = 2  # the second run of a loop's body adds the edges that close the loop


class Routine:
    """What one call does each time round a loop."""

    lessons = 0
    skims = 0

    def __init__(self, op: Op, nodes: int, made: int, writes_first: bool, writes: int) -> None:
        self.op = op
        self.nodes = nodes
        self.made = made
        self.writes_first = writes_first  # it writes its first argument
        self.writes = writes  # as counted: 0 for a library's own scratch tensor
        self.shown: list[GraphNode] = []


def _is_plain(call: Call, writes_first: bool) -> bool:
    """It makes one new tensor that is no leaf, or it writes its first argument and no more."""
    op, result = call.op, call.result
    if op.may_alias or op.exposes or op.sets or op.bypass or op.is_composite:
        return False
    if type(result) not in (Tensor, Parameter) or result._base is not None or result.is_inference():
        return False
    is_new = not call.targets and not any(result is tensor for tensor in call.inputs)
    return writes_first or (is_new and (call.node is not None) == result.requires_grad)


class Skimming:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._nodes = recorder.nodes
        self.allowed = True
        self.has_skimmed = False
        self.has_stubs = False  # made since the last catching up
        self.eventful = False  # set by whichever part takes an interest in the running call
        self.target: Memory | None = None
        self._routines: list[Routine] = []

    def learn(self, call: Call, key: int, made: int, shown: list[GraphNode]) -> None:
        """`call` has just been recorded in full. `made` is its moment's count from before."""
        op, result, moment = call.op, call.result, call.spot[0]
        written: list[Tensor] = [target.tensor for target in call.targets]
        writes_first = len(written) == 1 and any(result is written[0] is t for t in call.args[:1])
        if self.eventful or active_unpack_hook() or not _is_plain(call, writes_first):
            moment.site.routines.pop(key, None)
            return
        routine = moment.site.routines.get(key)
        nodes = self._nodes.next_number - call.first_number
        if routine is None or (routine.op, routine.nodes) != (op, nodes):
            is_counted = writes_first and (
                call.node is not None or not any(t.is_scratch for t in call.targets)
            )
            routine = Routine(op, nodes, moment.made - made, writes_first, is_counted)
            moment.site.routines[key] = routine
            self._routines.append(routine)
        routine.shown = shown
        routine.lessons += 1

    def routine(
        self, moment: Moment, key: int, op: Op, args: Args, kwargs: Kwargs
    ) -> Routine | None:
        """The call's routine, if it may be skimmed. `target` is then the memory that it writes."""
        routine = moment.site.routines.get(key)
        if routine is None or routine.op is not op or routine.lessons < LESSONS or not self.allowed:
            return None
        if kwargs and bool(routine.op.targets(args, kwargs)) != routine.writes_first:
            return None
        self.target = None
        if routine.writes_first:
            tensor, steps = args[0], self._recorder.steps
            self.target = memory = memory_of(tensor)
            if memory is None or memory.aliases is not None or memory.keeps or memory.exposed:
                return None
            if tensor._base is not None or (memory.saves and memory.live_saves()):
                return None
            if steps.open and steps.wants(memory):
                return None
        return routine

    def skim(
        self, routine: Routine, spot: Spot, first: int, result: Any, memory: Memory | None
    ) -> bool:
        """False if the call did not go as usual, and must be recorded in full after all."""
        if sequence_nr() != first + routine.nodes or not isinstance(result, Tensor):
            return False
        if first != self._nodes.next_number:
            self._nodes.account_for(first, spot)
        if routine.nodes:
            node = result.grad_fn if result._base is None else None
            if node is None:
                return False
            stub = node.metadata[METADATA_KEY] = LiveNode(node, ())  # type: ignore[index]
            stub.skimmed = routine, spot, first
            self.has_stubs = self.has_skimmed = True
            self._nodes.next_number = first + routine.nodes
            spot[0].made += routine.made
        routine.skims += 1
        if memory is not None:
            if version := version_of(result):
                memory.note_write((spot, routine.op.name, version - 1, version))
            self._recorder.count_writes(routine.writes)
        return True

    def take_back(self, call: Call, first: int, memory: Memory | None) -> None:
        """Give a call that could not be skimmed what it would have had from before it ran."""
        call.first_number = first
        if memory is not None and (version := version_of(call.args[0])):
            call.targets = [self._recorder.writes.begin_late(call.args[0], version - 1)]

    def end(self, call: Call | None = None) -> None:
        self.allowed = False
        self.catch_up(call)

    def catch_up(self, call: Call | None = None) -> None:
        """Read in full every graph that a variable, the call or a running backward leads to."""
        if not self.has_stubs:
            return
        self.has_stubs = False
        recorder = self._recorder
        with hidden_from_modes():
            tensors = list(call.inputs) if call else []
            for namespace in recorder.tracer.namespaces():
                for root, value in list(namespace.variables().items()):
                    items = walk(value, Path(root, ())) if is_users_name(root) else ()
                    tensors += [item for _, item, shape in items if shape is Shape.TENSOR]
            roots: list[Node] = [base_of(tensor).grad_fn for tensor in tensors]
            self._nodes.complete([root for root in roots if root is not None])
            recorder.backwards.plan_again()

    def add_up(self) -> None:
        for routine in self._routines:
            for node in routine.shown:
                node.count += routine.skims
