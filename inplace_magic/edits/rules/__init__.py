"""Which edits suit which cause, best first: one file for each class of evidence."""

from __future__ import annotations

from ...facts import SharedWrite
from ..code import Rule
from . import note

RULES: dict[type, Rule] = {
    SharedWrite: note.edits,
}
