"""Finds every value under a variable: in containers, objects, classes, closures and generators."""

from __future__ import annotations

import contextlib
import functools
import sys
import types
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

import torch

from ..record.program.paths import (
    CONTAINERS,
    Access,
    Link,
    Path,
    ValueKind,
    attributes_of,
    grad_of,
    is_tensor,
)
from ..record.program.reachable import is_programs_data
from ..record.program.user_code import is_users_module
from ..record.program.walk import walk
from ..record.state.names import is_users_name
from .incidentals import is_identity, without_incidentals

MAX_VISITS = 50_000  # under one variable
MAX_DEPTH = 200
MAX_ITEMS = 4096  # of one container; of a sequence, the first and the last half
LIBRARY_DEPTH = 6
NUMBERS = (bool, int, float, complex)
_SEQUENCES: tuple[Any, ...] = (list, tuple, deque)
_MODULE_TABLES = ("_parameters", "_buffers", "_modules")


def users_names(variables: Mapping[str, Any]) -> list[str]:
    """The names of the user's variables.

    `torch.compile` keeps its own among them, under names with two underscores.
    """
    return [name for name in list(variables) if is_users_name(name) and name[:2] != "__"]


def is_array(value: object) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and issubclass(type(value), numpy.ndarray | numpy.generic)


def is_numbers(value: Any) -> bool:
    """A sequence of plain numbers counts as one value, however long it is."""
    return type(value) in _SEQUENCES and all(type(item) in NUMBERS for item in value)


def objects_under(name: str, root: object) -> Iterator[tuple[str, Any]]:
    """Everything under a variable, shortest name first. None of the user's code runs."""
    for path, value, _ in walk(root, Path(name, ()), _links, MAX_VISITS, max_depth=MAX_DEPTH):
        yield name + "".join(key for _, key in path.links), value


def values_under(name: str, root: object) -> Iterator[tuple[str, Any]]:
    """The tensors, arrays, numbers and strings among `objects_under`."""
    return (pair for pair in objects_under(name, root) if _is_plain(pair[1]) or is_tensor(pair[1]))


def _is_plain(value: Any) -> bool:
    return type(value) in NUMBERS or type(value) is str or is_array(value) or is_numbers(value)


def _links(value: Any, kind: ValueKind) -> list[tuple[Link, Any]]:
    """The parts that may differ between two runs, each with the text of its link."""
    if is_tensor(value):
        parts = [] if (grad := grad_of(value)) is None else [(".grad", grad)]
    else:
        parts = [] if _is_plain(value) else list(islice(_parts(value), MAX_ITEMS))
    return [((Access.UNKNOWN, text), part) for text, part in parts]


def _is_users(module: str | None) -> bool:
    return module == "__main__" or is_users_module(sys.modules.get(module or ""))


def _named(members: Iterable[tuple[Any, Any]]) -> list[tuple[str, Any]]:
    return [(f".{key}", part) for key, part in members if not str(key).startswith("__")]


def _is_a_name(key: object) -> bool:
    """Whether a dict's key is the same in every run. If not, its item is known by its position."""
    if type(key) is str:
        return without_incidentals(key) == key
    return type(key) is int and not is_identity(key)


def _parts(value: Any) -> Iterator[tuple[str, Any]]:
    kind = type(value)
    if base := next((base for base in _SEQUENCES if issubclass(kind, base)), None):
        indices, half = range(base.__len__(value)), MAX_ITEMS // 2
        for index in (*indices[:half], *indices[half:][-half:]):
            yield f"[{index}]", base.__getitem__(value, index)
    elif issubclass(kind, dict):
        for index, (key, part) in enumerate(list(islice(dict.items(value), MAX_ITEMS))):
            yield f"[{key!r}]" if _is_a_name(key) else f"[item {index}]", part
    elif kind in (set, frozenset):
        yield "", sorted(item for item in value if type(item) in (int, float))
    elif kind is types.FunctionType:
        yield from _closed_over(value)
    elif kind is types.MethodType:
        yield ".__self__", value.__self__
    elif kind is functools.partial:
        yield from _named({"func": value.func, "args": value.args, **value.keywords}.items())
    elif kind is types.GeneratorType:
        yield from _named(value.gi_frame.f_locals.items() if value.gi_frame else ())
    elif issubclass(kind, types.ModuleType):
        is_own = value.__name__ != "__main__" and _is_users(value.__name__)
        yield from _named(vars(value).items() if is_own else ())
    elif issubclass(kind, type):
        yield from _named(vars(value).items() if _is_users(value.__module__) else ())
    else:
        yield from _attributes(value)


def _closed_over(function: types.FunctionType) -> Iterator[tuple[str, Any]]:
    if _is_users(function.__module__):
        cells = function.__closure__ or ()
        for name, cell in zip(function.__code__.co_freevars, cells, strict=True):
            with contextlib.suppress(ValueError):  # not bound yet
                yield f".{name}", cell.cell_contents
        yield ".__defaults__", function.__defaults__
        yield from _named(item for item in vars(function).items() if item[0][:1] != "_")


def _attributes(value: Any) -> Iterator[tuple[str, Any]]:
    kind, members = type(value), dict(attributes_of(value))
    if issubclass(kind, torch.nn.Module):
        members.pop("inplace", None)  # a repair may set it, and it is no result
        for table in _MODULE_TABLES:
            yield from _named(members.pop(table, {}).items())
        # Hooks are keyed by a running count, which differs from trial to trial.
        members = {k: list(v.values()) if k in _HOOKS else v for k, v in members.items()}
    elif issubclass(kind, torch.optim.Optimizer):
        members = {name: members.get(name) for name in ("param_groups", "state")}
    elif not (_is_users(kind.__module__) or kind is types.SimpleNamespace):
        yield from _held_by_library(value)
        return
    yield from _named(members.items())


def _held_by_library(value: Any) -> Iterator[tuple[str, Any]]:
    """The tensors, arrays and modules in a library's object, such as a data set or a queue.

    Its numbers and strings are left out, since they are mostly ids, times and counts of calls.
    """
    for path, part, kind in walk(value, Path("", ()), _inner, MAX_VISITS, LIBRARY_DEPTH):
        if kind in (ValueKind.TENSOR, ValueKind.MODULE) or is_array(part):
            yield "".join(key for _, key in path.links), part


def _inner(value: Any, kind: ValueKind) -> list[tuple[Link, Any]]:
    parts: Iterable[tuple[str, Any]] = ()
    if kind in (ValueKind.LIBRARY_OBJECT, ValueKind.USER_OBJECT) and is_programs_data(value):
        parts = _named(attributes_of(value).items())
    elif kind in CONTAINERS and is_programs_data(value):
        parts = _parts(value)
    return [((Access.UNKNOWN, text), part) for text, part in parts]


_HOOKS = frozenset(name for name in vars(torch.nn.Module()) if name.endswith("hooks"))
