"""Questions about a statement's syntax tree: which part is running, and who reads a name later."""

from __future__ import annotations

import ast

from ...compat.frames import span_at
from ...source.expressions import in_place_method, receivers
from .paths import Path
from .position import Position
from .statements import Statement, path_of

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_SIMPLE = (ast.Assign, ast.AnnAssign, ast.AugAssign, ast.Expr)


def simple_parts(statement: Statement) -> list[ast.stmt]:
    """The assignments and bare expressions on its line."""
    return [node for node in statement.nodes if isinstance(node, _SIMPLE)]


def targets_of(node: ast.AST) -> list[ast.expr]:
    if isinstance(node, ast.AnnAssign | ast.AugAssign):
        return [node.target] if node.value else []
    found = list(node.targets) if isinstance(node, ast.Assign) else []
    for target in found:
        found += target.elts if isinstance(target, ast.Tuple | ast.List) else []
    return [target for target in found if not isinstance(target, ast.Tuple | ast.List)]


def end_of(node: ast.expr | ast.stmt) -> tuple[int | None, int | None]:
    return node.end_lineno, node.end_col_offset


def running_end(position: Position) -> tuple[int | None, int | None]:
    """Where the running expression ends. Python starts a chained call's span at the method."""
    return span_at(position.site.code, position.offset)[1::2]  # type: ignore[return-value]


def running_expression(position: Position) -> ast.expr | None:
    end = running_end(position)
    nodes = (node for part in simple_parts(position.site.statement) for node in ast.walk(part))
    found = (n for n in nodes if isinstance(n, ast.Call | ast.Subscript) and end_of(n) == end)
    return next(found, None)


def leading_path(node: ast.expr) -> Path | None:
    """The name that a chain of methods and indexes starts from."""
    return next(filter(None, map(path_of, receivers(node))), None)


def function_around(statement: Statement) -> ast.FunctionDef | ast.AsyncFunctionDef | None:
    return next((b for b in reversed(statement.blocks) if isinstance(b, FUNCTIONS)), None)


def _only_writes(node: ast.AST, name: str) -> bool:
    is_call = isinstance(node, ast.Expr) and in_place_method(node.value)
    written = [node.value] if is_call else targets_of(node)  # type: ignore[attr-defined]
    paths = [leading_path(target) for target in written]
    return bool(paths) and all(path and path.root == name for path in paths)


def is_read_later(statement: Statement, name: str, scope: ast.AST) -> bool:
    """Within `scope`, one of its blocks. A statement that only writes the name does not count."""
    inner = statement.blocks[statement.blocks.index(scope) + 1 :]
    loops = [block.lineno for block in inner if isinstance(block, ast.For | ast.While)]
    first = min(loops, default=statement.lineno)
    pending = [(node, False) for node in scope.body]  # type: ignore[attr-defined]
    for node, is_deferred in pending:
        if isinstance(node, ast.Global | ast.Nonlocal) and name in node.names:
            return True
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            if node.id in (name, "locals") and (is_deferred or node.lineno >= first):
                return True
        elif not _only_writes(node, name):
            is_deferred = is_deferred or isinstance(node, (*FUNCTIONS, ast.Lambda))
            pending += [(child, is_deferred) for child in ast.iter_child_nodes(node)]
    return False


def running_part(position: Position) -> ast.AST | None:
    """The one statement that is running, of those that share a line."""
    parts = position.site.statement.nodes
    if len(parts) > 1:
        line, _, column, _ = span_at(position.site.code, position.offset)
        start = line or 0, column or 0
        parts = [p for p in parts if isinstance(p, ast.stmt) and (p.lineno, p.col_offset) <= start]
    return parts[-1] if parts else None
