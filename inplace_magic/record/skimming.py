"""Makes long loops cheap, by putting off the reading of nodes that nothing has put at risk.

Past the detail limit, a call that has proved uneventful is only skimmed: its node gets a
stub that says where it was made, and a write is only noted on its memory. PyTorch's version check
still guards those nodes, and they are read in full as soon as that could matter: before a write
that is not known to be uneventful, when a backward fails, and at the end. A write that the version
check could miss ends skimming for the rest of the run, unless nothing can have saved its target.
"""

from __future__ import annotations

import gc
from typing import TYPE_CHECKING, Any

from torch import Tensor
from torch.nn import Parameter

from ..evidence import Bypass
from ..model import GraphNode
from .cuts import may_have_history
from .memory import is_open_to_raw_writes, memory_of
from .names import is_users_name
from .paths import Path, Shape, is_tensor, walk
from .saves import FREED_KEY, METADATA_KEY
from .torch_private import (
    Node,
    active_unpack_hook,
    base_of,
    hidden_from_modes,
    is_held_elsewhere,
    is_protected_view,
    sequence_nr,
    sequence_nr_of,
    version_of,
)

if TYPE_CHECKING:
    from .calls import Call
    from .recorder import Recorder


class Routine:
    """What one call does each time round a loop."""

    skims = 0
    is_checked = False
    node: GraphNode | None = None  # the drawing of its result

    def __init__(self, call: Call, nodes: int, made: int) -> None:
        self.op = call.op
        self.nodes = nodes
        self.made = made
        self.targets = len(call.targets)
        self.writes_first = _writes_first(call)
        self.writes = sum(t.node is not None or not t.is_scratch for t in call.targets)
        self.shown: list[GraphNode] = []


def _writes_first(call: Call) -> bool:
    written = [target.tensor for target in call.targets]
    return len(written) == 1 and any(call.result is written[0] is t for t in call.args[:1])


def _only_tensor(result: Any) -> Tensor | None:
    """Attention returns its output beside a None."""
    if type(result) is tuple and len(result) == 2 and result[1] is None:
        result = result[0]
    return result if type(result) is Tensor or type(result) is Parameter else None


def _new_nodes(output: Tensor, first: int) -> tuple[Node, ...]:
    """Its node and its base's, if both are new: `linear` returns a view of what it computed."""
    base = output._base
    if base is None:
        return () if (node := output.grad_fn) is None else (node,)
    node = base.grad_fn
    is_new = node is not None and sequence_nr_of(node) >= first and not is_protected_view(output)
    return (node, output.grad_fn) if is_new else ()


def _is_plain(call: Call) -> bool:
    """It makes one new tensor that is no leaf, or it writes its first argument and no more."""
    op, output = call.op, _only_tensor(call.result)
    keeps_statistics = op.bypass is Bypass.STATISTICS
    if op.exposes or op.sets or op.is_composite or (op.bypass and not keeps_statistics):
        return False
    if output is None or output.is_inference():
        return False
    if call.targets and not keeps_statistics:
        return output._base is None and _writes_first(call)
    if any(output is tensor for tensor in call.inputs):
        return False
    if call.node is None:
        return not (op.may_alias or output.requires_grad) and output._base is None
    return bool(_new_nodes(output, call.first_number))


class Skimming:
    def __init__(self, recorder: Recorder, allowed: bool) -> None:
        self._recorder = recorder
        self._nodes = recorder.nodes
        self._graph = recorder.graph
        self._steps = recorder.steps
        self.allowed = allowed
        self.has_skimmed = False
        self.stubs = 0  # that have been neither read nor freed by a backward
        self._first_number = self._counted_from = sequence_nr()
        self.eventful = False  # set by whichever part takes an interest in the running call
        self._routines: list[Routine] = []

    def begin(self, call: Call, call_site: int) -> bool:
        """Whether to skim `call`. If not, it is recorded in full, and serves as a lesson."""
        moment, graph = call.spot[0], self._graph
        key = call_site << 8 | moment.made & 255
        routine = moment.site.routines.get(key)
        if routine is not None and routine.op is call.op and not graph.detailed:
            is_usual = routine.is_checked or self._has_usual_inputs(call, routine)
            routine.is_checked, may_write = True, call.kwargs or call.op.rule
            if is_usual and (not may_write or self._writes_as_usual(call, routine)):
                call.routine = routine
                return True
        if moment.turn is not None or not graph.detailed:
            call.lesson = key, moment.made
            self.eventful = False
            graph.latest.clear()
        return False

    def _has_usual_inputs(self, call: Call, routine: Routine) -> bool:
        """A loop's second round often differs from its first, and then needs a lesson too."""
        if not routine.nodes:
            sources = call.inputs[1:] if routine.writes_first else ()
            return not any(map(may_have_history, sources))  # it could cut a gradient
        drawn = {parent for node in routine.shown for parent in node.parents}
        for tensor in call.inputs:
            if (memory := memory_of(tensor)) is None or is_open_to_raw_writes(tensor, memory):
                return False
            if base_of(tensor).grad_fn is not None:
                source = self._graph.node_of(tensor, memory)
                if source is None or source.id not in drawn:
                    return False  # this is the edge that closes the loop
        return True

    def _writes_as_usual(self, call: Call, routine: Routine) -> bool:
        written = call.op.targets(call.args, call.kwargs)
        if len(written) != routine.targets:
            return False
        for tensor in written:
            memory = memory_of(tensor)
            if memory is None or memory.aliases is not None or memory.keeps or memory.exposed:
                return False
            if tensor._base is not None or (memory.saves and memory.live_saves()):
                return False
            if self._steps.open and self._steps.wants(memory):
                return False
            if routine.writes_first and tensor is call.args[0]:
                call.skimmed_write = memory
            elif routine.writes_first or is_held_elsewhere(tensor):
                return False
        return True

    def learn(self, call: Call, key: int, made: int) -> None:
        """`call` has just been recorded in full. `made` is its moment's count from before."""
        moment = call.spot[0]
        routines = moment.site.routines
        if self.eventful or active_unpack_hook() or not _is_plain(call):
            routines.pop(key, None)
            return
        routine = routines.get(key)
        nodes = self._nodes.next_number - call.first_number
        shape = call.op, nodes, len(call.targets)
        if routine is None or (routine.op, routine.nodes, routine.targets) != shape:
            routine = routines[key] = Routine(call, nodes, moment.made - made)
            self._routines.append(routine)
        routine.shown = list(self._graph.latest)
        routine.node = call.node and call.node.shown

    def skim(self, call: Call, result: Any) -> bool:
        """False if the call did not go as usual, and must be recorded in full after all."""
        routine, first, nodes = call.routine, call.first_number, self._nodes
        assert routine is not None
        output = result if type(result) is Tensor else _only_tensor(result)
        if output is None or sequence_nr() != first + routine.nodes:
            return self._take_back(call)
        if first != nodes.next_number:
            nodes.account_for(first, call.spot)
        if routine.nodes:
            if not (made := _new_nodes(output, first)):
                return self._take_back(call)
            for node in made:
                node.metadata[METADATA_KEY] = routine, *call.spot, first
                self.stubs += 1
            self.has_skimmed = True
            nodes.next_number = first + routine.nodes
            call.spot[0].made += routine.made
        routine.skims += 1
        if routine.targets:
            if call.skimmed_write is not None and (version := version_of(output)):
                call.skimmed_write.note_write((call.spot, routine.op.name, version - 1, version))
            self._recorder.count_writes(routine.writes)
        return True

    def _take_back(self, call: Call) -> bool:
        """Give a call that could not be skimmed what it would have had from before it ran."""
        if call.skimmed_write is not None and (version := version_of(call.args[0])):
            call.targets = [self._recorder.writes.begin_late(call.args[0], version - 1)]
        return False

    def note_freed(self, stubs: list[dict]) -> None:
        for metadata in stubs:
            record = metadata[METADATA_KEY]
            stub = record if type(record) is tuple else record.skimmed
            if stub and FREED_KEY not in metadata:
                metadata[FREED_KEY] = True
                self.stubs -= stub[-1] >= self._counted_from

    def end(self) -> None:
        """A silent write needs every graph read first, even one that only a library holds."""
        was_allowed, self.allowed = self.allowed, False
        has_caught_up = self._counted_from != self._first_number
        if was_allowed and (self.stubs or has_caught_up):
            with hidden_from_modes():
                tensors = filter(is_tensor, gc.get_objects())
                self._read_behind([tensor for tensor in tensors if self._is_of_this_run(tensor)])

    def _is_of_this_run(self, tensor: Tensor) -> bool:
        node = base_of(tensor).grad_fn
        return node is not None and self._first_number <= sequence_nr_of(node) < sequence_nr()

    def catch_up(self, call: Call | None = None) -> None:
        """Read in full every graph that a variable, the call or a running backward leads to."""
        if not self.stubs:
            return
        tensors = list(call.inputs) if call else []
        with hidden_from_modes():
            for namespace in self._recorder.tracer.namespaces():
                for root, value in list(namespace.variables().items()):
                    items = walk(value, Path(root, ())) if is_users_name(root) else ()
                    tensors += [item for _, item, shape in items if shape is Shape.TENSOR]
        self._read_behind(tensors)

    def _read_behind(self, tensors: list[Tensor]) -> None:
        self.stubs, self._counted_from = 0, sequence_nr()
        with hidden_from_modes():
            roots: list[Node] = [base_of(tensor).grad_fn for tensor in tensors]
            self._nodes.complete([root for root in roots if root is not None])
            self._recorder.backwards.plan_again()

    def add_up(self) -> None:
        for routine in self._routines:
            for node in routine.shown:
                node.count += routine.skims
