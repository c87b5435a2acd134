"""The one way to list what lies under a value. It runs none of the user's code."""

from __future__ import annotations

import contextlib
import gc
import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from types import FunctionType, MethodType
from typing import Any

from torch import Tensor

from .paths import (
    CONTAINERS,
    MAX_ITEMS,
    UNLISTED,
    Access,
    Link,
    Path,
    ValueKind,
    all_children,
    children,
    is_set,
    is_tensor,
    module_attributes,
    value_kind,
)

MAX_VISITS = 20_000  # under one name
MAX_DEPTH = 12

# What a walk goes on to from one value. Each of the functions below is one of these.
Parts = Callable[[Any, ValueKind], Iterable[tuple[Link, Any]]]

_TENSOR, _MODULE = ValueKind.TENSOR, ValueKind.MODULE
UNNAMED = Path("", ())


def members(value: Any, kind: ValueKind) -> Iterable[tuple[Link, Any]]:
    """Items, attributes, an optimizer's state and a tensor's `.grad`, where they may hold a tensor."""
    if kind in UNLISTED:
        return ()
    return [part for part in children(value, kind) if value_kind(part[1]) not in UNLISTED]


def items(value: Any, kind: ValueKind) -> Iterable[tuple[Link, Any]]:
    """Only the items of a list, tuple or dict."""
    return members(value, kind) if kind in CONTAINERS else ()


def items_by_any_key(value: Any, kind: ValueKind) -> Iterable[tuple[Link, Any]]:
    """`items`, with those of a dict whose keys are no names, such as parameters."""
    if kind is ValueKind.DICT:
        return all_children(value, kind, MAX_ITEMS)
    return items(value, kind)


def items_and_grads(value: Any, kind: ValueKind) -> Iterable[tuple[Link, Any]]:
    return members(value, kind) if kind is _TENSOR or kind in CONTAINERS else ()


def submodules(value: Any, kind: ValueKind) -> Iterable[tuple[Link, Any]]:
    """Only a module's submodules."""
    return _registered(value, "_modules") if kind is _MODULE else ()


def weights_in(value: Any, kind: ValueKind) -> Iterable[tuple[Link, Any]]:
    """A module's parameters and submodules, or a container's own tensors."""
    if kind is _MODULE:
        return _registered(value, "_parameters") + _registered(value, "_modules")
    return [part for part in items(value, kind) if is_tensor(part[1])]


def state_in(value: Any, kind: ValueKind) -> Iterable[tuple[Link, Any]]:
    """A module's parameters, buffers and submodules."""
    tables = ("_parameters", "_buffers", "_modules") if kind is _MODULE else ()
    return [part for table in tables for part in _registered(value, table)]


def contents(value: Any, kind: ValueKind) -> Iterable[tuple[Link, Any]]:
    """All that a value holds: each item however many, and the attributes of a library's objects."""
    if kind is _TENSOR or kind is ValueKind.NAMESPACE:
        return ()
    found = list(all_children(value, kind))
    return [part for part in found if value_kind(part[1]) not in UNLISTED or is_set(part[1])]


def _registered(module: Any, table: str) -> list[tuple[Link, Any]]:
    entries = module_attributes(module).get(table, {})
    return [((Access.ATTRIBUTE, name), part) for name, part in entries.items() if part is not None]


def walk(
    value: Any,
    path: Path = UNNAMED,
    parts: Parts = members,
    max_visits: int = MAX_VISITS,
    max_depth: int = MAX_DEPTH,
) -> Iterator[tuple[Path, Any, ValueKind]]:
    """A value and everything under it, breadth first, so that the shortest name comes first.

    A tensor comes once for each of its names. Anything else that has parts comes only once.
    """
    queue = deque([(path, value)])
    entered: dict[int, Any] = {}  # it holds each value, so that no id is reused
    visits = 0
    while queue:
        path, value = queue.popleft()
        if id(value) in entered:
            continue
        kind = value_kind(value)
        yield path, value, kind
        if visits < max_visits and len(path.links) < max_depth:
            found = [(path.then(link), part) for link, part in parts(value, kind)]
            if found and kind is not _TENSOR:
                entered[id(value)] = value
            visits += len(found)
            queue += found


def tensors_under(
    value: Any, path: Path = UNNAMED, parts: Parts = members
) -> list[tuple[Path, Tensor]]:
    return [(inner, item) for inner, item, kind in walk(value, path, parts) if kind is _TENSOR]


def bound_values(value: Any, with_globals: bool = False) -> list[Any]:
    """What a callable, a generator or a class holds, where no path leads.

    `with_globals` adds the global variables that a function's code names.
    """
    if type(value) is partial:
        return [*value.args, *value.keywords.values(), *bound_values(value.func, with_globals)]
    if type(value) is MethodType:
        return [value.__self__, *bound_values(value.__func__, with_globals)]
    if type(value) is FunctionType:
        found = [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
        for cell in value.__closure__ or ():
            with contextlib.suppress(ValueError):  # not assigned yet
                found.append(cell.cell_contents)
        if with_globals:
            found += map(value.__globals__.get, value.__code__.co_names)
        return found
    if type(value) is types.GeneratorType and not value.gi_running:
        return [held for held in gc.get_referents(value) if type(held) is not dict]
    return list(vars(value).values()) if type(value) is type else []
