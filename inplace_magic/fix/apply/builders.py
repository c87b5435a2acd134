"""Finds the live objects that an edit to a constructor is about, such as to an `inplace` flag.

Nobody watched them being built, so they are found from where the code puts them.
"""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Iterator
from functools import cached_property
from types import FunctionType
from typing import Any

from ...record.program.paths import Access, follow, is_tensor
from ...record.state.memory import overlaps_itself
from ...source.document import Document
from ...source.edit import FlagBuiltOff, FlagSetOff, OwnMemory
from ...source.expressions import callee_name, inplace_flag

_CONTAINERS = "torch.nn.modules.container"

Step = tuple[int, int]  # a position in a container, and the container's length


def is_in_place(value: object) -> bool:
    return getattr(value, "__dict__", {}).get("inplace") is True


def _children(holder: object) -> list[Any]:
    members = getattr(holder, "__dict__", {})
    return list(members.get("_modules", members).values())


def _is_container(kind: type) -> bool:
    return any(base.__module__ == _CONTAINERS for base in kind.__mro__)


def _held_by(holder: object) -> Iterator[Any]:
    """A module's children, and those inside its containers. Other submodules built their own."""
    for child in _children(holder):
        yield child
        if _is_container(type(child)):
            yield from _held_by(child)


def _is_alike(other: ast.Call, call: ast.Call) -> bool:
    """Whether another call builds the same class of module, and in place."""
    flag = inplace_flag(other)
    is_off = flag is None or getattr(flag, "value", None) is False
    return callee_name(other) == callee_name(call) and not is_off


def _is_plain(target: ast.expr) -> bool:
    """Whether evaluating an assignment's target calls nothing."""
    return not any(
        isinstance(node, ast.Call | ast.Tuple | ast.NamedExpr) for node in ast.walk(target)
    )


def _class_around(doc: Document, node: ast.AST) -> ast.ClassDef | None:
    return next((above for above in doc.ancestors(node) if isinstance(above, ast.ClassDef)), None)


class Builders:
    """The code of one text that builds modules, and the live objects that came of it."""

    def __init__(
        self, doc: Document, filenames: set[str], namespace: dict[str, Any], objects: list[Any]
    ) -> None:
        self._filenames = filenames
        self._namespace = namespace
        self._objects = objects
        self._doc = doc
        self._parent = doc.parent

    def built_by(self, edit: FlagBuiltOff) -> list[Any]:
        """The in-place modules from one call. Empty if they cannot be told from another call's."""
        call = self._doc.node_at(edit.call, ast.Call)
        if (found := self._where_it_is_put(call)) is not None:
            return found
        if isinstance(caller := self._parent[call], ast.Call) and caller.func is call:
            return []  # it is built anew for each use
        is_method = self._class(call) is not None
        others: set[int] = set()
        for other in self._parent:
            if other is not call and isinstance(other, ast.Call) and _is_alike(other, call):
                if (found := self._where_it_is_put(other)) is not None:
                    others.update(map(id, found))
                elif not is_method or self._class(other) is self._class(call):
                    return []
        holders = self.instances(call) if is_method else self._containers
        return [
            module
            for holder in holders or ()
            for module in _held_by(holder)
            if is_in_place(module) and type(module).__name__ == callee_name(call)
            if id(module) not in others
        ]

    def set_off_by(self, edit: FlagSetOff) -> list[Any]:
        """The in-place modules whose flag the new lines set, where those will not run again."""
        statement = self._doc.node_at(edit.statement, ast.stmt)
        if getattr(self._doc.scope_of(statement), "name", "__init__") != "__init__":
            return []
        modules = self._values_of(edit.module, statement)
        if edit.class_name is not None:
            inner = [module for outer in modules for module in outer.modules()]
            modules = [module for module in inner if type(module).__name__ == edit.class_name]
        return list(filter(is_in_place, modules))

    def expanded_by(self, edit: OwnMemory) -> list[Any]:
        """The tensors that overlap themselves, in one attribute of each live instance."""
        init = self._doc.function_at(edit.offset)
        owners = (init and self.instances(init)) or []
        values = (follow(owner, (Access.ATTRIBUTE, edit.attribute))[0] for owner in owners)
        return [value for value in values if is_tensor(value) and overlaps_itself(value)]

    def _values_of(self, reference: str, node: ast.AST) -> list[Any]:
        """What a reference gives where `node` stands: among the globals, or in each instance."""
        scopes = [dict(self._namespace)]
        if isinstance(function := self._doc.scope_of(node), ast.FunctionDef):
            own = [argument.arg for argument in function.args.args[:1]]
            scopes = [dict.fromkeys(own, item) for item in self.instances(node) or ()]
        values = []
        for scope in scopes:
            with contextlib.suppress(Exception):  # a local, or it has been replaced since
                values.append(eval(reference, scope))
        return values

    def instances(self, node: ast.AST, doc: Document | None = None) -> list[Any] | None:
        """The live instances of the class that a node is in. None outside a class."""
        if (definition := _class_around(doc or self._doc, node)) is None:
            return None
        kinds = {
            kind
            for kind in self._kinds
            for base in kind.__mro__
            if base.__name__ == definition.name and self._is_defined_here(base)
        }
        return [item for item in self._objects if type(item) in kinds]

    @cached_property
    def _kinds(self) -> set[type]:
        return set(map(type, self._objects))

    @cached_property
    def _containers(self) -> list[Any]:
        kinds = set(filter(_is_container, self._kinds))
        return [item for item in self._objects if type(item) in kinds]

    def _is_defined_here(self, kind: type) -> bool:
        functions = [member for member in vars(kind).values() if type(member) is FunctionType]
        return any(function.__code__.co_filename in self._filenames for function in functions)

    def _class(self, node: ast.AST) -> ast.ClassDef | None:
        return _class_around(self._doc, node)

    def _where_it_is_put(self, call: ast.Call) -> list[Any] | None:
        """The in-place modules at the place where the code puts a call's result.

        For `self.net = nn.Sequential(a, call)` and its kin. None if the code does not say.
        """
        node: ast.AST = call
        steps: list[Step] = []
        while True:
            parent = self._parent[node]
            parts = getattr(parent, "args" if isinstance(parent, ast.Call) else "elts", [])
            if node not in parts or any(isinstance(part, ast.Starred) for part in parts):
                break
            if not isinstance(node, ast.List):  # `ModuleList([...])` is one level
                steps.insert(0, (parts.index(node), len(parts)))
            node = parent
        roots: list[Any] = []
        if isinstance(parent, ast.Assign | ast.AnnAssign):
            target = parent.targets[0] if isinstance(parent, ast.Assign) else parent.target
            if isinstance(target, ast.Tuple) and isinstance(node, ast.Tuple):
                target = target.elts[steps.pop(0)[0] % len(target.elts)]
            roots = self._values_of(ast.unparse(target), target) if _is_plain(target) else []
        if steps and not roots and not isinstance(parent, ast.Expr | ast.AugAssign):
            holders = self.instances(call)  # it is passed on, so any container of its shape counts
            roots = self._containers if holders is None else [*_all_held_by(holders)]
        for position, length in steps:
            rows = [_children(root) for root in roots if _is_container(type(root))]
            roots = [row[position] for row in rows if len(row) == length]
        named = [root for root in roots if type(root).__name__ == callee_name(call) or not steps]
        return list(filter(is_in_place, named)) if named else None


def _all_held_by(holders: list[Any]) -> Iterator[Any]:
    for holder in holders:
        yield holder
        yield from _held_by(holder)
