"""`alias-write`: a tensor was kept as if it were a copy, changed under another name, and then read.

    best = model.state_dict()
    optimizer.step()
    model.load_state_dict(best)

Left alone:
- a write through the kept name itself, or through a view of it;
- a plain second name for a parameter, unless it is kept twice, or compared with or copied into itself;
- what `__init__` or a custom Function keeps by plain assignment.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from typing import Self

import torch

from ..compat.op_table import GIVE_ARRAYS
from ..findings.wording import Card, Wording, op_name
from ..model import Kind, Place
from ..record.program.frames import Frame
from ..record.program.paths import Found, Path, ValueKind, children, is_tensor
from ..record.state.calls import Call, Target
from ..record.state.interests import IN_CALL, KEPT, only_if
from ..record.state.memory import ANY_KEY, HolderKey, Keeper, Memory
from ..record.state.names import find, holder_of, mentions
from ..record.state.run import Run
from ..source.document import Document, Documents
from ..source.edit import Edit, Replacement
from ..source.expressions import REFERENCES, root_name, targets_of
from .common.shared_write import SharedWrite
from .common.watched_names import MAX_CALLERS, Share, WatchedNames, is_by_user, part_on
from .rule import Rule


class AliasWrite(SharedWrite):
    kind = Kind.ALIAS_WRITE

    def card(self, wording: Wording, alike: Sequence[Self]) -> Card:
        wording.about(self.shared, self.write.place, self.read)
        how = f"{op_name(self.sharing_op)} made" if self.sharing_op else "assignment makes"
        return Card(
            f"{wording.writer(self.write)} changed `{self.name}`, which "
            f"{wording.line(self.shared)} kept without copying.",
            wording.mark("kept", self.shared, f"{how} no copy") + self.later_marks(wording),
            f"`{self.name}` is another name for the same memory, so it holds the latest values.",
            "Keep a `.clone()`.",
        )

    def edits(self, code: Documents) -> Iterator[Edit]:
        return self.keeping_values(code.at(self.shared, _snapshot_copied, self))


class AliasWriteRule(Rule):
    """At each write, puts the other names that keep its memory under watch."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._watched = run.shared(WatchedNames)

    @only_if(KEPT | IN_CALL)
    def after_write(self, call: Call, target: Target) -> None:
        memory, thread = target.memory, self.run.thread
        if memory is None or call.op.sets or thread.function_depth:
            return
        if memory.keepers:
            self._watch_keepers(call, target, memory.keepers)
        if len(thread.stack) > 1 and call.op.reads_target:
            for frame in thread.stack[-MAX_CALLERS:]:
                if frame.code.code.co_name == "__getitem__" and is_by_user(call, target, thread):
                    self._watch_stored_items(frame, call, target, memory)

    def _watch_keepers(self, call: Call, target: Target, keepers: dict[HolderKey, Keeper]) -> None:
        lineage = target.alias.lineage() if target.alias else []
        named = self._holders_in_use()
        for holder, keeper in list(keepers.items()):
            is_view_of_kept = keeper.op and target.tensor._base is not None and keeper.alias is None
            if holder in named or keeper.alias in lineage or (is_view_of_kept and lineage):
                continue
            share = self._watched.by_holder.get(holder)
            # What was appended to a container earlier is in there still.
            if share is None or not (holder[1] is ANY_KEY or share.position is keeper.position):
                share = Share(AliasWrite, False, holder, keeper.path, keeper.position, keeper.op)
            self._watched.put(share, call, target)

    def _holders_in_use(self) -> set[HolderKey]:
        """Those that the running statements mention."""
        named = set()
        for frame in self.run.thread.stack:
            for path in mentions(frame.statement):
                namespace, found = find(frame, path)
                if is_tensor(found.value) and found.owners:
                    named.add((id(found.owners[-1]), ANY_KEY))
                named.add(holder_of(namespace, found))
        return named

    def _watch_stored_items(self, frame: Frame, call: Call, target: Target, memory: Memory) -> None:
        """Watch a data set's own tensors, if it writes the item that it hands out.

        A data set that updates the item it hands out changes its own storage, each epoch.
        """
        code = frame.code.code
        root = Path(code.co_varnames[0] if code.co_argcount else "", ())
        namespace, owner = find(frame, root)
        if not issubclass(type(owner.value), torch.utils.data.Dataset):
            return
        paths = mentions(frame.statement)
        named = {path.links[0] for path in paths if path.root == root.root and path.links}
        made = target.alias.lineage()[0] if target.alias else None
        at, op = (made.position, made.op) if made else (call.position, None)
        for link, child in children(owner.value, ValueKind.USER_OBJECT):
            found = part_on(memory, Found(child, root.then(link), (), (owner.value,)), True)
            if found is not None and link not in named:
                holder = holder_of(namespace, found)
                share = self._watched.by_holder.get(holder)
                self._watched.put(
                    share or Share(AliasWrite, False, holder, found.path, at, op), call, target
                )


def _snapshot_copied(doc: Document, place: Place, note: SharedWrite) -> Iterator[Edit]:
    """Edits that make the keeping line keep a copy."""
    keeper = note.name.partition(".")[0].partition("[")[0]
    storing = [part for part in doc.statements_on(place) if _stores_in(part, keeper)]
    match storing[0] if storing else doc.statement(place):
        case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if len(targets) == len(values):
            pairs = zip(targets, values, strict=True)
            kept = [value for target, value in pairs if ast.unparse(target) == note.name]
        case ast.Assign(value=value) | ast.Expr(ast.Call(ast.Attribute(), [*_, value])):
            kept = [value]
        case _:
            kept = []
    changes = [change for value in kept for change in _copied(doc, value, note.form, note)]
    yield doc.edit("Keep a real copy", *changes)


def _stores_in(statement: ast.stmt, name: str) -> bool:
    """Whether a statement assigns to or into a variable, or calls a method of it."""
    parts = [statement.value] if isinstance(statement, ast.Expr) else targets_of(statement)
    return name in map(root_name, parts)


def _copied(
    doc: Document, value: ast.expr, form: str | None, note: SharedWrite
) -> list[Replacement]:
    """The replacements that turn one kept value into a copy."""
    items: list[ast.expr] | None = None
    match value:
        case ast.ListComp(elt=item) | ast.DictComp(value=item):
            items = [item]
        case ast.Dict(values=items) | ast.List(elts=items) | ast.Tuple(elts=items):
            pass
        case ast.Call(ast.Attribute(attr="state_dict")):
            form = form or "dict"
        case ast.Call(ast.Attribute(attr=op)) | ast.Attribute(attr=op) if op == note.sharing_op:
            form = "array" if op in GIVE_ARRAYS else "tensor"
        case _ if isinstance(value, REFERENCES) and ast.unparse(value) == note.write.name:
            form = form or "tensor"
    if items is not None and form != "tensor":
        inner = "tensor" if form in ("dict", "list") else None
        return [change for item in items for change in _copied(doc, item, inner, note)]
    if form == "dict":
        return [doc.replace(value, f"{{k: v.clone() for k, v in {doc.atom(value)}.items()}}")]
    if form == "list":
        return [doc.replace(value, f"[v.clone() for v in {doc.atom(value)}]")]
    return [doc.call_method(value, "copy" if form == "array" else "clone")] if form else []
