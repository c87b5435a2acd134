"""Edits that give a write, a save or a snapshot memory of its own."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from ..compat.op_table import GIVE_ARRAYS
from ..facts import Role, Write
from ..model import Place
from ..source.document import Document
from ..source.edit import Edit
from .operands import (
    Roles,
    arguments,
    is_array,
    is_direct,
    is_on_memory,
    roles_at,
    written_expression,
    written_reference,
)
from .out_of_place import rebinding

_GIVE_TUPLES = ("chunk", "split", "tensor_split", "unbind", "meshgrid", "broadcast_tensors")


def clone_first(doc: Document, place: Place, write: Write) -> Iterator[Edit]:
    if (target := written_reference(doc, place, write)) is not None:
        name, statement = doc.spelling(target), doc.statement_of(target)
        insertion = doc.insert_before(statement, f"{name} = {name}.clone()")
        yield rebinding(doc, f"Write into a copy of `{name}`", statement, insertion)


def clone_result(doc: Document, place: Place, text: str, op: str = "") -> Iterator[Edit]:
    """An edit that clones the result of an op on the user's own line."""
    node = doc.operation(place)
    is_read = isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
    if isinstance(node, ast.expr) and is_read and is_direct(place) and op not in _GIVE_TUPLES:
        parent = doc.parent[node]
        is_unpacked = isinstance(parent, ast.Assign) and isinstance(parent.targets[0], ast.Tuple)
        if not (is_unpacked or isinstance(parent, ast.Expr)):
            yield doc.edit(text, doc.call_method(node, "copy" if op in GIVE_ARRAYS else "clone"))


def clone_assigned(doc: Document, place: Place, text: str, roles: Roles) -> Iterator[Edit]:
    """An edit that clones what a statement binds, if the run showed that to be the tensor itself."""
    statement = doc.statement(place)
    if not isinstance(statement, ast.Assign):
        return
    targets = statement.targets
    parts = [part for target in targets for part in ast.walk(target) if isinstance(part, ast.Name)]
    if roles.get(ast.unparse(targets[0])) is Role.SAME:
        yield doc.edit(text, doc.call_method(statement.value))
    elif isinstance(targets[0], ast.Tuple):
        names = [part.id for part in parts if roles.get(part.id) is Role.SAME]
        if len(names) == 1:
            yield doc.edit(text, doc.insert_after(statement, f"{names[0]} = {names[0]}.clone()"))


def clone_each(doc: Document, parts: Sequence[ast.expr], roles: Roles) -> Iterator[Edit]:
    if parts:
        text = f"Pass a copy of `{doc.spelling(parts[0])}`"
        copies = (doc.call_method(p, "copy" if is_array(p, roles) else "clone") for p in parts)
        yield doc.edit(text, *copies)


def clone_arguments(doc: Document, place: Place, roles: Roles) -> Iterator[Edit]:
    """Those of a call that are on the finding's memory."""
    given = arguments(doc.operation(place))
    yield from clone_each(doc, [part for part in given if is_on_memory(part, roles)], roles)


def saving_copies(doc: Document, place: Place) -> Iterator[Edit]:
    hooks = "autograd.graph.saved_tensors_hooks"
    header = f"with {doc.torch_name()}.{hooks}(lambda t: t.detach().clone(), lambda t: t):"
    statement = doc.statement(place)
    if statement and (change := doc.wrap(statement, header)):
        text = "Have autograd save copies, at the cost of their memory"
        yield Edit(text, doc.source, (change,), is_last_resort=True)


def write_to_clone(doc: Document, place: Place, write: Write) -> Iterator[Edit]:
    """An edit for an in-place call whose result is used: it writes a clone, and gives that."""
    call = doc.operation(place)
    if isinstance(call, ast.Call) and is_result_used(doc, call):
        if written := written_expression(doc, call, roles_at(write.holders, place)):
            yield doc.edit("Write a copy", doc.call_method(written))


def is_result_used(doc: Document, call: ast.Call) -> bool:
    if isinstance(doc.scope_of(call), ast.Lambda):
        return True
    return not isinstance(doc.statement_of(call), ast.Expr | ast.AugAssign)
