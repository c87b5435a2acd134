"""Edits that change the order of statements, or what flows between them."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from ..model import Place
from .document import Document, Edit, Replacement


def _move(doc: Document, text: str, *replacements: Replacement) -> Edit:
    return Edit(text, doc.source, replacements, moves_lines=True)


def _statements_around(doc: Document, place: Place) -> list[ast.stmt]:
    """The statement of `place` and of each caller, each followed by the blocks that it is in."""
    found: list[ast.stmt] = []
    for frame in (place, *place.callers):
        if frame.location.filename == doc.source.filename and (statement := doc.statement(frame)):
            for node in (statement, *doc.ancestors(statement)):
                if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                    break
                found += [node] if isinstance(node, ast.stmt) else []
    return found


def _siblings(doc: Document, first: Place, second: Place) -> tuple[ast.stmt, ast.stmt] | None:
    later = _statements_around(doc, second)
    for one in _statements_around(doc, first):
        for other in later:
            same_block = doc.parent[one] is doc.parent[other]
            if same_block and one.lineno < other.lineno and one.col_offset == other.col_offset:
                return one, other
    return None


def write_after_backward(doc: Document, write: Place, backward: Place) -> Iterator[Edit]:
    if (pair := _siblings(doc, write, backward)) is None:
        return
    writing, needing = map(doc.lines_of, pair)
    if writing is None or needing is None:
        return
    between = [n for n in ast.iter_child_nodes(doc.parent[pair[0]]) if isinstance(n, ast.stmt)]
    between = [n for n in between if pair[0].lineno < n.lineno <= pair[1].lineno]
    bound = set(_names(pair[0], ast.Store)) if isinstance(pair[0], ast.Assign) else set()
    if any(bound & set(_names(statement, ast.Load)) for statement in between):
        return  # the backward needs what the writing line computes
    lines = f"line {pair[0].lineno}"
    if pair[0].end_lineno != pair[0].lineno:
        lines = f"lines {pair[0].lineno}-{pair[0].end_lineno}"
    yield _move(
        doc,
        f"Move {lines} after the backward on line {pair[1].lineno}",
        (*writing, ""),
        (needing[1], needing[1], doc.text[slice(*writing)]),
    )
    yield _move(
        doc,
        f"Move the backward on line {pair[1].lineno} before {lines}",
        (writing[0], writing[0], doc.text[slice(*needing)]),
        (*needing, ""),
    )


def _names(node: ast.AST, context: type) -> list[str]:
    references = (n for n in ast.walk(node) if isinstance(n, ast.Name | ast.Attribute))
    return [ast.unparse(n) for n in references if isinstance(n.ctx, context)]


def forward_again(doc: Document, saved: Place, write: Place, backward: Place) -> Iterator[Edit]:
    """Repeat, after the update, the assignments that lead from the save to the backward."""
    start, end = _siblings(doc, saved, write), _siblings(doc, write, backward)
    if start is None or end is None or start[1] is not end[0]:
        return
    block = [n for n in ast.iter_child_nodes(doc.parent[start[0]]) if isinstance(n, ast.Assign)]
    needed = set(_names(end[1], ast.Load))
    repeated: list[ast.stmt] = []
    for statement in reversed([n for n in block if start[0].lineno <= n.lineno < end[1].lineno]):
        if needed & set(_names(statement, ast.Store)):
            needed |= set(_names(statement, ast.Load))
            repeated[:0] = [statement] if statement.lineno < end[0].lineno else []
    ranges = [doc.lines_of(statement) for statement in (end[0], *repeated)]
    if repeated[:1] == [start[0]] and all(ranges) and ranges[0]:
        code = "".join(doc.text[slice(*lines)] for lines in ranges[1:] if lines)
        text = f"Run the forward pass again after the update on line {end[0].lineno}"
        yield _move(doc, text, (ranges[0][1], ranges[0][1], code))


def carried_state_detached(doc: Document, saved: Place, backward: Place) -> Iterator[Edit]:
    around = _statements_around(doc, backward)
    loop = next((node for node in around if isinstance(node, ast.For | ast.While)), None)
    lines = loop and doc.lines_of(loop.body[-1])
    if loop is None or not lines:
        return
    read: list[str] = []
    carried: list[str] = []
    assigned = set(_names(loop.target, ast.Store)) if isinstance(loop, ast.For) else set()
    steps = [n for n in ast.walk(loop) if isinstance(n, ast.Assign | ast.AugAssign | ast.Expr)]
    for statement in sorted(steps, key=lambda node: node.lineno):
        stores = _names(statement, ast.Store)
        read += _names(statement, ast.Load) + (
            stores if isinstance(statement, ast.AugAssign) else []
        )
        carried += [name for name in stores if name in read and name not in assigned]
        assigned.update(stores)
    on_saving_line = {n for s in _statements_around(doc, saved)[:1] for n in _names(s, ast.Load)}
    likely = [name for name in carried if name in on_saving_line]
    groups = [likely] * bool(likely) + [[name] for name in carried if [name] != likely]
    forms = ["{0} = {0}.detach()", "{0} = tuple(part.detach() for part in {0})"]
    is_pair = saved.owner is not None and "LSTM" in saved.owner.class_name and len(likely) == 1
    for group in groups:
        for form in reversed(forms) if is_pair else forms:
            code = "".join(f"{doc.indent(loop.body[-1])}{form.format(name)}\n" for name in group)
            text = f"Detach `{'`, `'.join(group)}` at the end of each iteration"
            yield doc.edit(text, (lines[1], lines[1], code))


def detached_before_loop(doc: Document, saved: Place, backward: Place) -> Iterator[Edit]:
    """A value that was computed once, such as PPO's old log-probabilities, becomes a constant."""
    pair = _siblings(doc, saved, backward)
    if pair is None or not isinstance(pair[1], ast.For | ast.While):
        return
    first, loop = pair
    derived: list[str] = []
    for statement in ast.iter_child_nodes(doc.parent[loop]):
        if isinstance(statement, ast.Assign) and first.lineno <= statement.lineno < loop.lineno:
            if statement is first or set(derived) & set(_names(statement, ast.Load)):
                derived += _names(statement, ast.Store)
    names = [name for name in dict.fromkeys(derived) if name in _names(loop, ast.Load)]
    changes = [doc.insert_before(loop, f"{name} = {name}.detach()") for name in names]
    yield doc.edit(f"Detach `{'`, `'.join(names)}` before the loop", *changes)


def functional_call(doc: Document, load: Place) -> Iterator[Edit]:
    """`net.load_state_dict(w); net(x)` becomes `functional_call(net, w, (x,))`."""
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


def passed_to_checkpoint(doc: Document, saved: Place, name: str | None) -> Iterator[Edit]:
    """A block that reads `name` from outside gets a copy of it as an argument."""
    statement, caller = doc.statement(saved), next(iter(saved.callers), None)
    if not (statement and caller and name and name.isidentifier()):
        return
    block = next((n for n in doc.ancestors(statement) if isinstance(n, ast.FunctionDef)), None)
    call = doc.operation(caller) if caller.location.filename == doc.source.filename else None
    if block and block.args.args and isinstance(call, ast.Call) and call.args:
        if doc.code(call.args[0]) == block.name and len(call.args) == len(block.args.args) + 1:
            parameters, arguments = doc.range(block.args.args[-1])[1], doc.range(call.args[-1])[1]
            yield doc.edit(
                f"Give the checkpointed block a copy of `{name}` as an argument",
                (parameters, parameters, f", {name}"),
                (arguments, arguments, f", {name}.clone()"),
            )
