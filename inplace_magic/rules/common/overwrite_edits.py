"""Edits for a saved tensor that was written, whether or not PyTorch noticed."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from operator import attrgetter
from typing import TYPE_CHECKING

from ...compat.op_table import FALSE_COPIES
from ...facts import Bypass, Write
from ...model import Place
from ...rewrites.checkpoint import passed_to_checkpoint, without_checkpoint
from ...rewrites.clone import clone_result, saving_copies
from ...rewrites.clone_for_saver import copied_for_saver, happens_inside
from ...rewrites.detach import (
    carried_state_detached,
    detached_before_loop,
    is_also_run_in_loop,
    is_carried_on,
)
from ...rewrites.elsewhere import arguments_cloned, cloned_first, computed_anew
from ...rewrites.move import (
    forward_after_update,
    forward_into_loop,
    loop_below,
    write_after_backward,
)
from ...rewrites.out_of_place import array_out_of_place, one_call_forms
from ...rewrites.recorded import (
    dropping_at,
    rebound_without_data,
    where_data_is_taken,
    without_data,
)
from ...rewrites.safety import Safety, WriteSafety
from ...source.document import Documents
from ...source.edit import Check, Edit, as_guesses, on_purpose, read_as
from ...source.expressions import reads_attribute

if TYPE_CHECKING:
    from .overwrite import Overwrite


_UPDATES = (Bypass.STATISTICS, Bypass.REBINDING, Bypass.BUFFER_SYNC)
_clock = attrgetter("clock")
_OUT_OF_PLACE = "Drop `.data`, and compute it out of place"
_ZERO = "The derivative of that write is zero, so no gradient would get through it."
_STRAIGHT_THROUGH = "That is the straight-through form: the gradient takes no account of the write."


def edits_for(evidence: Overwrite, code: Documents) -> Iterator[Edit]:
    write, bypass = evidence.write, evidence.bypass
    if evidence.runs_an_earlier_round:
        yield from _for_earlier_round(evidence, code)  # copies would only hide that
        return
    if bypass is Bypass.REPEATED or (bypass is Bypass.CHECKPOINT and not _is_in_block(evidence)):
        yield from _for_recomputation(evidence, write, code)
        return
    kept = _for_any(evidence, write, code)
    if not evidence.hides_write:
        yield from kept
    elif evidence.is_rounding:  # recording it would stop the training, which cannot be meant
        for edit in read_as("straight-through", kept):
            yield replace(edit, changes=f"{_STRAIGHT_THROUGH} {edit.changes}".strip())
        yield from on_purpose(_recorded(evidence, write, code), Check.FIRST_LOSS, _ZERO)
    else:
        yield from _recorded(evidence, write, code)
        yield from read_as(
            "straight-through", on_purpose(kept, Check.FIRST_LOSS, _STRAIGHT_THROUGH)
        )


def _recorded(evidence: Overwrite, write: Write, code: Documents) -> Iterator[Edit]:
    """Edits that drop `.data`, after which the gradient is the derivative of the loss."""
    assert write.place is not None
    saved, safety = evidence.saved, WriteSafety(code, write, write.place)
    is_taken_here = all(place.clock == write.place.clock for place in where_data_is_taken(write))
    if evidence.can_copy_between and is_taken_here:
        for edit in safety.labelled(rebound_without_data(code, write), Safety.SURE):
            if (later := dropping_at(code, evidence.writes[1:], edit)) is not None:
                text = edit.description if "`.data`" in edit.description else _OUT_OF_PLACE
                changes = tuple(dict.fromkeys((*edit.replacements, *later)))
                yield replace(edit, description=text, replacements=changes)
    for edit in copied_for_saver(code, saved, write):
        if dropped := dropping_at(code, evidence.writes, edit):
            yield from without_data([edit], dropped)


def _for_any(evidence: Overwrite, write: Write, code: Documents) -> Iterator[Edit]:
    """Edits that keep the saved values. Copies of all that the line saves are the last resort."""
    saved, bypass = evidence.saved, evidence.bypass
    is_update = write.is_parameter or bypass in _UPDATES
    for edit in (_for_update if is_update else _for_value)(evidence, write, code):
        # Code that looks a name up in backward would find the new tensor there.
        yield from as_guesses([edit]) if bypass is Bypass.CAPTURED and edit.rebinds else [edit]
    wrapped = code.at(saved.place, saving_copies)
    is_checked = bypass not in (Bypass.CTX, Bypass.CAPTURED, Bypass.CHECKPOINT, Bypass.HOOKS)
    is_plain = evidence.writes and not (write.compiled or write.in_transform or write.in_backward)
    # Copies would hide a step that comes before the backward whose gradients it should use.
    is_misordered = bypass is None and write.has_grad and not evidence.follows_backward
    yield from wrapped if is_checked and is_plain and not is_misordered else as_guesses(wrapped)


def _for_earlier_round(stale: Overwrite, code: Documents) -> Iterator[Edit]:
    """Edits that keep a backward out of an earlier round's graph."""
    saved, backward, older = stale.saved.place, stale.backward, stale.older
    assert saved and backward and older
    docs = list(dict.fromkeys(code.doc(frame) for frame in (backward, *backward.callers)))
    doc = next((doc for doc in docs if loop_below(doc, saved, backward)), None)
    pair = loop_below(doc, saved, backward) if doc else None
    carried = carried_state_detached(code, older, backward)
    changes = "Gradients no longer flow into earlier iterations."
    carried = on_purpose(carried, Check.FIRST_LOSS, changes)
    if doc is None or pair is None:
        yield from carried
    elif is_also_run_in_loop(doc, saved, backward) and not is_carried_on(older, pair[1], doc):
        detached = detached_before_loop(doc, older, pair[1])
        yield from on_purpose(detached, Check.FIRST_LOSS, "No gradient flows into it any more.")
    else:
        moved = forward_into_loop(doc, older, backward)
        yield from on_purpose(moved, Check.FIRST_LOSS, "Each round then uses the updated values.")
        if is_carried_on(older, pair[1], doc):
            yield from carried
    if not stale.write.is_parameter:  # a buffer that is reused for the rows of a Jacobian, say
        yield from as_guesses(_for_value(stale, stale.write, code))


def _is_in_block(change: Overwrite) -> bool:
    """Whether the write is part of the checkpointed block, and so is repeated with it."""
    saved = change.saved
    if saved.place is None or saved.slot == "input":
        return False
    callers = saved.place.callers[:1]
    return saved.is_result or any(happens_inside(change.write, c) for c in callers)


def _for_recomputation(change: Overwrite, write: Write, code: Documents) -> Iterator[Edit]:
    """Edits for what a checkpointed block reads again. A copy inside the block would not help."""
    saved = change.saved
    if change.bypass is Bypass.REPEATED:
        for frame in write.frames:
            yield from code.at(frame, without_checkpoint, write.holders)
        return
    yield from code.at(saved.place, passed_to_checkpoint, saved)
    yield from _moves(change, write, code)


def _moves(evidence: Overwrite, write: Write, code: Documents) -> list[Edit]:
    """Edits that put the write after the backward."""
    backward = evidence.backward
    frames = (backward, *backward.callers) if backward else ()
    moves = [
        edit
        for doc in dict.fromkeys(map(code.doc, frames))
        for edit in write_after_backward(doc, write, frames[0])
    ]
    line = code.doc(write.place).statement(write.place) if write.place else None
    takes_gradient = not write.is_parameter and reads_attribute(line, "grad")
    return as_guesses(moves) if evidence.would_add_to_update or takes_gradient else moves


def _for_update(evidence: Overwrite, write: Write, code: Documents) -> Iterator[Edit]:
    """Edits for weights and statistics, which have to be written where they are."""
    saved, backward = evidence.saved, evidence.backward
    yield from _moves(evidence, write, code)
    yield from copied_for_saver(code, saved, write)
    if not (saved.place and evidence.write_places and backward):
        return
    spans = [(saved.place, evidence.write_places)]
    if evidence.updates:  # one move, past every step that this backward would run into
        saves = [place for place, _ in evidence.updates]
        steps = [place for _, places in evidence.updates for place in places]
        spans.insert(0, (min(saves, key=_clock), sorted(steps, key=_clock)))
    is_sure = evidence.bypass is None and evidence.would_add_to_update
    for doc in dict.fromkeys(map(code.doc, (backward, *backward.callers))):
        for start, writes in spans:
            again = forward_after_update(doc, start, writes, backward)
            changes = "That loss is now computed with the updated weights."
            again = on_purpose(again, Check.FIRST_LOSS, changes)
            yield from again if is_sure else as_guesses(again)


def _for_value(evidence: Overwrite, write: Write, code: Documents) -> Iterator[Edit]:
    """Edits for any other tensor. Those that change the least come first."""
    saved, place = evidence.saved, write.place
    if place is None:
        yield from copied_for_saver(code, saved, write)
        return
    sharing = WriteSafety(code, write, place)
    recomputed = computed_anew(code, write)
    if write.before and write.after and write.before.region != write.after.region:
        if len(evidence.writes) > 1:  # `unsqueeze` gives a view, for the next to write
            recomputed = []
    cloned = cloned_first(code, write) if evidence.can_copy_between else []
    copied = list(copied_for_saver(code, saved, write))
    if sharing.writes_a_buffer and not all(edit.is_guess for edit in copied):
        recomputed, cloned = [], []  # under `DataParallel` or a CUDA graph, a rebinding is lost
    # In a loop, one copy of the whole tensor for each element is too dear to come first.
    yield from sharing.labelled(recomputed + ([] if place.iterations else cloned), Safety.SURE)
    real_copies = list(_real_copy(write, place, code))
    if sharing.of_others() in (Safety.SURE, Safety.LIKELY):
        yield from sharing.sparing(real_copies)
    yield from (edit for edit in copied if not edit.is_guess)
    yield from sharing.labelled(cloned, Safety.SURE)
    moves = _moves(evidence, write, code)
    yield from (edit for edit in moves if not edit.is_guess)
    yield from sharing.labelled(recomputed + cloned, Safety.LIKELY)

    if write.op is None and not write.compiled:
        yield from as_guesses(code.at(place, array_out_of_place))
    one_calls = code.at(place, one_call_forms)
    arguments = arguments_cloned(code, write)
    yield from sharing.as_guesses([*recomputed, *cloned, *one_calls, *copied, *moves, *arguments])
    flags = [edit for edit in recomputed if not edit.rebinds]
    yield from as_guesses(sharing.sparing([*real_copies, *flags, *arguments], keeps_own=False))


def _real_copy(write: Write, place: Place, code: Documents) -> Iterator[Edit]:
    """Edits for an earlier line that took `.detach()` or `.cpu()` for a copy."""
    if any(link.op in FALSE_COPIES - {"data"} for link in write.chain):
        last = write.chain[-1]
        if last.place.clock < place.clock:
            text = "Make a real copy before writing"
            yield from code.at(last.place, clone_result, text, last.op)
