"""What the code after an expression does with a variable: whether it would notice a lost write."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from enum import Enum, auto

from .code import Documents
from .document import Document
from .syntax import parameters, scope_of
from .uses import in_order

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


class Fate(Enum):
    READ = auto()  # or it may be
    GONE = auto()  # bound anew first, or its function returns
    LEFT = auto()  # a later cell may still read it


def _loads(node: ast.AST, name: str) -> set[ast.AST]:
    names = (part for part in ast.walk(node) if isinstance(part, ast.Name))
    return {part for part in names if part.id == name and isinstance(part.ctx, ast.Load)}


def binds(function: ast.AST, name: str) -> bool:
    stores = (part for part in ast.walk(function) if isinstance(part, ast.Name))
    is_stored = any(part.id == name and isinstance(part.ctx, ast.Store) for part in stores)
    return is_stored or name in parameters(function)


def _is_declared(node: ast.AST, name: str) -> bool:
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


def _first_use(nodes: Iterable[ast.AST], name: str) -> Fate | None:
    may_be_skipped = False
    for node in nodes:
        for used, is_bound, is_sure in in_order(node, not isinstance(node, ast.For)):
            if used == name and not is_bound:
                return Fate.READ
            if used == name and is_sure and not may_be_skipped:
                return Fate.GONE
        may_be_skipped |= any(isinstance(n, ast.Break | ast.Continue) for n in ast.walk(node))
    return None


def _is_read_on_the_way_out(doc: Document, statement: ast.stmt, name: str) -> bool:
    tries = (node for node in doc.ancestors(statement) if isinstance(node, ast.Try | ast.TryStar))
    return any(_loads(n, name) for t in tries for n in (*t.handlers, *t.orelse, *t.finalbody))


def fate(code: Documents, doc: Document, node: ast.AST, name: str) -> Fate:
    """Of the value that `name` has once `node` is done."""
    statement, scope = doc.statement_of(node), scope_of(doc, node)
    is_local = isinstance(scope, _FUNCTIONS)
    scopes = [scope] if is_local else [other.tree for other in code.docs()]
    if any(_is_declared(s, name) or _is_read_by_a_function(s, name) for s in scopes):
        return Fate.READ
    if isinstance(scope, ast.Lambda):
        return Fate.READ if _loads(scope, name) - _loads(node, name) else Fate.GONE
    if _is_read_on_the_way_out(doc, statement, name):
        return Fate.READ
    is_updated = isinstance(statement, ast.AugAssign) and ast.unparse(statement.target) == name
    if node is not statement:
        if is_updated or _loads(statement, name) - _loads(node, name):
            return Fate.READ
        if isinstance(statement, ast.Return) or (
            isinstance(statement, ast.Assign) and any(binds(t, name) for t in statement.targets)
        ):
            return Fate.GONE
    for around in (statement, *doc.ancestors(statement)):
        if around is scope:
            break
        if not isinstance(around, ast.stmt):
            continue
        block, loop = doc.block_of(around), doc.parent[around]
        if found := _first_use(block[block.index(around) + 1 :], name):
            return found
        if isinstance(loop, ast.For | ast.While) and block is loop.body:
            head = loop.target if isinstance(loop, ast.For) else loop.test
            if _first_use([head, *block], name) is Fate.READ:
                return Fate.READ
    return Fate.GONE if is_local else Fate.LEFT
