"""Which parts of a statement are which tensors: its syntax, read with what the run showed."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping

from ..compat.op_table import MAY_SHARE
from ..facts import Holders, Role, Write
from ..model import Place
from ..source.expressions import in_place_method, keyword
from .document import Document, Replacement

Roles = Mapping[str, Role]
REFERENCES = (ast.Name, ast.Attribute, ast.Subscript)
INNER_SCOPES = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_WRAP_ARRAYS = ("from_numpy", "as_tensor")
_NO_TENSORS = (Role.OTHER, Role.ARRAY)


def roles_at(scene: Holders, place: Place) -> Roles:
    return scene.roles.get(place.location, {})


def is_direct(place: Place) -> bool:
    """The op is on the user's line, and not inside something that the line called."""
    return not place.in_library and place.location.library is None


def is_op(node: ast.AST | None, op: str) -> bool:
    """Whether an expression spells the op that ran there. Backward's own ops have no spelling."""
    match node:
        case ast.Call(ast.Attribute(ast.Name(id=name) | ast.Attribute(attr=name), attr="apply")):
            return name == op
        case ast.Call(ast.Attribute(attr=name) | ast.Name(id=name)):
            return name == op
    return isinstance(node, ast.BinOp | ast.AugAssign | ast.Subscript)


def is_data(node: ast.AST) -> bool:
    return isinstance(node, ast.Attribute) and node.attr == "data"


def dropping_data(doc: Document, node: ast.AST, roles: Roles) -> list[Replacement]:
    """Of tensors only: a batch or a data set may have a `.data` too."""
    ends = [
        doc.range(part)[1]
        for part in ast.walk(node)
        if isinstance(part, ast.Attribute) and is_data(part)
        if roles.get(ast.unparse(part.value)) not in (*_NO_TENSORS, Role.NAMESPACE)
    ]
    return [(doc.text.rindex(".", 0, end), end, "") for end in ends]


def chain(node: ast.AST) -> list[ast.AST]:
    """`a.b[0].c()` gives `a`, `a.b`, `a.b[0]`, `a.b[0].c` and itself."""
    links = [node]
    while isinstance(links[0], ast.Attribute | ast.Subscript | ast.Call):
        first = links[0]
        links.insert(0, first.func if isinstance(first, ast.Call) else first.value)
    return links


def reference_to_memory(node: ast.AST, roles: Roles) -> ast.AST | None:
    """The start of an expression that is a whole tensor on the finding's memory."""
    for link in chain(node):
        role = roles.get(ast.unparse(link))
        is_item = (
            isinstance(link, ast.Subscript) and roles.get(ast.unparse(link.value)) is Role.HOLDS
        )
        if role is Role.SAME or (is_item and role is None):
            return link
    return None


def _wrapped_array(node: ast.AST, roles: Roles) -> ast.AST | None:
    """The start of an expression that makes a tensor of an array on that memory, or of its rows."""
    for link in chain(node):
        match link:
            case ast.Call(ast.Attribute(attr=name) | ast.Name(name), [array, *_]):
                while isinstance(array, ast.Subscript) and ast.unparse(array) not in roles:
                    array = array.value
                if name in _WRAP_ARRAYS and roles.get(ast.unparse(array)) is Role.ARRAY:
                    return link
    return None


def is_on_memory(node: ast.AST, roles: Roles) -> bool:
    """Such a tensor, or a view of one. `x.size(0)` is neither."""
    if (start := reference_to_memory(node, roles) or _wrapped_array(node, roles)) is None:
        return False
    links = chain(node)
    rest = links[links.index(start) + 1 :]
    return all(link.attr in MAY_SHARE for link in rest if isinstance(link, ast.Attribute))


def _is_namespace(doc: Document, node: ast.AST, roles: Roles) -> bool:
    known = [roles.get(ast.unparse(link)) for link in chain(node)]
    if (
        Role.SAME in known
        or Role.TENSOR in known
        or any(isinstance(n, ast.Call) for n in chain(node))
    ):
        return False
    return known[0] is Role.NAMESPACE or (
        not known[0] and ast.unparse(chain(node)[0]) in doc.imported
    )


def inplace_flag(call: ast.AST | None) -> ast.expr | None:
    """Of a call that is known to have set one. It is the last parameter wherever torch has it."""
    if flag := keyword(call, "inplace"):
        return flag.value
    last = call.args[-1] if isinstance(call, ast.Call) and call.args else None
    return last if isinstance(last, ast.Constant) and last.value is True else None


def reads_attribute(node: ast.AST | None, name: str) -> bool:
    parts = ast.walk(node) if node else ()
    return any(isinstance(part, ast.Attribute) and part.attr == name for part in parts)


def written_expression(doc: Document, node: ast.AST | None, roles: Roles) -> ast.AST | None:
    """`x[0]` in `x[0].mul_(2).add_(1)`, in `torch.relu_(x[0])` and in `x[0] += 1`."""
    if isinstance(node, ast.AugAssign):
        return node.target
    if not isinstance(node, ast.Call):
        return node
    if out := keyword(node, "out"):
        return out.value
    if isinstance(node.func, ast.Attribute) and not _is_namespace(doc, node.func.value, roles):
        written: ast.AST | None = node.func.value
    else:
        written = node.args[0] if node.args else None
    return written_expression(doc, written, roles) if in_place_method(written) else written


def written_reference(doc: Document, place: Place, write: Write) -> ast.AST | None:
    """The variable, attribute or item that a statement writes into."""
    roles = roles_at(write.scene, place)
    written = written_expression(doc, doc.operation(place), roles) if is_direct(place) else None
    return written and reference_to_memory(written, roles)


def arguments(call: ast.AST | None) -> list[ast.expr]:
    if not isinstance(call, ast.Call):
        return []
    given = [*call.args, *(keyword.value for keyword in call.keywords if keyword.arg != "out")]
    return [part for part in given if not _is_literal(part)]


def _is_literal(node: ast.AST) -> bool:
    inner = node.operand if isinstance(node, ast.UnaryOp) else node
    return isinstance(inner, ast.Constant | ast.Slice)


def operands(doc: Document, node: ast.AST | None, roles: Roles) -> list[ast.expr]:
    """In the order in which the op gets them, with its `self` first, and without literals."""
    match node:
        case ast.BinOp(left=left, right=right):
            found = [left, right]
        case ast.Call(func=func):
            found = arguments(node)
            if isinstance(func, ast.Attribute) and not _is_namespace(doc, func.value, roles):
                if roles.get(ast.unparse(func.value)) not in _NO_TENSORS:
                    found.insert(0, func.value)
        case ast.Subscript(slice=index):
            found = list(index.elts) if isinstance(index, ast.Tuple) else [index]
        case ast.AugAssign(target=target, value=value):
            found = [target, value]
        case _:
            found = []
    return [part for part in found if not _is_literal(part)]


def spelling(doc: Document, node: ast.AST) -> str:
    """As the user wrote it, on one line."""
    return ast.unparse(node) if "\n" in (code := doc.code(node)) else code


def may_be_tensor(node: ast.AST, roles: Roles) -> bool:
    is_value = isinstance(node, (*REFERENCES, ast.Call, ast.BinOp))
    return is_value and roles.get(ast.unparse(node)) in (None, Role.SAME, Role.TENSOR)


def scope_of(doc: Document, node: ast.AST) -> ast.AST:
    scopes = ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef, ast.Module
    return next(above for above in doc.ancestors(node) if isinstance(above, scopes))


def parameters(scope: ast.AST) -> set[str]:
    arguments = getattr(scope, "args", None)
    return {n.arg for n in ast.walk(arguments) if isinstance(n, ast.arg)} if arguments else set()


def references(node: ast.AST, context: type = ast.expr_context) -> Iterator[str]:
    """Dotted names in full, such as `self.fc.weight`. That of a method call is its receiver's."""
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        parts: list[ast.AST] = [node.func.value, *node.args, *node.keywords]
    elif all(isinstance(link, ast.Name | ast.Attribute) for link in chain(node)):
        yield from [ast.unparse(node)] * isinstance(getattr(node, "ctx", None), context)
        return
    else:
        parts = list(ast.iter_child_nodes(node))
    for part in parts:
        yield from references(part, context)


def may_meet(one: str, other: str) -> bool:
    """`net` and `net.fc.weight` may be about one tensor. `net.fc` and `net.head` are not."""
    pairs = zip(*(name.partition("[")[0].split(".") for name in (one, other)), strict=False)
    return all(left == right for left, right in pairs)
