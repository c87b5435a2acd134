"""`protect()`: the user says what must not change."""

from __future__ import annotations

import ast
import sys
from collections.abc import Sequence, ValuesView
from dataclasses import replace
from itertools import chain
from types import FrameType, GeneratorType, TracebackType
from typing import Any, Self

from .compat.frames import span_at
from .compat.modes import hidden_from_modes
from .model import Kind
from .record.program.statements import statement_table
from .record.program.syntax import end_of
from .record.program.user_code import file_source
from .record.state.protections import Argument, Protection
from .recorder import begin_protection, end_protection, is_watching
from .trace import Trace, watch


class protect:
    """Report each watched write to these tensors, arrays, modules, optimizers or containers.

    Such a write is a `protected-write` error, and is not blocked. That holds from now on, or to the
    end of the block in `with protect(x):`. If nothing is being watched, the block watches itself,
    and raises `AssertionError` at its end. An argument that holds no tensor is a `ValueError`.
    """

    def __init__(self, *objects: object) -> None:
        if not objects:
            raise ValueError("protect() needs a tensor, or something that holds one.")
        caller = sys._getframe(1)
        arguments = map(_argument, objects, _syntax(caller, len(objects)))
        with hidden_from_modes():
            self._protection = Protection(caller.f_code.co_filename, caller.f_lineno, arguments)
        self._own_watch: tuple[watch, Trace] | None = None
        begin_protection(self._protection)

    def remove(self) -> None:
        """End the protection."""
        end_protection(self._protection)

    def __enter__(self) -> Self:
        begin_protection(self._protection)
        if not is_watching():
            block = watch()
            self._own_watch = block, block._start(sys._getframe(1))
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        own_watch, self._own_watch = self._own_watch, None
        try:
            if own_watch is not None:
                own_watch[0].__exit__(kind, error, traceback)
        finally:
            self.remove()
        if own_watch is not None and error is None:
            _only_protected_writes(own_watch[1]).check()

    def __repr__(self) -> str:
        count = len(self._protection.parts)
        return f"<protect: {count:,} {'tensor' if count == 1 else 'tensors'}>"


def _only_protected_writes(trace: Trace) -> Trace:
    findings = [finding for finding in trace.findings if finding.kind is Kind.PROTECTED_WRITE]
    only = Trace()
    only._report = replace(trace._report, findings=findings)
    return only


def _syntax(caller: FrameType, count: int) -> Sequence[ast.expr | None]:
    """The expression of each argument, where the caller's source shows it."""
    statement = statement_table(file_source(caller.f_code.co_filename)).at(caller.f_lineno)
    end = span_at(caller.f_code, caller.f_lasti)[1::2]
    for node in (node for part in statement.nodes for node in ast.walk(part)):
        if isinstance(node, ast.Call) and end_of(node) == end and _are_plain(node.args, count):
            return node.args
    return [None] * count


def _are_plain(nodes: Sequence[ast.expr], count: int) -> bool:
    return len(nodes) == count and not any(isinstance(node, ast.Starred) for node in nodes)


def _argument(value: Any, node: ast.expr | None) -> Argument:
    """One argument, with each item of `[a, b]` under its own name."""
    spelling = ast.unparse(node) if node else type(value).__name__
    if isinstance(node, ast.List | ast.Tuple) and _are_plain(node.elts, len(value)):
        return spelling, list(zip(map(ast.unparse, node.elts), value, strict=True))
    if issubclass(type(value), GeneratorType | chain | ValuesView):  # as `parameters()` gives
        value = list(value)
    return spelling, [(spelling, value)]
