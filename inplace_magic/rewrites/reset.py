"""Edits that start a sum or a state anew in each round."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from ..model import Place
from ..source.document import Document
from ..source.edit import Edit, Replacement
from ..source.expressions import REFERENCES, references
from .move import header_of, lines_named, moving, nesting, statements_around


def reset_in_each_round(
    doc: Document, backward: Place, write: Place, name: str, otherwise: str | None
) -> Iterator[Edit]:
    """An edit that gives `name` its first value again, or `otherwise` if that was not found.

    `backward` is the backward or a call that led to it, and `name` is as its scope spells it.
    There, a round is a turn of a loop, or else one call of the function.
    """
    if not (inside := nesting(doc, backward)):
        return
    loop = next((node for node in inside if isinstance(node, ast.For | ast.While)), None)
    if loop is None:
        yield from _reset_in_each_call(doc, inside, name, otherwise)
        return
    if loop not in statements_around(doc, write):
        return
    start, value = _first_value(doc, loop, name)
    if isinstance(value, REFERENCES) or (value and name in references(value)):
        return  # the sum would go on into that tensor
    if (code := doc.spelling(value) if value else otherwise) is None:
        return
    text, line = f"Reset `{name}` in each round", f"{name} = {code}"
    insertion = _where_a_round_starts(doc, inside[: inside.index(loop)], loop.body, line)
    is_on_top = insertion[0] <= doc.range(loop.body[0])[0]
    if start and is_on_top and (lines := _unless_needed(doc, start, loop, name)):
        text += f": move {lines_named(doc, start)} into the loop, to its top"
        yield moving(doc, text, (*lines, ""), insertion)
    else:
        yield doc.edit(text, insertion)


def is_conditional(doc: Document, place: Place) -> bool:
    """Whether the statement at a place stands under an `if` of its own function."""
    return any(isinstance(node, ast.If) for node in nesting(doc, place))


def _reset_in_each_call(
    doc: Document, inside: list[ast.stmt], name: str, value: str | None
) -> Iterator[Edit]:
    """An edit for an attribute or item, which outlives the function that runs the backward."""
    function = doc.scope_of(inside[0])
    if isinstance(function, ast.FunctionDef) and value and not name.isidentifier():
        body = function.body[1:] if ast.get_docstring(function) else function.body
        insertion = _where_a_round_starts(doc, inside, body, f"{name} = {value}")
        yield doc.edit(f"Reset `{name}` in each round", insertion)


def _where_a_round_starts(
    doc: Document, inside: list[ast.stmt], body: list[ast.stmt], line: str
) -> Replacement:
    """The insertion of a line. `inside` is the backward, and what it is nested in within `body`."""
    if any(isinstance(node, ast.If) for node in inside):  # a round takes several turns
        return doc.insert_after(doc.block_of(inside[0])[-1], line)
    return doc.insert_before(body[0], line)


def _first_value(
    doc: Document, loop: ast.stmt, name: str
) -> tuple[ast.Assign | None, ast.expr | None]:
    """The last assignment to `name` above a loop, in its scope, and the value that it gives."""
    scope = doc.scope_of(loop)
    for around in (loop, *doc.ancestors(loop)):
        if around is scope or not isinstance(around, ast.stmt):
            break
        block = doc.block_of(around)
        for statement in reversed(block[: block.index(around)]):
            if isinstance(statement, ast.Assign):
                target, value = statement.targets[0], statement.value
                pairs = [(target, value)]
                if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
                    pairs = list(zip(target.elts, value.elts, strict=False))
                for part, given in pairs:
                    if ast.unparse(part) == name:
                        return statement, given
    return None, None


def _unless_needed(
    doc: Document, start: ast.Assign, loop: ast.For | ast.While, name: str
) -> tuple[int, int] | None:
    """The lines of the first assignment, if nothing needs it once the loop has its own."""
    block = doc.block_of(loop)
    if start not in block or list(references(start, ast.Store)) != [name]:
        return None
    between = block[block.index(start) + 1 : block.index(loop)]
    if any(name in references(node) for node in (*between, header_of(loop))):
        return None
    return doc.lines_of(start)
