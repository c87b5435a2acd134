"""Edits for a write that PyTorch refused over its dtype, its shape, `out=` or a transform."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ...compat.errors import RefusalReason
from ...facts import Write
from ...model import Place
from ...rewrites.clone import clone_first
from ...rewrites.no_grad import as_update
from ...rewrites.operands import (
    argument_code,
    first_operand,
    roles_at,
    written_expression,
    written_name,
    written_reference,
)
from ...rewrites.out_of_place import out_of_place, rebinding
from ...rewrites.safety import Safety, WriteSafety
from ...source.document import Document, Documents
from ...source.edit import Edit, Replacement
from ...source.expressions import callee_name, is_data, is_reference, keyword, method_of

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
        yield from code.at(place, _assigned, refused.write)
        elsewhere = list(code.at(place, _out_of_place, refused.write))
        yield from _if_safe(code, place, refused, elsewhere) if refused.can_land else elsewhere
    if reason is RefusalReason.DTYPE:
        converted = list(code.at(place, _converted, refused))
        yield from (edit for edit in converted if not edit.rebinds)
        yield from _if_safe(code, place, refused, [edit for edit in converted if edit.rebinds])
    elif reason is RefusalReason.RESIZE_GRADIENT:
        yield from code.at(place, _reshaped, refused.write)
    elif reason is RefusalReason.CAPTURED:
        # Only a variable's copy can serve: a member is there to be read outside.
        if isinstance(written_name(code.doc(place), place, refused.write), ast.Name):
            yield from code.at(place, clone_first, refused.write)


def _out_of_place(doc: Document, place: Place, write: Write) -> Iterator[Edit]:
    """Edits that compute the result anew. Here another dtype is what is wanted."""
    call = doc.operation(place)
    if isinstance(call, ast.Call) and method_of(call) == "requires_grad_":
        tensor = first_operand(doc, call, roles_at(write.holders, place)) or call
        yield from _with_result_kept(
            doc, place, write, "Compute it out of place", doc.call_method(tensor, "detach")
        )
        return
    yield from out_of_place(doc, place, write, may_promote=True)


def _assigned(doc: Document, place: Place, write: Write) -> Iterator[Edit]:
    """An edit that turns `f(x, out=y[0])` into `y[0] = f(x)`."""
    call, statement = doc.operation(place), doc.statement(place)
    out = keyword(call, "out")
    if isinstance(call, ast.Call) and out and isinstance(out.value, ast.Subscript):
        if (
            isinstance(statement, ast.Expr)
            and written_reference(doc, place, write) is not out.value
        ):
            value = doc.code_with(statement, doc.drop_keyword(call, out))
            yield doc.edit(
                "Assign the result", doc.replace(statement, f"{doc.code(out.value)} = {value}")
            )


def _copied_in(doc: Document, place: Place) -> Iterator[Edit]:
    """An edit that turns `f(x, out=y)` into `y.copy_(f(x))`, which all holders of `y` see."""
    call = doc.operation(place)
    if isinstance(call, ast.Call) and (out := keyword(call, "out")):
        if not isinstance(out.value, ast.Tuple | ast.List):
            code = (
                f"{doc.atom(out.value)}.copy_({doc.code_with(call, doc.drop_keyword(call, out))})"
            )
            yield doc.edit("Copy the result in", doc.replace(call, code))


def _if_safe(
    code: Documents, place: Place, refused: RefusedWrite, elsewhere: list[Edit]
) -> Iterator[Edit]:
    """Edits that send the write to a new tensor, as guesses where another holder would miss it."""
    write = refused.write
    safety = WriteSafety(code, write, place)
    yield from safety.labelled(elsewhere, Safety.SURE)
    is_empty = write.after is not None and 0 in (write.after.shape or ())  # `out=` would resize it
    if refused.reason is not RefusalReason.OUT_GRADIENT:
        # A function cannot give its caller's tensor another dtype or shape.
        callers = {frame.location for frame in place.callers if not write.chain}
        yield from safety.sparing_only(
            elsewhere, lambda h: bool(h.place and h.place.location in callers)
        )
    elif write.is_parameter:
        yield from code.at(place, as_update, write)
    elif not is_empty:
        yield from code.at(place, _copied_in)
    yield from safety.labelled(elsewhere, Safety.LIKELY)
    yield from safety.as_guesses(elsewhere)


def _with_result_kept(
    doc: Document, place: Place, write: Write, text: str, change: Replacement
) -> Iterator[Edit]:
    """An edit that makes a call give a new tensor, which takes the written name if nothing uses it."""
    statement = doc.statement(place)
    if not isinstance(statement, ast.Expr):
        yield doc.edit(text, change)
    elif target := _whole_target(doc, place, write):
        line = f"{doc.code(target)} = {doc.code_with(statement, change)}"
        yield rebinding(doc, text, statement, doc.replace(statement, line))


def _whole_target(doc: Document, place: Place, write: Write) -> ast.AST | None:
    """The variable or attribute that is written, if the write is to all of it."""
    written = written_expression(doc, doc.operation(place), roles_at(write.holders, place))
    return written if written and is_reference(written) and not is_data(written) else None


def _converted(doc: Document, place: Place, refused: RefusedWrite) -> Iterator[Edit]:
    node, statement, have = doc.operation(place), doc.statement(place), refused.write.after
    wanted = refused.wanted or next((state.dtype for state in refused.operands[::-1]), None)
    if (target := written_name(doc, place, refused.write)) is None or not (
        statement and have and wanted
    ):
        return
    name = doc.code(target)
    if "float" in have.dtype and "complex" not in wanted and not refused.wanted:
        value = node.args[-1] if isinstance(node, ast.Call) and node.args else None
        if value := statement.value if isinstance(statement, ast.Assign) and not value else value:
            change = doc.replace(value, f"{doc.atom(value)}.to({name}.dtype)")
            yield doc.edit(f"Convert the values to {have.dtype}", change)
    elif not is_data(target):
        line = f"{name} = {name}.to({doc.torch_name()}.{wanted})"
        text = f"Convert `{name}` to {wanted} first"
        yield rebinding(doc, text, statement, doc.insert_before(statement, line))


def _reshaped(doc: Document, place: Place, write: Write) -> Iterator[Edit]:
    call = doc.operation(place)
    if isinstance(call, ast.Call) and method_of(call).startswith("resize_"):
        change = doc.rename_method(call, method_of(call)[:-1].replace("resize", "reshape"))
        yield from _with_result_kept(doc, place, write, "Reshape it", change)


def _made_batched(doc: Document, place: Place, refused: RefusedWrite) -> Iterator[Edit]:
    call, have = doc.operation(place), refused.write.after
    if not (isinstance(call, ast.Call) and have and refused.origin):
        return
    if (factory := refused.origin.op) in _FACTORIES and callee_name(call) == factory:
        parts = [argument_code(doc, call)]
        if have.dtype != refused.operands[0].dtype and not keyword(call, "dtype"):
            parts.append(f"dtype={doc.torch_name()}.{have.dtype}")
        code = f"{refused.batched}.new_{factory}({', '.join(parts)})"
        text = f"Make it from `{refused.batched}`, so that it is batched too"
        yield doc.edit(text, doc.replace(call, code))
