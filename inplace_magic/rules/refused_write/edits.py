"""Edits for a write that PyTorch refused over its dtype, its shape, `out=` or a transform."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ...compat.errors import RefusalReason
from ...edits.code import Documents
from ...edits.document import Document, Edit
from ...edits.forms import NO_OUT_OF_PLACE_FORM, OPERATORS
from ...edits.kinds.lines import (
    arguments,
    code_with,
    copied_first,
    first_operand,
    is_function_call,
    may_be_rebound,
    method_of,
    rename_method,
    written_name,
)
from ...model import Place
from ...source.expressions import keyword

if TYPE_CHECKING:
    from .evidence import RefusedWrite


_FACTORIES = ("zeros", "ones", "empty", "full")
_CURED_OUT_OF_PLACE = (
    RefusalReason.DTYPE,
    RefusalReason.SHAPE,
    RefusalReason.OUT_GRADIENT,
    RefusalReason.UNBATCHED,
    RefusalReason.BATCHED_OUT,
    RefusalReason.HISTORY,
)


def edits_for(refused: RefusedWrite, code: Documents) -> Iterator[Edit]:
    place, reason = refused.write.place, refused.reason
    if place is None or place.location.library:
        return
    if refused.batched and refused.origin and refused.origin.place.function == place.function:
        yield from code.at(refused.origin.place, _made_batched, refused)
    if reason in _CURED_OUT_OF_PLACE:
        yield from code.at(place, _out_of_place)
    if reason is RefusalReason.DTYPE:
        yield from code.at(place, _converted, refused)
    elif reason is RefusalReason.RESIZE_GRADIENT:
        yield from code.at(place, _reshaped)
    elif reason is RefusalReason.CAPTURED:
        yield from code.at(place, _on_own_copy)


def _kept_as(doc: Document, statement: ast.stmt, target: ast.AST, value: str) -> Iterator[Edit]:
    if may_be_rebound(doc, statement, target):
        line = f"{doc.code(target)} = {value}"
        yield doc.edit("Compute it out of place", doc.replace(statement, line))


def _out_of_place(doc: Document, place: Place) -> Iterator[Edit]:
    node, statement = doc.operation(place), doc.statement(place)
    if isinstance(node, ast.AugAssign) and type(node.op) in OPERATORS:
        value = f"{doc.code(node.target)} {OPERATORS[type(node.op)]} {doc.atom(node.value)}"
        yield from _kept_as(doc, node, node.target, value)
    if not isinstance(node, ast.Call) or statement is None:
        return
    target: ast.AST
    if out := keyword(node, "out"):
        change, target = doc.drop_keyword(node, out), out.value
        if isinstance(statement, ast.Expr) and isinstance(target, ast.Subscript):
            line = f"{doc.code(target)} = {code_with(doc, statement, change)}"
            yield doc.edit("Assign the result", doc.replace(statement, line))
    elif (name := method_of(node)).endswith("_") and name not in NO_OUT_OF_PLACE_FORM:
        change = rename_method(doc, node, name[:-1])
        target = first_operand(doc, node) or node
        if name == "requires_grad_":
            change = doc.call_method(target, "detach")
        while isinstance(target, ast.Call) and method_of(target).endswith("_"):
            target = target.func.value  # type: ignore[attr-defined]
    else:
        return
    if isinstance(statement, ast.Expr):
        yield from _kept_as(doc, statement, target, code_with(doc, statement, change))
    else:
        yield doc.edit("Compute it out of place", change)


def _converted(doc: Document, place: Place, refused: RefusedWrite) -> Iterator[Edit]:
    node, statement, have = doc.operation(place), doc.statement(place), refused.write.after
    wanted = refused.wanted or next((state.dtype for state in refused.operands[::-1]), None)
    if (target := written_name(doc, node)) is None or not (statement and have and wanted):
        return
    name = doc.code(target)
    if "float" in have.dtype and "complex" not in wanted and not refused.wanted:
        value = node.args[-1] if isinstance(node, ast.Call) and node.args else None
        if value := statement.value if isinstance(statement, ast.Assign) and not value else value:
            change = doc.replace(value, f"{doc.atom(value)}.to({name}.dtype)")
            yield doc.edit(f"Convert the values to {have.dtype}", change)
    elif may_be_rebound(doc, statement, target):
        line = f"{name} = {name}.to({doc.torch_name()}.{wanted})"
        yield doc.edit(f"Convert `{name}` to {wanted} first", doc.insert_before(statement, line))


def _reshaped(doc: Document, place: Place) -> Iterator[Edit]:
    node, statement = doc.operation(place), doc.statement(place)
    if isinstance(node, ast.Call) and statement and method_of(node).startswith("resize_"):
        change = rename_method(doc, node, method_of(node)[:-1].replace("resize", "reshape"))
        if isinstance(statement, ast.Expr) and (target := first_operand(doc, node)):
            yield from _kept_as(doc, statement, target, code_with(doc, statement, change))
        else:
            yield doc.edit("Reshape it", change)


def _on_own_copy(doc: Document, place: Place) -> Iterator[Edit]:
    """Only an argument's copy is sure to serve: a captured variable is there to be read outside."""
    statement, target = doc.statement(place), written_name(doc, doc.operation(place))
    if statement and isinstance(target, ast.Name):
        yield from copied_first(doc, statement, target)


def _made_batched(doc: Document, place: Place, refused: RefusedWrite) -> Iterator[Edit]:
    call, have = doc.operation(place), refused.write.after
    if not (isinstance(call, ast.Call) and is_function_call(doc, call) and have):
        return
    if (factory := method_of(call)) in _FACTORIES:
        parts = [arguments(doc, call)]
        if have.dtype != refused.operands[0].dtype and not keyword(call, "dtype"):
            parts.append(f"dtype={doc.torch_name()}.{have.dtype}")
        code = f"{refused.batched}.new_{factory}({', '.join(parts)})"
        text = f"Make it from `{refused.batched}`, so that it is batched too"
        yield doc.edit(text, doc.replace(call, code))
