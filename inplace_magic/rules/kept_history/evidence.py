"""The card and the edits of `kept-history`."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from ...facts import Write
from ...findings.evidence import Evidence, TrialTerms
from ...findings.wording import Card, Wording, quoted
from ...model import Flag, Kind, Place, Severity
from ...rewrites.operands import written_name
from ...source.document import Document, Documents
from ...source.edit import Check, Edit, as_guesses, on_purpose
from ...source.expressions import as_code, method_of

MAX_COLUMNS = 4


@dataclass(eq=False)
class KeptHistory(Evidence):
    kind = Kind.KEPT_HISTORY

    backward: Place | None  # an earlier one, which the history outlived
    sizes: tuple[tuple[int, int], ...] = ()  # a round, and the nodes behind the tensor after it
    trains_through: bool = False  # parameters learn by way of what is written
    is_once_a_round: bool = True
    outer_name: str | None = None  # the tensor's name at the top level

    @property
    def severity(self) -> Severity:
        return Severity.ERROR if self.raised else Severity.NOTE

    def trial_terms(self, edit: Edit) -> TrialTerms:
        # With the same gradients, a detach changes only the values that describe the graph.
        return TrialTerms(edit.check, compares_variables=False)

    def card(self, wording: Wording, alike: Sequence[Self]) -> Card:
        write = self.write
        wording.about(write.place, self.backward, self.raised)
        name = quoted(write.name or self.outer_name)
        flag = Flag(write.name or "", "keeps history", write.after)
        remark = f"the value brings its graph, and {name} holds on to it"
        marks = wording.mark("written", write.place, remark, node=write.node, flag=flag)
        why = f"A write in place adds to the history of {name}, and never replaces it. "
        if self.raised:
            headline = (
                f"tied {name} to an earlier round's graph, so backward ran into it a second time."
            )
            marks += wording.mark("freed", self.backward, "frees what that graph had saved")
            marks += wording.mark("raised", self.raised, f"reaches that graph again through {name}")
            why += "`retain_graph=True` would only hide this, and send gradients into old rounds."
        else:
            headline = f"ties {name} to the graph of every round, so that graph keeps growing."
            why += f"All of it stays in memory for as long as {name} does."
        return Card(
            headline=f"{wording.writer(write)} {headline}",
            marks=marks,
            why=why,
            in_words=(
                f"Call `.detach_()` on {name} between rounds."
                if self.trains_through
                else "Write a `.detach()` of the value."
            ),
            table=_growth(self, name),
        )

    def edits(self, code: Documents) -> Iterator[Edit]:
        at_value = code.at(self.write.place, _value_detached)
        if not self.trains_through:
            check = Check.FIRST_LOSS if self.raised else Check.LOSSES_AND_GRADIENTS
            yield from on_purpose(at_value, check, "No gradient flows through that write any more.")
            return
        between = (
            [*code.at(self.write.place, _past_detached, self.write)] if self.is_once_a_round else []
        )
        between += code.at(self.raised or self.backward, _detached_after, self.outer_name)
        changes = "Gradients no longer flow into earlier rounds."
        yield from on_purpose(between, Check.FIRST_LOSS, changes)
        if not between:
            yield from as_guesses(on_purpose(at_value, Check.FIRST_LOSS, changes))


def _growth(kept: KeptHistory, name: str) -> tuple[tuple[str, ...], ...]:
    """A table of the graph's size after a few of the rounds."""
    sizes = kept.sizes
    if len(sizes) > MAX_COLUMNS:
        sizes = (sizes[0], sizes[len(sizes) // 2], *sizes[-2:])
    if len(sizes) < 2:
        return ()
    return (
        ("after round", *(f"{turn:,}" for turn, _ in sizes)),
        (f"graph nodes behind {name}", *(f"{size:,}" for _, size in sizes)),
    )


def _value_detached(doc: Document, place: Place) -> Iterator[Edit]:
    """Edits that write the value with no history."""
    node, statement = doc.operation(place), doc.statement(place)
    if isinstance(node, ast.Call) and method_of(node).endswith("_"):
        values = [v for v in (*node.args, *(k.value for k in node.keywords)) if _may_be_tensor(v)]
        if len(values) == 1 or (values and method_of(node) in ("lerp_", "add_", "sub_", "copy_")):
            yield doc.edit("Detach what is written", doc.call_method(values[0], "detach"))
            return
    elif isinstance(statement, ast.Assign | ast.AugAssign) and not isinstance(node, ast.Call):
        yield doc.edit("Detach what is written", doc.call_method(statement.value, "detach"))
        return
    if isinstance(statement, ast.Expr):
        if change := doc.wrap(statement, f"with {doc.torch_name()}.no_grad():"):
            yield doc.edit("Write it with no history", change)


def _may_be_tensor(node: ast.expr) -> bool:
    return any(isinstance(part, ast.Name) for part in ast.walk(node))


def _past_detached(doc: Document, place: Place, write: Write) -> Iterator[Edit]:
    """Edits that detach the written tensor just before the write."""
    statement, target = doc.statement(place), written_name(doc, place, write)
    if statement is not None and target is not None:
        name = doc.code(target)
        line = f"{name}.detach_()" if isinstance(target, ast.Name) else f"{name} = {name}.detach()"
        yield doc.edit(
            "Drop the history of earlier rounds first", doc.insert_before(statement, line)
        )


def _detached_after(doc: Document, place: Place, name: str | None) -> Iterator[Edit]:
    """Edits that detach the written tensor just after the backward."""
    statement = doc.statement(place)
    if name and isinstance(statement, ast.Expr | ast.Assign):
        text = "Drop the history after each backward"
        yield doc.edit(text, doc.insert_after(statement, f"{as_code(name)}.detach_()"))
