"""Folds a graph until it can be laid out and read: first loops, then modules, then long runs."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, field
from itertools import count, groupby

from ..findings.report import Report
from ..model import CULPRIT_ROLES, NO_WRITE, GraphNode, Kind, NodeKind, Owner, Severity
from .passing_views import passing_views
from .pruning import SMALL_GRAPH, join_indexed_updates, prune

MAX_FAN_OUT = 4  # Graphviz takes minutes when many nodes share one weight
FEWEST_BOXES = 12  # a model that is folded to fewer shows nothing of itself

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
    passed: dict[int, int] = field(default_factory=dict)  # a view that is in an edge: its source

    def source_of(self, node: int) -> int:
        """The node itself, or for a view that is in an edge, the node where that edge starts."""
        while node in self.passed:
            node = self.passed[node]
        return node


def fold(report: Report, max_nodes: int, opened: frozenset[str]) -> Picture:
    marks = [mark for finding in report.findings for mark in finding.marks]
    nodes, joined = join_indexed_updates(report.recording.graph)
    pinned = {joined.get(mark.node, mark.node) for mark in marks if mark.node is not None}
    nodes = prune(nodes, pinned)
    turns = next(turn for turn in count() if _loop_token(turn) not in opened)
    boxes = _fold_loops(nodes, turns if len(nodes) > max_nodes // 4 else len(nodes))
    passing = passing_views(nodes, pinned) if len(boxes) > SMALL_GRAPH else set()
    views = {box for box in boxes if all(node.id in passing for node in box.nodes)}
    absorbed = _absorb_leaves(boxes, pinned, views)
    boxes = [box for box in boxes if box not in absorbed]
    has_fault = any(finding.severity is not Severity.NOTE for finding in report.findings)
    boxes = _Modules(boxes, views, pinned).folded(max_nodes, opened, has_fault and bool(pinned))
    passed = {node.id: min(node.parents) for box in boxes if box in views for node in box.nodes}
    boxes = [box for box in boxes if box not in views]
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
    picture.passed = passed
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


def _absorb_leaves(boxes: list[Box], pinned: set[int], views: set[Box]) -> set[Box]:
    """Parameters, their views and much-shared tensors become a word in their users' boxes."""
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
                names[box] = node.variable or ""
        elif box in views or (node.name == "TBackward0" and node.modules and users[box]):
            sources = [box_of.get(parent) for parent in node.parents]
            if len(sources) == 1 and sources[0] in names:
                names[box] = names[sources[0]]
    for box, name in names.items():
        for user in users[box]:
            if name and name not in user.uses:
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

    Consecutive ops under one module are one call of it. What is recomputed in backward belongs to
    the call that it repeats.
    """
    previous: tuple[Cluster, ...] = ()
    box_of = {node.id: box for box in boxes for node in box.nodes}
    for number, box in enumerate(boxes):
        node = box.nodes[0]
        if node.made_by in box_of:
            call = box_of[node.made_by].clusters
            previous = previous if previous[: len(call)] == call else call
        shared = 0
        while shared < min(len(previous), len(node.modules)) and (
            previous[shared][1].path == node.modules[shared].path
        ):
            shared += 1
        box.clusters = previous[:shared] + tuple((number, owner) for owner in node.modules[shared:])
        if node.kind is not NodeKind.LEAF and node.location:
            previous = box.clusters


def _merged(boxes: list[Box], title: str, opens: str, clusters: tuple[Cluster, ...]) -> Box:
    if len(boxes) == 1:
        return boxes[0]
    nodes = [node for box in boxes for node in box.nodes]
    inside = tuple(token for token in boxes[0].inside if all(token in b.inside for b in boxes))
    return Box(nodes, min(box.repeats for box in boxes), title, opens, clusters, inside=inside)


class _Modules:
    """Chooses which calls of modules become one box each."""

    def __init__(self, boxes: list[Box], views: set[Box], pinned: set[int]) -> None:
        _assign_clusters(boxes)
        self._boxes = boxes
        self._views = views
        self._marked = [box for box in boxes if any(node.id in pinned for node in box.nodes)]
        self._holding_finding = {cluster for box in self._marked for cluster in box.clusters}

    def folded(self, max_nodes: int, opened: frozenset[str], has_fault: bool) -> list[Box]:
        easy = max_nodes // 3  # as many boxes as can be read at once
        closed = self._around_fault(easy) if has_fault else self._by_depth(max_nodes, easy)
        closed = {cluster for cluster in closed if module_token(cluster[1]) not in opened}
        folded = []
        for key, members in self._grouped(closed).items():
            if isinstance(key, Box) or sum(box not in self._views for box in members) < 2:
                folded += members
            else:
                outer = members[0].clusters[: members[0].clusters.index(key)]
                title = f"{key[1].path} ({key[1].class_name})"
                folded.append(_merged(members, title, module_token(key[1]), outer))
        for box in folded:
            tokens = (module_token(owner) for _, owner in box.clusters)
            box.inside += tuple(token for token in tokens if token in opened)
        return folded

    def _grouped(self, closed: set[Cluster]) -> dict[Cluster | Box, list[Box]]:
        groups: dict[Cluster | Box, list[Box]] = {}
        for box in self._boxes:
            key = next((cluster for cluster in box.clusters if cluster in closed), box)
            groups.setdefault(key, []).append(box)
        return groups

    def _size(self, closed: set[Cluster]) -> int:
        return sum(not self._views.issuperset(group) for group in self._grouped(closed).values())

    def _below(self, depth: int) -> set[Cluster]:
        """The calls at that depth or deeper, except those that hold a finding."""
        deep = {cluster for box in self._boxes for cluster in box.clusters[depth:]}
        return deep - self._holding_finding

    def _by_depth(self, most: int, easy: int) -> set[Cluster]:
        """The deepest calls until `most` boxes are left.

        Then, until `easy` are left, those in which nothing is written and nothing has a name.
        """
        depth = max((len(box.clusters) for box in self._boxes), default=0)
        while depth > 1 and self._size(self._below(depth)) > most:
            depth -= 1
        closed = self._below(depth)
        busy = [box for box in self._boxes if any(n.write or n.variable for n in box.nodes)]
        eventful = {cluster for box in busy for cluster in box.clusters}
        while depth > 1 and self._size(closed) > easy:
            depth -= 1
            further = closed | (self._below(depth) - eventful)
            if self._size(further) < FEWEST_BOXES:
                break
            closed = further
        return closed

    def _around_fault(self, easy: int) -> set[Cluster]:
        """All calls but those in the module that holds a fault, if there is room for it whole."""
        if self._size(set()) <= min(SMALL_GRAPH, easy):
            return set()
        closed = self._below(1)
        for marked in self._marked:
            holders = [cluster for cluster in marked.clusters if not cluster[1].is_single]
            inside = [box for box in self._boxes if holders and holders[-1] in box.clusters]
            whole = closed.difference(*(box.clusters for box in inside))
            if self._size(whole) <= easy:
                closed = whole
        return closed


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
            for parent in map(picture.source_of, sorted(parents)):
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
