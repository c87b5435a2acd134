"""Reading and rewriting whole statements, for the kinds in this folder."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from ...source.expressions import receivers
from ..document import Document, Edit, Replacement
from ..syntax import parameters, scope_of

_LIBRARIES = ("torch", "F", "nn", "init")


def root_name(node: ast.AST) -> str | None:
    return getattr([*receivers(node)][-1], "id", None)


def is_reference(node: ast.AST) -> bool:
    """A variable, or an attribute of one."""
    return all(isinstance(link, ast.Name | ast.Attribute) for link in receivers(node))


def method_of(node: ast.AST | None) -> str:
    return getattr(node.func, "attr", "") if isinstance(node, ast.Call) else ""


def is_function_call(doc: Document, call: ast.Call) -> bool:
    """`torch.add(x, y)` or `relu(x)`, and not `x.add(y)`."""
    is_library = is_reference(call.func) and root_name(call.func) in (*_LIBRARIES, *doc.imported)
    return is_library or isinstance(call.func, ast.Name)


def first_operand(doc: Document, call: ast.Call) -> ast.AST | None:
    if is_function_call(doc, call):
        return next(iter(call.args), None)
    return getattr(call.func, "value", None)


def arguments(doc: Document, call: ast.Call, skip: int = 0) -> str:
    return ", ".join(map(doc.code, (*call.args[skip:], *call.keywords)))


def code_with(doc: Document, node: ast.AST, *changes: Replacement) -> str:
    start, end = doc.range(node)
    text = doc.text[start:end]
    for first, last, new in sorted(changes, reverse=True):
        text = text[: first - start] + new + text[last - start :]
    return text


def rename_method(doc: Document, call: ast.Call, name: str) -> Replacement:
    end = doc.range(call.func)[1]
    return end - len(method_of(call)), end, name


def as_lines(
    doc: Document, statement: ast.stmt, lines: Sequence[str], no_grad: bool = False
) -> Iterator[Replacement]:
    """`lines` in the statement's place. Nothing, if a block would have to open in mid-line."""
    if doc.lines_of(statement) is None:
        yield from () if no_grad else [doc.replace(statement, "; ".join(lines))]
        return
    if no_grad:
        lines = [f"with {doc.torch_name()}.no_grad():", *(doc.indent_unit + line for line in lines)]
    yield doc.replace(statement, f"\n{doc.indent(statement)}".join(lines))


def mentions(node: ast.AST, name: str | None) -> bool:
    return any(isinstance(part, ast.Name) and part.id == name for part in ast.walk(node))


def may_be_rebound(doc: Document, statement: ast.stmt, target: ast.AST) -> bool:
    """Whether a new tensor under this name gets to those who would have seen a write."""
    if not isinstance(target, ast.Name):
        return is_reference(target) and getattr(target, "attr", "") != "data"
    scope = scope_of(doc, statement)
    around = [
        n for n in doc.ancestors(statement) if n is not doc.tree and scope_of(doc, n) is scope
    ]
    loop = next(
        (n for n in around if isinstance(n, ast.For) and mentions(n.target, target.id)), None
    )
    names = [n for n in ast.walk(loop or scope) if isinstance(n, ast.Name) and n.id == target.id]
    if scope is doc.tree and loop is None:
        return True
    own = set(ast.walk(statement))
    is_bound = any(isinstance(name.ctx, ast.Store) for name in names if name not in own)
    is_read = any(doc.range(name)[0] >= doc.range(statement)[1] for name in names)
    return is_read and (is_bound or target.id in parameters(scope))


def copied_first(doc: Document, statement: ast.stmt, variable: ast.Name) -> Iterator[Edit]:
    if may_be_rebound(doc, statement, variable):
        line = f"{variable.id} = {variable.id}.clone()"
        yield doc.edit(f"Write a copy of `{variable.id}`", doc.insert_before(statement, line))


def unused_name(doc: Document, name: str) -> str:
    while mentions(doc.tree, name):
        name += "_"
    return name


def written_part(doc: Document, node: ast.AST | None) -> ast.AST | None:
    """`x[0]` in `x[0].add_(1)`, and in `x[0] += 1`."""
    return first_operand(doc, node) if isinstance(node, ast.Call) else getattr(node, "target", node)


def written_name(doc: Document, node: ast.AST | None) -> ast.AST | None:
    """`self.cache` in `self.cache[0].add_(1)`, and in `self.cache[0] += 1`."""
    written = written_part(doc, node)
    return next(filter(is_reference, receivers(written)), None) if written else None


def as_code(name: str) -> str:
    """`net[0].weight` for `net.0.weight`."""
    first, *rest = name.split(".")
    return first + "".join(f"[{part}]" if part.isdigit() else f".{part}" for part in rest)
