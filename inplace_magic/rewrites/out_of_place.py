"""Edits that put an out-of-place form in the place of a write."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from ..facts import Write
from ..model import Place
from ..source.document import Document
from ..source.edit import Edit, Replacement
from ..source.expressions import REFERENCES, in_place_method, inplace_flag, is_data, keyword
from .operands import dropping_data, is_direct, roles_at, written_expression, written_reference

OPERATORS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
    ast.MatMult: "@",
    ast.BitAnd: "&",
    ast.BitOr: "|",
    ast.BitXor: "^",
}
# Without its underscore, each of these is missing, means something else, or gives booleans.
NO_OUT_OF_PLACE_FORM = frozenset(
    "apply_ bernoulli_ cauchy_ constant_ copy_ exponential_ fill_ fill_diagonal_ geometric_ "
    "kaiming_uniform_ log_normal_ map_ map2_ normal_ random_ resize_ resize_as_ resize_as_sparse_ "
    "set_ share_memory_ sparse_resize_ sparse_resize_and_clear_ uniform_ zero_ "
    "eq_ ne_ lt_ le_ gt_ ge_ less_ less_equal_ greater_ greater_equal_ not_equal_ "
    "logical_and_ logical_or_ logical_xor_ logical_not_".split()
)
_TEXT = "Compute it out of place"


def _needs_brackets(node: ast.expr, operator: ast.operator) -> bool:
    if isinstance(node, ast.BinOp) and isinstance(operator, ast.Add | ast.Sub):
        return not isinstance(node.op, ast.Mult | ast.Div | ast.Pow | ast.MatMult)
    if isinstance(node, ast.UnaryOp):
        return isinstance(node.op, ast.Not)
    return not isinstance(node, (*REFERENCES, ast.Call, ast.Constant))


def rebinding(doc: Document, text: str, statement: ast.stmt, *changes: Replacement) -> Edit:
    is_local = isinstance(doc.scope_of(statement), ast.FunctionDef)
    return Edit(text, doc.source, changes, rebinds=True, rebinds_local=is_local)


def _spelled_out(doc: Document, statement: ast.AugAssign, name: str) -> list[Replacement]:
    """The replacements that turn `x += y` into `x = x + y`.

    Only the operator is touched, so the rest keeps its lines and comments.
    """
    operator = OPERATORS[type(statement.op)]
    found = re.compile(rf"{re.escape(operator)}=\s*").search(
        doc.text, doc.range(statement.target)[1]
    )
    assert found is not None
    start, end = doc.range(statement.value)
    if _needs_brackets(statement.value, statement.op) and doc.range(statement)[1] == end:
        return [(found.start(), start, f"= {name} {operator} ("), (end, end, ")")]
    return [(*found.span(), f"= {name} {operator} ")]


def out_of_place(
    doc: Document, place: Place, write: Write, drop_data: bool = False, may_promote: bool = False
) -> Iterator[Edit]:
    """Edits that compute the same values into a new tensor. None if its dtype would differ."""
    node, roles = doc.operation(place), roles_at(write.holders, place)
    promotes = write.promotes or write.holders.every_run.promotes
    if node is None or (promotes and not may_promote) or not is_direct(place):
        return
    statement, target = doc.statement_of(node), written_reference(doc, place, write)
    written = written_expression(doc, node, roles)
    if drop_data and isinstance(written, ast.Attribute) and is_data(written):
        written = written.value
    dropped = dropping_data(doc, statement, roles) if drop_data else []
    is_whole = target is not None and written is target
    if isinstance(node, ast.AugAssign) and is_whole and type(node.op) in OPERATORS:
        changes = _spelled_out(doc, node, doc.spelling(target))  # type: ignore[arg-type]
        yield rebinding(doc, _TEXT, statement, *changes, *dropped)
    elif is_data(node) and is_whole:
        yield rebinding(doc, "Rebind the name, and not its `.data`", statement, *dropped)
    elif isinstance(node, ast.Call) and (change := _call_out_of_place(doc, node)):
        outermost: ast.AST = node
        while method := in_place_method(doc.parent.get(doc.parent[outermost])):
            if method.value is not outermost:
                break
            outermost = doc.parent[method]
        if not (isinstance(statement, ast.Expr) and statement.value is outermost):
            yield doc.edit(_TEXT, change, *dropped)
        elif is_whole:
            start = doc.range(statement)[0]
            assignment = start, start, f"{doc.spelling(target)} = "  # type: ignore[arg-type]
            yield rebinding(doc, _TEXT, statement, change, assignment, *dropped)


def array_out_of_place(doc: Document, place: Place) -> Iterator[Edit]:
    """Edits for a write that no torch op showed, so that only its line is known."""
    statement = doc.statement(place)
    match statement:
        case ast.AugAssign(ast.Name() | ast.Attribute() as target) if (
            type(statement.op) in OPERATORS
        ):
            changes = _spelled_out(doc, statement, doc.spelling(target))
            yield rebinding(doc, _TEXT, statement, *changes)
        case ast.Expr(ast.Call() as call) if out := keyword(call, "out"):
            start = doc.range(statement)[0]
            assignment = start, start, f"{doc.spelling(out.value)} = "
            yield rebinding(doc, _TEXT, statement, assignment, doc.drop_keyword(call, out))


def _call_out_of_place(doc: Document, call: ast.Call) -> Replacement | None:
    if out := keyword(call, "out"):
        return doc.drop_keyword(call, out)
    if method := in_place_method(call):
        end = doc.range(method)[1]
        has_form = method.attr[0] != "_" and method.attr not in NO_OUT_OF_PLACE_FORM
        return (end - 1, end, "") if has_form else None
    flag = inplace_flag(call)
    return doc.replace(flag, "False") if flag else None


def through_a_temporary(doc: Document, call: ast.Call, written: ast.AST, op: str) -> Edit:
    """An edit that runs an in-place op on a clone and copies that back, so all names see the write."""
    (first, last), end = doc.range(call), doc.range(written)[1]
    code = f"{doc.spelling(written)}.copy_({doc.text[first:end]}.clone(){doc.text[end:last]})"
    return doc.edit(f"Let {op}() keep a result of its own", doc.replace(call, code))


def one_call_forms(doc: Document, place: Place) -> Iterator[Edit]:
    """Edits that turn an index assignment into `select_scatter`, `index_put` or `masked_fill`."""
    statement = doc.statement(place)
    if isinstance(statement, ast.Assign) and len(statement.targets) == 1:
        target, value = statement.targets[0], doc.code(statement.value)
    elif isinstance(statement, ast.AugAssign) and type(statement.op) in OPERATORS:
        target, right = statement.target, doc.code(statement.value)
        right = f"({right})" if _needs_brackets(statement.value, statement.op) else right
        value = f"{doc.code(target)} {OPERATORS[type(statement.op)]} {right}"
    else:
        return
    if not (isinstance(target, ast.Subscript) and isinstance(target.value, REFERENCES)):
        return
    name = doc.code(target.value)
    parts = target.slice.elts if isinstance(target.slice, ast.Tuple) else [target.slice]
    chosen = [(dim, part) for dim, part in enumerate(parts) if ast.unparse(part) != ":"]
    if any(isinstance(part, ast.Slice) for _, part in chosen):
        return
    forms = []
    if len(chosen) == 1:
        forms.append(f"select_scatter({value}, {chosen[0][0]}, {doc.code(chosen[0][1])})")
    if len(chosen) == len(parts) and not any(isinstance(part, ast.Constant) for part in parts):
        forms.append(f"index_put(({', '.join(map(doc.code, parts))},), {value})")
        if len(parts) == 1:
            forms.append(f"masked_fill({doc.code(parts[0])}, {value})")
    for form in forms:
        text = f"Build a new tensor with `{form.partition('(')[0]}`"
        yield rebinding(doc, text, statement, doc.replace(statement, f"{name} = {name}.{form}"))


def rows_by_index(doc: Document, loop_line: Place, write: Write) -> Iterator[Edit]:
    """An edit that takes a loop's rows by index.

    Iterating gives views that must not be written, and indexing gives ones that may.
    """
    loop = doc.statement(loop_line)
    if not isinstance(loop, ast.For):
        return
    holders = {holder.name for holder in write.holders.of_memory or ()}
    for rows in loop.iter.args if isinstance(loop.iter, ast.Call) else [loop.iter]:
        if ast.unparse(rows) in holders:
            code = "({0}[i] for i in range(len({0})))".format(doc.code(rows))
            yield doc.edit(f"Take `{write.name or 'each row'}` by index", doc.replace(rows, code))
