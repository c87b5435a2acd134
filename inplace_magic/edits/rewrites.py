"""Each way to rewrite one write or one save. They know only syntax; `proposals` chooses."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from ..model import Place
from .document import Document, Edit, Replacement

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
_NO_OUT_OF_PLACE_FORM = {"normal_", "uniform_", "random_", "exponential_", "set_", "resize_"}
_VIEW_ATTRIBUTES = {"real", "imag", "T", "mT"}
_REFERENCES = (ast.Name, ast.Attribute, ast.Subscript)


def edit(doc: Document, text: str, *replacements: Replacement) -> Edit:
    return Edit(text, doc.source, replacements)


def _is_data(node: ast.AST) -> bool:
    return isinstance(node, ast.Attribute) and node.attr == "data"


def _without_data(code: str) -> str:
    return re.sub(r"\.data\b", "", code)


def _in_place_method(node: ast.AST | None) -> ast.Attribute | None:
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        name = node.func.attr
        return node.func if name.endswith("_") and not name.endswith("__") else None
    return None


def _receiver(node: ast.AST) -> ast.AST:
    """`x` in `x.data.mul_(2).add_(1)`, and in `torch.relu_(x)`."""
    while (method := _in_place_method(node)) or _is_data(node):
        if method and isinstance(node, ast.Call) and node.args and _is_library(method.value):
            node = node.args[0]
        else:
            node = method.value if method else node.value  # type: ignore[attr-defined]
    return node


def _is_library(node: ast.AST) -> bool:
    return ast.unparse(node).partition(".")[0] in ("torch", "F", "nn", "init")


def _operand(doc: Document, node: ast.expr, operator: ast.operator) -> str:
    is_sum = isinstance(operator, ast.Add | ast.Sub)
    binds_tighter = isinstance(node, ast.BinOp) and isinstance(
        node.op, ast.Mult | ast.Div | ast.Pow | ast.MatMult
    )
    return doc.code(node) if is_sum and binds_tighter else doc.atom(node)


def out_of_place(doc: Document, place: Place, drop_data: bool = False) -> Iterator[Edit]:
    node, statement = doc.operation(place), doc.statement(place)
    if node is None and isinstance(statement, ast.Expr):  # a write that no torch op showed
        node = statement.value
    text = "Compute it out of place"
    clean = _without_data if drop_data else str
    if isinstance(statement, ast.AugAssign) and (node is statement or node is None):
        target = statement.target.value if _is_data(statement.target) else statement.target  # type: ignore[union-attr]
        if type(statement.op) in _OPERATORS and not _is_index(target):
            name, value = doc.code(target), clean(_operand(doc, statement.value, statement.op))
            code = f"{name} = {name} {_OPERATORS[type(statement.op)]} {value}"
            yield edit(doc, text, doc.replace(statement, code))
    elif isinstance(statement, ast.Assign) and node is statement.targets[0] and _is_data(node):
        code = f"{doc.code(node.value)} = {clean(doc.code(statement.value))}"  # type: ignore[attr-defined]
        yield edit(doc, "Rebind the name, and not its `.data`", doc.replace(statement, code))
    elif isinstance(node, ast.Call) and statement is not None:
        yield from _call_out_of_place(doc, node, statement, text)


def _is_index(node: ast.AST) -> bool:
    """Part of a tensor, as far as syntax tells: a string key is a dict's."""
    if isinstance(node, ast.Attribute):
        return node.attr in _VIEW_ATTRIBUTES
    is_key = isinstance(node, ast.Subscript) and isinstance(getattr(node.slice, "value", 0), str)
    return isinstance(node, ast.Subscript) and not is_key


def _call_out_of_place(
    doc: Document, call: ast.Call, statement: ast.stmt, text: str
) -> Iterator[Edit]:
    method = _in_place_method(call)
    flag = next((k for k in call.keywords if k.arg == "inplace"), None)
    out = next((k for k in call.keywords if k.arg == "out"), None)
    changes: list[Replacement] = []
    if flag is not None:
        target = call.args[0] if call.args else None
        changes.append(doc.replace(flag.value, "False"))
    elif out is not None:
        target = out.value
        kept = [doc.code(part) for part in (*call.args, *call.keywords) if part is not out]
        changes.append(doc.replace(call, f"{doc.code(call.func)}({', '.join(kept)})"))
    elif method is not None and method.attr not in _NO_OUT_OF_PLACE_FORM:
        target = _receiver(call)  # type: ignore[assignment]
        receiver = doc.code(method.value.value if _is_data(method.value) else method.value)  # type: ignore[attr-defined]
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
        is_chain = outermost is call or _receiver(outermost) is _receiver(call)
        if not (is_chain and isinstance(target, _REFERENCES)):
            return
        start = doc.range(statement)[0]
        changes.append((start, start, f"{doc.code(target)} = "))
    yield edit(doc, text, *changes)


def written_reference(doc: Document, place: Place) -> ast.AST | None:
    """The variable or attribute that a statement writes into."""
    node, statement = doc.operation(place), doc.statement(place)
    if isinstance(node, ast.AugAssign):
        node = node.target
    elif isinstance(node, ast.Call) and not _in_place_method(node):
        out = next((k.value for k in node.keywords if k.arg == "out"), None)
        node = out or (node.args[0] if node.args and "inplace" in doc.code(node) else None)
    elif node is None and isinstance(statement, ast.AugAssign):
        node = statement.target
    while node is not None and (_is_index(node) or _receiver(node) is not node):
        node = node.value if _is_index(node) else _receiver(node)  # type: ignore[attr-defined]
    return node if isinstance(node, _REFERENCES) else None


def clone_first(doc: Document, place: Place) -> Iterator[Edit]:
    target, statement = written_reference(doc, place), doc.statement(place)
    if target is not None and statement is not None:
        name = doc.code(target)
        insertion = doc.insert_before(statement, f"{name} = {name}.clone()")
        yield edit(doc, f"Write into a copy of `{name}`", insertion)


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
    if not (isinstance(target, ast.Subscript) and isinstance(target.value, _REFERENCES)):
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
        yield edit(doc, text, doc.replace(statement, f"{name} = {name}.{form}"))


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
        yield edit(doc, f"Build the {class_name} with `inplace=False`", *changes)


def clone_result(doc: Document, place: Place, text: str) -> Iterator[Edit]:
    node = doc.operation(place)
    is_read = isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
    if isinstance(node, ast.expr) and is_read and not isinstance(doc.parent[node], ast.Expr):
        # In `net(x)`, the result of `net.2` is not the result of the expression.
        callee = ast.unparse(node.func) if isinstance(node, ast.Call) else ""
        path = place.owner.path if place.owner and place.in_library else callee
        is_inside = path.rpartition(".")[2] != callee.rpartition(".")[2]
        yield Edit(text, doc.source, (doc.call_method(node),), is_guess=is_inside)


def operands(node: ast.AST | None) -> list[ast.expr]:
    match node:
        case ast.BinOp(left=left, right=right):
            found = [left, right]
        case ast.Call(func=func, args=args, keywords=keywords):
            is_method = isinstance(func, ast.Attribute) and not _in_place_method(node)
            is_method = is_method and ast.unparse(func).rpartition(".")[2] != "apply"
            found = [func.value] if is_method and not _is_library(func.value) else []  # type: ignore[attr-defined]
            found += [*args, *(keyword.value for keyword in keywords if keyword.arg != "out")]
        case ast.Subscript(slice=index):
            found = list(index.elts) if isinstance(index, ast.Tuple) else [index]
        case ast.AugAssign(value=value) | ast.Assign(value=value):
            found = [value]
        case _:
            found = []
    return [part for part in found if isinstance(part, (*_REFERENCES, ast.Call))]


def clone_operands(
    doc: Document, node: ast.AST | None, names: tuple[str | None, ...], only_named: bool = False
) -> Iterator[Edit]:
    """Operands that mention one of `names` come first, and are cloned together."""
    words = {re.split(r"[.\[]", name)[0] for name in names if name} - {"self"}
    words |= {name.rpartition(".")[2] for name in names if name}
    parts = operands(node)
    named = [part for part in parts if words & set(re.findall(r"\w+", doc.code(part)))]
    named = [part for part in named if isinstance(part, _REFERENCES)] or named
    groups = [named] if named else []
    groups += [] if only_named else [[part] for part in parts if [part] != named]
    for group in groups:
        text = f"Pass a copy of `{doc.code(group[0])}`"
        changes = tuple(doc.call_method(part) for part in group)
        is_guess = group is not named and (len(parts) > 1 or any(names))
        yield Edit(text, doc.source, changes, is_guess=is_guess)


def within(doc: Document, place: Place, context: str, text: str) -> Iterator[Edit]:
    statement = doc.statement(place)
    if statement and (change := doc.wrap(statement, f"with {doc.torch_name()}.{context}():")):
        yield edit(doc, text, change)


def saving_copies(doc: Document, place: Place) -> Iterator[Edit]:
    hooks = "autograd.graph.saved_tensors_hooks"
    header = f"with {doc.torch_name()}.{hooks}(lambda t: t.detach().clone(), lambda t: t):"
    statement = doc.statement(place)
    if statement and (change := doc.wrap(statement, header)):
        text = f"Let line {statement.lineno} save copies, at the cost of their memory"
        yield Edit(text, doc.source, (change,), is_guess=True, is_last_resort=True)


def without_requires_grad(doc: Document, made: Place) -> Iterator[Edit]:
    call = doc.operation(made)
    if isinstance(call, ast.Call):
        kept = [part for part in call.keywords if part.arg != "requires_grad"]
        if len(kept) < len(call.keywords):
            arguments = ", ".join(map(doc.code, (*call.args, *kept)))
            change = doc.replace(call, f"{doc.code(call.func)}({arguments})")
            yield edit(doc, "A tensor that collects results needs no `requires_grad`", change)


def rows_by_index(doc: Document, loop_line: Place, name: str | None) -> Iterator[Edit]:
    """Iterating gives views that must not be written, and indexing gives ones that may."""
    loop = doc.statement(loop_line)
    if isinstance(loop, ast.For):
        for rows in loop.iter.args if isinstance(loop.iter, ast.Call) else [loop.iter]:
            if isinstance(rows, _REFERENCES):
                code = "({0}[i] for i in range(len({0})))".format(doc.code(rows))
                yield edit(doc, f"Take `{name or 'each row'}` by index", doc.replace(rows, code))


def parameter_replaced(doc: Document, place: Place) -> Iterator[Edit]:
    """A module takes a computed tensor in a parameter's place only once that is deleted."""
    statement = doc.statement(place)
    match statement:
        case ast.Assign(targets=[ast.Attribute(attr="data", value=target)], value=value):
            pass
        case ast.Expr(ast.Call(ast.Attribute(attr="copy_", value=target), [value])):
            target = target.value if _is_data(target) else target  # type: ignore[attr-defined]
        case _:
            return
    if isinstance(target, ast.Attribute):
        name = doc.code(target)
        yield edit(
            doc,
            f"Put the computed tensor in the place of the parameter `{name}`",
            doc.insert_before(statement, f"del {name}"),
            doc.replace(statement, f"{name} = {_without_data(doc.code(value))}"),
        )


def data_removed(doc: Document, place: Place) -> Iterator[Edit]:
    statement, target = doc.statement(place), written_reference(doc, place)
    if statement is None or (code := _without_data(doc.code(statement))) == doc.code(statement):
        return
    change = doc.replace(statement, code)
    if target is not None:  # a leaf refuses a recorded write
        name = doc.code(target)
        copy_first = doc.insert_before(statement, f"{name} = {name}.clone()")
        yield edit(doc, f"Drop `.data`, and write into a copy of `{name}`", copy_first, change)
    yield edit(doc, "Drop `.data`, so that autograd records the write", change)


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
            yield edit(doc, text, doc.replace(value, code))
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
        yield edit(doc, text, *(doc.call_method(part, method) for part in parts))
