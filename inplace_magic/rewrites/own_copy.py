"""Edits that make a line keep a copy, where it kept a second name for the same memory."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from enum import Enum, auto

from ..compat.op_table import GIVE_ARRAYS
from ..model import Place
from ..source.document import Document
from ..source.edit import Replacement
from ..source.expressions import (
    REFERENCES,
    method_of,
    receivers,
    repeated_item,
    root_name,
    targets_of,
)


class Form(Enum):
    """What sort of value is to be copied."""

    TENSOR = auto()
    ARRAY = auto()
    DICT = auto()  # of tensors
    LIST = auto()
    NESTED = auto()  # any other container


def statement_storing(doc: Document, place: Place, name: str) -> ast.stmt | None:
    """The statement on a line that puts a value in `name`, or else the one that was running."""
    root = name.partition(".")[0].partition("[")[0]
    parts = [
        (statement, part)
        for statement in doc.statements_on(place)
        for part in (
            [statement.value] if isinstance(statement, ast.Expr) else targets_of(statement)
        )
    ]
    exact = (statement for statement, part in parts if name in map(ast.unparse, receivers(part)))
    alike = (statement for statement, part in parts if root_name(part) == root)
    return next(exact, None) or next(alike, None) or doc.statement(place)


def values_kept(statement: ast.stmt | None, name: str) -> list[ast.expr]:
    """What a statement assigns or adds to `name`."""
    match statement:
        case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if len(targets) == len(values):
            pairs = zip(targets, values, strict=True)
            return [value for target, value in pairs if ast.unparse(target) == name]
        case ast.Assign(value=value) | ast.Expr(ast.Call(ast.Attribute(), [*_, value])):
            return [value]
    return []


def copied(doc: Document, value: ast.expr, form: Form) -> list[Replacement]:
    """The replacements that turn a value of a known form into a copy."""
    if form is Form.DICT:
        return [doc.replace(value, f"{{k: v.clone() for k, v in {doc.atom(value)}.items()}}")]
    if form is Form.LIST:
        return [doc.replace(value, f"[v.clone() for v in {doc.atom(value)}]")]
    if form is not Form.NESTED:
        return [doc.call_method(value, "copy" if form is Form.ARRAY else "clone")]
    if doc.imported.get("deepcopy") == "deepcopy":
        return [doc.replace(value, f"deepcopy({doc.code(value)})")]
    if any(isinstance(n, ast.Import) and n.names[0].name == "copy" for n in doc.tree.body):
        return [doc.replace(value, f"copy.deepcopy({doc.code(value)})")]
    importing = doc.insert_before(doc.statement_of(value), "from copy import deepcopy")
    return [importing, doc.replace(value, f"deepcopy({doc.code(value)})")]


def parts_copied(
    doc: Document, value: ast.expr, form: Form | None, op: str | None, source: str | None
) -> list[Replacement]:
    """`copied` for the parts of a value that share memory: those made by `op`, and `source`."""
    items: list[ast.expr] | None = None
    match value:
        case ast.ListComp(elt=item) | ast.DictComp(value=item):
            items = [item]
        case ast.Dict(values=items) | ast.List(elts=items) | ast.Tuple(elts=items):
            pass
        case ast.Call(ast.Attribute(attr="state_dict")) if form in (None, Form.NESTED):
            form = Form.DICT if op == "detach" else Form.NESTED  # an optimizer's has no op
        case ast.Call(ast.Attribute(attr=name)) | ast.Attribute(attr=name) if name == op:
            if name != "state_dict":
                form = Form.ARRAY if op in GIVE_ARRAYS else Form.TENSOR
        case _ if isinstance(value, REFERENCES) and ast.unparse(value) == source:
            form = form if form is Form.ARRAY else Form.TENSOR
    if items is not None:
        inner = Form.TENSOR if form in (Form.DICT, Form.LIST) else None
        return [change for item in items for change in parts_copied(doc, item, inner, op, source)]
    return copied(doc, value, form) if form else []


def one_for_each(doc: Document, statement: ast.stmt) -> Iterator[list[Replacement]]:
    """For each way in which a statement puts one tensor in several places, how to give each its own."""
    if isinstance(statement, ast.Assign) and len(statement.targets) > 1:
        first, *others = map(doc.code, statement.targets)
        lines = [f"{first} = {doc.code(statement.value)}"]
        yield doc.as_lines(statement, lines + [f"{name} = {first}.clone()" for name in others])
    for node in ast.walk(statement):
        if (item := repeated_item(node)) is None:
            continue
        new = f"{doc.code(item)}.clone()" if isinstance(item, REFERENCES) else doc.code(item)
        if isinstance(node, ast.Call) and method_of(node):
            key = doc.unused_name("key")
            yield [doc.replace(node, f"{{{key}: {new} for {key} in {doc.code(node.args[0])}}}")]
        elif not isinstance(node, ast.BinOp):
            yield [doc.call_method(item)]
        else:
            is_left = item in getattr(node.left, "elts", ())
            display, count = (node.left, node.right) if is_left else (node.right, node.left)
            loop = f"{new} for _ in range({doc.code(count)})"
            yield [
                doc.replace(
                    node, f"[{loop}]" if isinstance(display, ast.List) else f"tuple({loop})"
                )
            ]
