"""Which part of a statement is running."""

from __future__ import annotations

import ast

from ...compat.frames import span_at
from ...source.expressions import receivers
from ...source.liveness import Liveness, liveness
from .frames import Frame
from .paths import Path
from .position import Position
from .statements import Statement, path_of

_SIMPLE = (ast.Assign, ast.AnnAssign, ast.AugAssign, ast.Expr)


def simple_parts(statement: Statement) -> list[ast.stmt]:
    """The assignments and bare expressions on its line."""
    return [node for node in statement.nodes if isinstance(node, _SIMPLE)]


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


def running_part(position: Position) -> ast.AST | None:
    """The one statement that is running, of those that share a line."""
    parts = position.site.statement.nodes
    if len(parts) > 1:
        line, _, column, _ = span_at(position.site.code, position.offset)
        start = line or 0, column or 0
        parts = [p for p in parts if isinstance(p, ast.stmt) and (p.lineno, p.col_offset) <= start]
    return parts[-1] if parts else None


def is_last_use(frame: Frame, part: ast.stmt, name: str) -> bool:
    """Whether `name` is a function's own variable, which later lines at most write."""
    if not (frame.code.is_function and name in frame.code.local_names):
        return False
    return liveness(frame.code.table.doc, part, name, past_writes=True) is Liveness.GONE
