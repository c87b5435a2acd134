"""Builds the plain graph that is drawn: autograd's nodes, and the writes that it leaves out."""

from __future__ import annotations

import dataclasses
from collections import deque
from collections.abc import Callable

from torch import Tensor

from ..model import GraphNode, NodeKind
from .memory import Memory, memory_of
from .position import Moment, Spot
from .saves import LiveNode, live_node
from .torch_private import base_of, version_of

MAX_DETAILED_NODES = 5000
MAX_INHERITED_NODES = 300  # drawn from the history that earlier cells made
_OP = NodeKind.OP  # looking up an enum member is slow in Python 3.11
MAX_ORDINAL = 200  # within one line and module; later nodes fold by name


class GraphLog:
    def __init__(self) -> None:
        self.nodes: list[GraphNode] = []
        self.detailed = False  # if not, a repeat only raises the count of its last node
        self.token = object()
        self.latest: deque[GraphNode] = deque(maxlen=MAX_ORDINAL)  # added, or counted again
        self.leaves: dict[tuple[int, int], GraphNode] = {}
        self._plain: dict[int, GraphNode] = {}  # by memory, for tensors with no history
        self._last_write: dict[int, GraphNode] = {}  # by memory, unrecorded writes only
        self._group: tuple[Moment, GraphNode] | None = None
        self._copies: dict[int, tuple[GraphNode, GraphNode]] = {}
        self._copied_keys: dict[tuple[object, ...], int] = {}

    def has_room(self) -> bool:
        return len(self.nodes) < MAX_DETAILED_NODES

    def add(self, kind: NodeKind, name: str, spot: Spot | None, salt: int = 0) -> GraphNode:
        number = len(self.nodes)
        if spot is None:
            node = GraphNode(number, kind, name, number)
        else:
            moment, offset = spot
            site, made = moment.site, moment.made
            key = offset, made if made < MAX_ORDINAL else -1, name, salt
            if kind is _OP:
                moment.made = made + 1
            last = site.nodes.get(key)
            if last is not None and not (self.detailed and number < MAX_DETAILED_NODES):
                last.count += 1
                self.latest.append(last)
                return last
            fold_key = number if last is None else last.fold_key
            node = GraphNode(
                number, kind, name, fold_key, site.location, site.modules, moment.clock
            )
            site.nodes[key] = node
            self.latest.append(node)
        self.nodes.append(node)
        return node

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
            self.nodes.append(copy)
            self._copies[id(node)] = node, copy
        return self._copies[id(node)][1]

    def shown(self, live: LiveNode) -> GraphNode | None:
        """The drawing of `live`. History from earlier cells is drawn when it is first reached."""
        if live.graph_token is self.token:
            return live.shown
        if live.skimmed is not None:
            return live.skimmed[0].node and self.local(live.skimmed[0].node)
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

    def leaf(self, tensor: Tensor, memory: Memory | None, spot: Spot | None) -> GraphNode:
        key = (memory.serial, int(tensor.storage_offset())) if memory else (0, id(tensor))
        node = self.leaves.get(key)
        if node is not None:
            return node
        node = self._plain.get(key[0])
        if node is not None and node.kind is NodeKind.TENSOR:
            node.kind, node.name = NodeKind.LEAF, "AccumulateGrad"
        elif self.detailed or spot is None:
            node = self.add(NodeKind.LEAF, "AccumulateGrad", None)
            if memory and memory.origin:
                moment = memory.origin[1][0]
                node.location, node.clock = moment.site.location, moment.clock
        else:
            node = self.add(NodeKind.LEAF, "AccumulateGrad", spot, salt=tensor.dim())
            if node.count > 1:
                return node
        node.shape = None if tensor.is_nested else tuple(tensor.shape)
        node.variable = node.variable or (memory.label if memory else None)
        self.leaves[key] = node
        return node

    def node_of(self, tensor: Tensor, memory: Memory | None) -> GraphNode | None:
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

    def label(self, tensor: Tensor, memory: Memory | None, name: str, since: int) -> None:
        """Give a node that this statement made the name that it bound."""
        if memory is not None and memory.label is None:
            memory.label = name
        if name.isidentifier() or not (tensor.requires_grad and tensor._base is None):
            node = self.node_of(tensor, memory)
        else:  # a parameter is drawn only once it is used
            node = None if tensor.grad_fn is None else self.node_of(tensor, memory)
        if node is not None and node.variable is None and node.clock >= since:
            node.variable, node.version = name, version_of(tensor)

    def add_plain(self, op: str, output: Tensor, memory: Memory, spot: Spot) -> GraphNode:
        node = self._plain[memory.serial] = self.add(NodeKind.TENSOR, op, spot)
        node.shape = tuple(output.shape)
        return node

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

    def add_write(
        self, op: str, tensor: Tensor, memory: Memory, owner: Tensor | None, spot: Spot
    ) -> GraphNode:
        """An unrecorded write by the user's line. `owner` is the best-named tensor on `memory`."""
        node = self.add(NodeKind.WRITE, op, spot)
        if self.detailed:
            source = self._last_write.get(memory.serial)
            source = source or self.node_of(tensor if owner is None else owner, memory)
            if source is None and owner is not None:
                source = self._plain[memory.serial] = self.add(NodeKind.TENSOR, "", None)
                source.shape = tuple(owner.shape)
            if source is not None and source is not node:
                node.unrecorded_parents.add(source.id)
            self._last_write[memory.serial] = node
        return node

    def add_grouped_write(
        self, name: Callable[[], str | None], memory: Memory, offset: int, spot: Spot
    ) -> GraphNode:
        """One node for all that a library call writes, such as an optimizer's step."""
        if self._group is None or self._group[0] is not spot[0]:
            op = name() or "write"
            node = self.add(NodeKind.WRITE, op, spot)
            node.write, node.is_group, node.tensors = op, True, 0
            self._group = spot[0], node
        node = self._group[1]
        node.tensors += 1
        if source := self.leaves.get((memory.serial, offset)) or self._plain.get(memory.serial):
            node.unrecorded_parents.add(source.id)
        return node


def _unplaced(live: LiveNode) -> GraphNode:
    return GraphNode(1 << 62, NodeKind.OP, live.name, id(live))
