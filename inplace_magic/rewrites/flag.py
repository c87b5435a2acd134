"""Edits that turn a module's `inplace` flag off."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace

from ..model import Owner, Place
from ..source.document import Document, Documents
from ..source.edit import Edit, FlagBuiltOff, FlagSetOff, as_guesses
from ..source.expressions import binds, inplace_flag, references
from .operands import is_op

MAX_GUESSES = 3


def turned_off(code: Documents, place: Place) -> Iterator[Edit]:
    owner = place.owner
    if owner is None or not owner.inplace:
        return
    doc = code.doc(owner.built or place)
    built = doc.operation(owner.built) if owner.built else _built_in_class(doc, place, owner)
    flag = inplace_flag(built)
    if flag and _sets_it(built, flag, owner):
        text = f"Build the {owner.class_name} with `inplace=False`"
        yield _built_off(doc, text, flag)
    else:
        if owner.built is None:
            yield from as_guesses(_built_nearby(doc, place, owner))
        yield from _set_before_the_call(code, place, owner)


def _built_nearby(doc: Document, place: Place, owner: Owner) -> Iterator[Edit]:
    """The calls in the running class, and in functions that it names. A trial tells which it is."""
    statement = doc.statement(place)
    homes: list[ast.AST] = [
        n for n in (doc.ancestors(statement) if statement else ()) if isinstance(n, ast.ClassDef)
    ]
    names = {n.id for home in homes for n in ast.walk(home) if isinstance(n, ast.Name)}
    homes += [n for n in doc.tree.body if isinstance(n, ast.FunctionDef) and n.name in names]
    calls = [n for home in homes for n in ast.walk(home) if isinstance(n, ast.Call)]
    flags = [inplace_flag(call) for call in calls if is_op(call, owner.class_name)]
    for flag in [flag for flag in flags if flag and _sets_it(None, flag, owner)][:MAX_GUESSES]:
        yield _built_off(doc, f"Build the {owner.class_name} with `inplace=False`", flag)


def _built_off(doc: Document, text: str, flag: ast.expr) -> Edit:
    call = next(node for node in doc.ancestors(flag) if isinstance(node, ast.Call))
    return replace(doc.edit(text, doc.replace(flag, "False")), live=FlagBuiltOff(doc.range(call)))


def _built_in_class(doc: Document, place: Place, owner: Owner) -> ast.AST | None:
    """The call that builds a layer, if the running class has just one line that sets it."""
    call = doc.operation(place)
    if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute)):
        return None
    home = next((n for n in doc.ancestors(call) if isinstance(n, ast.ClassDef)), call)
    values = [
        node.value
        for node in ast.walk(home)
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == ast.unparse(call.func)
    ]
    if len(values) != 1:
        return None
    built, positions = values[0], owner.path.rpartition(f".{call.func.attr}.")[2].split(".")
    if all(map(str.isdigit, positions)):  # a layer in a `Sequential`
        for position in map(int, positions):
            layers = getattr(built, "args", [])
            if position >= len(layers) or any(isinstance(layer, ast.Starred) for layer in layers):
                return None
            built = layers[position]
    return built


def _sets_it(call: ast.AST | None, flag: ast.expr, owner: Owner) -> bool:
    """Whether this argument is what turned the module's flag on.

    A library's model may hand `inplace=` down, but a bare `True` there can mean anything.
    """
    if isinstance(flag, ast.Constant) and not flag.value:
        return False
    return is_op(call, owner.class_name) or flag not in getattr(call, "args", ())


def _set_before_the_call(code: Documents, place: Place, owner: Owner) -> Iterator[Edit]:
    root, *links = owner.path.split(".")
    variable = root.partition("[")[0]
    for frame in reversed((place, *place.callers)):
        doc = code.doc(frame)
        statement = doc.statement(frame)
        names = references(statement) if statement else ()
        if statement and variable in {name.partition(".")[0] for name in names}:
            break
    else:
        return
    blocks = ast.For | ast.While | ast.With | ast.If
    while isinstance(above := doc.parent[statement], blocks) and not binds(above, variable):
        statement = above
    if all(link.isidentifier() for link in links):
        text = f"Turn the flag of this {owner.class_name} off"
        lines = [f"{owner.path}.inplace = False"]
        live = FlagSetOff(doc.range(statement), owner.path)
    else:  # one of a row of layers, whose others would fail next
        text, unit = f"Turn the flag of each {owner.class_name} off", doc.indent_unit
        lines = [
            f"for submodule in {root}.modules():",
            f'{unit}if type(submodule).__name__ == "{owner.class_name}":',
            f"{unit * 2}submodule.inplace = False",
        ]
        live = FlagSetOff(doc.range(statement), root, owner.class_name)
    yield replace(doc.edit(text, doc.insert_before(statement, "\n".join(lines))), live=live)
