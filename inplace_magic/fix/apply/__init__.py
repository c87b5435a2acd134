"""Makes an edit real: in the objects that are alive, as autoreload does, and in the files."""

from .applying import allow_applying
from .files import rewrite
from .line_numbers import LineNumbers
from .update import Update, edited_imports

__all__ = ["LineNumbers", "Update", "allow_applying", "edited_imports", "rewrite"]
