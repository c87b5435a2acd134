"""The one answer to "is this variable read later?"."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator
from enum import Enum, auto
from functools import partial

from .document import Document
from .expressions import (
    DEFINITIONS,
    INNER_SCOPES,
    binds,
    in_place_method,
    parameters,
    root_name,
    targets_of,
)

_MAY_NOT_RUN = (ast.If, ast.Try, ast.TryStar, ast.Match, ast.While)

Skip = Callable[[ast.AST], bool]


def _nothing(node: ast.AST) -> bool:
    return False


def in_order(
    node: ast.AST, is_sure: bool, skip: Skip = _nothing
) -> Iterator[tuple[str, bool, bool]]:
    """Each use of a name as it would run, with whether it binds, and whether it is sure to."""
    if skip(node):
        return
    parts: list[ast.AST] = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Name):
        yield node.id, isinstance(node.ctx, ast.Store), is_sure
    elif isinstance(node, ast.alias):
        yield node.asname or node.name.partition(".")[0], True, is_sure
    elif isinstance(node, DEFINITIONS):
        yield node.name, True, is_sure
        return
    elif isinstance(node, INNER_SCOPES):
        inner = list(ast.walk(node))
        own = {n.id for n in inner if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
        own |= {n.arg for n in inner if isinstance(n, ast.arg)}
        for part in parts:
            yield from (use for use in in_order(part, False) if use[0] not in own)
        return
    elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
        yield node.target.id, False, is_sure
    elif isinstance(node, ast.Assign | ast.AnnAssign | ast.NamedExpr) and node.value:
        parts.insert(0, node.value)
    elif isinstance(node, ast.For):
        parts.insert(0, node.iter)
    for part in dict.fromkeys(parts):
        yield from in_order(part, is_sure and not isinstance(node, _MAY_NOT_RUN), skip)


_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


class Liveness(Enum):
    READ = auto()  # or it may be
    GONE = auto()  # bound anew first, or its function returns
    LEFT = auto()  # a later cell may still read it


def _loads(node: ast.AST, name: str) -> set[ast.AST]:
    names = (part for part in ast.walk(node) if isinstance(part, ast.Name))
    return {part for part in names if part.id == name and isinstance(part.ctx, ast.Load)}


def is_declared(node: ast.AST, name: str) -> bool:
    parts = ast.walk(node)
    return any(isinstance(p, ast.Global | ast.Nonlocal) and name in p.names for p in parts)


def _is_read_by_a_function(scope: ast.AST, name: str) -> bool:
    pending = list(ast.iter_child_nodes(scope))
    for node in pending:
        if not isinstance(node, _FUNCTIONS):
            pending += ast.iter_child_nodes(node)
        elif _loads(node, name) and not binds(node, name):
            return True
    return False


def _is_read_on_the_way_out(doc: Document, statement: ast.stmt, name: str) -> bool:
    tries = (node for node in doc.ancestors(statement) if isinstance(node, ast.Try | ast.TryStar))
    return any(_loads(n, name) for t in tries for n in (*t.handlers, *t.orelse, *t.finalbody))


def binder_of(doc: Document, node: ast.AST, name: str) -> ast.AST | None:
    """The `for` loop or the function around a node that hands `name` its value, if one does."""
    for block in doc.ancestors(node):
        if isinstance(block, _FUNCTIONS):
            return block if name in parameters(block) else None
        if isinstance(block, ast.For) and binds(block.target, name):
            return block
    return None


def _only_writes(name: str, node: ast.AST) -> bool:
    """Whether a statement assigns to or into `name`, or calls an in-place method of it, and no more."""
    written = (
        [node.value]
        if isinstance(node, ast.Expr) and in_place_method(node.value)
        else targets_of(node)
    )
    return bool(written) and all(root_name(target) == name for target in written)


def only_serves_updates(doc: Document, node: ast.AST, name: str) -> bool:
    """Whether each later use of `name` in a node's function is in an update in place, or returns it."""
    line = doc.statement_of(node).lineno
    for statement in map(doc.statement_of, _loads(doc.scope_of(node), name)):
        value = getattr(statement, "value", None)
        is_update = isinstance(statement, ast.AugAssign) or bool(in_place_method(value))
        is_update = is_update or any(isinstance(t, ast.Subscript) for t in targets_of(statement))
        is_returned = isinstance(statement, ast.Return) and isinstance(value, ast.Name | ast.Tuple)
        if statement.lineno > line and not (is_update or is_returned):
            return False
    return True


def _first_use(nodes: Iterable[ast.AST], name: str, skip: Skip) -> Liveness | None:
    """What these nodes, run in order, do first with `name`. None if they may do nothing with it."""
    may_be_skipped = False
    for node in nodes:
        for used, is_bound, is_sure in in_order(node, not isinstance(node, ast.For), skip):
            if used in (name, "locals") and not is_bound:
                return Liveness.READ
            if used == name and is_sure and not may_be_skipped:
                return Liveness.GONE
        may_be_skipped |= any(isinstance(n, ast.Break | ast.Continue) for n in ast.walk(node))
    return None


def liveness(
    doc: Document,
    node: ast.AST,
    name: str,
    others: Iterable[Document] = (),
    within: ast.AST | None = None,
    past_writes: bool = False,
) -> Liveness:
    """What becomes of the value that `name` has once `node` is done.

    A function in `others` may read a global too. With `within`, a loop or function around the
    node, only that counts. With `past_writes`, a statement that only writes the name does not.
    """
    statement, scope = doc.statement_of(node), within or doc.scope_of(node)
    is_local = within is not None or isinstance(scope, _FUNCTIONS)
    scopes = [scope] if is_local else [other.tree for other in {doc, *others}]
    if any(is_declared(s, name) or _is_read_by_a_function(s, name) for s in scopes):
        return Liveness.READ
    if isinstance(scope, ast.Lambda):
        return Liveness.READ if _loads(scope, name) - _loads(node, name) else Liveness.GONE
    if _is_read_on_the_way_out(doc, statement, name):
        return Liveness.READ
    if node is not statement and (found := _use_in_statement(statement, node, name)):
        return found
    skip = partial(_only_writes, name) if past_writes else _nothing
    for around in (statement, *doc.ancestors(statement)):
        if around is scope:
            break
        if not isinstance(around, ast.stmt):
            continue
        block, loop = doc.block_of(around), doc.parent[around]
        if found := _first_use(block[block.index(around) + 1 :], name, skip):
            return found
        if isinstance(loop, ast.For | ast.While) and block is loop.body:
            head = loop.target if isinstance(loop, ast.For) else loop.test
            if _first_use([head, *block], name, skip) is Liveness.READ:
                return Liveness.READ
    return Liveness.GONE if is_local else Liveness.LEFT


def _use_in_statement(statement: ast.stmt, node: ast.AST, name: str) -> Liveness | None:
    """What the rest of the statement around an expression does with `name`."""
    is_updated = isinstance(statement, ast.AugAssign) and ast.unparse(statement.target) == name
    if is_updated or _loads(statement, name) - _loads(node, name):
        return Liveness.READ
    is_assigned = isinstance(statement, ast.Assign) and any(
        binds(t, name) for t in statement.targets
    )
    return Liveness.GONE if is_assigned or isinstance(statement, ast.Return) else None
