"""Builds the plain graph that is drawn: autograd's nodes, and the writes that it leaves out."""

from __future__ import annotations

import dataclasses
import math
from collections import defaultdict, deque
from collections.abc import Sequence

from torch import Tensor

from ..compat.nodes import LEAF_NODE, running_node
from ..compat.tensors import base_of, unbatched
from ..model import GraphNode, NodeKind
from ..record.program.position import Position, Site
from ..record.state.calls import Call
from ..record.state.memory import Memory, memory_of
from ..record.state.names import best_name
from ..record.state.run import Run
from ..record.state.saves import LiveNode, live_node
from ..record.state.snapshots import state_of

MAX_DETAILED_NODES = 5000
MAX_INHERITED_NODES = 300  # drawn from the history that earlier cells made
MAX_ORDINAL = 200  # within one line and module; later nodes fold by name
MAX_NODE_VALUES = 4  # as many as fit into a box
_OP = NodeKind.OP  # looking up an enum member is slow in Python 3.11


class _Drawn:
    """The latest node of each op of one site, and how many its running statement has made."""

    __slots__ = ("clock", "latest", "made", "round")

    def __init__(self) -> None:
        self.latest: dict[object, GraphNode] = {}
        self.clock = self.round = self.made = 0


class GraphLog:
    def __init__(self, run: Run) -> None:
        self._run = run
        self.nodes: list[GraphNode] = []
        self.token = object()
        self.round = 0  # one statement, such as `trainer.train()`, may run many
        self.leaves: dict[tuple[int, int, int], GraphNode] = {}  # by memory, offset and object
        self._leaf_at: dict[tuple[int, int], GraphNode] = {}  # the first, by memory and offset
        self._drawn: dict[Site, _Drawn] = defaultdict(_Drawn)
        self._plain: dict[int, GraphNode] = {}  # by memory, for tensors with no history
        self._last_write: dict[int, GraphNode] = {}  # by memory, unrecorded writes only
        self._group: tuple[Position, GraphNode] | None = None
        self._copies: dict[int, tuple[GraphNode, GraphNode]] = {}
        self._copied_keys: dict[tuple[object, ...], int] = {}
        run.events.node_made.add(self._on_node)
        run.events.leaf_made.add(self._on_leaf)
        run.describe.node_id = lambda shown: self.local(shown).id if shown else None

    @property
    def detailed(self) -> bool:
        """Whether nodes are still drawn one by one.

        If not, a repeat only raises the count of its last node.
        """
        stack = self._run.thread.stack
        return bool(stack) and stack[-1].is_kept

    def _on_leaf(self, live: LiveNode, call: Call | None) -> None:
        assert live.leaf is not None
        known = len(self.nodes)
        live.shown = self.leaf(live.leaf, live.memory, call and call.position)
        live.graph_token = self.token
        if call is not None and len(self.nodes) > known:
            self.note_values(live.shown, live.leaf)

    def _on_node(self, live: LiveNode) -> None:
        if live.position is None:
            return
        live.shown = shown = self.add(_OP, live.name, live.position)
        live.graph_token = token = self.token
        for parent in live.parents:
            if parent is not None:
                source = parent.shown if parent.graph_token is token else self.shown(parent)
                if source is not None:
                    shown.parents.add(source.id)

    def add_details(self, call: Call) -> GraphNode | None:
        """Add what only a kept step shows: shapes, and tensors that autograd does not follow.

        Returns the node of the call's result, if it has one.
        """
        node = call.node.shown if call.node else None
        if node is not None:
            if call.outputs and not (call.targets or call.outputs[0].is_nested):
                node.shape = _common_shape(call.outputs)
                if len(call.outputs) == 1:
                    self.note_values(node, call.outputs[0])
            self.link_inputs(node, call.inputs)
        if call.from_user and call.node is None:
            for output in call.outputs:
                memory = memory_of(output)
                is_new = memory and memory.origin and memory.origin[1] is call.position
                if memory and is_new and not call.op.sets and len(self.nodes) < MAX_DETAILED_NODES:
                    node = self.add(NodeKind.TENSOR, call.op.name, call.position)
                    node.shape, self._plain[memory.serial] = tuple(output.shape), node
                    self.note_values(node, output)
                    self.link_inputs(node, [t for t in call.inputs if memory_of(t) is not memory])
        return node

    def note_values(self, node: GraphNode, tensor: Tensor) -> None:
        most, shape = min(MAX_NODE_VALUES, self._run.limits.max_values), node.shape
        if shape is not None and len(shape) < 2 and math.prod(shape) <= most and self.detailed:
            state = state_of(tensor, most)
            node.values = state.values if state.shape == shape else None

    def add(self, kind: NodeKind, name: str, at: Position | None, salt: int = 0) -> GraphNode:
        if at is None:
            number = len(self.nodes)
            self.nodes.append(GraphNode(number, kind, name, number))
            return self.nodes[-1]
        drawn = self._drawn[at.site]
        if drawn.clock != at.clock or drawn.round != self.round:
            drawn.clock, drawn.round, drawn.made = at.clock, self.round, 0
        key = at.offset, drawn.made, name, salt
        if kind is _OP and drawn.made < MAX_ORDINAL:
            drawn.made += 1
        last, stack = drawn.latest.get(key), self._run.thread.stack
        if last is None or (stack and stack[-1].is_kept and len(self.nodes) < MAX_DETAILED_NODES):
            number, site = len(self.nodes), at.site
            fold_key = number if last is None else last.fold_key
            node = GraphNode(number, kind, name, fold_key, site.location, site.modules, at.clock)
            drawn.latest[key] = node
            self.nodes.append(node)
            if kind is _OP and self._run.thread.backwards:
                self._place_in_running_node(node)
            return node
        last.count += 1
        return last

    def _place_in_running_node(self, node: GraphNode) -> None:
        """Give what a node's backward computes, as a checkpoint's does, that node's modules."""
        running = running_node()
        live = running and live_node(running)
        if live and live.graph_token is self.token and (maker := live.shown):
            node.made_by = maker.id
            node.modules = (*maker.modules, *(m for m in node.modules if m not in maker.modules))

    def local(self, node: GraphNode) -> GraphNode:
        """`node` itself, or its copy in this graph if an earlier recording made it."""
        if node.id < len(self.nodes) and self.nodes[node.id] is node:
            return node
        if id(node) not in self._copies:
            number = len(self.nodes)
            fold_key = self._copied_keys.setdefault((node.location, node.fold_key), number)
            copy = dataclasses.replace(
                node, id=number, fold_key=fold_key, parents=set(), unrecorded_parents=set()
            )
            copy.made_by = None
            self.nodes.append(copy)
            self._copies[id(node)] = node, copy
        return self._copies[id(node)][1]

    def shown(self, live: LiveNode) -> GraphNode | None:
        """The drawing of `live`. History from earlier cells is drawn when it is first reached."""
        if live.graph_token is self.token:
            return live.shown
        inherited, queue = {}, deque([live])
        while queue and len(self._copies) < MAX_INHERITED_NODES:
            current = queue.popleft()
            if current.graph_token is not self.token and current not in inherited:
                if current.leaf is not None:
                    inherited[current] = self.leaf(current.leaf, current.memory, None)
                else:
                    inherited[current] = self.local(current.shown or _unplaced(current))
                queue += [parent for parent in current.parents if parent is not None]
        for current, node in inherited.items():
            current.shown, current.graph_token = node, self.token
        for current, node in inherited.items():
            for parent in current.parents:
                if parent is not None and parent.graph_token is self.token and parent.shown:
                    node.parents.add(parent.shown.id)
        return inherited.get(live)

    def leaf(self, tensor: Tensor, memory: Memory | None, at: Position | None) -> GraphNode:
        serial, offset = (memory.serial, int(tensor.storage_offset())) if memory else (0, 0)
        node = self.leaves.get((serial, offset, id(tensor)))
        if node is not None:
            return node
        plain, is_detailed = self._plain.get(serial), self.detailed
        names = self._run.names.on(memory) if memory and (plain or is_detailed) else []
        own = [named for named in names if named.tensor is tensor]
        is_same = plain and plain.variable in (None, *(str(named.path) for named in own))
        if plain is not None and is_same and plain.kind is NodeKind.TENSOR:
            node = plain
            node.kind, node.name = NodeKind.LEAF, LEAF_NODE
        elif is_detailed or at is None:
            node = self.add(NodeKind.LEAF, LEAF_NODE, None)
            if memory and memory.origin:
                made = memory.origin[1]
                node.location, node.clock = made.site.location, made.clock
            if plain is not None and plain.kind is NodeKind.TENSOR:
                node.unrecorded_parents.add(plain.id)
        else:
            node = self.add(NodeKind.LEAF, LEAF_NODE, at, salt=tensor.dim())
            if node.count > 1:
                return node
        node.shape = None if tensor.is_nested else tuple(tensor.shape)
        if own:
            node.variable = node.variable or best_name(own, ())
        elif memory and not (names or id(tensor) in (memory.aliases or ())):
            node.variable = node.variable or memory.label  # no other tensor can have left it
        self.leaves[serial, offset, id(tensor)] = node
        self._leaf_at.setdefault((serial, offset), node)
        return node

    def node_of(self, tensor: Tensor, memory: Memory | None) -> GraphNode | None:
        tensor = unbatched(tensor)
        if not tensor.requires_grad:
            return self._plain.get(memory.serial) if memory else None
        if tensor._base is not None and memory and (alias := memory.alias_of(tensor)):
            if alias.shown is not None:
                return self.local(alias.shown)
        base = base_of(tensor)
        if base.grad_fn is None:
            return self.leaf(base if base.requires_grad else tensor, memory, None)
        live = live_node(base.grad_fn)
        return self.shown(live) if live else None

    def link_inputs(self, node: GraphNode, inputs: list[Tensor]) -> None:
        """Add the edges that autograd has none for."""
        for tensor in inputs:
            memory = memory_of(tensor)
            if memory is None:
                continue
            if (write := self._last_write.get(memory.serial)) is not None:
                if write is not node:
                    node.unrecorded_parents.add(write.id)
            elif node.kind is not NodeKind.OP or not tensor.requires_grad:
                source = self.node_of(tensor, memory)
                if source is not None and source is not node:
                    edges = node.unrecorded_parents if tensor.requires_grad else node.parents
                    edges.add(source.id)

    def note_recorded_write(self, memory: Memory) -> None:
        self._last_write.pop(memory.serial, None)
        self._plain.pop(memory.serial, None)

    def link_write(
        self, node: GraphNode, tensor: Tensor, memory: Memory, owner: Tensor | None
    ) -> None:
        """Join the node of an unrecorded write to the tensor that it wrote.

        For an unrecorded write. `owner` is the best-named tensor on `memory`.
        """
        source = self._last_write.get(memory.serial)
        source = source or self.node_of(tensor if owner is None else owner, memory)
        if source is None and owner is not None:
            source = self._plain[memory.serial] = self.add(NodeKind.TENSOR, "", None)
            source.shape = tuple(owner.shape)
        if source is not None and source is not node:
            node.unrecorded_parents.add(source.id)
        self._last_write[memory.serial] = node

    def add_grouped_write(
        self, call: Call | None, memory: Memory, offset: int, at: Position
    ) -> GraphNode:
        """One node for all that a library call writes, such as an optimizer's step.

        With no call, it is for what a statement writes outside torch.
        """
        first = self._group and self._group[0]
        if not (first is at or (first and (first.site, first.clock) == (at.site, at.clock))):
            op = (self._run.describe.helper(call) or "write") if call else "outside torch"
            node = self.add(NodeKind.WRITE, op, at)
            node.write, node.is_group, node.tensors = op, True, 0
            self._group = at, node
        assert self._group is not None
        node = self._group[1]
        node.tensors += 1
        if source := self._leaf_at.get((memory.serial, offset)) or self._plain.get(memory.serial):
            node.unrecorded_parents.add(source.id)
        return node


def _common_shape(results: Sequence[Tensor]) -> tuple[int, ...] | None:
    """The shape of the outputs of a call's first node, unless they have several."""
    tracked = [result for result in results if result.requires_grad] or results
    shapes = {tuple(r.shape) for r in tracked if r is tracked[0] or r.output_nr}
    return shapes.pop() if len(shapes) == 1 else None


def _unplaced(live: LiveNode) -> GraphNode:
    return GraphNode(1 << 62, NodeKind.OP, live.name, id(live))
