"""Which edits suit which cause, best first: one file for each class of evidence."""

from __future__ import annotations

from ...facts import SharedWrite, SilentChange, StaleSave
from ..code import Rule
from . import note, overwrite

RULES: dict[type, Rule] = {
    StaleSave: overwrite.edits,
    SilentChange: overwrite.edits,
    SharedWrite: note.edits,
}
