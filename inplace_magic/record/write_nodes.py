"""Gives a write its place and its label in the graph."""

from __future__ import annotations

from typing import TYPE_CHECKING

from torch import Tensor

from ..model import GraphNode, NodeKind
from .graph import GraphLog
from .memory import Memory, memory_of
from .names import best_name
from .targets import (
    Target,
    library_helper,
    runs_in_place_module,
    spelling,
)
from .torch_private import base_of, version_of

if TYPE_CHECKING:
    from .calls import Call
    from .recorder import Recorder


def draw(recorder: Recorder, call: Call, target: Target, memory: Memory) -> None:
    graph, tensor = recorder.graph, target.tensor
    if target.node is not None and not (memory.aliases and _goes_through_detached(target)):
        target.shown = node = target.node.shown
        if node is None or node.write is not None:
            return
        node.write = spelling(call)
        if tensor._base is not None and (view := graph.node_of(tensor, memory)):
            if view is not node and view.id not in node.parents:
                node.unrecorded_parents.add(view.id)
        graph.note_recorded_write(memory)
    elif call.from_user and not graph.detailed:
        target.shown = node = graph.add(NodeKind.WRITE, call.op.name, call.spot)
        node.write = node.write or spelling(call)
    elif call.from_user or runs_in_place_module(call):
        owner = _owner(target)
        node = graph.add_write(call.op.name, tensor, memory, owner, call.spot)
        node.write = spelling(call)
        target.shown = node
        if graph.detailed:
            graph.link_inputs(node, [t for t in call.inputs if memory_of(t) is not memory])
            for source in (graph.nodes[number] for number in node.unrecorded_parents):
                if source.variable is None and not source.name and target.names:
                    source.variable = best_name(target.names, (id(owner),))
                    source.version = target.version if owner is tensor else None
    else:
        offset = int(tensor.storage_offset())
        target.shown = graph.add_grouped_write(
            lambda: library_helper(recorder.tracer), memory, offset, call.spot
        )
        return
    if node.version is None:
        owner = _owner(target)
        node.version = version_of(tensor if owner is None else owner)
        node.shape = tuple(base_of(tensor if owner is None else owner).shape)
        if target.names:
            same = owner is tensor and target.name
            node.variable = same or best_name(target.names, (id(owner),))
            via = _as_written(target, memory)
            node.via = via if via != node.variable else None


def draw_refused(graph: GraphLog, call: Call, target: Target, memory: Memory) -> GraphNode:
    node = graph.add(NodeKind.WRITE, "refused", call.spot)
    node.write, node.variable = spelling(call), target.name
    if source := graph.node_of(target.tensor, memory):
        node.unrecorded_parents.add(source.id)
    return node


def _as_written(target: Target, memory: Memory) -> str | None:
    """`y.data` or `y[…]`, if the write went through a temporary that was made from `y`."""
    alias = memory.alias_of(target.tensor)
    if not (target.name and alias) or any(n.tensor is target.tensor for n in target.names or ()):
        return target.name
    return target.name + {"data": ".data", "__getitem__": "[…]"}.get(alias.op, f".{alias.op}(…)")


def _goes_through_detached(target: Target) -> bool:
    """`t.data += x` can be recorded, but only on a temporary that no loss will ever see."""
    alias = target.memory and target.memory.alias_of(target.tensor)
    if not alias or any(named.tensor is base_of(target.tensor) for named in target.names or ()):
        return False
    return any(link.op in ("data", "detach") for link in alias.lineage())


def _owner(target: Target) -> Tensor | None:
    """The named tensor that the user thinks of as written: one with history, and not a view."""
    tensors = [named.tensor for named in target.names or ()]
    base = base_of(target.tensor)
    return min(
        tensors,
        key=lambda t: (not t.requires_grad, t._base is not None, t is not base),
        default=None,
    )
