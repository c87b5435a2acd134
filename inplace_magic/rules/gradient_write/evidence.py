"""The card and the edits of `gradient-write`."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from ...edits.code import Documents, on_purpose
from ...edits.document import Check, Document, Edit
from ...edits.kinds.lines import method_of, rename_method, root_name, written_part
from ...edits.syntax import scope_of
from ...facts import GraphPoint, Harm
from ...findings.evidence import Evidence
from ...findings.wording import Card, Wording, quoted
from ...model import Flag, Kind, Place, Severity
from ...source.expressions import keyword, receivers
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
        marks += wording.mark("needed", self.backward, harm.remark(self.harm))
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
        found = code.at(self.write.place, _own_copy)
        return on_purpose(found, Check.FIRST_LOSS, "")


_HAVE_TWINS = "add_ sub_ mul_ div_ neg_ clamp_ clip_ masked_fill_ nan_to_num_ sign_ abs_".split()


def _own_copy(doc: Document, place: Place) -> Iterator[Edit]:
    node, statement = doc.operation(place), doc.statement(place)
    if node is None or statement is None:
        return
    written = out.value if (out := keyword(node, "out")) else written_part(doc, node)
    scope, name = scope_of(doc, node), root_name(written) if written else None
    if written is None or name is None:
        return
    is_used = isinstance(scope, ast.Lambda) or not isinstance(statement, ast.Expr | ast.AugAssign)
    if isinstance(node, ast.Call) and is_used:
        if method_of(node) in _HAVE_TWINS:
            yield doc.edit(
                "Compute it out of place", rename_method(doc, node, method_of(node)[:-1])
            )
        else:
            yield doc.edit("Write a copy", doc.call_method(written))
    elif isinstance(scope, ast.FunctionDef):
        yield from _copied_first(doc, scope, statement, written, name)


def _copied_first(
    doc: Document, function: ast.FunctionDef, statement: ast.stmt, written: ast.AST, name: str
) -> Iterator[Edit]:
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
