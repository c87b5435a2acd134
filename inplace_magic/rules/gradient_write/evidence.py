"""The card and the edits of `gradient-write`."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from ...facts import GraphPoint, Harm, Write
from ...findings.evidence import Evidence
from ...findings.wording import Card, Wording, quoted
from ...model import Flag, Kind, Place, Severity
from ...rewrites.clone import is_result_used, write_to_clone
from ...rewrites.operands import roles_at, written_expression, written_name
from ...rewrites.out_of_place import out_of_place
from ...source.document import Document, Documents
from ...source.edit import Check, Edit, on_purpose
from ...source.expressions import receivers, root_name
from ..common import harm


@dataclass(eq=False)
class GradientWrite(Evidence):
    kind = Kind.GRADIENT_WRITE

    fork: GraphPoint  # it handed one tensor to two paths
    other: GraphPoint  # the first node of the path that was hit
    harm: Harm
    backward: Place

    @property
    def severity(self) -> Severity:
        return harm.severity(self.harm)

    def card(self, wording: Wording, alike: Sequence[Self]) -> Card:
        write, fork, other = self.write, self.fork, self.other
        wording.about(fork.place, write.place, other.place, self.backward)
        flag = Flag(write.name or "", "shared gradient", write.after)
        marks = wording.mark(
            "shared", fork.place, "its backward hands one tensor to both sides", node=fork.node
        )
        marks += wording.mark(
            "written", write.place, "changes it for both", node=write.node, flag=flag
        )
        if other.place is not None:
            marks += wording.mark("needed", other.place, "the other path", node=other.node)
        marks += wording.mark("needed", self.backward, harm.remark(self.harm, wording))
        return Card(
            headline=(
                f"{wording.writer(write)} wrote {quoted(write.name, 'a gradient')}, which another path "
                f"shares, so {harm.consequence(self.harm)}."
            ),
            marks=marks,
            why=(
                "Backward does not copy a gradient that several inputs get unchanged. So a hook or a "
                "custom `backward` must never write the gradient that it is given."
            ),
            in_words="Compute a new gradient out of place, and return it.",
            table=harm.table(self.harm),
            off_by=self.harm.off_by,
        )

    def edits(self, code: Documents) -> Iterator[Edit]:
        found = code.at(self.write.place, _own_copy, self.write)
        return on_purpose(found, Check.FIRST_LOSS, "")


def _own_copy(doc: Document, place: Place, write: Write) -> Iterator[Edit]:
    """Edits that give the hook or the backward a gradient of its own to work on."""
    node, name = doc.operation(place), written_name(doc, place, write)
    if isinstance(node, ast.Call) and is_result_used(doc, node):
        yield from out_of_place(doc, place, write)
        yield from write_to_clone(doc, place, write)
    elif node and name and isinstance(function := doc.scope_of(node), ast.FunctionDef):
        written = written_expression(doc, node, roles_at(write.holders, place))
        if written and (root := root_name(name)):
            yield from _copied_first(doc, function, doc.statement_of(node), written, root)


def _copied_first(
    doc: Document, function: ast.FunctionDef, statement: ast.stmt, written: ast.AST, name: str
) -> Iterator[Edit]:
    """An edit that clones the gradient before the write, and sees to it that the clone is returned."""
    given, links = [argument.arg for argument in function.args.args], [*receivers(written)]
    # A module's hook gets a tuple, after the module itself.
    is_tuple = len(links) > 1 and isinstance(links[-2], ast.Subscript) and name in given[1:]
    is_tuple = is_tuple and function.name != "backward"
    copy = (
        f"tuple(g if g is None else g.clone() for g in {name})" if is_tuple else f"{name}.clone()"
    )
    changes = [doc.insert_before(statement, f"{name} = {copy}")]
    returned = [n.value for n in ast.walk(function) if isinstance(n, ast.Return) and n.value]
    if not returned and name in given[:2]:  # it relied on the write
        changes.append(doc.insert_after(function.body[-1], f"return {name}"))
    elif not any(getattr(n, "id", None) == name for value in returned for n in ast.walk(value)):
        if name not in given or not returned:
            return  # another name may be what carries the result
    yield doc.edit(f"Write a copy of `{name}`", *changes)
