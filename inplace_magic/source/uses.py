"""Which variables a cell takes from earlier cells, and which it makes for itself."""

from __future__ import annotations

import re
import unicodedata
from typing import NamedTuple

from ..model import Source
from .document import document
from .liveness import in_order


class Uses(NamedTuple):
    words: set[str]  # all that could be a name, also in a `%magic` line or in a string for `eval`
    read_first: set[str]  # at the top level, before anything there binds them
    bound_first: set[str]
    made_anew: set[str]  # bound first, and under no condition


def uses_of(source: Source) -> Uses:
    code = re.sub(r"(?m)^\s*(#|%%).*", "", unicodedata.normalize("NFKC", source.text))
    words = set(re.findall(r"[^\W\d]\w*", code))
    uses = Uses(words, set(), set(), set())
    for name, binds, is_sure in in_order(document(source).tree, True):
        if name not in uses.read_first and name not in uses.bound_first:
            (uses.bound_first if binds else uses.read_first).add(name)
            if binds and is_sure:
                uses.made_anew.add(name)
    return uses
