"""PyTorch refused the write, so the edit has to say what was meant by it."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from ...facts import Refusal
from ...model import Kind, Place
from .. import copies, forms, tracking
from ..code import Documents, as_guesses, on_purpose
from ..document import Check, Edit
from ..sharing import Safety, WriteSafety
from ..syntax import is_direct, is_on_memory, operands, reads_attribute, roles_at
from . import unwritten


def edits(refusal: Refusal, code: Documents) -> Iterator[Edit]:
    write, origin = refusal.write, refusal.origin
    if write.place is None:
        return
    sharing = WriteSafety(code, write, write.place)
    elsewhere = unwritten.recomputed(code, write) + unwritten.cloned_first(code, write)
    if refusal.kind is Kind.LEAF_WRITE:
        yield from _for_leaf(refusal, elsewhere, sharing, code)
        return
    text = f"Give {_subject(refusal)} its own memory"
    at_origin = list(code.at(origin.place, copies.clone_result, text, origin.op)) if origin else []
    if refusal.kind is Kind.OVERLAP_WRITE:
        yield from (
            at_origin if refusal.overlaps_itself else _source_cloned(refusal, write.place, code)
        )
    elif origin and origin.op == "unbind":
        yield from code.at(origin.place, forms.rows_by_index, write)
    elif refusal.view_maker == "no_grad" and write.is_parameter:
        yield from code.at(write.place, tracking.as_update, write)
    yield from sharing.labelled(elsewhere, Safety.SURE)
    if not write.is_parameter:
        yield from sharing.labelled(elsewhere, Safety.LIKELY, Safety.UNKNOWN)
    if refusal.overlaps_itself:  # what it was expanded from cannot take the write anyway
        yield from (edit for edit in elsewhere if sharing.keeps_result(edit))
    yield from sharing.as_guesses(elsewhere + at_origin)
    yield from sharing.as_guesses(sharing.sparing(elsewhere + at_origin))


def _subject(refusal: Refusal) -> str:
    return f"`{refusal.subject}`" if refusal.subject else "the tensor"


def _source_cloned(refusal: Refusal, place: Place, code: Documents) -> Iterator[Edit]:
    doc, roles = code.doc(place), roles_at(refusal.write.scene, place)
    node, statement = doc.operation(place), doc.statement(place)
    is_store = isinstance(node, ast.Subscript) and isinstance(statement, ast.Assign)
    sources = [statement.value] if is_store else operands(doc, node, roles)[1:]  # type: ignore[union-attr]
    if is_direct(place):
        yield from copies.clone_each(doc, [part for part in sources if is_on_memory(part, roles)])


def _for_leaf(
    refusal: Refusal, elsewhere: list[Edit], sharing: WriteSafety, code: Documents
) -> Iterator[Edit]:
    write, subject = refusal.write, _subject(refusal)
    assert write.place is not None
    updates = [] if write.compiled else list(code.at(write.place, tracking.as_update, write))
    if refusal.brings_history:
        changes = "No gradient flows back into the values that are written."
        updates = list(on_purpose(updates, Check.EVERYTHING, changes))
    owner = write.place.owner
    is_in_model = owner and not owner.is_optimizer and write.op in ("+=", "-=", "*=", "/=")
    is_forward = refusal.is_forward or (is_in_model and not sharing.writes_a_member)
    if not is_forward:
        yield from updates
    elif refusal.brings_history and refusal.origin:
        plain = code.at(refusal.origin.place, tracking.without_requires_grad)
        changes = f"Gradients flow through {subject}, which gets no `.grad` of its own."
        yield from on_purpose(plain, Check.FIRST_LOSS, changes)
    # Only a leaf gets a `.grad`, and a module takes no plain tensor under a parameter's name.
    is_step = reads_attribute(code.doc(write.place).statement(write.place), "grad")
    is_step |= bool(updates and write.place.iterations and not is_forward)
    changes = f"The leaf {subject} keeps its values, and gradients flow through this op."
    for edit in on_purpose(elsewhere, Check.FIRST_LOSS, changes):
        is_refused = edit.rebinds and refusal.is_parameter and sharing.writes_a_member
        is_sure = sharing.keeps_result(edit) and not (is_step or is_refused)
        yield from [edit] if is_sure else sharing.as_guesses([edit])
    arguments = unwritten.arguments_cloned(code, write)
    yield from as_guesses(on_purpose(arguments, Check.FIRST_LOSS, changes))
    yield from as_guesses(updates) if refusal.brings_history else updates
