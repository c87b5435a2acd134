"""What a line's syntax says about the tensors that it reads and writes."""

from __future__ import annotations

import ast
import re

from ..model import Place
from .document import Document

_VIEW_ATTRIBUTES = {"real", "imag", "T", "mT"}
REFERENCES = (ast.Name, ast.Attribute, ast.Subscript)


def is_data(node: ast.AST) -> bool:
    return isinstance(node, ast.Attribute) and node.attr == "data"


def without_data(code: str) -> str:
    return re.sub(r"\.data\b", "", code)


def is_index(node: ast.AST, written: str | None = None) -> bool:
    """Part of a tensor. Only the written tensor's name tells `xs[i]` of a list from a row."""
    if isinstance(node, ast.Attribute):
        return node.attr in _VIEW_ATTRIBUTES
    if not isinstance(node, ast.Subscript) or isinstance(getattr(node.slice, "value", 0), str):
        return False
    depth, container = 0, node
    while isinstance(container, ast.Subscript):
        depth, container = depth + 1, container.value  # type: ignore[assignment]
    root, _, items = (written or "").partition("[")
    is_same = root.rpartition(".")[2] == ast.unparse(container).rpartition(".")[2]
    return not (items and is_same and depth <= items.count("[") + 1)


def is_library(node: ast.AST) -> bool:
    return ast.unparse(node).partition(".")[0] in ("torch", "F", "nn", "init")


def in_place_method(node: ast.AST | None) -> ast.Attribute | None:
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        name = node.func.attr
        return node.func if name.endswith("_") and not name.endswith("__") else None
    return None


def hands_over_arguments(node: ast.AST | None) -> bool:
    """A call that may write its arguments. Those of `x.add_(y)` are only read."""
    return isinstance(node, ast.Call) and not in_place_method(node)


def receiver_of(node: ast.AST) -> ast.AST:
    """`x` in `x.data.mul_(2).add_(1)`, and in `torch.relu_(x)`."""
    while (method := in_place_method(node)) or is_data(node):
        if method and isinstance(node, ast.Call) and node.args and is_library(method.value):
            node = node.args[0]
        else:
            node = method.value if method else node.value  # type: ignore[attr-defined]
    return node


def written_reference(doc: Document, place: Place, written: str | None) -> ast.AST | None:
    """The variable or attribute that a statement writes into."""
    node, statement = doc.operation(place), doc.statement(place)
    if isinstance(node, ast.AugAssign):
        node = node.target
    elif isinstance(node, ast.Call) and not in_place_method(node):
        out = next((k.value for k in node.keywords if k.arg == "out"), None)
        node = out or (node.args[0] if node.args and "inplace" in doc.code(node) else None)
    elif node is None and isinstance(statement, ast.AugAssign):
        node = statement.target
    while node is not None and (is_index(node, written) or receiver_of(node) is not node):
        node = node.value if is_index(node, written) else receiver_of(node)  # type: ignore[attr-defined]
    return node if isinstance(node, REFERENCES) else None


def operands(node: ast.AST | None) -> list[ast.expr]:
    match node:
        case ast.BinOp(left=left, right=right):
            found = [left, right]
        case ast.Call(func=func, args=args, keywords=keywords):
            is_method = isinstance(func, ast.Attribute) and not in_place_method(node)
            is_method = is_method and ast.unparse(func).rpartition(".")[2] != "apply"
            found = [func.value] if is_method and not is_library(func.value) else []  # type: ignore[attr-defined]
            found += [*args, *(keyword.value for keyword in keywords if keyword.arg != "out")]
        case ast.Subscript(slice=index):
            found = list(index.elts) if isinstance(index, ast.Tuple) else [index]
        case ast.AugAssign(value=value) | ast.Assign(value=value):
            found = [value]
        case _:
            found = []
    return [part for part in found if isinstance(part, (*REFERENCES, ast.Call))]
