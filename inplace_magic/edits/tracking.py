"""Edits that change whether autograd records a write."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from ..model import Place
from .document import Document, Edit
from .syntax import (
    is_data,
    without_data,
    written_reference,
)


def within(doc: Document, place: Place, context: str, text: str) -> Iterator[Edit]:
    statement = doc.statement(place)
    if statement and (change := doc.wrap(statement, f"with {doc.torch_name()}.{context}():")):
        yield doc.edit(text, change)


def without_requires_grad(doc: Document, made: Place) -> Iterator[Edit]:
    call = doc.operation(made)
    if isinstance(call, ast.Call):
        for keyword in call.keywords:
            if keyword.arg == "requires_grad":
                text = "A tensor that collects results needs no `requires_grad`"
                yield doc.edit(text, doc.drop_keyword(call, keyword))


def parameter_replaced(doc: Document, place: Place) -> Iterator[Edit]:
    """A module takes a computed tensor in a parameter's place only once that is deleted."""
    statement = doc.statement(place)
    match statement:
        case ast.Assign(targets=[ast.Attribute(attr="data", value=target)], value=value):
            pass
        case ast.Expr(ast.Call(ast.Attribute(attr="copy_", value=target), [value])):
            target = target.value if is_data(target) else target  # type: ignore[attr-defined]
        case _:
            return
    if isinstance(target, ast.Attribute):
        name = doc.code(target)
        yield doc.edit(
            f"Put the computed tensor in the place of the parameter `{name}`",
            doc.insert_before(statement, f"del {name}"),
            doc.replace(statement, f"{name} = {without_data(doc.code(value))}"),
        )


def data_removed(doc: Document, place: Place, written: str | None) -> Iterator[Edit]:
    statement, target = doc.statement(place), written_reference(doc, place, written)
    if statement is None or (code := without_data(doc.code(statement))) == doc.code(statement):
        return
    change = doc.replace(statement, code)
    if target is not None:  # a leaf refuses a recorded write
        name = doc.code(target)
        copy_first = doc.insert_before(statement, f"{name} = {name}.clone()")
        yield doc.edit(f"Drop `.data`, and write into a copy of `{name}`", copy_first, change)
    yield doc.edit("Drop `.data`, so that autograd records the write", change)
