"""Which rewrites suit which cause, best first. The first is the suggestion that a finding shows."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from ..evidence import (
    Bypass,
    Evidence,
    GradientCut,
    Refusal,
    SharedWrite,
    SilentChange,
    StaleSave,
    Write,
)
from ..model import Kind, Place, Source
from . import copies, forms, reorder, tracking
from .document import Check, Document, Edit, document
from .syntax import hands_over_arguments

_FALSE_COPIES = ("detach", "cpu", "to", "float", "contiguous", "numpy")


def propose(evidence: Evidence, sources: Mapping[str, Source]) -> Iterator[Edit]:
    proposer = _Proposer(sources)
    if isinstance(evidence, Refusal):
        edits = proposer.for_refusal(evidence)
    elif isinstance(evidence, GradientCut):
        edits = proposer.for_cut(evidence)
    elif isinstance(evidence, SharedWrite):
        edits = proposer.for_note(evidence)
    else:
        edits = proposer.for_overwrite(evidence)
    seen = set()
    for edit in edits:
        if edit.replacements and (key := (edit.apply(), edit.check)) not in seen:
            seen.add(key)
            yield edit


def _on_purpose(edits: Iterable[Edit], check: Check, changes: str) -> Iterator[Edit]:
    return (dataclasses.replace(edit, check=check, changes=changes) for edit in edits)


def _as_guesses(edits: Iterable[Edit]) -> list[Edit]:
    return [dataclasses.replace(edit, is_guess=True) for edit in edits]


def _quoted(name: str | None, otherwise: str) -> str:
    return f"`{name}`" if name else otherwise


class _Proposer:
    def __init__(self, sources: Mapping[str, Source]) -> None:
        self._sources = sources

    def _doc(self, place: Place) -> Document:
        filename = place.location.filename
        return document(self._sources.get(filename) or Source(filename, None, ()))

    def at(
        self, place: Place | None, rewrite: Callable[..., Iterator[Edit]], *args: Any
    ) -> Iterator[Edit]:
        return rewrite(self._doc(place), place, *args) if place else iter(())

    def _flag_turned_off(self, write: Write) -> Iterator[Edit]:
        place = write.place
        if place and place.owner and place.owner.inplace:
            built = place.owner.built
            yield from forms.inplace_false(self._doc(built or place), built, place.owner.class_name)
        elif place and "inplace" in place.location.source:
            yield from self.at(place, forms.out_of_place, write.name)

    def _recomputed(self, write: Write) -> list[Edit]:
        out_of_place = self.at(write.place, forms.out_of_place, write.name)
        return [*self._flag_turned_off(write), *out_of_place]

    def _without_the_write(self, write: Write) -> list[Edit]:
        return [*self._recomputed(write), *self.at(write.place, copies.clone_first, write.name)]

    def _rebinds(self, write: Write, saved: Place | None) -> list[Edit]:
        recomputed = self._recomputed(write)
        if any(link.op == "data" for link in write.chain):
            recomputed = _as_guesses(recomputed)  # `.data` is often there to skip a gradient
        if saved and write.place and saved.clock == write.place.clock:
            return recomputed  # a copy made before this line would be saved and written too
        return [*recomputed, *self.at(write.place, copies.clone_first, write.name)]

    def _copied_arguments(self, write: Write, *names: str | None) -> Iterator[Edit]:
        for place in (write.place, *write.place.callers) if write.place else ():
            doc = self._doc(place)
            if hands_over_arguments(call := doc.operation(place)):
                yield from copies.clone_operands(doc, call, names, only_named=True)

    def _copied_at_save(self, evidence: StaleSave | SilentChange) -> Iterator[Edit]:
        saved = evidence.saved
        if saved.place is None:
            return
        doc = self._doc(saved.place)
        names = (saved.name, *(write.name for write in evidence.writes[:1]))
        if saved.is_result:
            text = f"Leave {saved.op}() its own copy of the result"
            yield from copies.clone_result(doc, saved.place, text)
        else:
            is_ctx = saved.slot.startswith("ctx.")
            node = doc.statement(saved.place) if is_ctx else doc.operation(saved.place)
            yield from copies.clone_operands(doc, node, () if is_ctx else names)

    def _detached(self, stale: StaleSave) -> Iterator[Edit]:
        saved, backward = stale.saved.place, stale.backward
        if not (stale.carried and saved and backward):
            return
        if saved.iterations[: len(backward.iterations)] != backward.iterations:
            doc = self._doc(backward)
            once = reorder.detached_before_loop(doc, saved, backward)
            yield from _on_purpose(once, Check.FIRST_LOSS, "No gradient flows into it any more.")
            carried = reorder.carried_state_detached(doc, saved, backward)
            changes = "Gradients no longer flow into earlier iterations."
            yield from _on_purpose(carried, Check.FIRST_LOSS, changes)

    def for_overwrite(self, evidence: StaleSave | SilentChange) -> Iterator[Edit]:
        if isinstance(evidence, StaleSave):
            yield from self._detached(evidence)
        yield from self._write_or_save_changed(evidence)
        yield from self.at(evidence.saved.place, copies.saving_copies)

    def _write_or_save_changed(self, evidence: StaleSave | SilentChange) -> Iterator[Edit]:
        saved, backward = evidence.saved, evidence.backward
        write = evidence.writes[0] if evidence.writes else Write(None, None)
        subject = _quoted(saved.name, "the saved tensor")
        moves: list[Edit] = []
        if write.place and backward:
            moves += reorder.write_after_backward(self._doc(backward), write.place, backward)
        bypass = evidence.bypass if isinstance(evidence, SilentChange) else None
        if bypass is Bypass.CHECKPOINT and not saved.is_result and saved.place and write.place:
            if write.place.function != saved.place.function:  # rebinding it would be no better
                yield from self.at(saved.place, reorder.passed_to_checkpoint, saved.name)
                yield from moves
                return
        is_update = write.is_parameter or bypass in (Bypass.STATISTICS, Bypass.REBINDING)
        if not is_update or (isinstance(evidence, StaleSave) and evidence.would_add_to_update):
            moves = _as_guesses(moves)  # the lines in between may well depend on the order
        if is_update and bypass is not Bypass.CTX:
            yield from moves
        for link in reversed(write.chain) if not is_update else ():
            if link.op in _FALSE_COPIES:
                last = write.chain[-1].place
                cloned = self.at(last, copies.clone_result, "Make a real copy before writing")
                changes = f"{subject} keeps its values."
                yield from _on_purpose(cloned, Check.LOSSES_AND_GRADIENTS, changes)
                break
        # Rebinding one name leaves the others behind, so it leads only where there is no other.
        is_only_name = write.name == saved.name or not (write.name and saved.name)
        writes_whole = all(
            link.place.clock == write.place.clock for link in write.chain if write.place
        )
        rebinds = [] if bypass is Bypass.CTX else self._rebinds(write, saved.place)
        if is_only_name and writes_whole and not is_update:
            yield from rebinds
        yield from self._copied_at_save(evidence)
        yield from rebinds
        yield from self.at(write.place, forms.one_call_forms)
        yield from moves
        arguments = list(self._copied_arguments(write, saved.name, write.name))
        yield from arguments
        if not is_update:
            changes = f"{subject} keeps its values."
            flags = list(self._flag_turned_off(write))
            yield from _on_purpose(flags + arguments, Check.LOSSES_AND_GRADIENTS, changes)
        elif saved.place and write.place and backward:
            again = reorder.forward_again(self._doc(backward), saved.place, write.place, backward)
            changes = "That loss is now computed with the updated weights."
            yield from _on_purpose(again, Check.FIRST_LOSS, changes)

    def for_refusal(self, refusal: Refusal) -> Iterator[Edit]:
        write, origin = refusal.write, refusal.origin.place if refusal.origin else None
        subject = _quoted(refusal.subject, "the tensor")
        unwritten = self._without_the_write(write)
        at_origin = list(self.at(origin, copies.clone_result, f"Give {subject} its own memory"))
        if refusal.kind is Kind.LEAF_WRITE:
            yield from self._for_leaf(refusal, unwritten)
        elif refusal.kind is Kind.OVERLAP_WRITE:
            if refusal.overlaps_itself:
                yield from at_origin
                yield from unwritten
            if write.place:
                doc = self._doc(write.place)
                node = doc.operation(write.place)
                is_store = write.op == "[...] ="
                yield from copies.clone_operands(
                    doc, doc.statement(write.place) if is_store else node, (write.name,)
                )
            yield from unwritten
        else:
            if refusal.origin and refusal.origin.op == "unbind":
                yield from self.at(origin, forms.rows_by_index, write.name)
            yield from unwritten
            yield from at_origin
            changes = "The memory that it shared is no longer written."
            yield from _on_purpose(unwritten + at_origin, Check.LOSSES_AND_GRADIENTS, changes)

    def _for_leaf(self, refusal: Refusal, unwritten: list[Edit]) -> Iterator[Edit]:
        write, subject = refusal.write, _quoted(refusal.subject, "the tensor")
        updates: Iterable[Edit] = ()
        if not (write.place and write.place.owner and write.place.owner.inplace):
            text = "For an update or an initialisation, use `no_grad`"
            updates = self.at(write.place, tracking.within, "no_grad", text)
        if refusal.brings_history:
            changes = "No gradient flows back into the values that are written."
            updates = _on_purpose(updates, Check.EVERYTHING, changes)
        if not refusal.is_forward:
            yield from updates
        elif refusal.brings_history and refusal.origin:
            plain = self.at(refusal.origin.place, tracking.without_requires_grad)
            changes = f"Gradients flow through {subject}, which gets no `.grad` of its own."
            yield from _on_purpose(plain, Check.FIRST_LOSS, changes)
        changes = f"The leaf {subject} keeps its values, and gradients flow through this op."
        # A module takes no plain tensor under a parameter's name, and only a leaf gets `.grad`.
        uses_grad = write.place is not None and ".grad" in write.place.location.source
        sparing = [*unwritten, *self._copied_arguments(write, refusal.subject, write.name)]
        if uses_grad or (refusal.is_parameter and "." in (write.name or "")):
            sparing = _as_guesses(sparing)
        yield from _on_purpose(sparing, Check.FIRST_LOSS, changes)
        yield from updates

    def for_cut(self, cut: GradientCut) -> Iterator[Edit]:
        place = cut.write.place
        edits = list(self.at(place, reorder.functional_call))
        if place and ".data" in place.location.source:  # rebinding under no_grad cures nothing
            edits += self.at(place, forms.out_of_place, cut.write.name, True)
        if cut.write.is_parameter:
            # A module refuses a plain tensor under a parameter's name, so this goes first.
            edits[:0] = self.at(place, tracking.parameter_replaced)
        edits += self.at(place, tracking.data_removed, cut.write.name)
        edits += self.at(place, tracking.within, "enable_grad", "Let autograd record this write")
        starved = ", ".join(f"`{name}`" for name in cut.starved) or "the parameters behind it"
        return _on_purpose(edits, Check.FIRST_LOSS, f"Gradients now reach {starved}.")

    def for_note(self, note: SharedWrite) -> Iterator[Edit]:
        if note.kind is Kind.ALIAS_WRITE:
            edits = list(self.at(note.shared, copies.snapshot_copied, note.sharing_op, note.name))
        else:
            doc = self._doc(note.shared)
            edits = self._without_the_write(note.write)
            edits += copies.clone_operands(doc, doc.operation(note.shared), (note.name,), True)
        return _on_purpose(edits, Check.NOTHING, f"`{note.name}` keeps its earlier values.")
