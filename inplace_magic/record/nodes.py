"""Reads new autograd nodes: their edges, and the tensors and versions that they saved."""

from __future__ import annotations

import re
from collections import deque
from typing import TYPE_CHECKING, Any

from torch import Tensor

from ..evidence import Bypass
from ..model import NodeKind
from .memory import is_open_to_raw_writes, memory_of
from .ops import tensors_in
from .paths import Path, Shape, walk
from .position import Spot
from .rehearsal import rehearse
from .saves import FREED_KEY, METADATA_KEY, LiveNode, Save, live_node
from .torch_private import (
    CustomNode,
    Node,
    active_unpack_hook,
    base_of,
    expected_version,
    ignores_slot,
    raw_saved,
    sequence_nr,
    sequence_nr_of,
    version_probe,
)

if TYPE_CHECKING:
    from .calls import Call
    from .recorder import Recorder

_OP = NodeKind.OP  # looking up an enum member is slow in Python 3.11
_RESULT_SLOTS = frozenset(("result", "result0", "result1", "output", "indices", "tensors"))
_NORMS = frozenset(("batch_norm", "instance_norm", "layer_norm", "group_norm"))
_NORM_STATISTICS = ("result1", "result2")
_MADE_BY_AUTOGRAD = ("AsStridedBackward0", "AccumulateGrad")


def _op_name(node_name: str) -> str:
    """`NativeBatchNormBackward0` gives `native_batch_norm`."""
    stem = re.sub(r"Backward\d*$", "", node_name).replace("Backward", "Gradient")
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", stem).lower()


class Nodes:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._graph = recorder.graph
        self.next_number = sequence_nr()
        # Sequence numbers that went by with no op to show for them, and where the program was.
        self._unseen: deque[tuple[int, int, Spot, bool]] = deque(maxlen=256)

    def account_for(self, number: int, spot: Spot, expected: bool = False) -> None:
        """Nodes up to `number` that no op made were made at `spot`."""
        if number > self.next_number:
            self._unseen.append((self.next_number, number, spot, expected))
        self.next_number = number

    def read(self, root: Node, call: Call | None = None) -> LiveNode:
        """Record `root` and every node behind it that is new to us, parents first."""
        live = live_node(root)
        pending = [] if live else [root]
        while pending:
            node = pending.pop()
            if node is not root and METADATA_KEY in node.metadata:
                continue
            parents, unread = [], []
            for parent, _ in node.next_functions:
                known = None if parent is None else live_node(parent)
                if known is None and parent is not None:
                    unread.append(parent)
                parents.append(known)
            if unread:
                pending += (node, *unread)
            else:
                live = self._record(node, tuple(parents), call)
        assert live is not None
        return live

    def known_behind(self, roots: list[Node]) -> tuple[set[LiveNode], list[dict]]:
        """The records behind `roots` that were read in full, and the metadata of skimmed nodes."""
        seen, pending = {None, *roots}, list(roots)
        read, stubs = set(), []
        for node in pending:
            metadata = node.metadata
            record = metadata.get(METADATA_KEY)
            if type(record) is tuple or (record is not None and record.skimmed):
                stubs.append(metadata)
            elif record is not None:
                read.add(record)
            for parent, _ in node.next_functions:
                if parent not in seen:
                    seen.add(parent)
                    pending.append(parent)
        return read, stubs

    def complete(self, roots: list[Node]) -> None:
        """Read in full what was only skimmed behind `roots`."""
        pending = list(roots)
        while pending:
            node = pending.pop()
            live = self.read(node)
            if live.is_complete or FREED_KEY in node.metadata:
                continue
            live.is_complete = True
            parents = [parent for parent, _ in node.next_functions]
            if live.skimmed is not None:
                self._fill_in(node, live, parents)
            pending += [parent for parent in parents if parent is not None]

    def _fill_in(self, node: Node, live: LiveNode, parents: list[Node]) -> None:
        assert live.skimmed is not None
        routine, moment, offset, first = stub = live.skimmed
        live.shown, live.graph_token = self._graph.shown(live), self._graph.token
        live.skimmed = None
        for parent in parents:
            if parent is not None and METADATA_KEY not in parent.metadata:
                if first <= sequence_nr_of(parent) < live.sequence_nr:  # one call made them both
                    parent.metadata[METADATA_KEY] = stub
        live.parents = tuple(parent and self.read(parent) for parent in parents)
        live.saves = self._saves(live, node, raw_saved(node), None, (moment, offset))
        for save in live.saves:
            save.op = routine.op.name

    def read_history(self, tensor: Tensor) -> None:
        node = base_of(tensor).grad_fn
        if node is not None and live_node(node) is None:
            self.read(node)

    def _record(
        self, node: Node, parents: tuple[LiveNode | None, ...], call: Call | None
    ) -> LiveNode:
        graph = self._graph
        live = node.metadata[METADATA_KEY] = LiveNode(node, parents)
        if live.name == "AccumulateGrad":
            live.leaf = leaf = node.variable
            live.memory = memory_of(leaf)
            live.shown = graph.leaf(leaf, live.memory, call.spot if call else None)
            live.graph_token = graph.token
            return live
        if call is not None and not call.first_number <= live.sequence_nr < self.next_number:
            call = None
        spot = self._unseen_spot(live) if call is None else call.spot
        if spot is not None:
            live.shown = shown = graph.add(_OP, live.name, spot)
            live.graph_token = token = graph.token
            for parent in parents:
                if parent is not None:
                    source = parent.shown if parent.graph_token is token else graph.shown(parent)
                    if source is not None:
                        shown.parents.add(source.id)
        if call is not None and live.name == "CopySlices":
            live.saves = self._hidden_saves(live, call)
        elif slots := raw_saved(node):
            live.saves = self._saves(live, node, slots, call, spot)
        if call is not None and self._recorder.checkpoints.open:
            self._recorder.checkpoints.extend(live, call)
        return live

    def _unseen_spot(self, live: LiveNode) -> Spot | None:
        for first, end, spot, expected in reversed(self._unseen):
            if first <= live.sequence_nr < end:
                if not expected and live.name not in _MADE_BY_AUTOGRAD:
                    self._recorder.note_blind_spot("TorchScript or C++ code", spot)
                return spot
        return None

    def _saves(
        self,
        live: LiveNode,
        node: Node,
        slots: list[tuple[str, Any]],
        call: Call | None,
        spot: Spot | None,
    ) -> tuple[Save, ...]:
        op = call.op.name if call else _op_name(live.name)
        if call is None and isinstance(node, CustomNode):
            op = live.name.removesuffix("Backward")
        saves = []
        hooked = call is None or active_unpack_hook()
        for slot, raw in slots:
            tensor = raw.data
            if tensor is None:
                continue
            if hooked and raw.unpack_hook is not None:
                saves += self._packed_saves(live, slot, op, spot, tensor)
                continue
            if slot in _NORM_STATISTICS and call is not None and call.op.name in _NORMS:
                continue  # never handed out, so nobody can write them
            if slot == "other" and call is not None and type(call.args[-1]) in (int, float):
                if tensor is not call.args[0] and not tensor.dim() and len(call.inputs) == 1:
                    continue  # a Python number, which nobody can write
            save = self.checked_save(slot, op, spot, tensor)
            if save is None:
                continue
            save.shown = live.shown
            if call is None:
                save.is_result = slot.startswith(("result", "output"))
                if save.version:
                    save.version = expected_version(node, slot, save.version)
                    self._recorder.hits.recall(save)
            elif call.targets or slot in _RESULT_SLOTS:
                _place_in_call(save, call)
            if slot[0] == "r" and ignores_slot(node, slot):
                save.is_ignored = True
            self.keep_watch(save, tensor)
            saves.append(save)
        return tuple(saves)

    def checked_save(self, slot: str, op: str, spot: Spot | None, tensor: Tensor) -> Save | None:
        memory = memory_of(tensor)
        if memory is None:
            return None
        version = tensor._version
        save = Save(slot, op, spot, tensor, memory, version)
        # With no alias in sight, all tensors on a memory share one counter, and so one probe.
        probe = memory.probe
        if probe is None or memory.aliases is not None or probe._version != version:
            probe = memory.probe = version_probe(tensor)
        save.probe = probe
        return save

    def unchecked_save(
        self, slot: str, op: str, spot: Spot | None, tensor: Tensor, bypass: Bypass
    ) -> Save | None:
        memory = memory_of(tensor)
        if memory is None:
            return None
        save = Save(slot, op, spot, tensor, memory, 0 if tensor.is_inference() else tensor._version)
        save.bypass = bypass
        self.keep_watch(save, tensor)
        return save

    def keep_watch(self, save: Save, tensor: Tensor) -> None:
        if is_open_to_raw_writes(tensor, save.memory):
            self._recorder.skimming.eventful = True
            self._recorder.copies.poll_from_now(save, tensor)

    def _packed_saves(
        self, live: LiveNode, slot: str, op: str, spot: Spot | None, packed: Any
    ) -> list[Save]:
        """Under saved-tensor hooks, versions move but nobody checks them."""
        if (held := self._recorder.checkpoints.saves_for(live, slot, op, spot, packed)) is not None:
            return held
        saves = []
        for _, item, shape in walk(packed, Path("", ())):
            if shape is Shape.TENSOR:
                if save := self.unchecked_save(slot, op, spot, item, Bypass.HOOKS):
                    save.shown, save.is_result = live.shown, slot.startswith("result")
                    saves.append(save)
        return saves

    def _hidden_saves(self, live: LiveNode, call: Call) -> tuple[Save, ...]:
        if call.func is None:  # a custom Function marked a view as dirty, and is now hidden
            return ()
        if active_unpack_hook():
            if self._recorder.checkpoints.open:
                return tuple(self._recorder.checkpoints.hidden_saves(live, call))
            if not getattr(active_unpack_hook(), "__module__", "").startswith("torch."):
                return ()  # the user's hook may well have copied
        needs_grad = call.needed_grad or tuple(tensor.requires_grad for tensor in call.inputs)
        rehearsed = rehearse(call.func, call.args, call.kwargs, needs_grad)
        saves = []
        for slot, position in rehearsed.saves if rehearsed else ():
            tensor = call.inputs[position]
            if active_unpack_hook():
                save = self.unchecked_save(slot, call.op.name, call.spot, tensor, Bypass.HOOKS)
            elif save := self.checked_save(slot, call.op.name, call.spot, tensor):
                self.keep_watch(save, tensor)
            if save is not None:
                save.shown = live.shown
                _place_in_call(save, call)
                saves.append(save)
        return tuple(saves)


def _place_in_call(save: Save, call: Call) -> None:
    """A result is saved after the call's own write, and an input before it."""
    result = call.result
    if save.slot == "result" and type(result) is Tensor and not call.targets:
        if result._base is None and memory_of(result) is save.memory:
            save.is_result = True
            save.object_id = save.base_id = id(result)
            return
    is_input = save.slot != "result" and any(id(t) == save.object_id for t in call.inputs)
    for output in tensors_in((call.result,)) if not is_input else ():
        if memory_of(output) is save.memory:
            save.is_result = True
            save.object_id, save.base_id = id(output), id(base_of(output))
            return
    if call.op.is_composite and not call.op.rule and not call.kwargs.get("inplace"):
        return
    for target in call.targets:
        shares_counter = target.memory is save.memory and target.tensor._version == save.version
        if shares_counter and target.version is not None and call.writes_after_saving:
            save.version = target.version
            target.saves.append(save)
