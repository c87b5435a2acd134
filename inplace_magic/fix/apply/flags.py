"""Finds the live modules that an edited `inplace` flag is about.

Nobody watched them being built, so they are found from where the code puts them.
"""

from __future__ import annotations

import ast
import contextlib
import copy
from collections.abc import Iterator
from functools import cached_property
from types import FunctionType
from typing import Any

from ...source.expressions import callee_name

_CONTAINERS = "torch.nn.modules.container"
_REFERENCE = (ast.Name, ast.Attribute, ast.Subscript, ast.Constant, ast.UnaryOp, ast.USub, ast.Load)

Step = tuple[int, int]  # a position in a container, and the container's length


def flag_of(call: ast.Call) -> ast.expr | None:
    flags = [keyword.value for keyword in call.keywords if keyword.arg == "inplace"]
    flags += [arg for arg in call.args[-1:] if type(getattr(arg, "value", None)) is bool]
    return flags[0] if flags else None


def is_off(flag: ast.expr | None) -> bool:
    return flag is None or getattr(flag, "value", None) is False


def only_sets_flags(statement: ast.AST) -> bool:
    """`layer.inplace = False`, or a loop that does nothing else."""
    match statement:
        case ast.Assign(targets=[ast.Attribute(attr="inplace")], value=ast.Constant()):
            return True
        case ast.For(body=body, orelse=[]) | ast.If(body=body, orelse=[]):
            return all(map(only_sets_flags, body))
    return False


class _NotingFlags(ast.NodeTransformer):
    def visit_Assign(self, node: Any) -> ast.stmt:
        holder = ast.unparse(node.targets[0].value)
        return ast.parse(f"__noted.append({holder})" if is_off(node.value) else "pass").body[0]


def is_in_place(value: object) -> bool:
    return getattr(value, "__dict__", {}).get("inplace") is True


def _children(holder: object) -> list[Any]:
    members = getattr(holder, "__dict__", {})
    return list(members.get("_modules", members).values())


def _is_container(kind: type) -> bool:
    return any(base.__module__ == _CONTAINERS for base in kind.__mro__)


def _held_by(holder: object) -> Iterator[Any]:
    """Not what is inside its other submodules, which built their own."""
    for child in _children(holder):
        yield child
        yield from _held_by(child) if _is_container(type(child)) else ()


class Builders:
    """The code of one text that builds modules, and the live objects that came of it."""

    def __init__(
        self, tree: ast.Module, filenames: set[str], namespace: dict[str, Any], objects: list[Any]
    ) -> None:
        self._filenames = filenames
        self._namespace = namespace
        self._objects = objects
        self._parent = {c: node for node in ast.walk(tree) for c in ast.iter_child_nodes(node)}

    def built_by(self, call: ast.Call, unchanged: list[ast.Call]) -> list[Any]:
        """The in-place modules from one call. None if they cannot be told from `unchanged`'s."""
        if (found := self._where_it_is_put(call)) is not None:
            return found
        if isinstance(caller := self._parent[call], ast.Call) and caller.func is call:
            return []  # it is built anew for each use
        is_method = self.instances(call) is not None
        others: set[int] = set()
        for other in unchanged:
            if callee_name(other) == callee_name(call):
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

    def values_of(self, reference: ast.expr) -> list[Any]:
        """Of `self.a[0]` in each instance, or of a global's member. None of a local's."""
        nodes = list(ast.walk(reference))
        if not all(isinstance(node, (*_REFERENCE, ast.Store)) for node in nodes):
            return []
        return self._noted_by(f"__noted.append({ast.unparse(reference)})", reference)

    def switched_off_by(self, statement: ast.stmt) -> list[Any]:
        """For a statement that `only_sets_flags`. None is set yet."""
        noting = _NotingFlags().visit(copy.deepcopy(statement))
        return list(filter(is_in_place, self._noted_by(ast.unparse(noting), statement)))

    def _noted_by(self, code: str, node: ast.AST) -> list[Any]:
        """It runs where `node` stands: among the globals, or with each instance as `self`."""
        scopes = [dict(self._namespace)]
        if (function := self._around(node, ast.FunctionDef)) is not None:
            own = [argument.arg for argument in function.args.args[:1]]
            scopes = [dict.fromkeys(own, item) for item in self.instances(node) or ()]
        noted: list[Any] = []
        for scope in scopes:
            with contextlib.suppress(Exception):  # a local, or it has been replaced since
                exec(code, scope | {"__noted": noted})
        return noted

    def instances(self, node: ast.AST) -> list[Any] | None:
        """Of the class that a node is in. None outside a class."""
        if (definition := self._class(node)) is None:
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
        return self._around(node, ast.ClassDef)

    def _around(self, node: ast.AST, kind: type) -> Any:
        while node in self._parent:
            if isinstance(node := self._parent[node], kind):
                return node
        return None

    def _where_it_is_put(self, call: ast.Call) -> list[Any] | None:
        """For `self.net = nn.Sequential(a, call)` and its kin. None if the code does not say."""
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
            roots = self.values_of(target)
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
