"""Which edits suit which cause, best first: one file for each class of evidence."""

from __future__ import annotations

from ...facts import Refusal, SharedWrite, SilentChange, StaleSave
from ..code import Rule
from . import note, overwrite, refusal

RULES: dict[type, Rule] = {
    StaleSave: overwrite.edits,
    SilentChange: overwrite.edits,
    Refusal: refusal.edits,
    SharedWrite: note.edits,
}
