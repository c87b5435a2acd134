"""Edits that change the order of statements, or what flows between them."""

from __future__ import annotations

import ast
import builtins
import dataclasses
from collections.abc import Iterator, Sequence

from ..facts import Holders, OlderGraph, Write
from ..model import Place
from ..naming import numbered
from ..source.document import Document
from ..source.edit import Edit, Replacement
from ..source.expressions import chain, may_meet, references

_HARMLESS_METHODS = ("backward", "parameters", "zero_grad")


def moving(doc: Document, text: str, *replacements: Replacement) -> Edit:
    return Edit(text, doc.source, replacements, moves_lines=True)


def lines_named(doc: Document, first: ast.stmt, last: ast.stmt | None = None) -> str:
    start, end = map(doc.source.users_line, (first.lineno, (last or first).end_lineno or 0))
    return numbered(start, end)


def statements_around(doc: Document, place: Place) -> list[ast.stmt]:
    """The statement of `place` and of each caller, each followed by the blocks that it is in."""
    frames = (place, *place.callers)
    own = (frame for frame in frames if frame.location.filename == doc.source.filename)
    return [statement for frame in own for statement in nesting(doc, frame)]


def nesting(doc: Document, place: Place) -> list[ast.stmt]:
    """The statement of `place`, and the blocks of its own function that it is in."""
    found: list[ast.stmt] = []
    if statement := doc.statement(place):
        for node in (statement, *doc.ancestors(statement)):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                break
            if isinstance(node, ast.stmt):
                found.append(node)
    return found


def header_of(loop: ast.For | ast.While) -> ast.expr:
    """What a loop iterates over, or tests."""
    return loop.iter if isinstance(loop, ast.For) else loop.test


def siblings(doc: Document, first: Place, second: Place) -> tuple[ast.stmt, ast.stmt] | None:
    later = statements_around(doc, second)
    for one in statements_around(doc, first):
        for other in later:
            if one.lineno < other.lineno and other in doc.block_of(one):
                return one, other
    return None


def depends_on_itself(statements: Sequence[ast.stmt]) -> bool:
    """Whether running the statements again gives something else, as `x = f(x)` does."""
    stored = {name for statement in statements for name in references(statement, ast.Store)}
    for statement in statements:
        if any(may_meet(name, read) for name in stored for read in references(statement, ast.Load)):
            return True
        stored -= set(references(statement, ast.Store))
    return False


def _may_do_anything(call: ast.Call, holders: Holders) -> bool:
    root = chain(call)[0]
    if not isinstance(root, ast.Name):
        return False  # a method of what an operator gave
    if call.func is root:
        return not hasattr(builtins, root.id)
    tensors = {holder.name for _, holder in holders.histories}
    is_known = root.id in holders.imports or root.id in tensors
    return not (is_known or getattr(call.func, "attr", None) in _HARMLESS_METHODS)


def _are_independent(writing: ast.stmt, passed: Sequence[ast.stmt], holders: Holders) -> bool:
    if holders.of_memory is None:
        return False
    touched = {*references(writing), *(holder.name for holder in holders.of_memory if holder.name)}
    for statement in passed:
        for name in references(statement):
            root = name.partition(".")[0]
            if not (root in holders.imports or hasattr(builtins, root)):
                if any(may_meet(name, other) for other in touched):
                    return False
        for node in ast.walk(statement):
            is_jump = isinstance(node, ast.Return | ast.Continue | ast.Break)
            if is_jump or (isinstance(node, ast.Call) and _may_do_anything(node, holders)):
                return False
    return True


def write_after_backward(doc: Document, write: Write, backward: Place) -> Iterator[Edit]:
    """Edits that swap the order of the write and the backward.

    A guess, unless the lines that it passes have nothing to do with what it writes.
    """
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
    moved, line = lines_named(doc, pair[0]), doc.source.users_line(pair[1].lineno)
    later = moving(
        doc,
        f"Move {moved} after the backward on line {line}",
        (*writing, ""),
        (needing[1], needing[1], doc.text[slice(*writing)]),
    )
    yield dataclasses.replace(later, is_guess=not _are_independent(pair[0], passed, write.holders))
    earlier = moving(
        doc,
        f"Move the backward on line {line} before {moved}",
        (writing[0], writing[0], doc.text[slice(*needing)]),
        (*needing, ""),
    )
    yield dataclasses.replace(earlier, is_guess=True)


def forward_after_update(
    doc: Document, saved: Place, writes: Sequence[Place], backward: Place
) -> Iterator[Edit]:
    """An edit that puts the assignments from the save to the backward below the last update.

    One whose result is also used where it stands is repeated, and the others move.
    """
    start, end = siblings(doc, saved, writes[0]), siblings(doc, writes[-1], backward)
    if start is None or end is None or start[0] not in (block := doc.block_of(end[0])):
        return
    needed = set(references(end[1], ast.Load))
    read: set[str] = set()  # by the lines that stay above the update
    forward: list[ast.stmt] = []
    removed: list[Replacement] = []
    for statement in reversed(block[block.index(start[0]) : block.index(end[1])]):
        stored, loaded = (set(references(statement, use)) for use in (ast.Store, ast.Load))
        is_needed = bool(needed & stored) and statement not in (start[1], end[0])
        needed |= loaded if is_needed else set()
        if statement.lineno > end[0].lineno:
            continue
        if is_needed:
            forward.insert(0, statement)
        is_used = any(may_meet(name, other) for name in stored for other in read)
        if is_needed and not is_used and (lines := doc.lines_of(statement)):
            removed.append((*lines, ""))
        else:
            read |= loaded
    copies = [doc.shifted(statement, doc.indent(statement)) for statement in forward]
    is_moved = len(removed) == len(forward)
    is_plain = all(isinstance(statement, ast.Assign) for statement in forward)
    if not (forward[:1] == [start[0]] and is_plain and all(copies)):
        return
    if (is_moved or not depends_on_itself(forward)) and (lines := doc.lines_of(end[0])):
        text = "Run the forward pass again"
        if is_moved:
            moved, update = _all_named(doc, forward), lines_named(doc, end[0])
            text = f"Move the forward pass on {moved} below {update}"
        yield moving(doc, text, *removed, (lines[1], lines[1], "".join(filter(None, copies))))


def _all_named(doc: Document, statements: Sequence[ast.stmt]) -> str:
    """The lines of some statements of one block, as one range if they follow each other."""
    block = doc.block_of(statements[0])
    if block.index(statements[-1]) - block.index(statements[0]) < len(statements):
        return lines_named(doc, statements[0], statements[-1])
    return ", ".join(lines_named(doc, statement) for statement in statements)


def loop_below(doc: Document, saved: Place, backward: Place) -> tuple[ast.stmt, ast.stmt] | None:
    pair = siblings(doc, saved, backward)
    return pair if pair and isinstance(pair[1], ast.For | ast.While) else None


def forward_into_loop(doc: Document, older: OlderGraph, backward: Place) -> Iterator[Edit]:
    """All the statements that built the old graph, since any that stayed would go stale."""
    pairs = [loop_below(doc, place, backward) for place in older.places]
    loops = {pair[1] for pair in pairs if pair}
    if len(loops) != 1 or not isinstance(loop := loops.pop(), ast.For | ast.While):
        return
    for place, pair in zip(older.places, pairs, strict=True):
        if pair is None and loop not in statements_around(doc, place):
            return
    forward = sorted({pair[0] for pair in pairs if pair}, key=lambda statement: statement.lineno)
    block = doc.block_of(loop)
    stay = [s for s in block[block.index(forward[0]) : block.index(loop)] if s not in forward]
    stored = {name for statement in forward for name in references(statement, ast.Store)}
    copies = [doc.shifted(statement, doc.indent(loop.body[0])) for statement in forward]
    top = doc.lines_of(loop.body[0])
    is_state = stored & set(references(loop, ast.Store))
    if not (top and all(copies) and stored) or is_state or depends_on_itself(forward):
        return
    insertion = top[0], top[0], "".join(filter(None, copies))
    lines = _all_named(doc, forward)
    if any(stored & set(references(node, ast.Load)) for node in (*stay, header_of(loop))):
        yield moving(doc, f"Run the forward pass on {lines} in each round too", insertion)
    else:
        removed = [(*found, "") for statement in forward if (found := doc.lines_of(statement))]
        text = f"Move the forward pass on {lines} into the loop, to its top"
        yield moving(doc, text, *removed, insertion)
