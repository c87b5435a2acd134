"""Reads new autograd nodes: their edges, and the tensors and versions that they saved."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from ...compat.modes import active_unpack_hook, is_torchs_own, top_hooks
from ...compat.nodes import (
    LEAF_NODE,
    MADE_WITH_NO_OP,
    NODE_CLASSES,
    NORM_STATISTICS_SLOTS,
    RESULT_SLOTS,
    VIEW_WRITE_NODE,
    LeafNode,
    Node,
    expected_version,
    holds_result,
    ignores_slot,
    is_checkpoint_holder,
    op_of,
    raw_saved,
    sequence_nr,
    sequence_nr_of,
)
from ...compat.tensors import base_of, is_wrapped, sparse_parts, version_of
from ...facts import Bypass
from ..program.position import Position
from ..program.walk import tensors_under
from ..state.blocks import CheckpointBlock
from ..state.calls import Call
from ..state.dry_run import dry_run
from ..state.memory import memory_of
from ..state.run import Run
from ..state.saves import (
    METADATA_KEY,
    LiveNode,
    Save,
    checked_save,
    sparse_values_save,
    unchecked_save,
)
from ..state.thread import Thread, Unseen

_NORMS = frozenset(("batch_norm", "instance_norm", "layer_norm", "group_norm"))
_MAY_BE_OUT_OF_REACH = frozenset(("other", *NORM_STATISTICS_SLOTS))
NATIVE_CODE = "TorchScript or C++ code"
NATIVE_REMEDY = "Run it as plain Python to have it checked."


class Nodes:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._node_made = run.events.node_made
        self._leaf_made = run.events.leaf_made
        self.blocks: dict[
            Thread, list[CheckpointBlock]
        ] = {}  # the checkpointed blocks that are running

    def account_for(self, number: int, position: Position, maker: str | None = None) -> None:
        """Put the nodes up to `number` that no op made down to `position`.

        `maker` is what made them, "" if that has no name, or None if nothing was expected to.
        """
        thread = self._run.thread
        if number > thread.next_number:
            maker = "" if maker is None and thread.backwards else maker
            is_sure = maker is not None or position.clock == thread.last_clock
            thread.unseen.append(
                Unseen(range(thread.next_number, number), position, is_sure, maker)
            )
        thread.next_number, thread.last_clock = number, position.clock

    def account_until_now(self, position: Position, maker: str | None = None) -> None:
        self.account_for(sequence_nr(), position, maker)

    def read_history(self, tensor: Tensor) -> None:
        base = tensor._base
        node: Node = (tensor if base is None else base).grad_fn
        if node is not None and METADATA_KEY not in node.metadata:
            self.read(node)

    def read_histories(self, tensors: list[Tensor]) -> None:
        for tensor in tensors:
            if tensor.requires_grad:
                self.read_history(tensor)

    def read(self, root: Node, call: Call | None = None) -> LiveNode:
        """Record `root` and every node behind it that is new to us, parents first."""
        node = root
        pending: list[Node] = []
        while True:
            metadata = node.metadata
            if (live := metadata.get(METADATA_KEY)) is None:
                parents: list[LiveNode | None] = []
                unread = []
                for parent, _ in node.next_functions:
                    if parent is None:
                        parents.append(None)
                    elif (known := parent.metadata.get(METADATA_KEY)) is not None:
                        parents.append(known)
                    elif type(parent) is LeafNode:
                        parents.append(self._read_leaf(parent, call))
                    else:
                        unread.append(parent)
                if unread:
                    pending += node, *unread
                elif type(node) is LeafNode:
                    live = self._read_leaf(node, call)
                else:
                    name, slots = NODE_CLASSES[type(node)]
                    live = LiveNode(name, sequence_nr_of(node), tuple(parents))
                    metadata[METADATA_KEY] = live
                    self._record(node, live, bool(slots), call)
            if not pending:
                return live
            node = pending.pop()

    def _read_leaf(self, node: Node, call: Call | None) -> LiveNode:
        live = node.metadata[METADATA_KEY] = LiveNode(LEAF_NODE, sequence_nr_of(node), ())
        live.leaf = leaf = node.variable
        live.memory = memory_of(leaf)
        for handler in self._leaf_made:
            handler(live, call)
        return live

    def _record(self, node: Node, live: LiveNode, can_save: bool, call: Call | None) -> None:
        if call and call.first_number <= live.sequence_nr < self._run.thread.next_number:
            live.position, op = call.position, call.op.name
        else:
            call, op = None, self._place_unseen(live) or op_of(node)
        for handler in self._node_made:
            handler(live)
        if can_save and (slots := raw_saved(node)):
            live.saves = tuple(self._saves(live, node, op, slots, call))
        elif live.name == VIEW_WRITE_NODE and call is not None:
            live.saves = tuple(self._hidden_saves(live, call))
        for save in live.saves:
            save.shown = live.shown
        if self.blocks and call is not None and (blocks := self.blocks.get(self._run.thread)):
            blocks[-1].extend(live, call)

    def _place_unseen(self, live: LiveNode) -> str | None:
        """Gives the name of what made the node, if that is known."""
        for unseen in reversed(self._run.thread.unseen):
            if live.sequence_nr in unseen.numbers:
                is_torchs = live.name in MADE_WITH_NO_OP
                live.position = unseen.position if unseen.is_sure or is_torchs else None
                if unseen.maker is None and not is_torchs:
                    self._run.blind_spot(NATIVE_CODE, live.position, NATIVE_REMEDY)
                return unseen.maker
        return None

    def _saves(
        self, live: LiveNode, node: Node, op: str, slots: list[tuple[str, Any]], call: Call | None
    ) -> list[Save]:
        saves = []
        hooked = call is None or top_hooks(True)
        for slot, raw in slots:
            tensor = raw.data
            if tensor is None:
                continue
            if hooked and raw.unpack_hook is not None:
                saves += self._packed_saves(live, slot, op, tensor)
                continue
            if slot in _MAY_BE_OUT_OF_REACH and call and _is_out_of_reach(slot, tensor, call):
                continue
            owner = _plain_result(node, call) if slot == "result" and call else None
            save = checked_save(slot, op, live.position, tensor, owner)
            if save is None:
                saves += self._saves_without_storage(live, slot, op, tensor)
                continue
            if owner is not None:
                save.is_result = True
            elif call is None:
                save.is_result = holds_result(slot)
                if save.version and not is_wrapped(tensor):
                    save.version = expected_version(node, slot, save.version)
                    self._run.events.save_met_late.emit(save)
            elif call.targets or slot in RESULT_SLOTS:
                _place_in_call(save, call)
            if owner is None and slot[0] == "r" and ignores_slot(node, slot):
                save.is_ignored = True
            if save.memory.is_open_to_raw_writes():
                self._run.copies.guard(save, tensor, is_being_read=call is not None)
            saves.append(save)
        return saves

    def unchecked(
        self, slot: str, op: str, position: Position | None, tensor: Tensor, bypass: Bypass
    ) -> list[Save]:
        if (save := unchecked_save(slot, op, position, tensor, bypass)) is None:
            return []
        save.is_result = holds_result(slot)
        self._run.copies.guard(save, tensor, is_being_read=position is not None)
        return [save]

    def _saves_without_storage(
        self, live: LiveNode, slot: str, op: str, tensor: Tensor
    ) -> list[Save]:
        parts = sparse_parts(tensor)
        save = sparse_values_save(slot, op, live.position, parts[0]) if parts else None
        if save is None:
            remedy = "A write to that tensor itself gets only PyTorch's own check."
            self._run.blind_spot("a saved nested or wrapper tensor", live.position, remedy)
            return []
        save.is_result = holds_result(slot)
        if self._run.thread.stack:
            mentioned = self._run.names.mentioned(self._run.frame)
            save.name = next((str(n.path) for n in mentioned if n.tensor is tensor), None)
        self._run.copies.guard(save, parts[0], is_being_read=live.position is not None)
        place, bypass = live.position, Bypass.SHARED_STORAGE
        return [save, *(s for i in parts[1:] for s in self.unchecked(slot, op, place, i, bypass))]

    def _block(self) -> CheckpointBlock | None:
        blocks = self.blocks.get(self._run.thread)
        return blocks[-1] if blocks else None

    def _packed_saves(self, live: LiveNode, slot: str, op: str, packed: Any) -> list[Save]:
        """The saves behind what a saved-tensor hook has packed.

        Under saved-tensor hooks, versions move but nobody checks them.
        """
        if is_checkpoint_holder(packed):
            live.checkpoint = live.checkpoint or NotImplemented
            return block.saves_for(live, slot, op, packed) if (block := self._block()) else []
        tensors = [tensor for _, tensor in tensors_under(packed)]
        return [
            s for t in tensors for s in self.unchecked(slot, op, live.position, t, Bypass.HOOKS)
        ]

    def _hidden_saves(self, live: LiveNode, call: Call) -> list[Save]:
        op, hook = call.op.name, active_unpack_hook()
        live.hides_python = call.func is None or bool(hook and not is_torchs_own(hook))
        if call.func is None:  # a custom Function marked a view as dirty, and is now hidden
            self.note_hidden(call)
            return []
        if hook and (block := self._block()):
            holders = [holder for holder, _ in block.packed.values()]
            return [save for h in holders for save in block.saves_for(live, "result", op, h)]
        needs_grad = call.needed_grad or tuple(tensor.requires_grad for tensor in call.inputs)
        tried = dry_run(call.func, call.args, call.kwargs, needs_grad)
        may_have_copied = hook and not is_torchs_own(hook)
        if tried is None or (tried.saves and may_have_copied):
            self.note_hidden(call)
            return []
        if len(call.targets) > 1:  # only the first gets a dry run
            self.note_hidden(call)
        saves = []
        for slot, index in tried.saves:
            tensor = call.inputs[index]
            if hook:
                saves += self.unchecked(slot, op, call.position, tensor, Bypass.HOOKS)
            elif save := checked_save(slot, op, call.position, tensor):
                self._run.copies.guard(save, tensor)
                saves.append(save)
        for save in saves:
            _place_in_call(save, call)
        return saves

    def note_hidden(self, call: Call) -> None:
        what = f"what `{call.op.name}` saved as it wrote a view"
        # Not "out of place": `h[:2] = h[:2] * k` overwrites what the product has saved.
        remedy = "Write a `.clone()` of the view, and assign that back, to have it checked."
        self._run.blind_spot(what, call.position, remedy)


def _is_out_of_reach(slot: str, tensor: Tensor, call: Call) -> bool:
    """Whether nobody can write it: a Python number, or statistics that are never handed out."""
    if slot != "other":
        return call.op.name in _NORMS
    is_number = bool(call.args) and type(call.args[-1]) in (int, float) and not tensor.dim()
    return is_number and tensor is not call.args[0] and len(call.inputs) == 1


def _plain_result(node: Node, call: Call) -> Tensor | None:
    """The call's one new tensor, if that is the node's result."""
    result = call.result
    if type(result) is not Tensor or call.targets or result._base is not None:
        return None
    return result if result.grad_fn is node else None


def _place_in_call(save: Save, call: Call) -> None:
    """Settle whether a save is the call's result or its input, and so its version.

    A result is saved after the call's own write, and an input before it.
    """
    is_input = save.slot != "result" and save.object_id in map(id, call.inputs)
    if not is_input:
        for output in call.outputs:
            if memory_of(output) is save.memory:
                save.is_result = True
                save.object_id, save.base_id = id(output), id(base_of(output))
                return
    if call.op.is_composite and not call.op.rule and not call.kwargs.get("inplace"):
        return
    for target in call.targets:
        shares_counter = target.memory is save.memory and version_of(target.tensor) == save.version
        if shares_counter and target.version is not None and call.op.writes_after_saving:
            save.version = target.version
            target.saves = [*target.saves, save]
