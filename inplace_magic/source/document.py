"""The one reading of a cell or file: its syntax tree, and the ranges of its nodes.

Edits replace exact ranges, so all else stays as written.
"""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any, TypeVar

from asttokens import ASTText

from ..model import Location, Place, Source, Span
from .edit import Edit, Replacement, replaced
from .expressions import DEFINITIONS, has_name, method_of

_SHELL_SYNTAX = re.compile(r"^(\s*(?:[\w.,\s]+=\s*)?)([%!?].+)$")
_OPERATIONS = (ast.Call, ast.BinOp, ast.UnaryOp, ast.AugAssign, ast.Subscript, ast.Attribute)
_SEMICOLON = re.compile(r"[ \t]*;")
_COMMA = re.compile(r"(?:[\s)]|#.*\n)*,")
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef, ast.Module)
N = TypeVar("N", bound=ast.AST)
_ATOMS = (ast.Name, ast.Call, ast.Attribute, ast.Subscript, ast.Constant)


def _parse(lines: list[str]) -> ast.Module:
    """The tree of these lines. In them, `%magic` and `!shell` lines become Python of the same length."""
    while True:
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.parse("\n".join(lines) + "\n")
        except ValueError:  # a null byte
            return ast.Module([], [])
        except SyntaxError as error:
            index = min(error.lineno or 1, len(lines)) - 1
            match = _SHELL_SYNTAX.match(lines[index])
            if match is None:
                return ast.Module([], [])
            lines[index] = f"{match[1]}0#{match[2][2:]}"
            while lines[index].endswith("\\") and index + 1 < len(lines):
                index += 1
                lines[index] = lines[index] and f"#{lines[index][1:]}"


class Document:
    """A source with its syntax tree. The tree is empty if the text is not Python."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.text = source.text
        self._masked = list(source.lines)
        self.tree = _parse(self._masked)

    @cached_property
    def parent(self) -> dict[ast.AST, ast.AST]:
        return {child: node for node in ast.walk(self.tree) for child in ast.iter_child_nodes(node)}

    @cached_property
    def imported(self) -> dict[str, str]:
        """Each name that an import binds, and to what."""
        found = {}
        for node in self.parent:
            if isinstance(node, ast.alias):
                package = node.name.partition(".")[0]
                found[node.asname or package] = node.name if node.asname else package
        return found

    @cached_property
    def _ranges(self) -> ASTText:
        return ASTText("\n".join(self._masked) + "\n", tree=self.tree)

    @cached_property
    def _ending_at(self) -> dict[tuple[int | None, int | None], list[Any]]:
        found: dict[tuple[int | None, int | None], list[Any]] = {}
        for node in self.parent:
            if isinstance(node, _OPERATIONS):
                found.setdefault((node.end_lineno, node.end_col_offset), []).append(node)
        return found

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

    def scope_of(self, node: ast.AST) -> ast.AST:
        return next(above for above in self.ancestors(node) if isinstance(above, _SCOPES))

    def node_at(self, span: tuple[int, int], kind: type[N]) -> N:
        """The node of that kind whose range is `span`."""
        return next(n for n in self.parent if isinstance(n, kind) and self.range(n) == span)

    def function_at(self, offset: int) -> ast.AST | None:
        """The innermost function or lambda whose body has this place in the text."""
        found = None
        for node in self.parent:  # outer nodes come first
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
                first = node.body if isinstance(node, ast.Lambda) else node.body[0]
                if self.range(first)[0] <= offset <= self.range(node)[1]:
                    found = node
        return found

    def spelling(self, node: ast.AST) -> str:
        """A node's code as the user wrote it, but on one line."""
        return ast.unparse(node) if "\n" in (code := self.code(node)) else code

    def code_with(self, node: ast.AST, *changes: Replacement) -> str:
        """A node's code with changes made inside it."""
        return replaced(self.code(node), changes, self.range(node)[0])

    def unused_name(self, name: str) -> str:
        while has_name(self.tree, name):
            name += "_"
        return name

    def statement(self, place: Place) -> ast.stmt | None:
        if (operation := self.operation(place)) is not None:
            return self.statement_of(operation)
        found, span = self.statements_on(place), place.span
        begun = [node for node in found if span and (node.lineno, node.col_offset) <= span[:2]]
        return (begun or found)[-1] if found else None

    def statements_on(self, place: Place) -> list[ast.stmt]:
        """The innermost statement that covers a place's line, or all that share it, in order."""
        line = place.location.lineno
        statements = (node for node in self.parent if isinstance(node, ast.stmt))
        covering = [node for node in statements if node.lineno <= line <= (node.end_lineno or 0)]
        last = max((node.lineno for node in covering), default=0)
        return sorted(
            (node for node in covering if node.lineno == last), key=lambda n: n.col_offset
        )

    def statement_of(self, node: ast.AST) -> ast.stmt:
        return next(part for part in (node, *self.ancestors(node)) if isinstance(part, ast.stmt))

    def block_of(self, statement: ast.stmt) -> list[ast.stmt]:
        fields = (value for _, value in ast.iter_fields(self.parent[statement]))
        return next(block for block in fields if isinstance(block, list) and statement in block)

    def operation(self, place: Place) -> ast.AST | None:
        """The expression that was running at a place.

        It is found by its end, since Python starts the span of a chained call at the method.
        """
        span = place.span
        if span is None or not span.lineno <= place.location.lineno <= span.end_lineno:
            return None
        start = span.lineno, span.col_offset
        ending = self._ending_at.get((span.end_lineno, span.end_col_offset), ())
        matches = [node for node in ending if (node.lineno, node.col_offset) <= start]
        return max(matches, key=lambda node: (node.lineno, node.col_offset), default=None)

    def place_of(self, node: ast.expr) -> Place:
        """The place of an expression that was not seen to run."""
        source, line = self.source, node.lineno
        location = Location(source.filename, line, source.lines[line - 1].strip(), source.cell)
        return Place(
            location, Span(line, node.col_offset, node.end_lineno or 0, node.end_col_offset or 0)
        )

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
        start, end = self.range(keyword)
        earlier = [e for part in (*call.args, *call.keywords) if (e := self.range(part)[1]) < start]
        if earlier and (comma := _COMMA.match(self.text, max(earlier))):
            return comma.end() - 1, end, ""
        comma = _COMMA.match(self.text, end)
        return start, comma.end() if comma else end, ""

    def call_method(self, node: ast.AST, method: str = "clone") -> Replacement:
        if isinstance(node, _ATOMS):  # an insertion, so that an edit inside it can go with it
            end = self.range(node)[1]
            return end, end, f".{method}()"
        return self.replace(node, f"({self.code(node)}).{method}()")

    def rename_method(self, call: ast.Call, name: str) -> Replacement:
        end = self.range(call.func)[1]
        return end - len(method_of(call)), end, name

    def as_lines(
        self, statement: ast.stmt, lines: Sequence[str], no_grad: bool = False
    ) -> list[Replacement]:
        """`lines` in the statement's place. Nothing, if a block would have to open after a colon."""
        if no_grad:
            header = f"with {self.torch_name()}.no_grad():"
            change = self._as_block(statement, header, lines)
            return [change] if change else []
        separator = f"\n{self.indent(statement)}" if self.lines_of(statement) else "; "
        return [self.replace(statement, separator.join(lines))]

    def _as_block(
        self, statement: ast.stmt, header: str, lines: Sequence[str]
    ) -> Replacement | None:
        """A block in a statement's place. Each `;` beside the statement becomes a new line."""
        block, (start, end) = self.block_of(statement), self.range(statement)
        position, newline = block.index(statement), f"\n{self.indent(statement)}"
        first = next(
            other for other in block if other.end_lineno == statement.lineno or other is statement
        )
        if self.source.lines[first.lineno - 1].encode()[: first.col_offset].strip():
            return None  # as in `if x: y += 1`
        code = newline.join([header, *(self.indent_unit + line for line in lines)])
        if first is not statement:
            start, code = self.range(block[position - 1])[1], newline + code
        if block[position + 1 :] and block[position + 1].lineno == statement.end_lineno:
            end, code = self.range(block[position + 1])[0], code + newline
        elif semicolon := _SEMICOLON.match(self.text, end):
            end = semicolon.end()
        return start, end, code

    def insert_before(self, statement: ast.stmt, code: str) -> Replacement:
        start = self.range(statement)[0]
        first = self.text.rfind("\n", 0, start) + 1
        if self.text[first:start].strip():
            return start, start, f"{code}; "
        return first, first, self._lines(statement, code)

    def insert_after(self, statement: ast.stmt, code: str) -> Replacement:
        if lines := self.lines_of(statement):
            return lines[1], lines[1], self._lines(statement, code)
        end = self.range(statement)[1]
        return end, end, f"; {code}"

    def _lines(self, beside: ast.stmt, code: str) -> str:
        return "".join(f"{self.indent(beside)}{line}\n" for line in code.split("\n"))

    @property
    def indent_unit(self) -> str:
        return "\t" if "\n\t" in self.text else "    "

    def shifted(self, statement: ast.stmt, indent: str) -> str | None:
        """A statement's lines at another indentation. None if that would change a string."""
        texts = (n for n in ast.walk(statement) if isinstance(n, ast.Constant | ast.JoinedStr))
        if not (lines := self.lines_of(statement)) or any(n.end_lineno != n.lineno for n in texts):
            return None
        old = self.indent(statement)
        body = self.text[slice(*lines)].removesuffix("\n").split("\n")
        return "".join((line and indent + line.removeprefix(old)) + "\n" for line in body)

    def wrap(
        self, statement: ast.stmt, header: str, last: ast.stmt | None = None
    ) -> Replacement | None:
        """A replacement that puts a statement under `header`, with its block down to `last`."""
        if self.lines_of(statement) is None and last in (None, statement):
            return self._as_block(statement, header, [self.spelling(statement)])
        block, indent = self.block_of(statement), self.indent(statement)
        position = block.index(statement)
        opening, inner = f"{indent}{header}\n", indent + self.indent_unit
        above = block[position - 1]
        if isinstance(above, ast.With) and above.end_lineno == statement.lineno - 1:
            if self.source.lines[above.lineno - 1] == indent + header:
                opening, inner = "", self.indent(above.body[0])
        start = end = None
        for part in block[position : block.index(last or statement) + 1]:
            if not ((lines := self.lines_of(part)) and (body := self.shifted(part, inner))):
                return None
            if end is not None:
                opening += self.text[end : lines[0]]
            opening += body
            start, end = lines[0] if start is None else start, lines[1]
        return None if start is None or end is None else (start, end, opening)

    def torch_name(self) -> str:
        return next((name for name, module in self.imported.items() if module == "torch"), "torch")

    def importing_torch(self) -> tuple[Replacement, ...]:
        """The replacement that adds `import torch` to a file without it. A cell may have it already."""
        if self.source.cell is not None or self.torch_name() in self.imported:
            return ()
        for statement in self.tree.body[ast.get_docstring(self.tree) is not None :]:
            if getattr(statement, "module", None) != "__future__":
                if isinstance(statement, DEFINITIONS) and statement.decorator_list:
                    start = self.text.rfind("@", 0, self.range(statement.decorator_list[0])[0])
                    return ((start, start, "import torch\n"),)
                return (self.insert_before(statement, "import torch"),)
        return ()


document = lru_cache(maxsize=16)(Document)


class Documents:
    """The user's cells and files."""

    def __init__(self, sources: Mapping[str, Source]) -> None:
        self._sources = sources

    def doc(self, place: Place) -> Document:
        filename = place.location.filename
        return document(self._sources.get(filename) or Source(filename, None, ()))

    def docs(self) -> Iterator[Document]:
        return map(document, self._sources.values())

    def at(
        self, place: Place | None, rewrite: Callable[..., Iterator[Edit]], *args: Any
    ) -> Iterator[Edit]:
        """`rewrite(doc, place, *args)`, or nothing if the place is unknown."""
        return rewrite(self.doc(place), place, *args) if place else iter(())
