"""Gives a write its place and its label in the graph."""

from __future__ import annotations

from torch import Tensor

from ..compat.errors import RefusalReason, refusal_reason
from ..compat.tensors import base_of, version_of
from ..model import NodeKind
from ..record.state.calls import Call, RawWrite, Target
from ..record.state.memory import Memory, memory_of
from ..record.state.names import best_name
from ..record.state.run import Run
from .graph import GraphLog
from .labels import Labels

_WRITE = NodeKind.WRITE  # looking up an enum member is slow in Python 3.11


class WriteNodes:
    def __init__(self, run: Run, graph: GraphLog, labels: Labels) -> None:
        self._run = run
        self._graph = graph
        self._labels = labels
        run.events.after_write.add(self._draw)
        run.events.call_failed.add(self._draw_refused)
        run.events.raw_write.add(self._draw_raw)

    def _draw(self, call: Call, target: Target) -> None:
        graph, tensor, memory = self._graph, target.tensor, target.memory
        if memory is None or (target.is_echo and target.node is None):
            return
        if target.node is not None and not (target.alias and _goes_through_detached(target)):
            target.shown = node = target.node.shown
            if node is None or node.write is not None:
                return
            node.write = call.spelling
            if tensor._base is not None and (view := graph.node_of(tensor, memory)):
                if view is not node and view.id not in node.parents:
                    node.unrecorded_parents.add(view.id)
            graph.note_recorded_write(memory)
            if self._run.frame.is_kept:
                self._labels.note_write(call, target, node)
        elif call.from_user or call.in_inplace_module:
            target.shown = node = graph.add(_WRITE, call.op.name, call.position)
            if node.count > 1 and node.version is not None:
                return  # past `max_steps`, it is only counted
            node.write = node.write or call.spelling
            if graph.detailed:
                if target.names is None and call.func is None:  # seen only afterwards, as `set_` is
                    target.names = self._run.names.candidates(memory)
                    target.name = best_name(target.names, (id(tensor),))
                self._link(call, target, memory)
        else:
            offset = int(tensor.storage_offset())
            target.shown = graph.add_grouped_write(call, memory, offset, call.position)
            return
        if node.version is None:
            owner = _owner(target)
            node.memory = None if target.is_echo else memory.serial
            node.version = version_of(tensor if owner is None else owner)
            whole = base_of(tensor) if owner is None else owner
            node.shape = None if whole.is_nested else tuple(whole.shape)
            if not call.op.is_collective:  # which may land only later
                graph.note_values(node, whole)
            if target.names:
                same = owner is tensor and target.name
                node.variable = same or best_name(target.names, (id(owner),))
                via = _as_written(target)
                node.via = via if via != node.variable else None

    def _link(self, call: Call, target: Target, memory: Memory) -> None:
        graph, owner, node = self._graph, _owner(target), target.shown
        assert node is not None
        graph.link_write(node, target.tensor, memory, owner)
        graph.link_inputs(node, [t for t in call.inputs if memory_of(t) is not memory])
        for source in (graph.nodes[number] for number in node.unrecorded_parents):
            if source.variable is None and not source.name and target.names:
                source.variable = best_name(target.names, (id(owner),))
                source.version = target.version if owner is target.tensor else None

    def _draw_refused(self, call: Call, error: BaseException) -> None:
        if not call.targets or call.op.compiled or refusal_reason(error) is RefusalReason.VIEW_BASE:
            return
        node = self._graph.add(_WRITE, "refused", call.position)
        node.write, node.variable = call.spelling, call.targets[0].name
        for target in call.targets:
            target.shown = node
            if source := self._graph.node_of(target.tensor, target.memory):
                node.unrecorded_parents.add(source.id)

    def _draw_raw(self, write: RawWrite) -> None:
        if write.position is not None:
            self._run.recording.writes += 1
            write.shown = self._graph.add_grouped_write(
                None, write.save.memory, write.save.offset, write.position
            )


def _as_written(target: Target) -> str | None:
    """`y.data` or `y[…]`, if the write went through a temporary that was made from `y`."""
    alias = target.alias
    if not (target.name and alias) or any(n.tensor is target.tensor for n in target.names or ()):
        return target.name
    return target.name + {"data": ".data", "__getitem__": "[…]"}.get(alias.op, f".{alias.op}(…)")


def _goes_through_detached(target: Target) -> bool:
    """Whether the write is to a tensor from `.data` or `detach()`.

    `t.data += x` can be recorded, but only on a temporary that no loss will ever see.
    """
    is_named = any(named.tensor is base_of(target.tensor) for named in target.names or ())
    return bool(target.alias and target.alias.is_detached and not is_named)


def _owner(target: Target) -> Tensor | None:
    """The named tensor that the user thinks of as written: one with history, and not a view."""
    tensors = [named.tensor for named in target.names or ()]
    written, base, memory = target.tensor, base_of(target.tensor), target.memory
    if target.alias and target.alias.is_detached:
        return min(
            tensors,
            key=lambda t: (not t.requires_grad, t._base is not None, t is not base),
            default=None,
        )
    aliases = [memory and memory.alias_of(tensor) for tensor in tensors]
    sharing = [t for t, a in zip(tensors, aliases, strict=True) if not (a and a.has_own_counter)]
    return min(
        sharing or tensors,
        key=lambda t: (not t.requires_grad, t is not base, t is not written),
        default=None,
    )
