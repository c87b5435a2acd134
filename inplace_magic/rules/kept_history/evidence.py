"""The card and the edits of `kept-history`."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from ...facts import Write
from ...findings.evidence import Evidence, TrialTerms
from ...findings.meant import Meant
from ...findings.wording import Card, Wording, quoted
from ...model import Flag, Kind, Place, Severity
from ...rewrites.operands import written_name, written_reference
from ...rewrites.reset import is_conditional, reset_in_each_round
from ...source.document import Document, Documents
from ...source.edit import Check, Edit, as_guesses, on_purpose, read_as
from ...source.expressions import REFERENCES, as_code, method_of, references

MAX_COLUMNS = 4
_ADDS_UP = "A detach would stop the error too, but the old values would keep adding up."


@dataclass(eq=False)
class KeptHistory(Evidence):
    kind = Kind.KEPT_HISTORY

    backward: Place | None  # an earlier one, which the history outlived
    sizes: tuple[tuple[int, int], ...] = ()  # a round, and the nodes behind the tensor after it
    trains_through: bool = False  # parameters learn by way of what is written
    is_once_a_round: bool = True
    is_loss: bool = False  # the tensor is what is trained on, or a term of that
    starts_as_number: bool = False  # so its line made it, as with `total = 0`
    outer_name: str | None = None  # the tensor's name at the top level

    @property
    def severity(self) -> Severity:
        return Severity.ERROR if self.raised else Severity.NOTE

    def trial_terms(self, edit: Edit) -> TrialTerms:
        # With the same gradients, a detach changes only the values that describe the graph.
        return TrialTerms(
            edit.check,
            meant=Meant(keep_graphs=self.raised is not None),
            compares_variables=False,
            keeps_training=self.trains_through or self.is_loss,
        )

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
            in_words=self._in_words(name),
            table=_growth(self, name),
        )

    def _in_words(self, name: str) -> str:
        if self.is_loss:
            return f"Reset {name} at the start of each round."
        if self.trains_through:
            return f"Reset {name} between rounds, or call `.detach_()` on it to keep its values."
        return "Write a `.detach()` of the value."

    def edits(self, code: Documents) -> Iterator[Edit]:
        at_value = code.at(self.write.place, _value_detached)
        if not (self.trains_through or self.is_loss):
            check = Check.FIRST_LOSS if self.raised else Check.LOSSES_AND_GRADIENTS
            yield from on_purpose(at_value, check, "No gradient flows through that write any more.")
            return
        place = self.write.place
        term = _term_added(code.doc(place), place) if place else None
        resets = read_as("reset", self._resets(code)) if term else []
        if self.is_loss:
            yield from on_purpose(resets, Check.FIRST_LOSS, _ADDS_UP)
            return
        between = [*code.at(self.raised or self.backward, _detached_after, self.outer_name)]
        if self.is_once_a_round and not self.starts_as_number:
            between[:0] = code.at(place, _past_detached, self.write)
        changes = "Gradients no longer flow into earlier rounds"
        changes += ", but the old values keep adding up." if term else "."
        detached = list(on_purpose(between, Check.FIRST_LOSS, changes))
        resets = list(on_purpose(resets, Check.FIRST_LOSS, ""))
        # A state that is computed from its own past, as in a recurrent model, is meant to go on.
        is_recurrent = term is not None and self._name(code) in set(references(term))
        yield from detached + resets if is_recurrent else resets + detached
        if not between:
            yield from as_guesses(on_purpose(at_value, Check.FIRST_LOSS, changes))

    def _name(self, code: Documents) -> str | None:
        """What the writing line calls the tensor."""
        place = self.write.place
        target = place and written_reference(code.doc(place), place, self.write)
        return ast.unparse(target) if target else None

    def _resets(self, code: Documents) -> Iterator[Edit]:
        place, backward = self.write.place, self.raised or self.backward
        if place is None or backward is None:
            return
        own, outer = self._name(code), self.outer_name and as_code(self.outer_name)
        for frame in (backward, *backward.callers):
            is_beside = frame.function == place.function
            name = own if is_beside else outer if frame.function is None else None
            # An argument that is a number could not carry the sum back out.
            may_be_number = self.is_loss and (is_beside or not str(own).isidentifier())
            if name:
                zero = "0" if may_be_number else None
                yield from code.at(frame, reset_in_each_round, place, name, zero)
            if is_conditional(code.doc(frame), frame):
                return  # a turn of the caller's loop may be only a part of a round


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


def _term_added(doc: Document, place: Place) -> ast.expr | None:
    """What a line adds to its tensor, if it does nothing else to it."""
    match doc.statement(place):
        case ast.AugAssign(op=ast.Add() | ast.Sub(), value=value):
            return value
        case ast.Expr(ast.Call(ast.Attribute(receiver, "add_" | "sub_"), [value])):
            return value if isinstance(receiver, REFERENCES) else None
    return None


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
