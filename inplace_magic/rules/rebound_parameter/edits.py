"""Edits that keep a name on its tensor, or that show the optimizer the new one."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ...model import Place
from ...rewrites.move import lines_named, moving, statements_around
from ...rewrites.out_of_place import OPERATORS
from ...source.document import Document, Documents
from ...source.edit import Edit, Replacement
from ...source.expressions import (
    as_code,
    has_name,
    method_of,
    reads_attribute,
    receivers,
    root_name,
)
from .symptom import Symptom

if TYPE_CHECKING:
    from .evidence import ReboundParameter


def edits_for(
    code: Documents, place: Place, statement: ast.stmt, rebound: ReboundParameter
) -> Iterator[Edit]:
    doc, old, new = code.doc(place), rebound.old, rebound.new
    fits = old is not None and (new is None or (old.shape, old.dtype) == (new.shape, new.dtype))
    is_whole = isinstance(statement, ast.Assign) and not _rebinds_container(rebound)
    if rebound.symptom is Symptom.NO_GRADIENT:
        yield from _for_missing_gradient(code, place, statement, rebound, fits and is_whole)
        return
    is_layer = rebound.symptom is Symptom.LEFT_OUT and not (rebound.is_update and is_whole)
    if is_layer and not (is_whole and fits and place.iterations):
        yield from _optimizer_informed(doc, statement, rebound)
    if fits and is_whole and isinstance(statement, ast.Assign):
        yield from _in_place(doc, [statement], rebound, resets=False)
    elif not is_layer and rebound.symptom is Symptom.LEFT_OUT and new and new.is_leaf:
        yield from _optimizer_informed(doc, statement, rebound)


def _for_missing_gradient(
    code: Documents,
    place: Place,
    statement: ast.stmt,
    rebound: ReboundParameter,
    can_be_in_place: bool,
) -> Iterator[Edit]:
    """Edits that update the tensor in place, or that make each new one a leaf."""
    doc, nodes = code.doc(place), list(_code_of_a_round(code, place, rebound))
    alike = _alike(doc, statement, rebound)
    name = root_name(alike[0].targets[0]) if alike else None
    # `start = w` is meant to keep the old values, and `params = [w, b]` to follow them.
    names = rebound.write.name or "", *rebound.holders
    is_kept = len(names) > 1 and all(map(str.isidentifier, names))
    is_kept = is_kept or any(_keeps(node, name) for node in nodes)
    must_stay = rebound.is_optimized or any(
        _zeroes(node) and has_name(node, name) for node in nodes
    )
    if can_be_in_place and (must_stay or not is_kept):
        is_reset = any(_resets(node, name, rebound.is_optimized) for node in nodes)
        yield from _in_place(doc, alike, rebound, resets=not is_reset)
    if not must_stay:
        yield from _new_leaves(doc, alike)


def _code_of_a_round(code: Documents, place: Place, rebound: ReboundParameter) -> Iterator[ast.AST]:
    """The nodes of the loops around the rebinding, and of the other functions that have run.

    With no loop, it is a cell that is run again and again, and all of that counts.
    """
    frames = (place, *place.callers)
    for doc in dict.fromkeys(map(code.doc, filter(None, (*frames, rebound.noticed)))):
        around = statements_around(doc, place)
        pending: list[ast.AST] = [node for node in around if isinstance(node, ast.For | ast.While)]
        looping = {doc.scope_of(loop) for loop in pending}
        for node in doc.parent:
            if isinstance(node, ast.FunctionDef) and node not in looping:
                if (doc.source.filename, node.name) in rebound.functions_run:
                    pending += node.body
        if not place.iterations:
            pending += doc.tree.body
        for node in pending:
            if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                yield node
                pending += ast.iter_child_nodes(node)


def _rebinds_container(rebound: ReboundParameter) -> bool:
    """Whether the name is that of a module, list or dict, and not of one tensor."""
    return rebound.tensor_name != rebound.write.name


def _alike(doc: Document, statement: ast.stmt, rebound: ReboundParameter) -> list[ast.Assign]:
    """The statement and its like: `b = b - lr * b.grad` beside `w = w - lr * w.grad`."""
    return [
        other
        for other in doc.block_of(statement)
        if isinstance(other, ast.Assign) and len(other.targets) == 1
        if other is statement
        or (
            (name := ast.unparse(other.targets[0])) in rebound.untrained
            and has_name(other.value, name.partition(".")[0])
        )
    ]


def _keeps(node: ast.AST, name: str | None) -> bool:
    """Whether it is `path.append(w)`, which would collect one tensor over and over."""
    if not (isinstance(node, ast.Call) and method_of(node) == "append" and node.args):
        return False
    copies = {"clone", "item", "tolist", "copy"} & set(map(method_of, receivers(node.args[0])))
    return root_name(node.args[0]) == name and not copies


def _zeroes(node: ast.AST) -> bool:
    return method_of(node) == "zero_" and reads_attribute(node, "grad")


def _resets(node: ast.AST, name: str | None, is_optimized: bool) -> bool:
    """Whether a node clears the gradient of `name`."""
    if method_of(node) == "zero_grad":
        return is_optimized
    is_stored = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
    is_cleared = is_stored and getattr(node, "attr", None) == "grad"
    return (is_cleared or _zeroes(node)) and has_name(node, name)


def _pairs(statement: ast.Assign) -> list[tuple[ast.expr, ast.expr]]:
    """Each target of an assignment, with its value."""
    target, value = statement.targets[0], statement.value
    if not isinstance(target, ast.Tuple):
        return [(target, value)]
    return list(zip(target.elts, value.elts, strict=False)) if isinstance(value, ast.Tuple) else []


def _bare_value(value: ast.expr) -> ast.expr:
    """A value without the `nn.Parameter(...)` or `.detach().requires_grad_()` around it."""
    while isinstance(value, ast.Call):
        if ast.unparse(value.func).rpartition(".")[2] == "Parameter" and value.args:
            value = value.args[0]
        elif method_of(value) in ("detach", "requires_grad_"):
            value = value.func.value  # type: ignore[attr-defined]
        else:
            break
    return value


def _write_of(doc: Document, target: ast.expr, value: ast.expr) -> str:
    """The in-place statement that gives a target this value."""
    name, value = doc.code(target), _bare_value(value)
    # A tensor has no `@=` of its own, so that would rebind as well.
    if isinstance(value, ast.BinOp) and type(value.op) in OPERATORS.keys() - {ast.MatMult}:
        if doc.code(value.left) in (name, f"{name}.data", f"{name}.detach()"):
            return f"{name} {OPERATORS[type(value.op)]}= {doc.code(value.right)}"
    return f"{name}.copy_({doc.code(value)})"


def _in_place(
    doc: Document, statements: list[ast.Assign], rebound: ReboundParameter, resets: bool
) -> Iterator[Edit]:
    changes: list[Replacement] = []
    for statement in statements:
        pairs = _pairs(statement)
        lines = [_write_of(doc, target, value) for target, value in pairs]
        # The old tensor keeps its gradient, and the next backward would add to it.
        if resets:
            lines += [f"{doc.code(target)}.grad = None" for target, _ in pairs]
        has_grad = any(state is None or state.requires_grad for state in (rebound.old, rebound.new))
        found = list(doc.as_lines(statement, lines, rebound.write.grad_enabled and has_grad))
        if not (pairs and found):
            return
        changes += found
    yield doc.edit("Update it in place", *changes)


def _new_leaves(doc: Document, statements: list[ast.Assign]) -> Iterator[Edit]:
    changes = []
    for value in (value for statement in statements for _, value in _pairs(statement)):
        item = value.value if isinstance(value, ast.DictComp) else getattr(value, "elt", value)
        changes.append(doc.replace(item, f"{doc.atom(item)}.detach().requires_grad_()"))
    yield doc.edit("Make each new tensor a leaf that requires grad", *changes)


def _optimizer_informed(
    doc: Document, statement: ast.stmt, rebound: ReboundParameter
) -> Iterator[Edit]:
    """Edits that build the optimizer after the replacement, or give it the new parameters."""
    optimizer, name = rebound.optimizer, rebound.write.name or ""
    if optimizer is None:
        return
    block, root = doc.block_of(statement), name.partition(".")[0].partition("[")[0]
    earlier = block[: block.index(statement)]
    built = [
        other
        for other in earlier
        if isinstance(other, ast.Assign) and ast.unparse(other.targets[0]) == optimizer
    ]
    own = doc.lines_of(statement)
    if built and own and has_name(built[-1].value, root):
        # A scheduler goes with its optimizer.
        users = [s for s in earlier[earlier.index(built[-1]) :] if has_name(s, optimizer)]
        spans = [span for user in users if (span := doc.lines_of(user))]
        if len(spans) == len(users) and all(isinstance(user, ast.Assign) for user in users):
            moved = "".join(doc.text[start:end] for start, end in spans)
            yield moving(
                doc,
                f"Build `{optimizer}` after {lines_named(doc, statement)}, and not on "
                f"{lines_named(doc, built[-1])}",
                *((start, end, "") for start, end in spans),
                (own[1], own[1], moved),
            )
    place = rebound.write.place
    if place and not (place.function or place.iterations) and rebound.untrained:
        names = ", ".join(map(as_code, rebound.untrained))
        is_long = len(rebound.untrained) > 2 and all(n.startswith(name) for n in rebound.untrained)
        if is_long and not rebound.is_update:
            names = f"*{as_code(name)}.parameters()"
        line = f'{optimizer}.add_param_group({{"params": [{names}]}})'
        yield doc.edit(f"Give `{optimizer}` the new parameters", doc.insert_after(statement, line))
