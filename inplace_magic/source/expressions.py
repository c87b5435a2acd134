"""What several layers ask of an expression's syntax tree."""

from __future__ import annotations

import ast
from collections.abc import Iterator


def receivers(node: ast.AST) -> Iterator[ast.AST]:
    """An expression and what it is built on: `x.t()[0]`, then `x.t()`, then `x`."""
    while True:
        yield node
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            node = node.func.value
        elif isinstance(node, ast.Attribute | ast.Subscript):
            node = node.value
        else:
            return


def callee_name(call: ast.Call) -> str:
    """The last name of what is called: `relu` for both `F.relu(x)` and `relu(x)`."""
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


def keyword(node: ast.AST | None, name: str) -> ast.keyword | None:
    keywords = node.keywords if isinstance(node, ast.Call) else ()
    return next((keyword for keyword in keywords if keyword.arg == name), None)


def in_place_method(node: ast.AST | None) -> ast.Attribute | None:
    """The method of a call such as `x.add_(1)`, or None.

    By PyTorch's rule for its names, so only for a call that is known to be PyTorch's.
    """
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        name = node.func.attr
        return node.func if name.endswith("_") and not name.endswith("__") else None
    return None


REFERENCES = (ast.Name, ast.Attribute, ast.Subscript)
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
INNER_SCOPES = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def chain(node: ast.AST) -> list[ast.AST]:
    """The steps of an expression: `a`, `a.b`, `a.b[0]`, `a.b[0].c` and `a.b[0].c()`."""
    links = [node]
    while isinstance(links[0], ast.Attribute | ast.Subscript | ast.Call):
        first = links[0]
        links.insert(0, first.func if isinstance(first, ast.Call) else first.value)
    return links


def is_data(node: ast.AST) -> bool:
    return isinstance(node, ast.Attribute) and node.attr == "data"


def inplace_flag(call: ast.AST | None) -> ast.expr | None:
    """The argument that gives a call its `inplace` flag, if it is known to have set one.

    It is the last parameter wherever torch has it.
    """
    if flag := keyword(call, "inplace"):
        return flag.value
    last = call.args[-1] if isinstance(call, ast.Call) and call.args else None
    return last if isinstance(last, ast.Constant) and last.value is True else None


def reads_attribute(node: ast.AST | None, name: str) -> bool:
    parts = ast.walk(node) if node else ()
    return any(isinstance(part, ast.Attribute) and part.attr == name for part in parts)


def parameters(scope: ast.AST) -> set[str]:
    arguments = getattr(scope, "args", None)
    return {n.arg for n in ast.walk(arguments) if isinstance(n, ast.arg)} if arguments else set()


def references(node: ast.AST, context: type = ast.expr_context) -> Iterator[str]:
    """Dotted names in full, such as `self.fc.weight`. That of a method call is its receiver's."""
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        parts: list[ast.AST] = [node.func.value, *node.args, *node.keywords]
    elif all(isinstance(link, ast.Name | ast.Attribute) for link in chain(node)):
        if isinstance(getattr(node, "ctx", None), context):
            yield ast.unparse(node)
        return
    else:
        parts = list(ast.iter_child_nodes(node))
    for part in parts:
        yield from references(part, context)


def may_meet(one: str, other: str) -> bool:
    """Whether two dotted names may be about one tensor.

    `net` and `net.fc.weight` may be. `net.fc` and `net.head` are not.
    """
    pairs = zip(*(name.partition("[")[0].split(".") for name in (one, other)), strict=False)
    return all(left == right for left, right in pairs)


def root_name(node: ast.AST) -> str | None:
    return getattr([*receivers(node)][-1], "id", None)


def is_reference(node: ast.AST) -> bool:
    """Whether it is a variable, or an attribute of one."""
    return all(isinstance(link, ast.Name | ast.Attribute) for link in receivers(node))


def method_of(node: ast.AST | None) -> str:
    return getattr(node.func, "attr", "") if isinstance(node, ast.Call) else ""


def has_name(node: ast.AST, name: str | None) -> bool:
    return any(isinstance(part, ast.Name) and part.id == name for part in ast.walk(node))


def as_code(name: str) -> str:
    """A member's name as code: `net[0].weight` for `net.0.weight`."""
    first, *rest = name.split(".")
    return first + "".join(f"[{part}]" if part.isdigit() else f".{part}" for part in rest)


def binds(function: ast.AST, name: str) -> bool:
    stores = (part for part in ast.walk(function) if isinstance(part, ast.Name))
    is_stored = any(part.id == name and isinstance(part.ctx, ast.Store) for part in stores)
    return is_stored or name in parameters(function)


def targets_of(node: ast.AST) -> list[ast.expr]:
    if isinstance(node, ast.AnnAssign | ast.AugAssign):
        return [node.target] if node.value else []
    found = list(node.targets) if isinstance(node, ast.Assign) else []
    for target in found:
        found += target.elts if isinstance(target, ast.Tuple | ast.List) else []
    return [target for target in found if not isinstance(target, ast.Tuple | ast.List)]


def repeated_item(node: ast.AST) -> ast.expr | None:
    """The one value that fills a whole container: `t` in `[t] * n` or `{k: t for k in keys}`."""
    match node:
        case ast.BinOp(ast.List([item]) | ast.Tuple([item]), ast.Mult()):
            return item
        case ast.BinOp(_, ast.Mult(), ast.List([item]) | ast.Tuple([item])):
            return item
        case ast.Call(ast.Attribute(attr="fromkeys"), [_, item]):
            return item
        case ast.ListComp(item, loops) | ast.DictComp(_, item, loops) if is_reference(item):
            if not any(binds(loop.target, root_name(item) or "") for loop in loops):
                return item
    return None


def kept_parts(value: ast.expr) -> Iterator[ast.expr]:
    """The expressions whose results end up in a value as they are: itself, or a container's items."""
    match value:
        case ast.Tuple(items) | ast.List(items) | ast.Dict(_, items):
            for item in items:
                yield from kept_parts(item)
        case ast.Call(ast.Name("dict"), [], keywords):
            for keyword in keywords:
                yield from kept_parts(keyword.value)
        case _:
            repeated = repeated_item(value)
            yield from kept_parts(repeated) if repeated else [value]
