"""Keeps a trial from changing anything outside its own process.

Three layers: file operations are diverted to a scratch folder, other effects that Python can see
are refused, and Landlock refuses the rest.
"""

from .effects import RefusedEffect, RefusedError, refusal_in
from .inherited import Inherited
from .journal import Journal, Snapshot
from .landlock import not_covered
from .sealed import Seal

__all__ = [
    "Inherited",
    "Journal",
    "RefusedEffect",
    "RefusedError",
    "Seal",
    "Snapshot",
    "not_covered",
    "refusal_in",
]
