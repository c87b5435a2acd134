"""Edits that change the order of statements, or what flows between them."""

from __future__ import annotations

import ast
import builtins
import dataclasses
from collections.abc import Iterator, Sequence

from ..facts import Holders, Role, Saved, Write
from ..model import Place
from .document import Document, Edit, Replacement
from .syntax import chain, may_meet, references, roles_at

_HARMLESS_METHODS = ("backward", "parameters", "zero_grad")


def move(doc: Document, text: str, *replacements: Replacement) -> Edit:
    return Edit(text, doc.source, replacements, moves_lines=True)


def lines_named(first: ast.stmt, last: ast.stmt | None = None) -> str:
    end = (last or first).end_lineno
    return f"line {end}" if end == first.lineno else f"lines {first.lineno}-{end}"


def statements_around(doc: Document, place: Place) -> list[ast.stmt]:
    """The statement of `place` and of each caller, each followed by the blocks that it is in."""
    found: list[ast.stmt] = []
    for frame in (place, *place.callers):
        if frame.location.filename == doc.source.filename and (statement := doc.statement(frame)):
            for node in (statement, *doc.ancestors(statement)):
                if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                    break
                found += [node] if isinstance(node, ast.stmt) else []
    return found


def siblings(doc: Document, first: Place, second: Place) -> tuple[ast.stmt, ast.stmt] | None:
    later = statements_around(doc, second)
    for one in statements_around(doc, first):
        for other in later:
            if one.lineno < other.lineno and other in doc.block_of(one):
                return one, other
    return None


def depends_on_itself(statements: Sequence[ast.stmt]) -> bool:
    """As `x = f(x)` does, which gives something else when it is run again."""
    stored = {name for statement in statements for name in references(statement, ast.Store)}
    for statement in statements:
        if any(may_meet(name, read) for name in stored for read in references(statement, ast.Load)):
            return True
        stored -= set(references(statement, ast.Store))
    return False


def _may_do_anything(call: ast.Call, scene: Holders) -> bool:
    root = chain(call)[0]
    if not isinstance(root, ast.Name):
        return False  # a method of what an operator gave
    if call.func is root:
        return not hasattr(builtins, root.id)
    tensors = {holder.name for _, holder in scene.histories}
    is_known = root.id in scene.imports or root.id in tensors
    return not (is_known or getattr(call.func, "attr", None) in _HARMLESS_METHODS)


def _are_independent(writing: ast.stmt, passed: Sequence[ast.stmt], scene: Holders) -> bool:
    if scene.holders is None:
        return False
    touched = {*references(writing), *(holder.name for holder in scene.holders if holder.name)}
    for statement in passed:
        for name in references(statement):
            root = name.partition(".")[0]
            if not (root in scene.imports or hasattr(builtins, root)):
                if any(may_meet(name, other) for other in touched):
                    return False
        for node in ast.walk(statement):
            is_jump = isinstance(node, ast.Return | ast.Continue | ast.Break)
            if is_jump or (isinstance(node, ast.Call) and _may_do_anything(node, scene)):
                return False
    return True


def write_after_backward(doc: Document, write: Write, backward: Place) -> Iterator[Edit]:
    """A guess, unless the lines that it passes have nothing to do with what it writes."""
    if write.place is None or (pair := siblings(doc, write.place, backward)) is None:
        return
    writing, needing = map(doc.lines_of, pair)
    if writing is None or needing is None:
        return
    block = doc.block_of(pair[0])
    passed = block[block.index(pair[0]) + 1 : block.index(pair[1]) + 1]
    bound = set(references(pair[0], ast.Store)) if isinstance(pair[0], ast.Assign) else set()
    if any(bound & set(references(statement, ast.Load)) for statement in passed):
        return  # the backward needs what the writing line computes
    later = move(
        doc,
        f"Move {lines_named(pair[0])} after the backward on line {pair[1].lineno}",
        (*writing, ""),
        (needing[1], needing[1], doc.text[slice(*writing)]),
    )
    yield dataclasses.replace(later, is_guess=not _are_independent(pair[0], passed, write.scene))
    earlier = move(
        doc,
        f"Move the backward on line {pair[1].lineno} before {lines_named(pair[0])}",
        (writing[0], writing[0], doc.text[slice(*needing)]),
        (*needing, ""),
    )
    yield dataclasses.replace(earlier, is_guess=True)


def forward_again(doc: Document, saved: Place, write: Place, backward: Place) -> Iterator[Edit]:
    """Repeat, after the update, the assignments that lead from the save to the backward."""
    start, end = siblings(doc, saved, write), siblings(doc, write, backward)
    if start is None or end is None or start[1] is not end[0]:
        return
    block = doc.block_of(end[0])
    needed = set(references(end[1], ast.Load))
    repeated: list[ast.stmt] = []
    for statement in reversed(block[block.index(start[0]) : block.index(end[1])]):
        if statement is not end[0] and needed & set(references(statement, ast.Store)):
            needed |= set(references(statement, ast.Load))
            repeated[:0] = [statement] if statement.lineno < end[0].lineno else []
    copies = [doc.shifted(statement, doc.indent(statement)) for statement in repeated]
    is_plain = all(isinstance(s, ast.Assign) for s in repeated) and not depends_on_itself(repeated)
    if repeated[:1] == [start[0]] and is_plain and all(copies) and (lines := doc.lines_of(end[0])):
        text = "Run the forward pass again"
        yield move(doc, text, (lines[1], lines[1], "".join(filter(None, copies))))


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


def checkpoint_call(doc: Document, place: Place, scene: Holders) -> ast.Call | None:
    call = doc.operation(place)
    if isinstance(call, ast.Call) and call.args:
        if roles_at(scene, place).get(ast.unparse(call.func)) is Role.CHECKPOINT:
            return call
    return None


def without_checkpoint(doc: Document, place: Place, scene: Holders) -> Iterator[Edit]:
    if call := checkpoint_call(doc, place, scene):
        own = ("use_reentrant", "preserve_rng_state", "determinism_check", "debug", "early_stop")
        given = [*call.args[1:], *(part for part in call.keywords if part.arg not in own)]
        code = f"{doc.atom(call.args[0])}({', '.join(map(doc.code, given))})"
        text = "Run this block without checkpointing, at the cost of its memory"
        yield doc.edit(text, doc.replace(call, code))


def passed_to_checkpoint(doc: Document, place: Place, saved: Saved) -> Iterator[Edit]:
    """A block that reads a variable from outside gets a copy of it as an argument."""
    statement, caller = doc.statement(place), next(iter(place.callers), None)
    roles = roles_at(saved.scene, place)
    name = next((n for n, role in roles.items() if role is Role.SAME and n.isidentifier()), None)
    if not (statement and name and caller and caller.location.filename == doc.source.filename):
        return
    block = next((n for n in doc.ancestors(statement) if isinstance(n, ast.FunctionDef)), None)
    call = checkpoint_call(doc, caller, saved.scene)
    if not (block and block.args.args and call and len(call.args) == len(block.args.args) + 1):
        return
    uses = [n for n in doc.parent if isinstance(n, ast.Name) and n.id == block.name]
    if uses == [call.args[0]] and not block.args.defaults:
        parameters, arguments = doc.range(block.args.args[-1])[1], doc.range(call.args[-1])[1]
        yield doc.edit(
            f"Give the checkpointed block a copy of `{name}` as an argument",
            (parameters, parameters, f", {name}"),
            (arguments, arguments, f", {name}.clone()"),
        )
