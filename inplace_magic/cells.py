"""Compiles one cell's text as IPython would, keeping the line numbers of the editor's gutter.

A nested `run_cell` reports success for a failed cell and fires the shell's events twice, and
indenting the cell into a `with` would change its multi-line strings.
"""

from __future__ import annotations

import ast
import inspect
from dataclasses import dataclass
from itertools import takewhile
from types import CodeType
from typing import Any

from IPython.core.error import UsageError

from .model import Source


@dataclass(frozen=True)
class Cell:
    source: Source
    number: int
    statements: tuple[CodeType, ...]
    last_value: CodeType | None
    is_silenced: bool

    def run(self, shell: Any) -> Any:
        for code in self.statements:
            exec(code, shell.user_global_ns, shell.user_ns)
        value = self.last_value and eval(self.last_value, shell.user_global_ns, shell.user_ns)
        return None if self.is_silenced else value


def blank_lines_at_top(lines: list[str]) -> int:
    """IPython drops these before it compiles a cell."""
    return len(list(takewhile(lambda line: not line.strip(), lines)))


def compile_cell(shell: Any, header: str, body: str, number: int) -> Cell:
    body = body.removeprefix("\ufeff").replace("\r\n", "\n")
    lines = body.removesuffix("\n").split("\n")
    python = f"#{header}\n" + "\n" * blank_lines_at_top(lines) + shell.transform_cell(body)
    # ipykernel names a cell's file after its text, and this must not be the outer cell's name.
    filename = shell.compile.cache(python, number, raw_code=python)
    tree = shell.transform_ast(shell.compile.ast_parse(python, filename=filename))
    shown = shell.ast_node_interactivity
    last = tree.body[-1] if tree.body else None
    expression = None
    if isinstance(last, ast.Expr) and shown != "none":
        expression = last.value
        tree.body.pop()
    elif shown == "last_expr_or_assign" and isinstance(last, ast.Assign | ast.AugAssign):
        target = last.targets[0] if isinstance(last, ast.Assign) else last.target
        if isinstance(target, ast.Name):
            expression = ast.copy_location(ast.Name(target.id, ast.Load()), target)
    with shell.compile.extra_flags(ast.PyCF_ALLOW_TOP_LEVEL_AWAIT):
        if shown == "all":
            statements = [
                shell.compile(ast.Interactive([s]), filename, "single") for s in tree.body
            ]
        else:
            statements = [shell.compile(tree, filename, "exec")]
        last_value = None
        if expression is not None:
            last_value = shell.compile(ast.Expression(expression), filename, "eval")
    if any(code and code.co_flags & inspect.CO_COROUTINE for code in (*statements, last_value)):
        raise UsageError(
            "%%autograd_watch cannot run a top-level `await`. Remove that first line, and either "
            "run `%autograd_watch on` or put the code in `with inplace_magic.watch() as trace:`."
        )
    source = Source(filename, f"In[{number}]", (header, *lines))
    return Cell(source, number, tuple(statements), last_value, _ends_with_semicolon(python, last))


def _ends_with_semicolon(python: str, last: ast.stmt | None) -> bool:
    if last is None or last.end_lineno is None:
        return False
    line = python.split("\n")[last.end_lineno - 1].encode()
    return line[last.end_col_offset :].lstrip().startswith(b";")
