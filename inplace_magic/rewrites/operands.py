"""Which parts of a statement are which tensors: its syntax, read with what the run showed."""

from __future__ import annotations

import ast
from collections.abc import Mapping

from ..compat.op_table import MAY_SHARE
from ..facts import Holders, Role, Write
from ..model import Place
from ..source.document import Document
from ..source.edit import Replacement
from ..source.expressions import (
    REFERENCES,
    chain,
    in_place_method,
    is_data,
    is_reference,
    keyword,
    receivers,
)

Roles = Mapping[str, Role]
_WRAP_ARRAYS = ("from_numpy", "as_tensor")
_NO_TENSORS = (Role.OTHER, Role.ARRAY)


def roles_at(holders: Holders, place: Place) -> Roles:
    return holders.roles.get(place.location, {})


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


def dropping_data(doc: Document, node: ast.AST, roles: Roles) -> list[Replacement]:
    """The replacements that drop `.data` from tensors. A batch or a data set may have one too."""
    ends = [
        doc.range(part)[1]
        for part in ast.walk(node)
        if isinstance(part, ast.Attribute) and is_data(part)
        if roles.get(ast.unparse(part.value)) not in (*_NO_TENSORS, Role.NAMESPACE)
    ]
    return [(doc.text.rindex(".", 0, end), end, "") for end in ends]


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
    """Whether an expression is a tensor on the finding's memory, or a view of one."""
    if (start := reference_to_memory(node, roles) or _wrapped_array(node, roles)) is None:
        return False
    links = chain(node)
    rest = links[links.index(start) + 1 :]
    return all(link.attr in MAY_SHARE for link in rest if isinstance(link, ast.Attribute))


def is_array(node: ast.AST, roles: Roles) -> bool:
    """Whether an expression is a NumPy array on the finding's memory, or is taken from one."""
    return any(roles.get(ast.unparse(link)) is Role.ARRAY for link in chain(node))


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


def written_expression(doc: Document, node: ast.AST | None, roles: Roles) -> ast.AST | None:
    """The expression that a write goes to.

    `x[0]` in `x[0].mul_(2).add_(1)`, in `torch.relu_(x[0])` and in `x[0] += 1`.
    """
    if isinstance(node, ast.AugAssign):
        return node.target
    if not isinstance(node, ast.Call):
        return node
    if out := keyword(node, "out"):
        return out.value
    written = first_operand(doc, node, roles)
    return written_expression(doc, written, roles) if in_place_method(written) else written


def written_reference(doc: Document, place: Place, write: Write) -> ast.AST | None:
    """The variable, attribute or item that a statement writes into."""
    roles = roles_at(write.holders, place)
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
    """An op's operands in its own order, with its `self` first, and without literals."""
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


def may_be_tensor(node: ast.AST, roles: Roles) -> bool:
    is_value = isinstance(node, (*REFERENCES, ast.Call, ast.BinOp))
    return is_value and roles.get(ast.unparse(node)) in (None, Role.SAME, Role.TENSOR)


def argument_code(doc: Document, call: ast.Call, skip: int = 0) -> str:
    """The code between a call's brackets, without the first `skip` arguments."""
    return ", ".join(map(doc.code, (*call.args[skip:], *call.keywords)))


def is_function_call(doc: Document, call: ast.Call, roles: Roles) -> bool:
    """Whether it is `torch.add(x, y)` or `relu(x)`, and not `x.add(y)`."""
    return not isinstance(call.func, ast.Attribute) or _is_namespace(doc, call.func.value, roles)


def first_operand(doc: Document, call: ast.Call, roles: Roles) -> ast.AST | None:
    """The tensor that a call works on: `x` in both `torch.add(x, y)` and `x.add(y)`."""
    if is_function_call(doc, call, roles):
        return next(iter(call.args), None)
    return getattr(call.func, "value", None)


def written_name(doc: Document, place: Place, write: Write) -> ast.AST | None:
    """The variable or attribute that is written: `self.cache` in `self.cache[0] += 1`."""
    written = written_expression(doc, doc.operation(place), roles_at(write.holders, place))
    return next(filter(is_reference, receivers(written)), None) if written else None
