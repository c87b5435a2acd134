"""Writes a folded graph as DOT. The colours are the light theme's; the viewer restyles by class."""

from __future__ import annotations

import html
from collections import Counter

import graphviz

from ..model import NO_WRITE, GraphNode, Location, NodeKind
from . import numbers
from .backward.words import op_name
from .folding import Box, Cluster, Picture
from .summary import plural

INK, MUTED, LINE, RED = "#1c2330", "#5d6879", "#8b96a8", "#d1242f"
PINK = "#b0309a"  # red lines are for wrong gradients
MAX_LABEL = 44
MAX_VALUES_TEXT = 26
MAX_OUTPUTS = 4
_STYLES = {
    "op": {"shape": "box", "style": "rounded,filled", "fillcolor": "#ffffff", "color": LINE},
    "leaf": {"shape": "box", "style": "rounded,filled", "fillcolor": "#e3efff", "color": "#3b7ddd"},
    "tensor": {
        "shape": "box",
        "style": "rounded,filled",
        "fillcolor": "#eef0f4",
        "color": "#c3cad6",
    },
    "folded": {"shape": "box3d", "style": "filled", "fillcolor": "#f1edff", "color": "#8472d6"},
    "inplace": {"shape": "octagon", "style": "filled", "fillcolor": "#ffe9c7", "color": "#d97a00"},
    "inplace unrecorded": {
        "shape": "octagon",
        "style": "filled,dashed",
        "fillcolor": "#fff6e6",
        "color": "#d97a00",
    },
}


def _text(text: str) -> str:
    """The user's text, made safe for a label.

    Graphviz expands backslashes even in HTML labels, and rejects control characters.
    """
    text = "".join(char if char.isprintable() else "\ufffd" for char in text)
    if len(text) > MAX_LABEL:
        text = f"{text[:14]}…{text[15 - MAX_LABEL :]}"
    return html.escape(text).replace("\\", "\\\\")


def _label(title: str, *details: str) -> str:
    # One font run a line: Graphviz places each run by its own metrics, which browsers do not share.
    lines = [f"<B>{_text(title)}</B>"] + [
        f'<FONT POINT-SIZE="10" COLOR="{MUTED}">{_text(line)}</FONT>' for line in details if line
    ]
    rows = "".join(f"<TR><TD>{line}</TD></TR>" for line in lines)
    return f'<<TABLE BORDER="0" CELLSPACING="0" CELLPADDING="1">{rows}</TABLE>>'


def _joined(*parts: str | None) -> str:
    return " · ".join(filter(None, parts))


def _where(location: Location | None, main_file: str | None) -> str | None:
    if location is None:
        return None
    if location.filename == main_file:
        return f"line {location.lineno}"
    return f"{location.file_label} line {location.lineno}"


def _role(box: Box) -> str:
    node = box.nodes[0]
    if node.kind is NodeKind.LEAF and all(member.kind is node.kind for member in box.nodes):
        return "leaf"
    if box.title is not None:
        return "folded"
    if node.write is not None:
        return "inplace unrecorded" if node.kind is NodeKind.WRITE else "inplace"
    return str(node.kind)


def _own_name(box: Box, crowded: set[Cluster]) -> str | None:
    """A module with one box has no frame around it, so the box carries its name."""
    if box.clusters and box.clusters[-1] not in crowded:
        return box.clusters[-1][1].path
    return None


def write_title(node: GraphNode, module: str | None) -> str:
    """The write much as the user spelled it."""
    write, target = node.write or "", node.via or node.variable or ""
    if node.is_group:
        if module:
            return f"{module}.step()" if write == "step" else module
        is_an_op = write.endswith("_") or write in ("write", "outside torch")
        return write if is_an_op else f"writes in {write}()"
    if write.endswith("="):
        return f"{target}{'' if write[0] in '[.' else ' '}{write} …".strip()
    if module:
        return module
    call = write if write.endswith(")") else f"{write}()"
    return f"{target}.{call}" if target and write.endswith("_") else call


def _folded_label(box: Box, title: str, repeats: str | None) -> str:
    if _role(box) == "leaf":
        return _label(title, plural(len(box.nodes), "parameter"))
    ops = sum(member.count for member in box.nodes if member.kind is NodeKind.OP)
    writes = plural(box.writes, "write") if box.writes else None
    return _label(title, _joined(plural(ops, "op"), writes, repeats))


def _contents(node: GraphNode, picture: Picture) -> str | None:
    """What a box shows of a tensor: its values if they are few and hold throughout, else its shape."""
    if node.values and node.id in picture.settled:
        values = ", ".join(map(numbers.number, node.values))
        if len(values) <= MAX_VALUES_TEXT:
            return f"= [{values}]" if node.shape else f"= {values}"
    return None if node.shape is None else str(list(node.shape) or "scalar")


def _variables(node: GraphNode) -> str | None:
    """The names of all that a node has made."""
    names = list(dict.fromkeys(node.outputs[output].name for output in sorted(node.outputs)))
    if len(names) < 2:
        return node.variable
    return ", ".join(names if len(names) <= MAX_OUTPUTS else (*names[:2], "…", names[-1]))


def _box_label(box: Box, picture: Picture, crowded: set[Cluster]) -> str:
    node, module = box.nodes[0], _own_name(box, crowded)
    repeats = f"× {box.repeats:,}" if box.repeats > 1 else None
    if box.title is not None:
        return _folded_label(box, box.title, repeats)
    version = f"v{node.version}" if node.version is not None and not repeats else None
    variable = _joined(_variables(node), version)
    what = {NodeKind.LEAF: "leaf", NodeKind.TENSOR: "no gradient"}.get(node.kind, node.name)
    if node.kind is NodeKind.WRITE:
        what = node.name if node.name in ("refused", NO_WRITE) else "not recorded"
        what = _joined(plural(node.tensors, "tensor") if node.tensors > 1 else None, what)
    if node.write is not None:
        title, what = write_title(node, module), _joined(variable, what)
    elif _variables(node):
        title, what = variable, _joined(what, module)
    else:
        is_op = node.kind is NodeKind.OP
        title = (module or op_name(node.name)) if is_op else "unnamed"
    uses = ", ".join(name for name in box.uses if not name.startswith(f"{module}."))
    place = _joined(_contents(node, picture), _where(node.location, picture.main_file), repeats)
    return _label(title, what, place, uses and f"uses {uses}")


def frame_id(call: int, depth: int) -> str:
    return f"f{call}-{depth}"


def _add_boxes(graph: graphviz.Digraph, boxes: list[Box], depth: int, picture: Picture) -> None:
    sizes = Counter(cluster for box in picture.boxes for cluster in box.clusters)
    crowded = {cluster for cluster, size in sizes.items() if size > 1}
    inside: dict[Cluster, list[Box]] = {}
    for box in boxes:
        if len(box.clusters) > depth and box.clusters[depth] in crowded:
            inside.setdefault(box.clusters[depth], []).append(box)
            continue
        role = _role(box)
        style = dict(_STYLES[role])
        if role.startswith("inplace"):
            style.update(penwidth="1.6", margin="0.02,0")
        if box.id in picture.faulty:
            role += " faulty"
            style.update(color=RED, fillcolor="#ffe3e3", penwidth="2")
        if role == "folded" and box.writes:
            role += " inplace"
            style.update(color=_STYLES["inplace"]["color"])
        style.update({"id": f"n{box.id}", "class": role})
        graph.node(f"n{box.id}", _box_label(box, picture, crowded), _attributes=style)
    for (number, owner), members in inside.items():
        with graph.subgraph(name=f"cluster_{number}_{depth}") as frame:
            title = _text(f"{owner.path} ({owner.class_name})")
            frame.attr(label=f"<{title}>", labeljust="l", style="rounded", color="#c3cad6")
            frame.attr(fontsize="10", fontcolor=MUTED, margin="9", id=frame_id(number, depth))
            _add_boxes(frame, members, depth + 1, picture)


def _keep_updates_in_order(graph: graphviz.Digraph, picture: Picture) -> None:
    """Add invisible edges that keep each update near the time when it ran.

    An update depends only on its leaf, and would float to the top, far from when it ran.
    """
    placed = {write for write, _, _ in picture.stale}
    last: Box | None = None
    for box in sorted(picture.boxes, key=lambda box: box.id):
        is_write = box.nodes[0].kind is NodeKind.WRITE
        if is_write and last and box.id not in placed and (last.id, box.id) not in picture.edges:
            graph.edge(f"n{last.id}", f"n{box.id}", style="invis")
        if box.nodes[0].kind is NodeKind.OP or (is_write and last):
            last = box


def _loop_edges(picture: Picture) -> set[tuple[int, int]]:
    """The edges that go back to the top of a loop. Any other edge is laid out downward."""
    below: dict[int, set[int]] = {box.id: set() for box in picture.boxes}
    loops = set()
    for source, target in sorted(picture.edges, key=lambda edge: edge[0] > edge[1]):
        reached = frontier = {target}
        while source > target and frontier:
            frontier = {box for upper in frontier for box in below[upper]} - reached
            reached = reached | frontier
        if source in reached:
            loops.add((source, target))
        else:
            below[source].add(target)
    return loops


def build_dot(picture: Picture) -> str:
    font = {"fontname": "Helvetica", "fontcolor": INK}
    graph = graphviz.Digraph(
        "autograd",
        graph_attr={**font, "bgcolor": "white", "nodesep": "0.3", "ranksep": "0.26", "pad": "0.15"},
        node_attr={**font, "fontsize": "12", "margin": "0.12,0.04", "height": "0.3"},
        edge_attr={**font, "color": LINE, "arrowsize": "0.65", "fontsize": "10"},
    )
    _add_boxes(graph, picture.boxes, 0, picture)
    sources = {box.id for box in picture.boxes if _role(box) in ("leaf", "tensor")}
    loops = _loop_edges(picture)
    updates = {box.id for box in picture.boxes if box.nodes[0].kind is NodeKind.WRITE}
    for (source, target), recorded in picture.edges.items():
        style = {"id": f"e{source}-{target}"}
        if not recorded:
            style.update({"style": "dashed", "class": "unrecorded"})
        feeds_next_round = source > target and source in updates
        if ((source, target) in loops or feeds_next_round) and source not in sources:
            style["constraint"] = "false"
        graph.edge(f"n{source}", f"n{target}", _attributes=style)
    for number, (write, saver, verb) in enumerate(dict.fromkeys(picture.stale)):
        # Drawn from the save down to the write, so that the two are laid out close together.
        style = {"id": f"e{saver}-{write}-{number}", "class": "stale", "dir": "back"}
        style.update(color=PINK, fontcolor=PINK, penwidth="2", weight="8", style="dotted")
        style["label"] = f"  {verb}\\l  what it saved\\l"
        if write < saver:
            style["constraint"] = "false"
        graph.edge(f"n{saver}", f"n{write}", _attributes=style)
    _keep_updates_in_order(graph, picture)
    return graph.source
