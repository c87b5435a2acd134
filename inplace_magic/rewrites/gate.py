"""The checks that every edit passes, whichever rule made it.

They read the edited text, so a rule cannot leave them out.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from dataclasses import replace

from ..source.document import Document, document
from ..source.edit import Edit
from ..source.edited import EditedSource
from ..source.expressions import parameters
from ..source.liveness import Liveness, binder_of, in_order, is_declared, liveness
from .once import evaluated_once


def checked(edits: Iterable[Edit]) -> Iterator[Edit]:
    """The edits that are new and valid Python, repeat no call, and lose no write by rebinding."""
    seen = set()
    for proposed in edits:
        if not proposed.replacements or (edit := evaluated_once(proposed)) is None:
            continue
        edit = _with_import(edit)
        edited = EditedSource.by(edit)
        key, after = (edit.source.filename, edited.text, edit.check), document(edited.result)
        if key in seen or not after.tree.body:
            continue
        # A guess gets to a card only by way of a trial.
        if edit.is_guess or edit.is_vetted or reaches_readers(edit):
            seen.add(key)
            yield edit


def _with_import(edit: Edit) -> Edit:
    """The edit, with `import torch` if its new code needs that and the file lacks it."""
    doc = document(edit.source)
    if any(f"{doc.torch_name()}." in new for _, _, new in edit.replacements):
        return replace(edit, replacements=(*doc.importing_torch(), *edit.replacements))
    return edit


def reaches_readers(edit: Edit) -> bool:
    """Whether each variable that the edit assigns anew is its scope's own, and is read afterwards.

    def halve(t):       # as `t = t / 2`, this would do nothing
        t /= 2
    """
    edited = EditedSource.by(edit)
    before, after = document(edit.source), document(edited.result)
    old_lines = {line for change in edited.changes() for line in change.old}
    old = {name.id for name in _assigned(before, old_lines)}
    for name in _assigned(after, edited.new_lines()):
        if name.id in old:
            continue  # the line has only moved or changed
        statement = after.statement_of(name)
        if _hides_outer_variable(after, statement, name.id):
            return False
        binder = binder_of(after, statement, name.id)
        if liveness(after, statement, name.id, within=binder, past_writes=True) is Liveness.GONE:
            return False
    return True


def _assigned(doc: Document, lines: set[int]) -> list[ast.Name]:
    """The variables that plain assignments on these lines bind. Lines count from 0."""
    found = [n for n in doc.parent if isinstance(n, ast.Assign) and n.lineno - 1 in lines]
    return [target for node in found for target in node.targets if isinstance(target, ast.Name)]


def _hides_outer_variable(doc: Document, statement: ast.stmt, name: str) -> bool:
    """Whether the assignment makes a local of a name that its function takes from outside."""
    function = doc.scope_of(statement)
    if not isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef):
        return False
    if name in parameters(function) or is_declared(function, name):
        return False
    uses = (use for part in function.body for use in in_order(part, True))
    return not next((is_bound for used, is_bound, _ in uses if used == name), True)
