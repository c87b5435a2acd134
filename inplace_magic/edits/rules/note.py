"""An argument, or a tensor that was kept as if a copy, changed. Here the values are the fault."""

from __future__ import annotations

from collections.abc import Iterator

from ...facts import SharedWrite
from ...model import Kind
from .. import copies
from ..code import Documents, as_guesses, on_purpose
from ..document import Check, Edit
from ..sharing import WriteSafety
from ..syntax import roles_at
from . import unwritten


def edits(note: SharedWrite, code: Documents) -> Iterator[Edit]:
    found = _own_values(note, code)
    return on_purpose(found, Check.NOTHING, f"`{note.name}` keeps its earlier values.")


def _own_values(note: SharedWrite, code: Documents) -> Iterator[Edit]:
    write = note.write
    assert write.place is not None
    sharing = WriteSafety(code, write, write.place)
    elsewhere = unwritten.recomputed(code, write) + unwritten.cloned_first(code, write)
    useful = [edit for edit in elsewhere if sharing.keeps_result(edit)]
    if note.kind is Kind.ALIAS_WRITE:
        yield from code.at(note.shared, copies.snapshot_copied, note)
        return
    yield from useful
    cloned = code.at(note.shared, copies.clone_arguments, roles_at(write.scene, note.shared))
    # A function whose only effect is the write would then do nothing.
    yield from cloned if useful or not elsewhere else as_guesses(cloned)
