"""The card of a stored item that changes each time that it is handed out."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from ...findings.wording import Card, Wording
from ...model import Kind, Place
from ...record.program.statements import path_of
from ...rewrites.own_copy import Form, copied
from ...source.document import Document, Documents
from ...source.edit import Edit
from ...source.expressions import chain
from ..common.shared_write import SharedWrite


@dataclass(eq=False)
class StoredItem(SharedWrite):
    kind = Kind.ALIAS_WRITE

    depth: int = 0  # the attributes and indexes that lead from the data set to the tensor
    is_direct: bool = False  # the writing line names the store, so a later copy would not help

    @property
    def group(self) -> tuple[object, ...]:
        return StoredItem, self.name, self.shared and self.shared.location

    def card(self, wording: Wording, alike: Sequence[Self]) -> Card:
        wording.about(self.shared, self.write.place)
        writes = [item.write for item in alike]
        return Card(
            f"{wording.writer(self.write)} changes the stored `{self.name}` each time that it is "
            "handed out.",
            wording.mark("shared", self.shared, "takes the stored item itself")
            + [m for m in wording.write_marks(writes, self.name) if m.role == "written"]
            + wording.mark("read", self.read, "hands out the changed values"),
            "Indexing makes no copy, so each epoch starts from what the one before has left.",
            f"Take a `.{'copy' if self.form is Form.ARRAY else 'clone'}()` of the item, and write that.",
        )

    def edits(self, code: Documents) -> Iterator[Edit]:
        return self.keeping_values(code.at(None if self.is_direct else self.shared, self._copied))

    def _copied(self, doc: Document, place: Place) -> Iterator[Edit]:
        statement, changes = doc.statement(place), []
        for node in ast.walk(statement) if statement else ():
            is_whole = not isinstance(doc.parent[node], ast.Subscript)
            if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Load) and is_whole:
                if self.name in map(ast.unparse, chain(node)) and (path := path_of(node)):
                    form = self.form if len(path.links) >= self.depth else Form.NESTED
                    changes += copied(doc, node, form or Form.TENSOR)
        yield doc.edit("Take a copy of the item", *dict.fromkeys(changes))
