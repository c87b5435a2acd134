"""Which edits suit which cause, best first: one file for each class of evidence."""

from __future__ import annotations

from ...facts import GradientCut, Refusal, SharedWrite, SilentChange, StaleSave
from ..code import Rule
from . import cut, note, overwrite, refusal

RULES: dict[type, Rule] = {
    StaleSave: overwrite.edits,
    SilentChange: overwrite.edits,
    Refusal: refusal.edits,
    GradientCut: cut.edits,
    SharedWrite: note.edits,
}
