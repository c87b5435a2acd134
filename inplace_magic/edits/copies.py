"""Edits that give a write, a save or a snapshot memory of its own."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from ..model import Place
from .document import Document, Edit
from .syntax import REFERENCES, operands, written_reference

_GIVE_TUPLES = ("chunk", "split", "tensor_split", "unbind", "meshgrid", "broadcast_tensors")


def clone_first(doc: Document, place: Place, written: str | None) -> Iterator[Edit]:
    target, statement = written_reference(doc, place, written), doc.statement(place)
    if target is not None and statement is not None:
        name = doc.code(target)
        insertion = doc.insert_before(statement, f"{name} = {name}.clone()")
        yield doc.edit(f"Write into a copy of `{name}`", insertion)


def _is_one_kept_value(doc: Document, node: ast.expr) -> bool:
    parent = doc.parent[node]
    is_unpacked = isinstance(parent, ast.Assign) and isinstance(parent.targets[0], ast.Tuple)
    callee = ast.unparse(node.func).rpartition(".")[2] if isinstance(node, ast.Call) else ""
    return not (is_unpacked or isinstance(parent, ast.Expr) or callee in _GIVE_TUPLES)


def clone_result(doc: Document, place: Place, text: str) -> Iterator[Edit]:
    node = doc.operation(place)
    is_read = isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
    if isinstance(node, ast.expr) and is_read and _is_one_kept_value(doc, node):
        # In `net(x)`, the result of `net.2` is not the result of the expression.
        callee = ast.unparse(node.func) if isinstance(node, ast.Call) else ""
        path = place.owner.path if place.owner and place.in_library else callee
        is_inside = path.rpartition(".")[2] != callee.rpartition(".")[2]
        yield Edit(text, doc.source, (doc.call_method(node),), is_guess=is_inside)


def clone_operands(
    doc: Document, node: ast.AST | None, names: tuple[str | None, ...], only_named: bool = False
) -> Iterator[Edit]:
    """Operands that mention one of `names` come first, and are cloned together."""
    words = {re.split(r"[.\[]", name)[0] for name in names if name} - {"self"}
    words |= {name.rpartition(".")[2] for name in names if name}
    parts = operands(node)
    named = [part for part in parts if words & set(re.findall(r"\w+", doc.code(part)))]
    named = [part for part in named if isinstance(part, REFERENCES)] or named
    groups = [named] if named else []
    groups += [] if only_named else [[part] for part in parts if [part] != named]
    for group in groups:
        text = f"Pass a copy of `{doc.code(group[0])}`"
        changes = tuple(doc.call_method(part) for part in group)
        is_guess = group is not named and (len(parts) > 1 or any(names))
        yield Edit(text, doc.source, changes, is_guess=is_guess)


def snapshot_copied(doc: Document, place: Place, op: str | None, name: str) -> Iterator[Edit]:
    statement = doc.statement(place)
    if statement is None:
        return
    values: list[ast.AST] = []
    for node in ast.walk(statement):
        if isinstance(node, ast.Assign):
            target = node.targets[0]
            if isinstance(target, ast.Tuple) and isinstance(node.value, ast.Tuple):
                pairs = zip(target.elts, node.value.elts, strict=False)
                values += [value for part, value in pairs if doc.code(part) == name]
            else:
                values.append(node.value)
        elif isinstance(node, ast.Call) and re.search(r"\.(append|add)\w*$", doc.code(node.func)):
            values += node.args[-1:]
    for value in values:
        text = f"Keep a real copy in `{name}`"
        if doc.code(value).endswith("state_dict()"):
            code = f"{{k: v.clone() for k, v in {doc.code(value)}.items()}}"
            yield doc.edit(text, doc.replace(value, code))
            continue
        parts: list[ast.AST] = [value]
        if isinstance(value, ast.ListComp | ast.GeneratorExp):
            parts = [value.elt]
        elif isinstance(value, ast.DictComp):
            parts = [value.value]
        elif isinstance(value, ast.Dict | ast.List | ast.Tuple):
            items = value.values if isinstance(value, ast.Dict) else value.elts
            parts = [item for item in items if not isinstance(item, ast.Constant)]
        method = "copy" if op in ("numpy", "__array__") else "clone"
        yield doc.edit(text, *(doc.call_method(part, method) for part in parts))


def saving_copies(doc: Document, place: Place) -> Iterator[Edit]:
    hooks = "autograd.graph.saved_tensors_hooks"
    header = f"with {doc.torch_name()}.{hooks}(lambda t: t.detach().clone(), lambda t: t):"
    statement = doc.statement(place)
    if statement and (change := doc.wrap(statement, header)):
        text = f"Let line {statement.lineno} save copies, at the cost of their memory"
        yield Edit(text, doc.source, (change,), is_guess=True, is_last_resort=True)
