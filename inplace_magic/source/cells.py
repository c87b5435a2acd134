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

from ..compat.ipython import cache_cell, mend_cached_lines
from ..model import Source
from .cell_text import bodies, split_header, split_lines


@dataclass(frozen=True)
class Cell:
    source: Source
    number: int
    header_lines: int  # down to the magic's own
    statements: tuple[CodeType, ...]
    last_value: CodeType | None
    is_silenced: bool

    def run(self, shell: Any) -> Any:
        for code in self.statements:
            exec(code, shell.user_global_ns, shell.user_ns)
        value = self.last_value and eval(self.last_value, shell.user_global_ns, shell.user_ns)
        return None if self.is_silenced else value

    def run_bare(self, shell: Any) -> Any:
        """Run it for a trial: without a `%%time` or `%%capture`, which would hide lines and errors."""
        lines = list(self.source.lines)
        for start in list(bodies(lines)):
            if start > self.header_lines:
                if lines[start - 1].split()[0] not in ("%%time", "%%capture"):
                    break
                lines[start - 1] = ""
        if tuple(lines) == self.source.lines:
            return self.run(shell)
        header, body = split_header("\n".join(lines))
        return compile_cell(shell, header, body, self.number, self.source.filename).run(shell)


def _blank_lines_at_top(lines: list[str]) -> int:
    """The number of blank lines that IPython drops before it compiles a cell."""
    return len(list(takewhile(lambda line: not line.strip(), lines)))


def line_map(typed: list[str], python: str) -> tuple[int, tuple[int, ...]]:
    """A `Source`'s `shift` and `joined`. IPython makes one line of a continued `!` or `%` line."""
    shift = _blank_lines_at_top(typed)
    rest, joined = iter(typed[shift:]), []
    for lineno, line in enumerate(split_lines(python), 1):
        while next(rest, "").endswith("\\") and not line.endswith("\\"):
            joined.append(lineno)
    return shift, tuple(joined)


def _python_line_for_line(shell: Any, typed: list[str]) -> list[str]:
    python = shell.transform_cell("\n".join(typed) + "\n")
    shift, joined = line_map(typed, python)
    lines = [""] * shift
    for lineno, line in enumerate(split_lines(python), 1):
        lines += [line] + [""] * joined.count(lineno)
    return lines


def as_python(shell: Any, typed: list[str], header_lines: int | None = None) -> str:
    """A cell's text as Python, line for line.

    Its first lines become comments. By default, those are all the cell magics at its top.
    """
    start = max(bodies(typed)) if header_lines is None else header_lines
    comments = [line and f"#{line}" for line in typed[:start]]
    return "\n".join(comments + _python_line_for_line(shell, typed[start:])) + "\n"


def compile_cell(
    shell: Any,
    header: str,
    body: str,
    number: int,
    filename: str | None = None,
    typed: str | None = None,
) -> Cell:
    above, lines = header.split("\n"), split_lines(body)
    python = as_python(shell, above + lines, len(above))
    if filename is None:
        filename = cache_cell(shell, python, number, typed)
    else:
        mend_cached_lines(filename, python)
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
    source = Source(filename, f"In[{number}]", (*above, *lines))
    is_silenced = _ends_with_semicolon(python, last)
    return Cell(source, number, len(above), tuple(statements), last_value, is_silenced)


def _ends_with_semicolon(python: str, last: ast.stmt | None) -> bool:
    if last is None or last.end_lineno is None:
        return False
    line = python.split("\n")[last.end_lineno - 1].encode()
    return line[last.end_col_offset :].lstrip().startswith(b";")
