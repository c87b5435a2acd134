"""Keeps an edit from evaluating an index twice, since a call in it may give another value.

t[torch.randperm(10)[:3]].add_(100)
"""

from __future__ import annotations

import ast
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from ..source.document import Document, document
from ..source.edit import Edit, Replacement, replaced
from ..source.edited import EditedSource
from ..source.expressions import INNER_SCOPES, callee_name

_SAME_EACH_TIME = ("len", "size")
_MAY_SKIP = (*INNER_SCOPES, ast.IfExp, ast.BoolOp)
_SIMPLE = (ast.Assign, ast.AugAssign, ast.Expr, ast.Return)


def evaluated_once(edit: Edit) -> Edit | None:
    """The edit, with a variable for each index that it repeats. None if that cannot be done."""
    edited = EditedSource.by(edit)
    before, after = document(edit.source), document(edited.result)
    old = Counter(map(ast.dump, _computed_indices(before)))
    repeated = Counter(map(ast.dump, _computed_indices(after))) - old
    if edit.moves_lines or not repeated.keys() & old.keys():
        return edit
    new_lines = edited.new_lines()
    changes: list[Replacement] = []
    name = ""
    for key in (key for key in repeated if key in old):
        uses = [node for node in _computed_indices(after) if ast.dump(node) == key]
        if old[key] > 1:
            uses = [node for node in uses if node.lineno - 1 in new_lines]
        first = min(uses, key=after.range)
        if len(uses) != repeated[key] + 1 or not _runs_with_its_statement(after, first):
            return None
        name = after.unused_name(f"{name}_" if name else "index")
        changes += [after.replace(node, name) for node in uses]
        changes.append(
            after.insert_before(after.statement_of(first), f"{name} = {after.code(first)}")
        )
    return replace(edit, replacements=(_difference(before.text, replaced(after.text, changes)),))


def _computed_indices(doc: Document) -> Iterator[ast.expr]:
    """The parts of indices that call something. One inside another is left out."""
    pending: list[ast.AST] = [doc.tree]
    for node in pending:
        above = doc.parent.get(node)
        while isinstance(above, ast.Tuple | ast.Slice):
            above = doc.parent[above]
        is_part = isinstance(above, ast.Subscript) and node is not above.value
        if is_part and isinstance(node, ast.expr) and not isinstance(node, ast.Tuple | ast.Slice):
            calls = (part for part in ast.walk(node) if isinstance(part, ast.Call))
            if any(callee_name(call) not in _SAME_EACH_TIME for call in calls):
                yield node
        else:
            pending += ast.iter_child_nodes(node)


def _runs_with_its_statement(doc: Document, node: ast.expr) -> bool:
    is_sure = not any(isinstance(above, _MAY_SKIP) for above in doc.ancestors(node))
    return is_sure and isinstance(doc.statement_of(node), _SIMPLE)


def _difference(old: str, new: str) -> Replacement:
    """The one replacement that turns a text into another. It starts with a line."""
    start = os.path.commonprefix([old, new]).rfind("\n") + 1
    kept = len(os.path.commonprefix([old[start:][::-1], new[start:][::-1]]))
    return start, len(old) - kept, new[start : len(new) - kept]
