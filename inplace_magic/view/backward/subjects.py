"""Names the tensor that a gradient is for, so that no two of one pass read the same."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from ...compat.op_table import MODULE_HOOK_NODE, is_view_node, op_of_node
from ...model import GraphNode, Inlet, Location, NodeKind, OutputName, Step

Output = tuple[int, int]  # a node's id, and an `output_nr`


class Subjects:
    """The names in one step's backward."""

    def __init__(self, step: Step, graph: list[GraphNode]) -> None:
        self._graph = graph
        self._file = step.location.filename
        self._leaves = {run.node: run.leaf for run in step.backward if run.leaf}
        self._leaf_at = {r.inlets[0].number: r.leaf for r in step.backward if r.leaf}
        self._several = {run.node for run in step.backward if len(run.incoming) > 1}
        outputs = sorted(set(_outputs_in(step)))
        self._several.update(node for node, output in outputs if output)
        by_name: dict[str, dict[Output, OutputName]] = defaultdict(dict)
        for key in outputs:
            if given := self._given(*key):
                by_name[given.name][key] = given
        borrowed = {name for node, _ in outputs for name in graph[node].other_names}
        self._names: dict[Output, str] = {}
        for name, namesakes in by_name.items():
            details = None if name in borrowed else self._without_lines(namesakes)
            for key, detail in (details or self._with_lines(namesakes)).items():
                self._names[key] = f"{name} ({detail})" if detail else name

    def _given(self, number: int, output: int) -> OutputName | None:
        node = self._graph[number]
        given = node.outputs.get(output)
        if node.kind is NodeKind.LEAF:
            if node.count > 1:  # past `max_steps`, it stands for leaves of many names
                return None
            name = self._leaves.get(number) or node.variable
            if name and not (given and given.name == name):
                given = OutputName(name, node.location)
        if given is None or node.count == 1:
            return given
        # It stands for many tensors, and `outs[3]` or "iteration 3" is true of only one.
        return None if "[" in given.name else replace(given, iterations=(), version=None)

    def _without_lines(self, namesakes: dict[Output, OutputName]) -> dict[Output, str] | None:
        """For a name that only one tensor had: its versions, if it was written."""
        if any(self._graph[node].count > 1 for node, _ in namesakes):
            return None
        first, *later = namesakes.values()
        if not later:
            return dict.fromkeys(namesakes, "")
        versions = {given.version for given in (first, *later)} - {None}
        if len(versions) == len(namesakes) and all(given.is_after_write for given in later):
            return {key: f"v{given.version}" for key, given in namesakes.items()}
        return None

    def _with_lines(self, namesakes: dict[Output, OutputName]) -> dict[Output, str]:
        """What tells apart the tensors of one name: lines, and then iterations or their order."""
        files = {given.location.filename for given in namesakes.values() if given.location}
        by_line: dict[str, list[Output]] = defaultdict(list)
        for key, given in namesakes.items():
            unplaced = "leaf" if self._graph[key[0]].kind is NodeKind.LEAF else "earlier"
            by_line[self.line(given.location, len(files) > 1) or unplaced].append(key)
        details = {}
        for line, keys in by_line.items():
            single = [key for key in keys if self._graph[key[0]].count == 1]
            turns = [".".join(map(str, namesakes[key].iterations)) for key in single]
            has_turns = all(turns) and len(set(turns)) == len(turns)
            details.update(dict.fromkeys(keys, line))
            if len(keys) > 1:
                for place, (key, turn) in enumerate(zip(single, turns, strict=True), 1):
                    which = f"iteration {turn}" if has_turns else _ordinal(place)
                    details[key] = f"{line}, {which}"
        return details

    def line(self, location: Location | None, with_file: bool = True) -> str | None:
        if location is None:
            return None
        if with_file and location.filename != self._file:
            return f"{location.file_label} line {location.lineno}"
        return f"line {location.lineno}"

    def variable(self, number: int | None, output: int) -> str | None:
        """The name of a node's output, if it has had one, whoever else has it."""
        given = None if number is None else self._given(number, output)
        return given.name if given else None

    def of(self, number: int | None, inlet: Inlet | None) -> str:
        """The name of a node's output, or else what that is, in brackets."""
        output = inlet.output if inlet else 0
        if number is None:
            return "(an earlier result)"
        if name := self._names.get((number, output)):
            return name
        node = self._graph[number]
        if node.kind is NodeKind.LEAF:
            return self._leaf_at.get(inlet.number if inlet else -1) or "(unnamed leaf)"
        if (is_view_node(node.name) or node.name == MODULE_HOOK_NODE) and not node.write:
            if viewed := self._viewed(node):
                return f"(view of {viewed})"
            what = "a view"
        else:
            what = f"{_op(node)} result" + (f"[{output}]" if number in self._several else "")
        return f"({', '.join(filter(None, (what, self.line(node.location, False))))})"

    def _viewed(self, view: GraphNode) -> str | None:
        """The variable that a view was taken from, if that is sure."""
        if len(view.parents) != 1 or view.count > 1:
            return None
        (parent,) = view.parents
        return None if parent in self._several else self.variable(parent, 0)


def _outputs_in(step: Step) -> Iterable[Output]:
    """The outputs that get a gradient."""
    for run in step.backward:
        for inlet, gradient in zip(run.inlets, run.incoming, strict=False):
            if run.node is not None and gradient is not None:
                yield run.node, inlet.output
        for parent, target in zip(run.parents, run.parent_inlets, strict=False):
            if parent is not None and target is not None:
                yield parent, target.output


def _op(node: GraphNode) -> str:
    """An op much as the user would call it."""
    if node.write:
        return "write"
    if node.name.endswith("Backward"):  # a custom Function
        return node.name.removesuffix("Backward")
    return re.sub(r"^native_|_with_(indices|sizes)$|_for_cpu$", "", op_of_node(node.name))


def _ordinal(number: int) -> str:
    ending = "" if number % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}.get(number % 10)
    return f"{number}{ending or 'th'}"
