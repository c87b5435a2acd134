"""The ways to send a write to a new tensor, which several rules choose from."""

from __future__ import annotations

from ..facts import Write
from ..source.document import Documents
from ..source.edit import Edit
from .clone import clone_arguments, clone_first
from .flag import turned_off
from .operands import roles_at
from .out_of_place import out_of_place


def computed_anew(code: Documents, write: Write) -> list[Edit]:
    """Edits that compute out of place: by the module's flag, or by the op's other form."""
    if write.place is None or write.compiled:
        return []
    if write.place.in_library:
        return list(turned_off(code, write.place))
    return list(code.at(write.place, out_of_place, write))


def cloned_first(code: Documents, write: Write) -> list[Edit]:
    return [] if write.compiled else list(code.at(write.place, clone_first, write))


def sent_elsewhere(code: Documents, write: Write) -> list[Edit]:
    """The edits that leave the written tensor as it was: out of place, and then a clone."""
    return computed_anew(code, write) + cloned_first(code, write)


def arguments_cloned(code: Documents, write: Write) -> list[Edit]:
    """Edits that pass a clone, at each call that led to the write, innermost first."""
    return [
        edit
        for place in write.frames
        for edit in code.at(place, clone_arguments, roles_at(write.holders, place))
    ]
