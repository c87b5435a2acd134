"""The ways to send a write to a new tensor, which several rules choose from."""

from __future__ import annotations

from ..facts import Write
from . import copies, flags, forms
from .code import Documents
from .document import Edit
from .syntax import roles_at


def recomputed(code: Documents, write: Write) -> list[Edit]:
    """By the module's flag, or by the op's other form."""
    if write.place is None or write.compiled:
        return []
    if write.place.in_library:
        return list(flags.turned_off(code, write.place))
    return list(code.at(write.place, forms.out_of_place, write))


def cloned_first(code: Documents, write: Write) -> list[Edit]:
    return [] if write.compiled else list(code.at(write.place, copies.clone_first, write))


def arguments_cloned(code: Documents, write: Write) -> list[Edit]:
    """At each call that led to the write, innermost first."""
    places = (write.place, *write.place.callers) if write.place else ()
    return [
        edit
        for place in places
        for edit in code.at(place, copies.clone_arguments, roles_at(write.scene, place))
    ]
