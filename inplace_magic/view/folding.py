"""Folds a graph until it can be laid out and read: first loops, then modules, then long runs."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, field
from itertools import count, groupby

from ..findings.report import Report
from ..model import CULPRIT_ROLES, NO_WRITE, GraphNode, Kind, NodeKind, Owner, Severity
from .pruning import SMALL_GRAPH, join_indexed_updates, prune

MAX_FAN_OUT = 4  # Graphviz takes minutes when many nodes share one weight

Cluster = tuple[int, Owner]  # a number for the call, and the module


@dataclass(eq=False)
class Box:
    """One shape in the drawing."""

    nodes: list[GraphNode]
    repeats: int = 1
    title: str | None = None  # set if it stands for several ops
    opens: str | None = None  # what to add to `opened` to see inside
    clusters: tuple[Cluster, ...] = ()
    uses: list[str] = field(default_factory=list)  # leaves that are named here and not drawn
    inside: tuple[str, ...] = ()  # the members of `opened` that brought it out
    id: int = 0

    @property
    def writes(self) -> int:
        done = (node for node in self.nodes if node.name not in ("refused", NO_WRITE))
        return sum(node.count for node in done if node.write)


@dataclass
class Picture:
    boxes: list[Box]
    box_of: dict[int, Box]
    edges: dict[tuple[int, int], bool]  # True if autograd has the edge
    stale: list[tuple[int, int, str]]  # the write, the node that saved, and a verb
    faulty: set[int]
    main_file: str | None
    absorbed: set[int]  # nodes that are only named, in the boxes that use them
    separate_turns: int  # how many iterations of a folded loop have been split off
    settled: set[int] = field(default_factory=set)  # nodes that stand for one value throughout


def fold(report: Report, max_nodes: int, opened: frozenset[str]) -> Picture:
    marks = [mark for finding in report.findings for mark in finding.marks]
    nodes, joined = join_indexed_updates(report.recording.graph)
    pinned = {joined.get(mark.node, mark.node) for mark in marks if mark.node is not None}
    nodes = prune(nodes, pinned)
    turns = next(turn for turn in count() if _loop_token(turn) not in opened)
    boxes = _fold_loops(nodes, turns if len(nodes) > max_nodes // 4 else len(nodes))
    absorbed = _absorb_leaves(boxes, pinned)
    boxes = [box for box in boxes if box not in absorbed]
    budget = max_nodes // 3 if pinned else max_nodes  # a finding should be readable at once
    boxes = _fold_modules(boxes, budget, opened, pinned)
    boxes = _fold_runs(boxes, max_nodes, opened, pinned)
    boxes += _parameter_boxes(absorbed, nodes)
    box_of: dict[int, Box] = {}
    for box in boxes:
        box.id = box.nodes[0].id
        box_of.update((node.id, box) for node in box.nodes)
    box_of.update((part, box_of[whole]) for part, whole in joined.items() if whole in box_of)
    named = {node.id for box in absorbed for node in box.nodes}
    picture = Picture(boxes, box_of, {}, [], set(), report.recording.main_file, named, turns)
    picture.settled = _settled(boxes, nodes)
    _connect(picture, nodes)
    _mark_findings(picture, report)
    return picture


def _settled(boxes: list[Box], nodes: list[GraphNode]) -> set[int]:
    """Not a repeated op, nor a tensor that is used again after a write that autograd ignores."""
    settled = {box.id for box in boxes if box.repeats == 1 and len(box.nodes) == 1}
    repeated = {node.id for box in boxes if box.repeats > 1 for node in box.nodes}
    written: set[int] = set()
    for node in nodes:
        settled -= node.parents & written
        if node.kind is NodeKind.WRITE:
            written |= node.unrecorded_parents
            settled -= node.unrecorded_parents if node.id in repeated else set()
    return settled


def _loop_token(turn: int) -> str:
    return f"loop:{turn}"


def _fold_loops(nodes: list[GraphNode], separate: int) -> list[Box]:
    """The first `separate` repeats of an op keep their own box."""
    boxes: dict[tuple[int, int], Box] = {}
    seen: Counter[int] = Counter()
    repeats = Counter(node.fold_key for node in nodes)
    for node in nodes:
        key = node.fold_key, min(seen[node.fold_key], separate)
        seen[node.fold_key] += 1
        if key in boxes:
            boxes[key].nodes.append(node)
            boxes[key].repeats += node.count
            boxes[key].opens = _loop_token(separate)
        else:
            is_split_off = key[1] < separate and repeats[node.fold_key] > 1
            boxes[key] = Box([node], node.count, inside=(_loop_token(key[1]),) * is_split_off)
    return list(boxes.values())


def _absorb_leaves(boxes: list[Box], pinned: set[int]) -> set[Box]:
    """Parameters, their transposes and much-shared tensors become a word in their users' boxes."""
    box_of = {node.id: box for box in boxes for node in box.nodes}
    users: dict[Box, dict[Box, None]] = {box: {} for box in boxes}
    for box in boxes:
        for node in box.nodes:
            for parent in node.parents & box_of.keys():
                users[box_of[parent]][box] = None
    is_small = len(boxes) <= SMALL_GRAPH
    names: dict[Box, str] = {}
    for box in sorted(boxes, key=lambda box: box.nodes[0].kind is NodeKind.OP):
        node = box.nodes[0]
        if any(member.id in pinned for member in box.nodes):
            continue
        if node.kind in (NodeKind.LEAF, NodeKind.TENSOR) and users[box]:
            in_module = all(user.nodes[0].modules for user in users[box])
            is_parameter = (
                node.kind is NodeKind.LEAF and in_module and "." in (node.variable or ".")
            )
            is_source = not (node.parents or node.unrecorded_parents)
            if (is_parameter and not is_small) or (len(users[box]) > MAX_FAN_OUT and is_source):
                names[box] = node.variable or "parameter"
        elif node.name == "TBackward0" and node.modules and users[box]:
            sources = [box_of.get(parent) for parent in node.parents]
            if len(sources) == 1 and sources[0] in names:
                names[box] = names[sources[0]]
    for box, name in names.items():
        for user in users[box]:
            if name not in user.uses:
                user.uses.append(name)
    return set(names)


def _parameter_boxes(absorbed: set[Box], nodes: list[GraphNode]) -> list[Box]:
    """What an optimizer writes still needs a box: one for each model."""
    written = {p for node in nodes if node.kind is NodeKind.WRITE for p in node.unrecorded_parents}
    by_model: dict[str, list[GraphNode]] = {}
    for node in sorted((node for box in absorbed for node in box.nodes), key=lambda node: node.id):
        if node.id in written:
            by_model.setdefault((node.variable or "").partition(".")[0], []).append(node)
    return [
        Box(members, title=None if len(members) == 1 else model or "parameters")
        for model, members in by_model.items()
    ]


def module_token(owner: Owner) -> str:
    return f"module:{owner.path}"


def _assign_clusters(boxes: list[Box]) -> None:
    """Group the boxes by module call.

    Consecutive ops under one module are one call of it.
    """
    previous: tuple[Cluster, ...] = ()
    for number, box in enumerate(boxes):
        modules = box.nodes[0].modules
        shared = 0
        while shared < min(len(previous), len(modules)) and (
            previous[shared][1].path == modules[shared].path
        ):
            shared += 1
        box.clusters = previous[:shared] + tuple((number, owner) for owner in modules[shared:])
        if box.nodes[0].kind is not NodeKind.LEAF and box.nodes[0].location:
            previous = box.clusters


def _merged(boxes: list[Box], title: str, opens: str, clusters: tuple[Cluster, ...]) -> Box:
    if len(boxes) == 1:
        return boxes[0]
    nodes = [node for box in boxes for node in box.nodes]
    inside = tuple(token for token in boxes[0].inside if all(token in b.inside for b in boxes))
    return Box(nodes, min(box.repeats for box in boxes), title, opens, clusters, inside=inside)


def _fold_modules(
    boxes: list[Box], budget: int, opened: frozenset[str], pinned: set[int]
) -> list[Box]:
    _assign_clusters(boxes)
    holding_finding = {
        cluster
        for box in boxes
        if any(node.id in pinned for node in box.nodes)
        for cluster in box.clusters
    }

    def grouped(depth: int, open_paths: frozenset[str]) -> dict[Cluster | Box, list[Box]]:
        groups: dict[Cluster | Box, list[Box]] = {}
        for box in boxes:
            closed = (
                cluster
                for cluster in box.clusters[depth:]
                if cluster not in holding_finding and module_token(cluster[1]) not in open_paths
            )
            groups.setdefault(next(closed, box), []).append(box)
        return groups

    depth = max((len(box.clusters) for box in boxes), default=0)
    while depth > 1 and len(grouped(depth, frozenset())) > budget:
        depth -= 1
    folded = []
    for key, members in grouped(depth, opened).items():
        if isinstance(key, Box):
            folded.append(key)
        else:
            outer = members[0].clusters[: members[0].clusters.index(key)]
            title = f"{key[1].path} ({key[1].class_name})"
            folded.append(_merged(members, title, module_token(key[1]), outer))
    for box in folded:
        tokens = (module_token(owner) for _, owner in box.clusters)
        box.inside += tuple(token for token in tokens if token in opened)
    return folded


def _fold_runs(
    boxes: list[Box], max_nodes: int, opened: frozenset[str], pinned: set[int]
) -> list[Box]:
    """The last resort, for long straight code. The ends and a finding's neighbours stay."""
    if len(boxes) <= max_nodes * (1 + len(opened)):
        if not any(token.startswith("run:") for token in opened):
            return boxes
    anchors = [i for i, box in enumerate(boxes) if any(node.id in pinned for node in box.nodes)]
    near = {i + shift for i in (0, len(boxes) - 1, *anchors) for shift in range(-2, 3)}
    length = math.ceil(len(boxes) / max(max_nodes // 4, 2))
    folded: list[Box] = []
    for (_, is_near), run in groupby(enumerate(boxes), lambda p: (p[0] // length, p[0] in near)):
        members = [box for _, box in run]
        token = f"run:{members[0].nodes[0].id}:{len(members)}"
        if is_near:
            folded += members
        elif token in opened:
            for box in _fold_runs(members, max_nodes, opened - {token}, set()):
                box.inside += (token,)
                folded.append(box)
        else:
            lines = [box.nodes[0].location.lineno for box in members if box.nodes[0].location]
            title = f"lines {min(lines)}–{max(lines)}" if len(set(lines)) > 1 else "more ops"
            folded.append(_merged(members, title, token, ()))
    return folded


def _connect(picture: Picture, nodes: list[GraphNode]) -> None:
    absorbed = picture.absorbed
    for node in nodes:
        box = picture.box_of.get(node.id)
        if box is None or node.id in absorbed:
            continue
        for parents, recorded in ((node.unrecorded_parents, False), (node.parents, True)):
            for parent in sorted(parents):
                source = picture.box_of.get(parent)
                is_named_instead = parent in absorbed and node.kind is not NodeKind.WRITE
                if source is not None and source is not box and not is_named_instead:
                    edge = source.id, box.id
                    picture.edges[edge] = recorded or picture.edges.get(edge, False)


def _mark_findings(picture: Picture, report: Report) -> None:
    for finding in report.findings:
        boxes: dict[str, Box] = {}
        for mark in finding.marks:
            if mark.node in picture.box_of:
                boxes.setdefault(mark.role, picture.box_of[mark.node])
        write, saved = next(filter(None, map(boxes.get, CULPRIT_ROLES)), None), boxes.get("saved")
        if write is not None and finding.severity is not Severity.NOTE:
            picture.faulty.add(write.id)
        if saved is not None:
            is_silent = finding.kind is Kind.SILENT_OVERWRITE
            label = "changed" if is_silent else "overwrote"
            picture.stale.append(((write or saved).id, saved.id, label))
