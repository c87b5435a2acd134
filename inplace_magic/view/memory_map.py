"""The map of memory as the viewer reads it. `js/src/data.ts` has the matching types."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import product
from operator import mul

from ..findings.report import Recording
from ..model import ChangeKind, GraphNode, MappedName, MemoryMap, Region, Step, TensorState
from . import numbers
from .dot import write_title
from .rows import Json, strip

ROOM_FOR_VALUES = 36  # characters; a storage that needs more is drawn without its values
MAX_WRITES_OF_LINE = 3  # that are listed one by one, for a model

Key = int | str  # a storage's letter, or a holder's first name


def memory_payload(recording: Recording, letter: Callable[[int], int]) -> Json:
    """Each step's rows, as indexes into one list, since most rows last for many steps."""
    indexes: dict[str, int] = {}
    rows: list[Json] = []
    steps: list[list[int] | None] = []
    for step in recording.steps:
        if step.memory is None:
            steps.append(None)
            continue
        own = []
        for row in (*_storages(step.memory, letter), *_holders(step.memory)):
            own.append(indexes.setdefault(json.dumps(row), len(rows)))
            if own[-1] == len(rows):
                rows.append(row)
        steps.append(own)
    shown = {row["key"] for row in rows}
    writes = _writes(recording, letter)
    return {
        "rows": rows,
        "steps": steps,
        "partial": [n for n, s in enumerate(recording.steps) if s.memory and s.memory.is_partial],
        "writes": [[key, found] for key, found in writes.items() if key in shown],
        "hasAllSteps": not recording.omitted_steps,
    }


def _storages(memory: MemoryMap, letter: Callable[[int], int]) -> list[Json]:
    by_letter: dict[int, list[MappedName]] = defaultdict(list)
    for name in memory.names:
        if name.state.memory is not None:
            by_letter[letter(name.state.memory)].append(name)
    return [_storage(key, names) for key, names in sorted(by_letter.items())]


def _storage(key: int, names: list[MappedName]) -> Json:
    covering = [(name, strip(name.state, None)) for name in names]
    covering.sort(key=lambda pair: (-pair[1].count("o"), pair[0].scope is not None, pair[0].name))
    widest = covering[0][0].state
    return {
        "key": key,
        "address": _start_address(widest),
        "version": max(
            (n.state.version for n in names if n.state.version is not None), default=None
        ),
        "size": _size(widest),
        "values": _values([name.state for name, _ in covering]),
        "names": [
            [name.name, name.scope, name.state.shape, name.state.version, cells, _is_whole(name)]
            for name, cells in covering
        ],
    }


def _start_address(state: TensorState) -> str | None:
    """Where the storage starts, wherever in it this tensor does."""
    if not (state.address and state.region):
        return None
    return hex(state.address - state.region.offset * state.region.itemsize)


def _length(state: TensorState) -> int:
    """The elements of a tensor's whole storage."""
    return state.memory_bytes // state.region.itemsize if state.region else 0


def _size(state: TensorState) -> str:
    device = "" if state.device == "cpu" else f" on {state.device}"
    return f"{_length(state):,} × {state.dtype}{device}"


def _is_whole(name: MappedName) -> bool:
    """Whether a name covers every element of its storage. A strip is too coarse to tell."""
    region, length = name.state.region, _length(name.state)
    if region is None or region.offset or 0 in region.shape:
        return length == 0
    covered = 1
    for stride, size in sorted(zip(region.stride, region.shape, strict=True)):
        if size > 1 and stride > covered:
            return False
        covered += stride * (size - 1)
    return covered >= length


def _places(region: Region) -> Iterator[int]:
    """Where each of a tensor's elements lies in its storage."""
    for index in product(*map(range, region.shape)):
        yield region.offset + sum(map(mul, index, region.stride))


def _values(states: list[TensorState]) -> list[str] | None:
    """A small storage's elements in the order of memory. One that no name shows is left blank."""
    first = states[0]
    cells: dict[int, str] = {}
    for state in reversed(states):
        if state.values and state.region and state.dtype == first.dtype:
            cells.update(
                zip(_places(state.region), map(numbers.number, state.values), strict=False)
            )
    if not cells or _length(first) * (max(map(len, cells.values())) + 1) > ROOM_FOR_VALUES:
        return None
    return [cells.get(place, "") for place in range(_length(first))]


def _holders(memory: MemoryMap) -> list[Json]:
    rows: dict[int, Json] = {}
    for name, scope, class_name, object_id in sorted(
        memory.holders, key=lambda holder: (holder.scope is None, holder.name)
    ):
        row = rows.setdefault(object_id, {"key": name, "className": class_name, "holders": []})
        row["holders"].append([name, scope])
    return sorted(rows.values(), key=lambda row: row["key"])


def _writes(recording: Recording, letter: Callable[[int], int]) -> dict[Key, list[tuple[int, str]]]:
    """For each row: the steps that wrote it, with the write as it was spelt."""
    nodes: dict[int, list[GraphNode]] = defaultdict(list)
    for node in recording.graph:
        if node.memory is not None:
            nodes[node.clock].append(node)
    found: dict[Key, list[tuple[int, str]]] = defaultdict(list)
    latest: dict[int, int] = {}  # by memory: the clock of the last step that wrote it
    for number, step in enumerate(recording.steps):
        by_memory = _writes_of_step(step, nodes[step.clock], latest)
        for memory, labels in by_memory.items():
            latest[memory] = step.clock
            found[letter(memory)] += ((number, label) for label in labels)
        for holder, labels in _writes_by_holder(step, by_memory).items():
            found[holder] += ((number, label) for label in labels)
    return found


def _writes_of_step(
    step: Step, nodes: list[GraphNode], latest: dict[int, int]
) -> dict[int, list[str]]:
    """By memory: a step's own writes. Those of the calls that it made have their own steps.

    A write with no node of its own, as an optimizer's or NumPy's, is labelled with its whole line.
    """
    labels: dict[int, list[str]] = defaultdict(list)
    for node in nodes:
        if node.memory is not None:
            labels[node.memory].append(write_title(node, None))
    for change in step.changes:
        memory = change.after.memory if change.after else None
        if change.kind is ChangeKind.WRITTEN and memory is not None:
            if memory not in labels and latest.get(memory, 0) < step.clock:
                labels[memory] = [step.location.source]
    return labels


def _writes_by_holder(step: Step, by_memory: dict[int, list[str]]) -> dict[str, list[str]]:
    """A step's writes by the key of each model's row. A line may write all of its tensors."""
    written = [
        (change.name, by_memory[change.after.memory])
        for change in step.changes
        if change.after and change.after.memory is not None and change.after.memory in by_memory
    ]
    found = {}
    for row in _holders(step.memory) if step.memory and written else ():
        starts = tuple(name + link for name, _ in row["holders"] for link in ".[")
        own = (label for name, labels in written if name.startswith(starts) for label in labels)
        labels = list(dict.fromkeys(own))
        if len(labels) > MAX_WRITES_OF_LINE:
            labels = [f"{labels[0]}, and {len(labels) - 1:,} more"]
        found[row["key"]] = labels
    return found
