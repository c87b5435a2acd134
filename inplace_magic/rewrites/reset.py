"""Edits that start a sum or a state anew in each round."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from ..model import Place
from ..source.document import Document
from ..source.edit import Edit
from ..source.expressions import REFERENCES, references
from .move import lines_named, moving, statements_around


def reset_in_each_round(
    doc: Document, backward: Place, write: Place, name: str, otherwise: str | None
) -> Iterator[Edit]:
    """An edit that gives `name` its first value again, or `otherwise` if that was not found."""
    around = statements_around(doc, backward)
    loop = next((node for node in around if isinstance(node, ast.For | ast.While)), None)
    if loop is None or loop not in statements_around(doc, write):
        return
    start, value = _first_value(doc, loop, name)
    if isinstance(value, REFERENCES) or (value and name in references(value)):
        return  # the sum would go on into that tensor
    if (code := doc.spelling(value) if value else otherwise) is None:
        return
    text, line = f"Reset `{name}` in each round", f"{name} = {code}"
    inside = [node for node in around if loop in doc.ancestors(node)]
    if any(isinstance(node, ast.If) for node in inside):  # a round takes several turns
        yield doc.edit(text, doc.insert_after(doc.block_of(inside[0])[-1], line))
        return
    insertion = doc.insert_before(loop.body[0], line)
    if start and (lines := _unless_needed(doc, start, loop, name)):
        text += f": move {lines_named(doc, start)} into the loop, to its top"
        yield moving(doc, text, (*lines, ""), insertion)
    else:
        yield doc.edit(text, insertion)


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
    header = loop.iter if isinstance(loop, ast.For) else loop.test
    between = block[block.index(start) + 1 : block.index(loop)]
    if any(name in references(node) for node in (*between, header)):
        return None
    return doc.lines_of(start)
