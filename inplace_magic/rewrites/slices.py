"""Edits that take the parts of a tensor as slices, which autograd allows to be written."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from ..model import Place
from ..source.document import Document
from ..source.edit import Edit
from ..source.expressions import callee_name, is_reference, keyword, method_of
from .operands import first_operand, is_function_call


def sliced(doc: Document, made: Place, shape: tuple[int, ...]) -> Iterator[Edit]:
    """An edit to the call that split a tensor of this shape. It suits other shapes too."""
    call = doc.operation(made)
    if not isinstance(call, ast.Call) or (whole := first_operand(doc, call, {})) is None:
        return
    given = call.args[1:] if is_function_call(doc, call, {}) else call.args
    op = callee_name(call)
    position = 0 if op == "unbind" else 1
    named = keyword(call, "dim")
    dim = _number(named.value if named else next(iter(given[position:]), ast.Constant(0)))
    if dim is None or not -len(shape) <= dim < len(shape) or len(given) < position:
        return
    if op == "chunk":
        # The two place an uneven remainder differently, unless there are two parts.
        count = _number(given[0])
        if method_of(call) and count and (count == 2 or shape[dim] % count == 0):
            text = "Slice it with `tensor_split`, whose parts can be written"
            yield doc.edit(text, doc.rename_method(call, "tensor_split"))
        return
    match doc.parent[call]:
        case ast.Assign([ast.Tuple(names)]) if is_reference(whole):
            if any(isinstance(name, ast.Starred) for name in names):
                return
            indices = _ranges(doc, given[0], len(names)) if given[:position] else range(len(names))
            before, after = ("..., ", ", :" * (-dim - 1)) if dim < 0 else (":, " * dim, "")
            if parts := [f"{doc.code(whole)}[{before}{index}{after}]" for index in indices]:
                yield doc.edit(
                    "Take slices, which can be written", doc.replace(call, ", ".join(parts))
                )


def _number(node: ast.expr) -> int | None:
    try:
        value = ast.literal_eval(node)
    except (ValueError, TypeError):
        return None
    return value if type(value) is int else None


def _ranges(doc: Document, sizes: ast.expr, count: int) -> list[str]:
    """The slice of each part of `split(sizes)`. Empty if a size might be a list, or be computed."""
    if isinstance(sizes, ast.List | ast.Tuple):
        each = sizes.elts[:-1]
    elif _number(sizes):
        each = [sizes] * (count - 1)
    else:
        return []
    numbers = [number for size in each if (number := _number(size)) is not None]
    if len(numbers) == len(each):
        ends = [str(sum(numbers[:n])) for n in range(1, len(each) + 1)]
    elif all(is_reference(size) or _number(size) for size in each):
        ends = [" + ".join(map(doc.code, each[:n])) for n in range(1, len(each) + 1)]
    else:
        return []
    return [f"{start}:{end}" for start, end in zip(["", *ends], [*ends, ""], strict=True)]
