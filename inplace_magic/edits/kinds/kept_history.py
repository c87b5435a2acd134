"""Edits that cut the chain: at the value, or between rounds if training goes through the write."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from ...facts import KeptHistory
from ...model import Place
from ..code import Documents, as_guesses, on_purpose
from ..document import Check, Document, Edit
from .lines import as_code, method_of, written_name


def edits(kept: KeptHistory, code: Documents) -> Iterator[Edit]:
    at_value = code.at(kept.write.place, _value_detached)
    if not kept.trains_through:
        check = Check.FIRST_LOSS if kept.raised else Check.LOSSES_AND_GRADIENTS
        yield from on_purpose(at_value, check, "No gradient flows through that write any more.")
        return
    between = [*code.at(kept.write.place, _past_detached)] if kept.is_once_a_round else []
    between += code.at(kept.raised or kept.backward, _detached_after, kept.outer_name)
    changes = "Gradients no longer flow into earlier rounds."
    yield from on_purpose(between, Check.FIRST_LOSS, changes)
    if not between:
        yield from as_guesses(on_purpose(at_value, Check.FIRST_LOSS, changes))


def _value_detached(doc: Document, place: Place) -> Iterator[Edit]:
    node, statement = doc.operation(place), doc.statement(place)
    if isinstance(node, ast.Call) and method_of(node).endswith("_"):
        values = [v for v in (*node.args, *(k.value for k in node.keywords)) if _may_be_tensor(v)]
        if len(values) == 1 or (values and method_of(node) in ("lerp_", "add_", "sub_", "copy_")):
            yield doc.edit("Detach what is written", doc.call_method(values[0], "detach"))
            return
    elif isinstance(statement, ast.Assign | ast.AugAssign) and not isinstance(node, ast.Call):
        yield doc.edit("Detach what is written", doc.call_method(statement.value, "detach"))
        return
    if isinstance(statement, ast.Expr):
        if change := doc.wrap(statement, f"with {doc.torch_name()}.no_grad():"):
            yield doc.edit("Write it with no history", change)


def _may_be_tensor(node: ast.expr) -> bool:
    return any(isinstance(part, ast.Name) for part in ast.walk(node))


def _past_detached(doc: Document, place: Place) -> Iterator[Edit]:
    statement, target = doc.statement(place), written_name(doc, doc.operation(place))
    if statement is not None and target is not None:
        name = doc.code(target)
        line = f"{name}.detach_()" if isinstance(target, ast.Name) else f"{name} = {name}.detach()"
        yield doc.edit(
            "Drop the history of earlier rounds first", doc.insert_before(statement, line)
        )


def _detached_after(doc: Document, place: Place, name: str | None) -> Iterator[Edit]:
    statement = doc.statement(place)
    if name and isinstance(statement, ast.Expr | ast.Assign):
        text = "Drop the history after each backward"
        yield doc.edit(text, doc.insert_after(statement, f"{as_code(name)}.detach_()"))
