"""Finds the variables that hold a class or function which has since been defined again."""

from __future__ import annotations

import keyword
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from types import BuiltinMethodType, FunctionType, MethodType
from typing import Any

import torch

from ...compat.nodes import HOOK_TABLES
from ...facts import OlderObject, OlderVariable, Redefined
from ...source.definitions import do_the_same, line_that_built
from ..program.definitions import (
    bases_of,
    bound_now,
    is_class,
    mro_of,
    newer_than,
    own_functions,
    qualified_name,
)
from ..program.paths import (
    PLAIN_TYPES,
    Access,
    Link,
    Path,
    ValueKind,
    all_children,
    attributes_of,
    children,
    is_tensor,
    value_kind,
)
from ..program.user_code import UserCode
from ..program.walk import walk
from .names import is_users_name

_NUMBERED = (torch.nn.Sequential, torch.nn.ModuleList)
_METHODS = MethodType, BuiltinMethodType  # from torch 2.14, `Function.apply` is the second
_BUILDERS = ("__init__", "__new__", "__post_init__", "__slots__")


def _holders_of_code(value: Any, kind: ValueKind) -> Iterable[tuple[Link, Any]]:
    """The parts of a value that are, or may hold, a function or an instance of the user's."""
    if type(value) is partial:
        return [((Access.ATTRIBUTE, "func"), value.func)]
    if kind in (ValueKind.TENSOR, ValueKind.ATOM, ValueKind.NAMESPACE, ValueKind.OPTIMIZER):
        return ()
    if kind is ValueKind.LIBRARY_OBJECT:  # as a trainer, which holds the model
        return [p for p in all_children(value, kind) if value_kind(p[1]) is ValueKind.MODULE]
    parts = list(children(value, kind))
    if kind is ValueKind.MODULE:
        parts += [((Access.ATTRIBUTE, t), attributes_of(value).get(t) or None) for t in HOOK_TABLES]
    return [p for p in parts if id(type(p[1])) not in PLAIN_TYPES and not is_tensor(p[1])]


def _as_code(owner_code: str, owner: Any, link: Link) -> str:
    access, key = link
    if access is not Access.ATTRIBUTE:
        return f"{owner_code}[{key!r}]"
    if key.isidentifier() and not keyword.iskeyword(key):
        return f"{owner_code}.{key}"
    if issubclass(type(owner), _NUMBERED) and key.isdigit():
        return f"{owner_code}[{list(attributes_of(owner)['_modules']).index(key)}]"
    return f"getattr({owner_code}, {key!r})"


class OlderCode:
    """One look at the variables of the program's main module."""

    def __init__(self, variables: Mapping[str, Any], user_code: UserCode) -> None:
        self._variables = variables
        self._user_code = user_code
        self._newer: dict[int, Any] = {}  # by the id of a class or function
        self._is_current: dict[int, bool] = {}  # by the id of a class
        self._older_instances: set[str] = set()  # the variables that are or hold one

    def variables(self) -> list[OlderVariable]:
        """Each variable that leads to older code. An object counts only for the largest."""
        walks = {
            name: list(walk(value, Path(name, ()), _holders_of_code))
            for name, value in list(self._variables.items())
            if is_users_name(name)
        }
        older = [name for name in walks if any(self._may_be_older(v[1]) for v in walks[name])]
        self._older_instances = {name for name in older if _is_instance(self._variables.get(name))}
        found: list[OlderVariable] = []
        seen: set[int] = set()
        for name in sorted(older, key=lambda name: -len(walks[name])):
            found += self._in_walk(walks[name], seen)
        return found

    def _newer_than(self, definition: Any) -> Any:
        if id(definition) not in self._newer:
            self._newer[id(definition)] = newer_than(definition)
        return self._newer[id(definition)]

    def _may_be_older(self, value: Any) -> bool:
        definition = _definition_of(value)
        if not is_class(definition):
            return self._newer_than(definition) is not None
        if id(definition) not in self._is_current:
            self._is_current[id(definition)] = not any(map(self._is_older, mro_of(definition)))
        return not self._is_current[id(definition)]

    def _is_older(self, definition: Any) -> bool:
        return self._newer_than(definition) is not None

    def _in_walk(
        self, visits: list[tuple[Path, Any, ValueKind]], seen: set[int]
    ) -> Iterator[OlderVariable]:
        """The older objects under one variable, by the outermost module that they are in."""
        values = {path: value for path, value, _ in visits}
        codes: dict[Path, str] = {}
        tops: dict[Path, Path] = {}
        by_top: dict[Path, list[OlderObject]] = {}
        for path, value, _ in visits:
            above = Path(path.root, path.links[:-1])
            owner = values[above] if path.links else None
            codes[path] = _as_code(codes[above], owner, path.links[-1]) if path.links else path.root
            is_inside = path.links and value_kind(values[tops[above]]) is ValueKind.MODULE
            tops[path] = tops[above] if is_inside else path
            if id(value) not in seen and self._may_be_older(value):
                if _is_instance(value):  # a function is changed in each holder
                    seen.add(id(value))
                held = self._object(codes[path], str(path), value, owner)
                by_top.setdefault(tops[path], []).append(held)
        for top, objects in by_top.items():
            yield self._variable(codes[top], values[top], objects)

    def _variable(self, name: str, value: Any, objects: list[OlderObject]) -> OlderVariable:
        built = []
        if not all(each.update for each in objects):
            names = {each.name for held in objects for each in held.definitions}
            built = self._building(name, value, names, {name})
        is_module = value_kind(value) is ValueKind.MODULE
        spares = [self._unused(word) for word in ("part", "weights")]
        return OlderVariable(name, is_module, tuple(built), tuple(objects), *spares)

    def _building(self, name: str, value: Any, classes: set[str], done: set[str]) -> list[str]:
        """The statements that built a value, after those of the older variables that went into it.

        encoder = Encoder()
        model = nn.Sequential(encoder, head)
        """
        own = qualified_name(type(value))
        line, words = line_that_built(name, {own, *classes}, self._user_code.cells_with(name))
        lines = []
        for word in sorted(words & self._older_instances - done):
            done.add(word)
            lines += self._building(word, self._variables[word], classes, done)
        return [*lines, line or f"{name} = {own}(...)"]

    def _unused(self, name: str) -> str:
        while name in self._variables:
            name += "_"
        return name

    def _object(self, name: str, path: str, value: Any, owner: Any) -> OlderObject:
        definition = _definition_of(value)
        is_instance, newer = _is_instance(value), self._newer_than(definition)
        family = mro_of(definition) if is_class(definition) else [definition]
        older = [self._redefined(each) for each in family if self._is_older(each)]
        current = newer or definition
        bases = self._imports(newer) + self._new_bases(current, name, is_instance)
        update, new_class = list(bases), ""
        if newer is not None and is_instance:
            new_class = self._name_of(newer)
            update.append(f"{name}.__class__ = {new_class}")
        elif newer is not None:
            update.append(self._put_in_place(name, value, owner, newer))
        if not all(update) or (is_instance and not all(each.builds_alike for each in older)):
            update = []
        is_module = value_kind(value) is ValueKind.MODULE
        return OlderObject(
            name,
            path,
            tuple(older),
            is_instance,
            tuple(update),
            tuple(filter(None, bases)),
            new_class if is_module else "",
        )

    def _put_in_place(self, name: str, value: Any, owner: Any, newer: Any) -> str:
        """The statement that gives a holder a newer function or class. Empty if there is none."""
        new = self._name_of(newer)
        if type(value) in _METHODS:
            new += f".{value.__name__}"
        if not (name.endswith(")") or issubclass(type(owner), tuple | partial)):
            return f"{name} = {new}"
        is_plain = type(value) is FunctionType and not (value.__closure__ or newer.__closure__)
        return f"{name}.__code__ = {new}.__code__" if is_plain else ""

    def _new_bases(self, cls: Any, holder: str, is_instance: bool) -> list[str]:
        """The statements for each class, from this one up, that derives from an older one."""
        lines, pending = [], [cls] if is_class(cls) else []
        for child in pending:
            bases = bases_of(child)
            pending += [self._newer_than(base) or base for base in bases]
            if not any(map(self._is_older, bases)):
                continue
            if bound_now(child) is child or self._variables.get(qualified_name(child)) is child:
                name = self._name_of(child)
            elif child is cls:
                name = f"type({holder})" if is_instance else holder
            else:
                return [""]
            new = []
            for number, base in enumerate(bases):
                newer = self._newer_than(base)
                lines += self._imports(newer)
                new.append(self._name_of(newer) if newer else f"{name}.__bases__[{number}]")
            lines.append(f"{name}.__bases__ = ({', '.join(new)}{',' * (len(new) == 1)})")
        return lines

    def _module_of(self, definition: Any) -> str | None:
        """The module that it has to be imported from, unless that is the main one."""
        functions = own_functions(definition)
        if not functions or functions[0].__globals__ is self._variables:
            return None
        return str(functions[0].__globals__.get("__name__"))

    def _imports(self, definition: Any) -> list[str]:
        module = self._module_of(definition)
        return [f"import {module}"] if module else []

    def _name_of(self, definition: Any) -> str:
        return ".".join(filter(None, (self._module_of(definition), qualified_name(definition))))

    def _redefined(self, definition: Any) -> Redefined:
        name, functions = qualified_name(definition), own_functions(definition)
        newer = own_functions(self._newer_than(definition))[0]
        old, new = (self._user_code.text_of(f.__code__.co_filename) for f in (functions[0], newer))
        spans = []
        for code in (function.__code__ for function in functions):
            last = max(line or 0 for _, _, line in code.co_lines())
            first = old.editor_line(code.co_firstlineno)
            spans.append((code.co_name, first, old.editor_line(last)))
        is_text_known = old.cell is not None or old.filename != new.filename
        builds_alike = is_text_known and do_the_same(old, new, name, _BUILDERS)
        return Redefined(name, old, new, tuple(spans), is_text_known, builds_alike)


def _is_instance(value: Any) -> bool:
    return _definition_of(value) is type(value)


def _definition_of(value: Any) -> Any:
    """The class or function whose code a value runs."""
    if type(value) in _METHODS and is_class(value.__self__):  # as `Function.apply`
        return value.__self__
    return value if type(value) is FunctionType or is_class(value) else type(value)
