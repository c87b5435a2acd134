"""The before-and-after table of one step. `js/src/data.ts` has the matching types."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import product
from typing import Any

from ..model import Change, ChangeKind, Flag, Region, Step, TensorState
from . import numbers

MAX_ROWS = 6  # past this, the members of one model or container share a row
MAX_CELLS = 32  # in a strip
MAX_SHOWN_VALUES = 30_000  # in one view, which bounds its size
_FAMILY = re.compile(r"(\w+)(\.state\[)?.*?(\.grad)?", re.DOTALL)

Json = dict[str, Any]


@lru_cache(maxsize=1024)
def _cells(region: Region, size: int, count: int) -> frozenset[int]:
    """Which of `count` equal parts of a storage a region touches."""
    start, end = region.byte_range()
    if size // region.itemsize > 1024 or start == end:
        return frozenset(range(start * count // size, -(-end * count // size)))
    steps = [
        [index * stride for index in range(length if stride else 1)]
        for length, stride in zip(region.shape, region.stride, strict=True)
    ]
    return frozenset(
        (region.offset + sum(parts)) * region.itemsize * count // size for parts in product(*steps)
    )


def strip(state: TensorState, written: Region | None) -> str:
    """A character for each part of the storage: `w` written, `o` covered, `x` written elsewhere."""
    region, size = state.region, state.memory_bytes
    if region is None or size < region.itemsize:
        return ""
    count = min(size // region.itemsize, MAX_CELLS)
    covered = _cells(region, size, count)
    hit = _cells(written, size, count) if written else frozenset()
    return "".join(".oxw"[(cell in covered) + 2 * (cell in hit)] for cell in range(count))


def wrong_grads(step: Step) -> list[Flag]:
    """A flag for each name of a `.grad` that this step's backward has put a wrong gradient into."""
    labels = {}
    for run in step.backward:
        if run.is_tainted and run.leaf and run.grad_after is not None:
            is_measured = any(right and right.difference for right in run.right_incoming or ())
            labels[f"{run.leaf}.grad"] = "wrong" if is_measured else "may be wrong"
    grads = [(c.name, c.after.object_id) for c in step.changes if c.after is not None]
    by_object = {identity: labels[name] for name, identity in grads if name in labels}
    return [Flag(name, by_object[identity]) for name, identity in grads if identity in by_object]


class Rows:
    """The rows of one view's steps. A storage has the same letter in all of them."""

    def __init__(self) -> None:
        self._letters: dict[int, int] = {}
        self._values_left = MAX_SHOWN_VALUES

    def letter(self, memory: int) -> int:
        return self._letters.setdefault(memory, len(self._letters))

    def of(self, changes: list[Change], flags: Sequence[Flag] = ()) -> list[Json]:
        labels = {flag.name: flag.label for flag in flags}
        families: dict[object, list[Change]] = {}
        for change in sorted(changes, key=lambda change: change.name not in labels):
            family = _FAMILY.fullmatch(change.name) if len(changes) > MAX_ROWS else None
            alike = change.kind, change.scope, labels.get(change.name)
            families.setdefault((family.groups(), alike) if family else id(change), []).append(
                change
            )
        rows: list[Json] = []
        for members in families.values():
            shown = [self._group(members)] if len(members) > 2 else list(map(self._row, members))
            if label := labels.get(members[0].name):
                shown = [{**row, "flag": label} for row in shown]
            rows += shown
        if len(rows) > 3 * MAX_ROWS:
            rest = sum(row.get("count", 1) for row in rows[3 * MAX_ROWS :])
            rows[3 * MAX_ROWS :] = [{"name": "…", "kind": "more", "count": rest, "examples": []}]
        changed = {change.name for change in changes}
        for flag in flags:
            if flag.name not in changed:
                self._flag(rows, flag)
        return rows

    def _flag(self, rows: list[Json], flag: Flag) -> None:
        """Show what a finding says of a tensor that the step has not changed under that name."""
        row = next((row for row in rows if row["name"] == flag.name), None)
        if row is None and flag.state is not None:
            row = self._row(Change(flag.name or "(no name)", ChangeKind.CREATED, None, flag.state))
            row["kind"] = "flagged"
            rows.insert(0, row)
        if not rows:
            rows.append({"name": flag.name, "kind": "flagged"})
        (row or rows[0])["flag"] = flag.label

    def _group(self, members: list[Change]) -> Json:
        family = _FAMILY.fullmatch(members[0].name)
        assert family is not None
        root, state, grad = family.groups()
        inner = ".state[*]" if state else "[*]" if members[0].name[len(root)] == "[" else ".*"
        rises = {
            change.after.version - change.before.version
            for change in members
            if change.before and change.after
            if change.before.version is not None and change.after.version is not None
        }
        row = {"name": root + inner + (grad or ""), "kind": members[0].kind, "count": len(members)}
        row["examples"] = [change.name for change in members[:2]]
        if members[0].kind == "written" and rises == {0}:
            row["rise"] = "unchanged"
        elif members[0].kind == "written" and rises:
            row["rise"] = f"+{min(rises)}" + (f" to +{max(rises)}" if len(rises) > 1 else "")
        return row

    def _row(self, change: Change) -> Json:
        row: Json = {
            "name": change.name,
            "kind": change.kind,
            "via": change.via,
            "scope": change.scope,
        }
        row["before"] = change.before and self._state(change.before, change.after)
        row["after"] = change.after and self._state(change.after, change.before)
        if latest := change.after or change.before:
            row["type"] = f"{latest.dtype}, {latest.device}"
            row["strip"] = strip(latest, change.written)
        if change.before and change.after and change.before.values and change.after.values:
            pairs = enumerate(zip(change.before.values, change.after.values, strict=False))
            row["changed"] = [index for index, pair in pairs if numbers.differs(*pair)]
        return {key: value for key, value in row.items() if value is not None}

    def _state(self, state: TensorState, beside: TensorState | None) -> list[Any]:
        values = None
        if state.values is not None and len(state.values) <= self._values_left:
            self._values_left -= len(state.values)
            values = numbers.spaced(state.values, beside.values if beside else None)
        return [
            None if state.address is None else hex(state.address),
            hex(state.object_id),
            state.version,
            state.grad_fn,
            state.requires_grad,
            state.shape,
            None if state.memory is None else self.letter(state.memory),
            values,
        ]
