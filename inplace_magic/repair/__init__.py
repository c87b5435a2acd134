"""Proves repairs and measures advice, by running the cell again in a copy of the process."""

from .advice import add_advice
from .fixes import add_fixes
from .trials import Trials

__all__ = ["Trials", "add_advice", "add_fixes"]
