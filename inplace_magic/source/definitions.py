"""Compares two texts' definitions of one class or function, and finds the line that built one."""

from __future__ import annotations

import ast
from collections.abc import Iterable

from ..model import Source
from .document import document
from .expressions import DEFINITIONS, targets_of

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def _definition(source: Source, qualname: str) -> ast.stmt | None:
    found, body = None, document(source).tree.body
    for name in qualname.split("."):
        named = [node for node in body if isinstance(node, DEFINITIONS) and node.name == name]
        if not named:
            return None
        found, body = named[-1], named[-1].body
    return found


def _words(node: ast.AST) -> set[str]:
    names = {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
    return names | {part.attr for part in ast.walk(node) if isinstance(part, ast.Attribute)}


def _by_name(statements: Iterable[ast.stmt]) -> dict[str, list[ast.stmt]]:
    """The functions and assignments among some statements, by the names that they bind."""
    found: dict[str, list[ast.stmt]] = {}
    for node in statements:
        if isinstance(node, _FUNCTIONS):
            found.setdefault(node.name, []).append(node)
        for target in targets_of(node):
            if isinstance(target, ast.Name):
                found.setdefault(target.id, []).append(node)
    return found


def do_the_same(old: Source, new: Source, qualname: str, methods: Iterable[str]) -> bool:
    """Whether some methods are alike in both texts, with all that they name there.

    That is other methods, and the functions and constants beside the class. False if a text does
    not show the definition.
    """
    before, after = _definition(old, qualname), _definition(new, qualname)
    if before is None or after is None:
        return False
    beside = [_by_name(document(source).tree.body) for source in (old, new)]
    if isinstance(before, ast.ClassDef) and isinstance(after, ast.ClassDef):
        if _header(before) != _header(after):
            return False
        inside, names = [_by_name(before.body), _by_name(after.body)], list(methods)
    else:
        inside, names = [{}, {}], [qualname]
    for name in names:
        pairs = [[scope.get(name, []) for scope in inside]]
        if all(name in scope for scope in beside):  # else it has only moved to another cell
            pairs.append([scope[name] for scope in beside])
        for first, second in pairs:
            if list(map(ast.dump, first)) != list(map(ast.dump, second)):
                return False
            for node in first:
                names += _words(node).difference(names)
    return True


def _header(node: ast.ClassDef) -> list[str]:
    """Its bases and decorators, and the fields from which those may write an `__init__`."""
    fields = [part for part in node.body if isinstance(part, ast.AnnAssign)]
    return [ast.dump(part) for part in (*node.bases, *node.keywords, *node.decorator_list, *fields)]


def has_line(source: Source, qualname: str, text: str) -> bool:
    """Whether a definition has a line with this text."""
    node = _definition(source, qualname)
    lines = source.lines[node.lineno - 1 : node.end_lineno] if node else ()
    return text in map(str.strip, lines)


def line_that_built(name: str, parts: set[str], cells: Iterable[Source]) -> tuple[str, set[str]]:
    """The assignment that makes a name's value from one of `parts`, and all that it mentions.

    Empty if there is none, or if the cells have several.
    """
    found = {}
    for cell in cells:
        for node in document(cell).tree.body:
            if isinstance(node, ast.Assign) and list(map(ast.unparse, node.targets)) == [name]:
                words = _words(node.value)
                if words & parts and name not in words:
                    found[ast.unparse(node)] = words
    return found.popitem() if len(found) == 1 else ("", set())
