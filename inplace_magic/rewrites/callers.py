"""The variables that the source passes to a writer, also in calls that have not run."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from ..facts import Holder
from ..model import Place
from ..source.document import Document, Documents
from ..source.expressions import callee_name, is_reference, keyword

Passed = tuple[ast.Call, Holder]


def passed_as(code: Documents, function: ast.FunctionDef, written: ast.Name) -> Iterator[Passed]:
    """What each call of a function gives for a parameter, if that is what gets written."""
    names = [argument.arg for argument in (*function.args.posonlyargs, *function.args.args)]
    if written.id not in names or _is_assigned_above(function, written):
        return
    for doc in code.docs():
        for call in _calls(doc):
            if callee_name(call) == function.name:
                is_method = isinstance(call.func, ast.Attribute) and names[0] in ("self", "cls")
                position = names.index(written.id) - is_method
                named = keyword(call, written.id)
                given = [named.value] if named else call.args[position : position + 1]
                yield from _holders(doc, call, given)


def passed_to_same_callee(doc: Document, place: Place) -> Iterator[Passed]:
    """What each call in a text gives to the module that is called at `place`."""
    own = doc.operation(place)
    if not (isinstance(own, ast.Call) and place.owner and doc.code(own.func) == place.owner.path):
        return
    for call in _calls(doc):
        if ast.unparse(call.func) == ast.unparse(own.func):
            yield from _holders(doc, call, call.args[:1])


def _is_assigned_above(function: ast.FunctionDef, written: ast.Name) -> bool:
    assignments = (
        s for s in function.body if isinstance(s, ast.Assign) and s.lineno < written.lineno
    )
    return any(ast.unparse(target) == written.id for s in assignments for target in s.targets)


def _calls(doc: Document) -> Iterator[ast.Call]:
    return (node for node in doc.parent if isinstance(node, ast.Call))


def _holders(doc: Document, call: ast.Call, given: list[ast.expr]) -> Iterator[Passed]:
    for name in map(ast.unparse, filter(is_reference, given)):
        yield call, Holder(name, doc.place_of(call), (id(call), name))
