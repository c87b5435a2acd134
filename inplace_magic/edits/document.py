"""A source text with its syntax tree. Edits replace exact ranges, so all else stays as written."""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache

from asttokens import ASTText

from ..model import Place, Source

_SHELL_SYNTAX = re.compile(r"^(\s*(?:[\w.,\s]+=\s*)?)([%!?].+)$")
_OPERATIONS = (ast.Call, ast.BinOp, ast.UnaryOp, ast.AugAssign, ast.Subscript, ast.Attribute)
_ATOMS = (ast.Name, ast.Call, ast.Attribute, ast.Subscript, ast.Constant)

Replacement = tuple[int, int, str]


class Check(Enum):
    """What must stay as it was for an edit to count as a repair."""

    EVERYTHING = auto()
    LOSSES_AND_GRADIENTS = auto()  # a variable that was overwritten by accident may differ
    FIRST_LOSS = auto()  # gradients change on purpose, and so does whatever follows from them
    NOTHING = auto()  # the values were the fault


@dataclass(frozen=True, slots=True)
class Edit:
    description: str
    source: Source
    replacements: tuple[Replacement, ...]
    check: Check = Check.EVERYTHING
    changes: str = ""  # what it changes on purpose
    is_guess: bool = False  # worth a trial, but not worth suggesting without one
    is_last_resort: bool = False  # worth a trial only if nothing else works
    moves_lines: bool = False  # the description says it all, with no need to quote code

    def apply(self) -> str:
        text = self.source.text
        for start, end, new in sorted(self.replacements, reverse=True):
            text = text[:start] + new + text[end:]
        return text

    def lines_moved_away(self) -> list[int]:
        """Counted from 0."""
        text = self.source.text
        return [
            number
            for start, end, new in self.replacements
            if self.moves_lines and not new
            for number in range(text.count("\n", 0, start), text.count("\n", 0, end))
        ]


def _parse(lines: list[str]) -> ast.Module:
    """`%magic` and `!shell` lines are masked by Python of the same length."""
    while True:
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.parse("\n".join(lines) + "\n")
        except SyntaxError as error:
            index = min(error.lineno or 1, len(lines)) - 1
            match = _SHELL_SYNTAX.match(lines[index])
            if match is None:
                return ast.Module([], [])
            lines[index] = f"{match[1]}0#{match[2][2:]}"


class Document:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.text = source.text
        masked = list(source.lines)
        self.tree = _parse(masked)
        self._ranges = ASTText("\n".join(masked) + "\n", tree=self.tree)
        self.parent: dict[ast.AST, ast.AST] = {
            child: node for node in ast.walk(self.tree) for child in ast.iter_child_nodes(node)
        }

    def range(self, node: ast.AST) -> tuple[int, int]:
        return self._ranges.get_text_range(node, padded=False)

    def code(self, node: ast.AST) -> str:
        start, end = self.range(node)
        return self.text[start:end]

    def atom(self, node: ast.AST) -> str:
        """Code that a method call or an operator can safely be attached to."""
        return self.code(node) if isinstance(node, _ATOMS) else f"({self.code(node)})"

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parent:
            node = self.parent[node]
            yield node

    def statement(self, place: Place) -> ast.stmt | None:
        line = place.location.lineno
        covering = [
            node
            for node in self.parent
            if isinstance(node, ast.stmt) and node.lineno <= line <= (node.end_lineno or 0)
        ]
        if (operation := self.operation(place)) is not None:
            around = (operation, *self.ancestors(operation))
            return next(node for node in around if isinstance(node, ast.stmt))
        return max(covering, key=lambda node: (node.lineno, node.col_offset), default=None)

    def operation(self, place: Place) -> ast.AST | None:
        """The expression that was running. Python starts a chained call's span at the method."""
        span = place.span
        if span is None or not span.lineno <= place.location.lineno <= span.end_lineno:
            return None
        start = span.lineno, span.col_offset
        matches = [
            node
            for node in self.parent
            if isinstance(node, _OPERATIONS)
            and (node.end_lineno, node.end_col_offset) == (span.end_lineno, span.end_col_offset)
            and (node.lineno, node.col_offset) <= start
        ]
        return max(matches, key=lambda node: (node.lineno, node.col_offset), default=None)

    def lines_of(self, statement: ast.stmt) -> tuple[int, int] | None:
        """The range of a statement's whole lines, comments included, if it has them to itself."""
        start, end = self.range(statement)
        first, last = self.text.rfind("\n", 0, start) + 1, self.text.index("\n", end) + 1
        rest = self.text[end:last].strip()
        return (
            None if self.text[first:start].strip() or rest[:1] not in ("", "#") else (first, last)
        )

    def indent(self, statement: ast.stmt) -> str:
        line = self.source.lines[statement.lineno - 1]
        return line[: len(line) - len(line.lstrip())]

    def edit(self, description: str, *replacements: Replacement) -> Edit:
        return Edit(description, self.source, replacements)

    def replace(self, node: ast.AST, code: str) -> Replacement:
        return *self.range(node), code

    def drop_keyword(self, call: ast.Call, keyword: ast.keyword) -> Replacement:
        kept = [self.code(part) for part in (*call.args, *call.keywords) if part is not keyword]
        return self.replace(call, f"{self.code(call.func)}({', '.join(kept)})")

    def call_method(self, node: ast.AST, method: str = "clone") -> Replacement:
        return self.replace(node, f"{self.atom(node)}.{method}()")

    def insert_before(self, statement: ast.stmt, code: str) -> Replacement:
        if lines := self.lines_of(statement):
            return lines[0], lines[0], f"{self.indent(statement)}{code}\n"
        start = self.range(statement)[0]
        return start, start, f"{code}; "

    def wrap(self, statement: ast.stmt, header: str) -> Replacement | None:
        if (lines := self.lines_of(statement)) is None:
            return None
        indent = self.indent(statement)
        unit = "\t" if "\n\t" in self.text else "    "
        body = self.text[lines[0] : lines[1]].splitlines(keepends=True)
        opening = f"{indent}{header}\n"
        for block in ast.iter_child_nodes(self.parent[statement]):
            if isinstance(block, ast.With) and block.end_lineno == statement.lineno - 1:
                if self.source.lines[block.lineno - 1] == indent + header:
                    opening, unit = "", self.indent(block.body[0]).removeprefix(indent)
        return *lines, opening + "".join(unit + line for line in body)

    def torch_name(self) -> str:
        imports = [a for node in self.parent if isinstance(node, ast.Import) for a in node.names]
        return next((a.asname for a in imports if a.name == "torch" and a.asname), "torch")


document = lru_cache(maxsize=16)(Document)
