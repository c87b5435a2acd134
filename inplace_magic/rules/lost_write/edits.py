"""Edits that make a write reach the tensor that it names."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from ...compat.op_table import CASTS, RESHAPES, VIEWS
from ...rewrites.operands import Roles, argument_code, first_operand, is_function_call, roles_at
from ...source.document import Document
from ...source.edit import Check, Edit, on_purpose
from ...source.expressions import has_name, is_data, is_reference, keyword, method_of, receivers

if TYPE_CHECKING:
    from .evidence import LostWrite


_ARITHMETIC = "add sub mul div pow neg clamp clip lerp masked_fill addcmul addcdiv".split()


def _roles(lost: LostWrite) -> Roles:
    return roles_at(lost.write.holders, lost.write.place) if lost.write.place else {}


def _instead(
    doc: Document, statement: ast.stmt, lost: LostWrite, text: str, *lines: str
) -> Iterator[Edit]:
    """An edit that puts `lines` in the place of the statement, under `no_grad` if a leaf needs that."""
    is_refused = lost.write.is_parameter and lost.write.grad_enabled
    for change in doc.as_lines(statement, lines, is_refused and not _is_detached(lines[-1])):
        yield doc.edit(text, change)


def _is_detached(line: str) -> bool:
    """Whether it calls a method by way of `.data` or `.detach()`, and so needs no `no_grad`."""
    try:
        call = ast.parse(line, mode="eval").body
    except SyntaxError:  # an assignment
        return False
    return any(is_data(link) or method_of(link) == "detach" for link in receivers(call))


def _is_literal_index(part: ast.expr) -> bool:
    if isinstance(part, ast.UnaryOp):
        return _is_literal_index(part.operand)
    return isinstance(part, ast.Slice) or type(getattr(part, "value", "")) in (int, type(...))


def _parts(index: ast.expr) -> list[ast.expr]:
    return list(index.elts) if isinstance(index, ast.Tuple) else [index]


def _is_view(node: ast.AST, subject: str) -> bool:
    """Whether a write to this expression is sure to reach the subject."""
    for link in receivers(node):
        if ast.unparse(link) == subject:
            return True
        if isinstance(link, ast.Call) and method_of(link) not in VIEWS:
            return False
        if isinstance(link, ast.Subscript) and not all(map(_is_literal_index, _parts(link.slice))):
            return subject.count("[") >= ast.unparse(link).count("[")  # an item of a list
    return True


def _written_back(doc: Document, copy: ast.AST, lost: LostWrite, value: str) -> str | None:
    """The statement that puts `value` where the copy was taken from."""
    if isinstance(copy, ast.Subscript):
        return f"{doc.code(copy)} = {value}" if _is_view(copy.value, lost.subject) else None
    source = first_operand(doc, copy, _roles(lost)) if isinstance(copy, ast.Call) else None
    op = lost.copy and lost.copy.op
    if (
        source is None
        or op not in (*RESHAPES, *CASTS, "contiguous")
        or not _is_view(source, lost.subject)
    ):
        return None
    name = doc.atom(source)
    return f"{name}.copy_({value}{f'.view_as({name})' if op in RESHAPES else ''})"


def _one_index(
    doc: Document, statement: ast.stmt, copy: ast.Subscript, lost: LostWrite
) -> str | None:
    """The statement with one index: `x[mask, 0] = 1` for `x[mask][:, 0] = 1`. None if it has no such form."""
    outer = doc.parent[copy]
    if isinstance(outer, ast.Subscript) and isinstance(outer.ctx, ast.Store):
        first, *rest = _parts(outer.slice)
        dims = len(lost.state.shape or ()) if lost.state else 0
        is_plain = ast.unparse(copy.value) == lost.subject and len(lost.copy_shape) <= dims
        if ast.unparse(first) in (":", "...") and rest and all(map(_is_literal_index, rest)):
            if is_plain and not isinstance(copy.slice, ast.Tuple):
                rest = rest if isinstance(first, ast.Slice) else [first, *rest]
                index = ", ".join(map(doc.code, (copy.slice, *rest)))
                return doc.code_with(
                    statement, doc.replace(outer, f"{doc.code(copy.value)}[{index}]")
                )
    call = doc.parent.get(outer)
    if isinstance(statement, ast.Expr) and call is statement.value and isinstance(call, ast.Call):
        if method_of(call) == "zero_" or (method_of(call) == "fill_" and call.args):
            return _written_back(doc, copy, lost, doc.code(call.args[0]) if call.args else "0")
    return None


def _returns_the_copy(doc: Document, node: ast.AST, copy: ast.AST, lost: LostWrite) -> bool:
    """Whether a chain of in-place calls gives the copy that it starts from."""
    while isinstance(node, ast.Call) and node is not copy and method_of(node).endswith("_"):
        node = first_operand(doc, node, _roles(lost)) or node.func
    return node is copy


def through_copy(doc: Document, statement: ast.stmt, lost: LostWrite) -> Iterator[Edit]:
    """Edits for a write that went into a copy."""
    assert lost.copy is not None
    made, text = lost.copy.place, f"Write the result back into `{lost.subject}`"
    copy = doc.operation(made) if made.location.filename == doc.source.filename else None
    instead = partial(_instead, doc, statement, lost)
    line: str | None
    if copy is None:
        return
    if lost.would_truncate:
        yield from _converted_for_good(doc, statement, copy, lost)
    elif statement not in doc.ancestors(copy):
        yield from _named_copy(doc, statement, copy, lost, text)
    elif isinstance(copy, ast.Call) and method_of(copy) in _ARITHMETIC:
        line = doc.code_with(statement, doc.rename_method(copy, method_of(copy) + "_"))
        yield from instead(f"Make `{method_of(copy)}` in place too", line)
    elif isinstance(copy, ast.Subscript) and (line := _one_index(doc, statement, copy, lost)):
        yield from instead("Assign with one index", line)
    elif isinstance(statement, ast.Expr) and _returns_the_copy(doc, statement.value, copy, lost):
        if line := _written_back(doc, copy, lost, doc.code(statement.value)):
            yield from instead(text, line)
    elif line := _written_back(doc, copy, lost, part := doc.unused_name("part")):
        write = doc.code_with(statement, doc.replace(copy, part))
        yield from instead(text, f"{part} = {doc.code(copy)}", write, line)


def _converted_for_good(
    doc: Document, statement: ast.stmt, copy: ast.AST, lost: LostWrite
) -> Iterator[Edit]:
    """An edit that moves the name to the converted tensor, since its own would truncate."""
    if not (isinstance(copy, ast.Call) and isinstance(statement, ast.Expr) and lost.has_one_name):
        return
    source = first_operand(doc, copy, _roles(lost))
    if source and is_reference(source) and _returns_the_copy(doc, statement.value, copy, lost):
        line = f"{doc.code(source)} = {doc.code(statement)}"
        yield doc.edit("Keep the converted tensor", doc.replace(statement, line))


def _named_copy(
    doc: Document, statement: ast.stmt, copy: ast.AST, lost: LostWrite, text: str
) -> Iterator[Edit]:
    """An edit that writes a named copy back, after the last line that mentions it."""
    match doc.parent[copy]:
        case ast.Assign(targets=[ast.Name(id=name)]) as made if has_name(statement, name):
            last = [other for other in doc.block_of(made) if has_name(other, name)][-1]
            is_refused = lost.write.is_parameter and lost.write.grad_enabled
            if line := _written_back(doc, copy, lost, name):
                line = f"with {doc.torch_name()}.no_grad(): {line}" if is_refused else line
                yield doc.edit(text, doc.insert_after(last, line))


def through_attribute(doc: Document, statement: ast.stmt, lost: LostWrite) -> Iterator[Edit]:
    """Edits for a write to a computed attribute."""
    attribute = lost.subject.rpartition(".")[2]
    links = (node for node in ast.walk(statement) if getattr(node, "attr", None) == attribute)
    if lost.stored_as is None or not isinstance(node := next(links, None), ast.Attribute):
        return
    if lost.stored_as != attribute:
        stored = f"{doc.code(node.value)}.{lost.stored_as}"
        line = doc.code_with(statement, doc.replace(node, stored))
        for change in doc.as_lines(
            statement, [line], lost.write.grad_enabled and not is_data(doc.parent[node])
        ):
            yield doc.edit(f"Write `{stored}`, from which it is computed", change)
        return
    name, values = doc.code(node), doc.unused_name("values")
    write = doc.code_with(statement, doc.replace(node, values))
    lines = f"{values} = {name}.detach().clone()", write, f"{name} = {values}"
    for change in doc.as_lines(statement, lines):
        yield doc.edit(f"Change a copy, and assign it to `{name}`", change)


def copied_in(doc: Document, statement: ast.stmt, lost: LostWrite) -> Iterator[Edit]:
    """Edits that copy values in, where the line only swapped a temporary."""
    text = "Copy the values in"
    match statement:
        case ast.Assign(targets=[ast.Attribute(value=target)], value=value):
            line = f"{doc.code(target)}.copy_({doc.code(value)})"
        case ast.Assign(targets=[ast.Subscript() as target], value=value):
            detached = "" if str(lost.write.name).endswith("state_dict()") else ".detach()"
            line = f"{doc.code(target)}{detached}.copy_({doc.code(value)})"
        case ast.Expr(ast.Call(ast.Attribute(ast.Call(ast.Attribute(model, "state_dict"))), [new])):
            text = "Load the entries"
            line = f"{doc.code(model)}.load_state_dict({doc.code(new)}, strict=False)"
        case _:
            return
    yield from _instead(doc, statement, lost, text, line)


def accumulated(doc: Document, statement: ast.stmt, lost: LostWrite) -> Iterator[Edit]:
    """Edits that add up the updates to repeated indices."""
    match statement:
        case ast.AugAssign(target=ast.Subscript() as target, op=op, value=value):
            pass
        case ast.Assign([ast.Subscript() as target], ast.BinOp(left, op, value)):
            if isinstance(op, ast.Add) and ast.unparse(value) == ast.unparse(target):
                left, value = value, left
            if ast.unparse(left) != ast.unparse(target):
                return
        case _:
            return
    name, torch, parts = doc.code(target.value), doc.torch_name(), _parts(target.slice)
    amount = f"-{doc.atom(value)}" if isinstance(op, ast.Sub) else doc.code(value)
    shapes = lost.index_shapes
    if len(shapes) != len(parts):  # one variable holds the whole index
        parts, shapes = [ast.Starred(target.slice)], ((),)
    chosen = [
        (dim, part) for dim, part in enumerate(parts) if ast.unparse(part) not in (":", "...")
    ]
    if any(isinstance(part, ast.Slice) or ast.unparse(part) == "None" for _, part in chosen):
        return
    if chosen[-1][0] == len(chosen) - 1:
        indices = [_as_index_tensor(doc, part, shapes[dim] is not None) for dim, part in chosen]
        index = f"({', '.join(indices)}{',' * (len(indices) == 1)})"
        amount = f"{torch}.as_tensor({amount}, dtype={name}.dtype)"
        line = f"{name}.index_put_({index}, {amount}, accumulate=True)"
    elif len(chosen) == 1 and len(shapes[chosen[0][0]] or ()) == 1:
        dim = chosen[0][0] - len(parts) * (ast.unparse(parts[0]) == "...")
        amount = f"{torch}.zeros_like({doc.code(target)}).add({amount})"
        line = f"{name}.index_add_({dim}, {doc.code(chosen[0][1])}, {amount})"
    else:
        return
    yield doc.edit("Add up the updates", doc.replace(statement, line))


def result_kept(doc: Document, statement: ast.stmt, lost: LostWrite) -> Iterator[Edit]:
    """Edits that assign a dropped result, or use the in-place form."""
    if not (isinstance(statement, ast.Expr) and isinstance(call := statement.value, ast.Call)):
        return
    if (receiver := first_operand(doc, call, _roles(lost))) is None or lost.state is None:
        return
    op, instead = lost.write.op, partial(_instead, doc, statement, lost)
    steps = [link for link in receivers(receiver) if isinstance(link, ast.Call)]
    named = getattr(steps[-1].func, "value", receiver) if steps else receiver
    has_history = lost.state.requires_grad and not lost.write.is_parameter
    if (
        has_history and is_reference(named) and not is_data(named)
    ):  # backward may need the old values
        kept = instead("Keep the result", f"{doc.code(named)} = {doc.code(call)}")
        yield from on_purpose(kept, Check.NOTHING, "")  # another name for it would not follow
    if isinstance(named, ast.Subscript) and not _is_view(named, lost.subject):
        yield from instead("Assign the result", f"{doc.code(named)} = {doc.code(call)}")
        return
    twins = [
        doc.rename_method(step, method_of(step) + "_")
        for step in steps
        if not method_of(step).endswith("_") and method_of(step) != "detach"
    ]
    inner = doc.code_with(receiver, *twins)
    if not is_function_call(doc, call, _roles(lost)):
        line = f"{inner}.{op}_({argument_code(doc, call)})"
    elif lost.has_flag:
        flag = keyword(call, "inplace")
        rest = [doc.code(part) for part in (*call.args[1:], *call.keywords) if part is not flag]
        line = f"{doc.code(call.func)}({', '.join((inner, *rest))}, inplace=True)"
    else:
        line = f"{inner}.{op}_({argument_code(doc, call, skip=1)})"
    yield from instead("Use the in-place form", line)


def _as_index_tensor(doc: Document, part: ast.expr, is_tensor: bool) -> str:
    """One part of an index, as the code that `index_put_` takes."""
    if isinstance(part, ast.Starred):
        return f"*{doc.code(part.value)}"
    return doc.code(part) if is_tensor else f"{doc.torch_name()}.as_tensor({doc.code(part)})"
