"""Gives the graph's nodes the user's names, in the steps that are kept.

A box's `variable` is what the user thinks of as made or written there. `outputs` is stricter, since
gradients are named after it: it has a name only for a tensor whose `grad_fn` is that very node.
"""

from __future__ import annotations

from collections.abc import Iterable

from torch import Tensor
from torch.nn.parameter import is_lazy

from ..compat.nodes import REBUILT_VIEW_NODE
from ..compat.tensors import base_of, is_protected_view, unbatched, version_of
from ..model import GraphNode, OutputName, Step
from ..record.state.calls import Call, Target
from ..record.state.memory import Memory, memory_of
from ..record.state.names import Named, best_name
from ..record.state.run import Run
from ..record.state.saves import LiveNode, live_node
from ..record.state.snapshots import history_is_safe_to_read
from .graph import MAX_DETAILED_NODES, GraphLog

MAX_NAMES = 12  # of each sort, on one node


def names_of(node: GraphNode) -> set[str | None]:
    return {node.variable, *node.other_names, *(output.name for output in node.outputs.values())}


def add_names(node: GraphNode, names: Iterable[str | None]) -> None:
    """Note further names for what a node has made."""
    known = names_of(node)
    node.other_names = _joined(node.other_names, (n for n in names if n and n not in known))


def _joined(names: tuple[str, ...], more: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys((*names, *more)))[:MAX_NAMES]


class Labels:
    def __init__(self, run: Run, graph: GraphLog) -> None:
        self._run = run
        self._graph = graph
        # The node that a write has given a view, by the view's memory, id and version.
        self._rebuilt: dict[tuple[int, int, int | None], GraphNode] = {}
        self._made_from: dict[int, tuple[str, ...]] = {}  # for a plain result with no node
        self._clock = 0
        self._mentioned: list[tuple[int, str]] = []  # each name in that statement, and its memory

    def bind(self, tensor: Tensor, memory: Memory | None, name: str, step: Step) -> None:
        """Note that a statement has pointed a name at a tensor."""
        if memory is not None and memory.label is None:
            memory.label = name
        tensor = unbatched(tensor)
        is_leaf = tensor.requires_grad and tensor._base is None and tensor.grad_fn is None
        if is_leaf and (not name.isidentifier() or is_lazy(tensor)):
            return  # a parameter is drawn only once it is used
        own = self._own_node(tensor, memory)
        node = own or self._graph.node_of(tensor, memory)
        if node is None:
            return
        is_new = node.clock >= step.clock
        if node.variable is None and is_new:
            node.variable, node.version = name, version_of(tensor)
        # `for row in h:` names one more output in each turn.
        if own is not None and (is_new or (tensor.output_nr and node.count == 1)):
            output = OutputName(name, step.location, step.iterations, version_of(tensor))
            node.outputs.setdefault(tensor.output_nr, output)
        add_names(node, [name])

    def _own_node(self, tensor: Tensor, memory: Memory | None) -> GraphNode | None:
        """The node that collects the tensor's gradient, if that is sure."""
        if not tensor.requires_grad:
            return None
        if tensor._base is None:
            return self._graph.node_of(tensor, memory)
        if history_is_safe_to_read(tensor):
            live = tensor.grad_fn and live_node(tensor.grad_fn)
            return self._graph.shown(live) if live else None
        if memory is None:
            return None
        alias, version = memory.alias_of(tensor), version_of(tensor)
        if alias and alias.shown and alias.version == version:
            return self._graph.local(alias.shown)
        return self._rebuilt.get((memory.serial, id(tensor), version))

    def note_write(self, call: Call, target: Target, node: GraphNode) -> None:
        """Name the nodes of a recorded write: that of the whole tensor, and that of its view."""
        tensor, memory = target.tensor, target.memory
        self._name_written(call, base_of(tensor), target.names, node)
        if memory is None or tensor._base is None or is_protected_view(tensor):
            return
        if live := live_node(tensor.grad_fn):  # the write has just rebuilt it
            self._note_rebuilt(call, tensor, memory, live)

    def _note_rebuilt(self, call: Call, view: Tensor, memory: Memory, live: LiveNode) -> None:
        if (node := self._graph.shown(live)) is not None:
            self._rebuilt[memory.serial, id(view), version_of(view)] = node
            self._name_written(call, view, self._run.names.candidates(memory), node)

    def _name_written(
        self, call: Call, tensor: Tensor, names: list[Named] | None, node: GraphNode
    ) -> None:
        own = [named for named in names or () if named.tensor is tensor]
        if name := best_name(own, (), self._run.frame.statement):
            at, version = call.position, version_of(tensor)
            output = OutputName(name, at.site.location, at.iterations, version, True)
            node.outputs.setdefault(tensor.output_nr, output)
            add_names(node, (str(named.path) for named in own))

    def note_call(self, call: Call, node: GraphNode | None) -> None:
        """Note the names of a call's inputs. `node` is that of its result."""
        if call.node is not None:
            self._note_rebuilt_inputs(call, call.node)
        self._note_inputs(call, node)

    def _note_rebuilt_inputs(self, call: Call, result: LiveNode) -> None:
        """Name the nodes that a call has built for views whose base was written.

        Asking a view would build one, so they are matched by their order.
        """
        written = [target.memory for target in call.targets]
        views = {
            id(tensor): (tensor, memory)
            for tensor in call.inputs
            if tensor.requires_grad and not history_is_safe_to_read(tensor)
            if (memory := memory_of(tensor)) and self._own_node(tensor, memory) is None
        }
        if not views or any(memory in written for _, memory in views.values()):
            return
        made = [result]
        for live in made:
            parents = dict.fromkeys(p for p in live.parents if p and p.position is call.position)
            made += [parent for parent in parents if parent not in made]
        rebuilt = [live for live in made[1:] if live.name == REBUILT_VIEW_NODE]
        is_in_order = len(rebuilt) == 1 or all(live in result.parents for live in rebuilt)
        if len(rebuilt) == len(views) and is_in_order:
            for (view, memory), live in zip(views.values(), rebuilt, strict=True):
                self._note_rebuilt(call, view, memory, live)

    def _note_inputs(self, call: Call, node: GraphNode | None) -> None:
        """Note the variables that a call reads and that name no node, such as a batch.

        If the call's result has no node either, they pass on to whatever reads that.
        """
        names = self._run.names
        if self._clock != call.position.clock:
            self._clock = call.position.clock
            self._mentioned = [
                (memory.serial, str(named.path))
                for named in names.mentioned(self._run.frame)
                if (memory := memory_of(named.tensor))
            ]
        found: list[str] = []
        for tensor in call.inputs:
            if (memory := memory_of(tensor)) is not None:
                found += (name for serial, name in self._mentioned if serial == memory.serial)
                if not tensor.requires_grad:
                    found += (str(named.path) for named in names.on(memory))
                    found += self._made_from.get(memory.serial, ())
        if not found:
            return
        if node is not None:
            sources = [self._graph.nodes[n] for n in node.parents | node.unrecorded_parents]
            drawn = {name for source in sources for name in names_of(source)}
            node.reads = _joined(node.reads, (name for name in found if name not in drawn))
        elif len(self._made_from) < MAX_DETAILED_NODES:
            for memory in filter(None, map(memory_of, call.results)):
                self._made_from[memory.serial] = _joined((), found)
