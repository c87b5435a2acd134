"""What several layers ask of an expression's syntax tree."""

from __future__ import annotations

import ast
from collections.abc import Iterator


def receivers(node: ast.AST) -> Iterator[ast.AST]:
    """`x.t()[0]`, then `x.t()`, then `x`."""
    while True:
        yield node
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            node = node.func.value
        elif isinstance(node, ast.Attribute | ast.Subscript):
            node = node.value
        else:
            return


def callee_name(call: ast.Call) -> str:
    """`relu` for both `F.relu(x)` and `relu(x)`."""
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


def keyword(node: ast.AST | None, name: str) -> ast.keyword | None:
    keywords = node.keywords if isinstance(node, ast.Call) else ()
    return next((keyword for keyword in keywords if keyword.arg == name), None)


def in_place_method(node: ast.AST | None) -> ast.Attribute | None:
    """By PyTorch's rule for its names, so only for a call that is known to be PyTorch's."""
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        name = node.func.attr
        return node.func if name.endswith("_") and not name.endswith("__") else None
    return None
