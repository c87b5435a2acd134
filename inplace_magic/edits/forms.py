"""Edits that put an out-of-place form in the place of a write."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from ..model import Place
from .document import Document, Edit, Replacement
from .syntax import (
    REFERENCES,
    in_place_method,
    is_data,
    is_index,
    receiver_of,
    without_data,
)

_OPERATORS: dict[type, str] = {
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
NO_OUT_OF_PLACE_FORM = frozenset(
    "apply_ cauchy_ exponential_ fill_diagonal_ geometric_ log_normal_ map_ map2_ normal_ random_ "
    "resize_ resize_as_ resize_as_sparse_ set_ share_memory_ sparse_resize_ "
    "sparse_resize_and_clear_ uniform_".split()
)


def _operand(doc: Document, node: ast.expr, operator: ast.operator) -> str:
    is_sum = isinstance(operator, ast.Add | ast.Sub)
    binds_tighter = isinstance(node, ast.BinOp) and isinstance(
        node.op, ast.Mult | ast.Div | ast.Pow | ast.MatMult
    )
    return doc.code(node) if is_sum and binds_tighter else doc.atom(node)


def out_of_place(
    doc: Document, place: Place, written: str | None, drop_data: bool = False
) -> Iterator[Edit]:
    node, statement = doc.operation(place), doc.statement(place)
    if node is None and isinstance(statement, ast.Expr):  # a write that no torch op showed
        node = statement.value
    text = "Compute it out of place"
    clean = without_data if drop_data else str
    if isinstance(statement, ast.AugAssign) and (node is statement or node is None):
        target = statement.target.value if is_data(statement.target) else statement.target  # type: ignore[union-attr]
        if type(statement.op) in _OPERATORS and not is_index(target, written):
            name, value = doc.code(target), clean(_operand(doc, statement.value, statement.op))
            code = f"{name} = {name} {_OPERATORS[type(statement.op)]} {value}"
            yield doc.edit(text, doc.replace(statement, code))
    elif isinstance(statement, ast.Assign) and node is statement.targets[0] and is_data(node):
        code = f"{doc.code(node.value)} = {clean(doc.code(statement.value))}"  # type: ignore[attr-defined]
        yield doc.edit("Rebind the name, and not its `.data`", doc.replace(statement, code))
    elif isinstance(node, ast.Call) and statement is not None:
        yield from _call_out_of_place(doc, node, statement, written, text)


def _has_out_of_place_form(method: ast.Attribute) -> bool:
    is_initialiser = ast.unparse(method.value).rpartition(".")[2] == "init"
    return not (is_initialiser or method.attr[0] == "_" or method.attr in NO_OUT_OF_PLACE_FORM)


def _call_out_of_place(
    doc: Document, call: ast.Call, statement: ast.stmt, written: str | None, text: str
) -> Iterator[Edit]:
    method = in_place_method(call)
    flag = next((k for k in call.keywords if k.arg == "inplace"), None)
    out = next((k for k in call.keywords if k.arg == "out"), None)
    changes: list[Replacement] = []
    if flag is not None:
        target = call.args[0] if call.args else None
        changes.append(doc.replace(flag.value, "False"))
    elif out is not None:
        target = out.value
        changes.append(doc.drop_keyword(call, out))
    elif method is not None and _has_out_of_place_form(method):
        target = receiver_of(call)  # type: ignore[assignment]
        receiver = doc.code(method.value.value if is_data(method.value) else method.value)  # type: ignore[attr-defined]
        arguments = doc.text[doc.range(method)[1] : doc.range(call)[1]]
        torch = doc.torch_name()
        special = {
            "copy_": doc.atom(call.args[0]) + ".clone()" if call.args else "",
            "zero_": f"{torch}.zeros_like({receiver})",
            "fill_": f"{torch}.full_like({receiver}, {arguments[1:]}",
        }
        code = special.get(method.attr) or f"{receiver}.{method.attr[:-1]}{arguments}"
        changes.append(doc.replace(call, code))
    else:
        return
    if isinstance(statement, ast.Expr):
        outermost = statement.value
        is_chain = outermost is call or receiver_of(outermost) is receiver_of(call)
        if not (is_chain and isinstance(target, REFERENCES)) or is_index(target, written):
            return
        start = doc.range(statement)[0]
        changes.append((start, start, f"{doc.code(target)} = "))
    yield doc.edit(text, *changes)


def one_call_forms(doc: Document, place: Place) -> Iterator[Edit]:
    """`select_scatter`, `index_put` and `masked_fill` for an index assignment."""
    statement = doc.statement(place)
    if isinstance(statement, ast.Assign) and len(statement.targets) == 1:
        target, value = statement.targets[0], doc.code(statement.value)
    elif isinstance(statement, ast.AugAssign) and type(statement.op) in _OPERATORS:
        target, right = statement.target, _operand(doc, statement.value, statement.op)
        value = f"{doc.code(target)} {_OPERATORS[type(statement.op)]} {right}"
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
        forms += [f"masked_fill({doc.code(parts[0])}, {value})"] if len(parts) == 1 else []
    for form in forms:
        text = f"Build a new tensor with `{form.partition('(')[0]}`"
        yield doc.edit(text, doc.replace(statement, f"{name} = {name}.{form}"))


def inplace_false(doc: Document, built: Place | None, class_name: str) -> Iterator[Edit]:
    """A module that was deep-copied was built on no line, so every call of its class counts."""
    calls = [doc.operation(built)] if built else list(doc.parent)
    changes = []
    for call in calls:
        if not isinstance(call, ast.Call) or not (
            built or ast.unparse(call.func).endswith(class_name)
        ):
            continue
        flags = [keyword.value for keyword in call.keywords if keyword.arg == "inplace"]
        flags += [arg for arg in call.args[-1:] if getattr(arg, "value", None) is True]
        changes += [doc.replace(flag, "False") for flag in flags[:1]]
    if changes:
        yield doc.edit(f"Build the {class_name} with `inplace=False`", *changes)


def rows_by_index(doc: Document, loop_line: Place, name: str | None) -> Iterator[Edit]:
    """Iterating gives views that must not be written, and indexing gives ones that may."""
    loop = doc.statement(loop_line)
    if isinstance(loop, ast.For):
        for rows in loop.iter.args if isinstance(loop.iter, ast.Call) else [loop.iter]:
            if isinstance(rows, REFERENCES):
                code = "({0}[i] for i in range(len({0})))".format(doc.code(rows))
                yield doc.edit(f"Take `{name or 'each row'}` by index", doc.replace(rows, code))
