"""Follows and lists names such as `net.fc.weight` or `states[2]`, running none of the user's code.

Containers are read through their base class and objects through their `__dict__` or slots, so no
property, `__getattr__`, `__getitem__` or `__repr__` is ever called.
"""

from __future__ import annotations

import contextlib
import sys
import types
from collections import deque
from collections.abc import Iterator, Mapping
from enum import Enum, IntEnum, auto
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from .user_code import is_library_module

MAX_ITEMS = 512  # of one container: the first and the last half


class Access(IntEnum):  # paths are dict keys, and an int hashes faster
    ATTRIBUTE = auto()
    ITEM = auto()
    ITEM_BY_VARIABLE = auto()
    OPTIMIZER_STATE = auto()  # the key is (group, index) of a parameter
    UNKNOWN = auto()


class ValueKind(Enum):
    TENSOR = auto()
    SEQUENCE = auto()
    DICT = auto()
    MODULE = auto()
    OPTIMIZER = auto()
    USER_OBJECT = auto()
    LIBRARY_OBJECT = auto()
    NAMESPACE = auto()  # a module or class: followed where it is named, never listed
    ATOM = auto()


# Looking up an enum member is slow in Python 3.11, and this module does little else.
_ATTRIBUTE, _ITEM, _ITEM_BY_VARIABLE, _OPTIMIZER_STATE, _UNKNOWN = Access
(
    _TENSOR,
    _SEQUENCE,
    _DICT,
    _MODULE,
    _OPTIMIZER,
    _USER_OBJECT,
    _LIBRARY_OBJECT,
    _NAMESPACE,
    _ATOM,
) = ValueKind

CONTAINERS = (_SEQUENCE, _DICT)
UNLISTED = (_ATOM, _NAMESPACE)  # a walk does not go into these
# By id, since hashing a user's class could run its metaclass's code.
PLAIN_TYPES = frozenset(map(id, (int, float, str, bool, bytes, type(None))))

Link = tuple[Access, Any]
GRAD: Link = (_ATTRIBUTE, "grad")
MISSING: Any = object()


class Path(NamedTuple):
    root: str
    links: tuple[Link, ...]

    def then(self, link: Link) -> Path:
        return Path(self.root, (*self.links, link))

    @property
    def words(self) -> list[str]:
        return [self.root, *(key for _, key in self.links if type(key) is str)]

    def __str__(self) -> str:
        return _text(self) if self.links else self.root


@lru_cache(maxsize=4096)
def _text(path: Path) -> str:
    return path.root + "".join(map(_link_text, path.links))


def _link_text(link: Link) -> str:
    access, key = link
    if access is _ATTRIBUTE:
        return f".{key}"
    if access is _OPTIMIZER_STATE:
        return f".state[parameter {key[1]}{f' of group {key[0]}' if key[0] else ''}]"
    return f"[{key!r}]"


class Scope(Protocol):
    def variables(self) -> Mapping[str, Any]: ...


class Found(NamedTuple):
    """How far a path could be followed. `owners[i]` is the object that `path.links[i]` is in."""

    value: Any
    path: Path
    rest: tuple[Link, ...]
    owners: tuple[Any, ...]


_KINDS: dict[int, tuple[type, ValueKind]] = {}  # by id, since a metaclass may define __hash__
_BY_BASE: list[tuple[Any, ValueKind]] = [
    (Tensor, _TENSOR),
    (torch.nn.Module, _MODULE),
    (torch.optim.Optimizer, _OPTIMIZER),
    ((list, tuple, deque), _SEQUENCE),
    (dict, _DICT),
    (types.SimpleNamespace, _USER_OBJECT),
    ((types.ModuleType, type), _NAMESPACE),
    ((types.FunctionType, types.MethodType, str, int, float), _ATOM),
]
_MODULE_TABLES = ("_parameters", "_buffers", "_modules")


def value_kind(value: object) -> ValueKind:
    known = _KINDS.get(id(type(value)))
    if known is None:
        known = _KINDS[id(type(value))] = type(value), _classify(type(value))
    return known[1]


def _classify(cls: type) -> ValueKind:
    for bases, kind in _BY_BASE:
        if issubclass(cls, bases):
            return kind
    if cls.__module__ == "builtins" and not cls.__dictoffset__:
        return _ATOM
    return _LIBRARY_OBJECT if is_library_module(sys.modules.get(cls.__module__)) else _USER_OBJECT


def is_tensor(value: object) -> bool:
    return issubclass(type(value), Tensor)


def is_array(value: object) -> bool:
    """Whether it is a NumPy array, or has the interface of one."""
    return hasattr(type(value), "__array_interface__")


_DESCRIPTORS: dict[int, tuple[type, Any, dict[str, Any]]] = {}


def _descriptors(cls: type) -> tuple[type, Any, dict[str, Any]]:
    """Those that Python itself made, for the instance's `__dict__` and for its slots."""
    tables = [base.__dict__ for base in cls.__mro__]
    made_by_python = types.GetSetDescriptorType, types.MemberDescriptorType
    dicts = [t["__dict__"] for t in tables if type(t.get("__dict__")) in made_by_python]
    slots = {
        name: member
        for table in tables
        if "__slots__" in table
        for name, member in table.items()
        if type(member) is types.MemberDescriptorType
    }
    _DESCRIPTORS[id(cls)] = cls, next(iter(dicts), None), slots
    return _DESCRIPTORS[id(cls)]


def attributes_of(value: object) -> Mapping[str, Any]:
    _, own_dict, slots = _DESCRIPTORS.get(id(type(value))) or _descriptors(type(value))
    found = {} if own_dict is None else own_dict.__get__(value)
    if slots:
        found = dict(found)
        for name, slot in slots.items():
            with contextlib.suppress(AttributeError):  # not set yet
                found[name] = slot.__get__(value)
    return found


module_attributes = torch.nn.Module.__dict__["__dict__"].__get__


def _sequence_base(value: object) -> Any:
    cls = type(value)
    return list if issubclass(cls, list) else tuple if issubclass(cls, tuple) else deque


def grad_of(tensor: Tensor) -> Tensor | None:
    """`.grad` without the warning for non-leaves, and without asking a stale view for history."""
    if tensor._base is None or not tensor._base.requires_grad:
        return tensor.grad if tensor.is_leaf or tensor.retains_grad else None
    return tensor.grad if tensor.retains_grad else None


def follow(value: Any, link: Link) -> tuple[Any, Link]:
    """One step along a path. Gives the link as `children` spells it, so that names agree."""
    access, key = link
    kind = value_kind(value)
    if kind is _MODULE and access in (_ATTRIBUTE, _ITEM):
        attributes = module_attributes(value)
        if access is _ITEM:
            size = len(attributes.get("_modules", ()))
            key = str(key + size if type(key) is int and key < 0 else key)
            link = _ATTRIBUTE, key
        for table in reversed(_MODULE_TABLES):  # most links lead to a submodule
            members = attributes.get(table)
            if isinstance(members, dict) and key in members:
                return members[key], link
        return attributes.get(key, MISSING), link
    if access is _ATTRIBUTE:
        if kind is _TENSOR:
            grad = grad_of(value) if key == "grad" else None
            return (MISSING if grad is None else grad), link
        return (MISSING if kind is _ATOM else attributes_of(value).get(key, MISSING)), link
    if access is _ITEM and kind is _DICT:
        return dict.get(value, key, MISSING), link
    if access is _ITEM and kind is _SEQUENCE and type(key) is int:
        base = _sequence_base(value)
        size = base.__len__(value)
        if -size <= key < size:
            return base.__getitem__(value, key), (access, key % size)
    if access is _OPTIMIZER_STATE and kind is _OPTIMIZER:
        attributes = attributes_of(value)
        try:
            parameter = attributes["param_groups"][key[0]]["params"][key[1]]
        except LookupError:
            return MISSING, link
        return dict.get(attributes["state"], parameter, MISSING), link
    return MISSING, link


def resolve(root: Any, path: Path, scope: Scope | None = None) -> Found:
    """Follow `path` from its root's value as far as it leads. `scope` has any variable index."""
    if not path.links:
        return Found(root, path, (), ())
    value, links, owners = root, [], []
    rest: tuple[Link, ...] = ()
    for position, link in enumerate(path.links):
        if link[0] is _ITEM_BY_VARIABLE and scope is not None:
            key = scope.variables().get(link[1])
            link = (_ITEM, key) if type(key) in (int, str) else (_UNKNOWN, None)
        child, spelled = follow(value, link)
        if child is MISSING:
            rest = (spelled, *path.links[position + 1 :])
            break
        owners.append(value)
        links.append(spelled)
        value = child
    return Found(value, Path(path.root, tuple(links)), rest, tuple(owners))


def value_at(value: Any, links: tuple[Link, ...]) -> Any:
    """`resolve` for links that `walk` has spelled, when only the end is of interest."""
    for link in links:
        value = follow(value, link)[0]
        if value is MISSING:
            break
    return value


def _ends(size: int) -> list[int]:
    if size <= MAX_ITEMS:
        return list(range(size))
    return [*range(MAX_ITEMS // 2), *range(size - MAX_ITEMS // 2, size)]


def _is_plain_key(key: object) -> bool:
    if type(key) is tuple:
        return all(type(part) in (int, str) for part in key)
    return type(key) in (int, str)


def children(value: Any, kind: ValueKind) -> Iterator[tuple[Link, Any]]:
    if kind is _TENSOR:
        if (grad := grad_of(value)) is not None:
            yield GRAD, grad
    elif kind is _SEQUENCE:
        base = _sequence_base(value)
        for index in _ends(base.__len__(value)):
            yield (_ITEM, index), base.__getitem__(value, index)
    elif kind is _DICT:
        for key, child in list(islice(dict.items(value), MAX_ITEMS)):
            if _is_plain_key(key):
                yield (_ITEM, key), child
    elif kind is _MODULE:
        attributes = module_attributes(value)
        tables = [attributes.get(table) for table in _MODULE_TABLES]
        for members in (*(table for table in tables if isinstance(table, dict)), attributes):
            for name, child in list(members.items()):
                if members is not attributes or name not in _MODULE_PLUMBING:
                    yield (_ATTRIBUTE, name), child
    elif kind is _OPTIMIZER:
        attributes = attributes_of(value)
        for number, group in enumerate(attributes.get("param_groups", ())):
            for index, parameter in enumerate(group["params"]):
                if state := dict.get(attributes["state"], parameter):
                    yield (_OPTIMIZER_STATE, (number, index)), state
    else:
        for name, child in list(attributes_of(value).items()):
            if kind is _USER_OBJECT or (is_tensor(child) and not name.startswith("_")):
                yield (_ATTRIBUTE, name), child


def all_children(
    value: Any, kind: ValueKind, max_keys: int | None = None
) -> Iterator[tuple[Link, Any]]:
    """`children`, with no limit but `max_keys`, and with what is no name of the user's."""
    if kind is _SEQUENCE or is_set(value):
        base = _sequence_base(value) if kind is _SEQUENCE else type(value)
        yield from (((_ITEM, index), item) for index, item in enumerate(base.__iter__(value)))
    elif kind is _DICT:
        pairs = list(islice(dict.items(value), max_keys))  # at once: another thread may change it
        for index, (key, item) in enumerate(pairs):
            yield (_ITEM, key if _is_plain_key(key) else index), item
    elif kind is _LIBRARY_OBJECT:
        yield from (((_ATTRIBUTE, name), part) for name, part in list(attributes_of(value).items()))
    elif kind is not _ATOM:
        yield from children(value, kind)
    if kind is _OPTIMIZER:
        yield (_ATTRIBUTE, "param_groups"), attributes_of(value).get("param_groups")


def is_set(value: object) -> bool:
    return type(value) is set or type(value) is frozenset


_MODULE_PLUMBING = frozenset(vars(torch.nn.Module())) | {"_flat_weights", "_flat_weight_refs"}


def is_container(value: object) -> bool:
    return value_kind(value) in CONTAINERS


def is_function(value: object) -> bool:
    """Whether it can be called and has no parts, as a function has none."""
    return value_kind(value) is _ATOM and callable(value)
