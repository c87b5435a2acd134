"""Follows and lists names such as `net.fc.weight` or `states[2]`, running none of the user's code.

Containers are read through their base class and objects through their `__dict__` or slots, so no
property, `__getattr__`, `__getitem__` or `__repr__` is ever called.
"""

from __future__ import annotations

import sys
import types
from collections import deque
from collections.abc import Iterator, Mapping
from enum import Enum, IntEnum, auto
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .user_code import is_library_file

MAX_ITEMS = 512  # of one container: the first and the last half
MAX_VISITS = 20_000  # under one name
MAX_DEPTH = 12


class Access(IntEnum):  # paths are dict keys, and an int hashes faster
    ATTRIBUTE = auto()
    ITEM = auto()
    ITEM_BY_VARIABLE = auto()
    OPTIMIZER_STATE = auto()  # the key is (group, index) of a parameter
    UNKNOWN = auto()


class Shape(Enum):
    TENSOR = auto()
    SEQUENCE = auto()
    DICT = auto()
    MODULE = auto()
    OPTIMIZER = auto()
    USER_OBJECT = auto()
    LIBRARY_OBJECT = auto()
    NAMESPACE = auto()  # a module or class: followed where it is named, never listed
    ATOM = auto()


Link = tuple[Access, Any]
GRAD: Link = (Access.ATTRIBUTE, "grad")
MISSING: Any = object()


class Path(NamedTuple):
    root: str
    links: tuple[Link, ...]

    def then(self, link: Link) -> Path:
        return Path(self.root, (*self.links, link))

    def __str__(self) -> str:
        return self.root + "".join([link_text(link) for link in self.links])


def link_text(link: Link) -> str:
    access, key = link
    if access is Access.ATTRIBUTE:
        return f".{key}"
    if access is Access.OPTIMIZER_STATE:
        return f".state[parameter {key[1]}{f' of group {key[0]}' if key[0] else ''}]"
    return f"[{key!r}]"


class Found(NamedTuple):
    """How far a path could be followed. `owners[i]` is the object that `path.links[i]` is in."""

    value: Any
    path: Path
    rest: tuple[Link, ...]
    owners: tuple[Any, ...]


_SHAPES: dict[int, tuple[type, Shape]] = {}  # by id, since a metaclass may define __hash__
_BY_BASE: list[tuple[Any, Shape]] = [
    (Tensor, Shape.TENSOR),
    (torch.nn.Module, Shape.MODULE),
    (torch.optim.Optimizer, Shape.OPTIMIZER),
    ((list, tuple, deque), Shape.SEQUENCE),
    (dict, Shape.DICT),
    (types.SimpleNamespace, Shape.USER_OBJECT),
    ((types.ModuleType, type), Shape.NAMESPACE),
    ((types.FunctionType, types.MethodType, str, int, float), Shape.ATOM),
]
_MODULE_TABLES = ("_parameters", "_buffers", "_modules")


def shape_of(value: object) -> Shape:
    known = _SHAPES.get(id(type(value)))
    if known is None:
        known = _SHAPES[id(type(value))] = type(value), _classify(type(value))
    return known[1]


def _classify(cls: type) -> Shape:
    for bases, shape in _BY_BASE:
        if issubclass(cls, bases):
            return shape
    if cls.__module__ == "builtins" and not cls.__dictoffset__:
        return Shape.ATOM
    file = getattr(sys.modules.get(cls.__module__), "__dict__", {}).get("__file__")
    return Shape.LIBRARY_OBJECT if file and is_library_file(file) else Shape.USER_OBJECT


def is_tensor(value: object) -> bool:
    return issubclass(type(value), Tensor)


def _attributes(value: object) -> Mapping[str, Any]:
    """The instance's own attributes, from the descriptors that Python itself made."""
    found: Mapping[str, Any] = {}
    slots: dict[str, Any] = {}
    for cls in type(value).__mro__:
        members = cls.__dict__
        descriptor = members.get("__dict__")
        if type(descriptor) in (types.GetSetDescriptorType, types.MemberDescriptorType):
            found = members["__dict__"].__get__(value)
            if not slots:
                break
        if "__slots__" in members:
            for name, member in members.items():
                if type(member) is types.MemberDescriptorType:
                    try:
                        slots[name] = member.__get__(value)
                    except AttributeError:
                        continue
    return {**found, **slots} if slots else found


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
    shape = shape_of(value)
    if shape is Shape.MODULE and access in (Access.ATTRIBUTE, Access.ITEM):
        attributes = module_attributes(value)
        if access is Access.ITEM:
            size = len(attributes.get("_modules", ()))
            key = str(key + size if type(key) is int and key < 0 else key)
            link = Access.ATTRIBUTE, key
        for table in _MODULE_TABLES:
            members = attributes.get(table)
            if isinstance(members, dict) and key in members:
                return members[key], link
        return attributes.get(key, MISSING), link
    if access is Access.ATTRIBUTE:
        if shape is Shape.TENSOR:
            grad = grad_of(value) if key == "grad" else None
            return (MISSING if grad is None else grad), link
        return (MISSING if shape is Shape.ATOM else _attributes(value).get(key, MISSING)), link
    if access is Access.ITEM and shape is Shape.DICT:
        return dict.get(value, key, MISSING), link
    if access is Access.ITEM and shape is Shape.SEQUENCE and type(key) is int:
        base = _sequence_base(value)
        size = base.__len__(value)
        if -size <= key < size:
            return base.__getitem__(value, key), (access, key % size)
    if access is Access.OPTIMIZER_STATE and shape is Shape.OPTIMIZER:
        attributes = _attributes(value)
        try:
            parameter = attributes["param_groups"][key[0]]["params"][key[1]]
        except LookupError:
            return MISSING, link
        return dict.get(attributes["state"], parameter, MISSING), link
    return MISSING, link


def resolve(root: Any, path: Path, variables: Mapping[str, Any] | None = None) -> Found:
    """Follow `path` from its root's value as far as it leads."""
    if not path.links:
        return Found(root, path, (), ())
    value, links, owners = root, [], []
    rest: tuple[Link, ...] = ()
    for position, link in enumerate(path.links):
        if link[0] is Access.ITEM_BY_VARIABLE and variables is not None:
            key = variables.get(link[1])
            link = (Access.ITEM, key) if type(key) in (int, str) else (Access.UNKNOWN, None)
        child, spelled = follow(value, link)
        if child is MISSING:
            rest = (spelled, *path.links[position + 1 :])
            break
        owners.append(value)
        links.append(spelled)
        value = child
    return Found(value, Path(path.root, tuple(links)), rest, tuple(owners))


def _ends(size: int) -> list[int]:
    if size <= MAX_ITEMS:
        return list(range(size))
    return [*range(MAX_ITEMS // 2), *range(size - MAX_ITEMS // 2, size)]


def _is_plain_key(key: object) -> bool:
    if type(key) is tuple:
        return all(type(part) in (int, str) for part in key)
    return type(key) in (int, str, float, bool)


def children(value: Any, shape: Shape) -> Iterator[tuple[Link, Any]]:
    if shape is Shape.TENSOR:
        if (grad := grad_of(value)) is not None:
            yield GRAD, grad
    elif shape is Shape.SEQUENCE:
        base = _sequence_base(value)
        for index in _ends(base.__len__(value)):
            yield (Access.ITEM, index), base.__getitem__(value, index)
    elif shape is Shape.DICT:
        for key, child in list(islice(dict.items(value), MAX_ITEMS)):
            if _is_plain_key(key):
                yield (Access.ITEM, key), child
    elif shape is Shape.MODULE:
        attributes = module_attributes(value)
        tables = [attributes.get(table) for table in _MODULE_TABLES]
        for members in (*(table for table in tables if isinstance(table, dict)), attributes):
            for name, child in list(members.items()):
                if members is not attributes or name not in _MODULE_PLUMBING:
                    yield (Access.ATTRIBUTE, name), child
    elif shape is Shape.OPTIMIZER:
        attributes = _attributes(value)
        for number, group in enumerate(attributes.get("param_groups", ())):
            for index, parameter in enumerate(group["params"]):
                if state := dict.get(attributes["state"], parameter):
                    yield (Access.OPTIMIZER_STATE, (number, index)), state
    else:
        for name, child in list(_attributes(value).items()):
            if shape is Shape.USER_OBJECT or (is_tensor(child) and not name.startswith("_")):
                yield (Access.ATTRIBUTE, name), child


_MODULE_PLUMBING = frozenset(vars(torch.nn.Module())) | {"_flat_weights", "_flat_weight_refs"}
_UNLISTED = (Shape.ATOM, Shape.NAMESPACE)


def walk(value: Any, path: Path, objects: bool = True) -> Iterator[tuple[Path, Any, Shape]]:
    """Everything under a name, breadth first, so that the shortest name comes first."""
    queue = deque([(path, value, shape_of(value))])
    seen: set[int] = set()
    visits = 0
    while queue:
        path, value, shape = queue.popleft()
        if shape in _UNLISTED or id(value) in seen:
            continue
        if shape is not Shape.TENSOR:
            if not objects and shape not in (Shape.SEQUENCE, Shape.DICT):
                continue
            seen.add(id(value))
        yield path, value, shape
        if visits < MAX_VISITS and len(path.links) < MAX_DEPTH:
            for link, child in children(value, shape):
                visits += 1
                if (child_shape := shape_of(child)) not in _UNLISTED:
                    queue.append((path.then(link), child, child_shape))
