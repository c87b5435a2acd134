"""Draws the lines that a finding blames for not writing: a rebinding, or a dropped result."""

from __future__ import annotations

from dataclasses import replace

from ..findings.report import Recording
from ..model import NO_WRITE, GraphNode, NodeKind
from .graph import GraphLog


def draw_missed_writes(recording: Recording, graph: GraphLog) -> None:
    nodes = recording.graph
    for item in recording.evidence:
        if not item.is_missed_write:
            continue
        write, place = item.write, item.write.place
        if write.node is not None and not (write.name or nodes[write.node].variable):
            nodes[write.node].variable = "(temporary)"
        if place is None or write.node is not None:
            continue
        made = [node for node in nodes if node.clock == place.clock and node.location]
        made = [node for node in made if node.location == place.location and not node.write]
        if made and write.op != "[...] =":  # the new tensor is drawn already
            item.write = replace(write, node=made[-1].id)
            continue
        number = len(nodes)
        node = GraphNode(number, NodeKind.WRITE, NO_WRITE, number, place.location)
        node.clock, node.write, node.via = place.clock, write.op, write.name
        memory = write.before and write.before.memory
        sources = [leaf for (serial, _, _), leaf in graph.leaves.items() if serial == memory]
        earlier = (other for other in nodes if other.clock < place.clock)
        sources = sources or [other for other in earlier if other.variable == (write.name or "")]
        node.unrecorded_parents.update(source.id for source in sources[-1:])
        nodes.append(node)
        item.write = replace(write, node=number)
