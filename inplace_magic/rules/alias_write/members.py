"""Traces the name that a write goes through back to the attribute or item that it stands for."""

from __future__ import annotations

import ast
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

from ...record.program.frames import Frame
from ...record.program.paths import GRAD, Access, Found, Link, Path, follow, is_tensor
from ...record.program.position import Position
from ...record.program.statements import Statement, path_of
from ...record.state.memory import HolderKey, Memory, memory_of
from ...record.state.names import find, holder_of
from ...source.expressions import repeated_item

MAX_CALLERS = 4  # through which an argument is traced back


class Member(NamedTuple):
    """The attribute or item that a write goes through, whatever variable has borrowed it."""

    holder: HolderKey
    path: Path


def spreads_one_value(position: Position | None) -> bool:
    """Whether a statement is like `a = b = value`, or has a container that repeats one item."""
    return position is not None and _spreads(position.site.statement)


@lru_cache(maxsize=1024)
def _spreads(statement: Statement) -> bool:
    is_chained = any(len(getattr(node, "targets", ())) > 1 for node in statement.nodes)
    parts = (part for node in statement.nodes for part in ast.walk(node))
    return is_chained or any(map(repeated_item, parts))


def made_at(memory: Memory) -> Position | None:
    return memory.origin[1] if memory.origin else None


def member_behind(frame: Frame, holder: HolderKey, found: Found, memory: Memory) -> Member | None:
    """What a name stands for. The variables of `a = b = value` stand for themselves."""
    for _ in range(MAX_CALLERS):
        if found.owners:
            return None if found.path.links[-1] == GRAD else Member(holder, found.path)
        keeper = memory.keepers.get(holder) if memory.keepers else None
        if keeper is not None and keeper.source is not None:
            return Member(*keeper.source)
        given_by, made = frame.binder_of(found.path.root), made_at(memory)
        if isinstance(given_by, ast.For):
            return _item_of_turn(frame, given_by, found.path, memory)
        if made and found.path in made.site.statement.keepers:
            return Member(holder, found.path) if spreads_one_value(made) else None
        if given_by is None or frame.parent is None:
            return None
        frame = frame.parent
        passed = [find(frame, path) for path in frame.statement.arguments]
        passed = [pair for pair in passed if pair[1].value is found.value and not pair[1].rest]
        if len(passed) != 1:
            return None
        holder, found = holder_of(*passed[0]), passed[0][1]
    return None


def _item_of_turn(frame: Frame, loop: ast.For, name: Path, memory: Memory) -> Member | None:
    """The item that a loop's variable stands for, if just one of the loop's containers has it."""
    header = frame.code.statement_at(loop.lineno)
    index, members = frame.turns[header.loop_depth - 1] - 1, []
    for path in _containers(header, loop, name):
        found = find(frame, path)[1]
        if index >= 0 and (link := _link_to(found.value, index)):
            item = follow(found.value, link)[0]
            if is_tensor(item) and memory_of(item) is memory:
                members.append(Member((id(found.value), link[1]), found.path.then(link)))
    return members[0] if len(members) == 1 else None


def _link_to(container: Any, index: int) -> Link | None:
    if not issubclass(type(container), dict):
        return Access.ITEM, index
    key = next(islice(dict.keys(container), index, None), None)
    return (Access.ITEM, key) if type(key) in (int, str) else None


@lru_cache(maxsize=1024)
def _containers(header: Statement, loop: ast.For, name: Path) -> tuple[Path, ...]:
    """What a loop's variable may be an item of: `ys` for `y` in `for x, y in zip(xs, ys)`."""
    zipped = []
    match loop:
        case ast.For(ast.Tuple(names), ast.Call(ast.Name("zip"), given)):
            pairs = zip(map(path_of, names), map(path_of, given), strict=False)
            zipped = [path for own, path in pairs if own == name and path is not None]
    return tuple(zipped or dict.fromkeys(header.loads))
