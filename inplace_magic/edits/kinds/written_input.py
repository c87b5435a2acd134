"""Edits that leave alone the tensor that a gradient is asked for."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from ...facts import WrittenInput
from ...model import Place
from ..code import Documents, on_purpose
from ..document import Check, Document, Edit
from ..syntax import parameters, scope_of
from .lines import copied_first, written_name, written_part


def edits(written: WrittenInput, code: Documents) -> Iterator[Edit]:
    place = written.write.place
    found = [*code.at(place, _copy_written)] if place and not place.in_library else []
    for call in (place, *place.callers) if place and not written.raised else ():
        found += code.at(call, _copy_passed, written.write.name)
    return on_purpose(found, Check.NOTHING, "The gradient is taken at the values before the write.")


def _copy_written(doc: Document, place: Place) -> Iterator[Edit]:
    node, statement = doc.operation(place), doc.statement(place)
    if node is None or statement is None:
        return
    written, scope = written_part(doc, node), scope_of(doc, node)
    is_used = isinstance(scope, ast.Lambda) or not isinstance(statement, ast.Expr)
    if written and isinstance(node, ast.Call) and is_used:
        yield doc.edit("Write a copy", doc.call_method(written))
    elif isinstance(target := written_name(doc, node), ast.Name) and target.id in parameters(scope):
        yield from copied_first(doc, statement, target)


def _copy_passed(doc: Document, place: Place, name: str | None) -> Iterator[Edit]:
    call = doc.operation(place)
    if isinstance(call, ast.Call) and isinstance(doc.statement(place), ast.Assign):
        for argument in call.args[:1] if len(call.args) == 1 else ():
            if doc.code(argument) == name:
                yield doc.edit(f"Pass a copy of `{name}`", doc.call_method(argument))
