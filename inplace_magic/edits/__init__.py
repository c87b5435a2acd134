"""Proposes edits to the user's source that could cure a fault. Running them is `repair`'s job."""

from .document import Check, Edit
from .proposals import propose

__all__ = ["Check", "Edit", "propose"]
