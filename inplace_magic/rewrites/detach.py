"""Edits for a backward that runs through an earlier round's graph."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from ..facts import Holder, OlderGraph
from ..model import Place
from ..source.document import Document, Documents
from ..source.edit import Edit
from ..source.expressions import may_meet, references
from ..source.liveness import Liveness, liveness
from .move import loop_below, statements_around

_DETACHED = {
    None: "{0} = {0}.detach()",
    "tuple": "{0} = tuple(part.detach() for part in {0})",
    "list": "{0} = [part.detach() for part in {0}]",
}


def detaching(carrier: Holder) -> str:
    """The statement that leaves a variable its values, and no history."""
    return _DETACHED[carrier.container].format(carrier.name)


def _is_used_again(code: Documents, carrier: Holder, place: Place) -> bool:
    doc = code.doc(place)
    statement = doc.statement(place)
    if statement is None or not carrier.name.isidentifier():
        return statement is not None
    return liveness(doc, statement, carrier.name, code.docs()) is not Liveness.GONE


def carried_state_detached(code: Documents, older: OlderGraph, backward: Place) -> Iterator[Edit]:
    """Edits that detach the variables which hold the old graph, just after the update."""
    by_place: dict[Place, dict[object, Holder]] = {}
    for carrier in older.carriers:
        if carrier.place and carrier.is_settable and _is_used_again(code, carrier, carrier.place):
            by_place.setdefault(carrier.place, {}).setdefault(carrier.slot, carrier)
    for place in sorted(by_place, key=lambda place: (-len(by_place[place]), -len(place.callers))):
        doc, carriers = code.doc(place), by_place[place].values()
        statement, around_backward = doc.statement(place), statements_around(doc, backward)
        blocks = ast.For | ast.While | ast.With | ast.If
        while statement and isinstance(above := doc.parent[statement], blocks):
            if above in around_backward:
                break
            statement = above
        if statement and not isinstance(statement, ast.Return):
            lines = "\n".join(map(detaching, carriers))
            text = f"Detach `{'`, `'.join(c.name for c in carriers)}` in each round"
            yield doc.edit(text, doc.insert_after(statement, lines))


def _calls(node: ast.AST) -> set[str]:
    return {ast.unparse(part.func) for part in ast.walk(node) if isinstance(part, ast.Call)}


def is_also_run_in_loop(doc: Document, saved: Place, backward: Place) -> bool:
    """Whether the loop makes the same call as the line above it that saved the tensor.

    Then the value from before the loop is one to compare with, as in PPO.
    """
    pair = loop_below(doc, saved, backward)
    if pair:
        for frame in (saved, *saved.callers):
            call = doc.operation(frame) if frame.location.filename == doc.source.filename else None
            if pair and isinstance(call, ast.Call) and pair[0] in doc.ancestors(call):
                return ast.unparse(call.func) in _calls(pair[1])
    return False


def detached_before_loop(doc: Document, older: OlderGraph, loop: ast.stmt) -> Iterator[Edit]:
    constants = {}
    for carrier in older.carriers:
        place = carrier.place
        if place and place.location.filename == doc.source.filename and carrier.is_settable:
            statement = doc.statement(place)
            is_read = any(may_meet(carrier.name, name) for name in references(loop, ast.Load))
            if statement and loop in doc.ancestors(statement) and is_read:
                constants[carrier.name] = detaching(carrier)
    if constants:
        text = f"Detach `{'`, `'.join(constants)}` once"
        yield doc.edit(text, doc.insert_before(loop, "\n".join(constants.values())))


def is_carried_on(older: OlderGraph, loop: ast.stmt, doc: Document) -> bool:
    """Whether the loop builds on what was computed above it, as from a first hidden state."""
    return any(loop in statements_around(doc, place) for place in older.places)
