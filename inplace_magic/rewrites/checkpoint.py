"""Edits to a call of `checkpoint`."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from ..facts import Holders, Role, Saved
from ..model import Place
from ..source.document import Document
from ..source.edit import Edit
from .operands import roles_at


def checkpoint_call(doc: Document, place: Place, holders: Holders) -> ast.Call | None:
    call = doc.operation(place)
    if isinstance(call, ast.Call) and call.args:
        if roles_at(holders, place).get(ast.unparse(call.func)) is Role.CHECKPOINT:
            return call
    return None


def without_checkpoint(doc: Document, place: Place, holders: Holders) -> Iterator[Edit]:
    if call := checkpoint_call(doc, place, holders):
        own = ("use_reentrant", "preserve_rng_state", "determinism_check", "debug", "early_stop")
        given = [*call.args[1:], *(part for part in call.keywords if part.arg not in own)]
        code = f"{doc.atom(call.args[0])}({', '.join(map(doc.code, given))})"
        text = "Run this block without checkpointing, at the cost of its memory"
        yield doc.edit(text, doc.replace(call, code))


def passed_to_checkpoint(doc: Document, place: Place, saved: Saved) -> Iterator[Edit]:
    """A block that reads a variable from outside gets a copy of it as an argument."""
    statement, caller = doc.statement(place), next(iter(place.callers), None)
    roles = roles_at(saved.holders, place)
    name = next((n for n, role in roles.items() if role is Role.SAME and n.isidentifier()), None)
    if not (statement and name and caller and caller.location.filename == doc.source.filename):
        return
    block = next((n for n in doc.ancestors(statement) if isinstance(n, ast.FunctionDef)), None)
    call = checkpoint_call(doc, caller, saved.holders)
    if not (block and block.args.args and call and len(call.args) == len(block.args.args) + 1):
        return
    uses = [n for n in doc.parent if isinstance(n, ast.Name) and n.id == block.name]
    if uses == [call.args[0]] and not block.args.defaults:
        parameters, arguments = doc.range(block.args.args[-1])[1], doc.range(call.args[-1])[1]
        yield doc.edit(
            f"Give the checkpointed block a copy of `{name}` as an argument",
            (parameters, parameters, f", {name}"),
            (arguments, arguments, f", {name}.clone()"),
        )
