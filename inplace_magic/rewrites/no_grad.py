"""Edits that change whether autograd records a write."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from ..facts import Write
from ..model import Place
from ..source.document import Document
from ..source.edit import Edit
from ..source.expressions import chain, in_place_method, is_data, keyword
from .operands import dropping_data, is_direct, roles_at


def within(
    doc: Document, place: Place, context: str, text: str, last: ast.stmt | None = None
) -> Iterator[Edit]:
    statement = doc.statement(place)
    if statement and (change := doc.wrap(statement, f"with {doc.torch_name()}.{context}():", last)):
        yield doc.edit(text, change)


def _updated(statement: ast.stmt) -> list[str]:
    """The names that lead to what a statement writes, if it does nothing else."""
    match statement:
        case ast.AugAssign(target) | ast.Assign([ast.Subscript() as target]):
            return [ast.unparse(link) for link in chain(target)]
        case ast.Expr(ast.Call(args=args) as call) if in_place_method(call):
            return [ast.unparse(link) for part in (call, *args[:1]) for link in chain(part)]
    return []


def as_update(doc: Document, place: Place, write: Write) -> Iterator[Edit]:
    """An edit that puts the write under `no_grad`, with the lines below it that write leaves too."""
    statement = doc.statement(place)
    is_out = isinstance(statement, ast.Expr) and keyword(statement.value, "out")
    if statement is None or not is_direct(place) or not (_updated(statement) or is_out):
        return
    block, last = doc.block_of(statement), statement
    for following in block[block.index(statement) + 1 :]:
        names = _updated(following)
        if not (write.name in names or write.holders.trainable & set(names)):
            break
        last = following
    text = "For an update or an initialisation, use `no_grad`"
    yield from within(doc, place, "no_grad", text, last)


def without_requires_grad(doc: Document, made: Place) -> Iterator[Edit]:
    call = doc.operation(made)
    if isinstance(call, ast.Call) and (flag := keyword(call, "requires_grad")):
        text = "A tensor that collects results needs no `requires_grad`"
        yield doc.edit(text, doc.drop_keyword(call, flag))


def parameter_replaced(doc: Document, place: Place, write: Write) -> Iterator[Edit]:
    """An edit that puts a computed tensor in a parameter's place.

    A module takes a computed tensor in a parameter's place only once that is deleted.
    """
    statement = doc.statement(place)
    match statement:
        case ast.Assign(targets=[ast.Attribute(attr="data", value=target)], value=value):
            pass
        case ast.Expr(ast.Call(ast.Attribute(attr="copy_", value=target), [value])):
            target = target.value if is_data(target) else target  # type: ignore[attr-defined]
        case _:
            return
    if isinstance(target, ast.Attribute) and write.grad_enabled:
        name = doc.code(target)
        (first, last), (start, end) = doc.range(statement), doc.range(value)
        is_call = isinstance(statement, ast.Expr)
        opening, closing = ("(", ")") if value.end_lineno != value.lineno else ("", "")
        yield doc.edit(
            f"Put the computed tensor in the place of the parameter `{name}`",
            doc.insert_before(statement, f"del {name}"),
            (first, start, f"{name} = {opening}"),
            *([(end, last, closing)] if is_call or closing or end < last else []),
            *dropping_data(doc, value, roles_at(write.holders, place)),
        )


def functional_call(doc: Document, load: Place) -> Iterator[Edit]:
    """An edit that turns `net.load_state_dict(w); net(x)` into `functional_call(net, w, (x,))`."""
    call, statement = doc.operation(load), doc.statement(load)
    if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute) and call.args):
        return
    lines = statement and doc.lines_of(statement)
    if call.func.attr != "load_state_dict" or not lines or statement is None:
        return
    module, weights = doc.code(call.func.value), doc.code(call.args[0])
    changes = []
    for use in ast.walk(doc.parent[statement]):
        is_later_call = isinstance(use, ast.Call) and use.lineno > call.lineno and not use.keywords
        if isinstance(use, ast.Call) and is_later_call and doc.code(use.func) == module:
            inputs = ", ".join(map(doc.code, use.args)) + "," * (len(use.args) == 1)
            code = f"{doc.torch_name()}.func.functional_call({module}, {weights}, ({inputs}))"
            changes.append(doc.replace(use, code))
    if changes:
        text = f"Call `{module}` with these weights through `functional_call`"
        yield doc.edit(text, (*lines, ""), *changes)
