"""The variables of one module or one running function."""

from __future__ import annotations

import dis
import sys
from collections.abc import Mapping
from itertools import count, pairwise
from types import CodeType, FrameType
from typing import Any

from .position import function_name

SNAPSHOTS_LOCALS = sys.version_info < (3, 13)
_tokens = count(1)


def sees_own_locals(code: CodeType) -> bool:
    """Before Python 3.13, reading `f_locals` rewrites the very dict that `locals()` hands out."""
    if not SNAPSHOTS_LOCALS or {"locals", "vars"}.isdisjoint(code.co_names):
        return False
    return any(
        load.opname == "LOAD_GLOBAL" and load.argval in ("locals", "vars") and "CALL" in use.opname
        for load, use in pairwise(dis.get_instructions(code))
    )


class Namespace:
    __slots__ = ("frame", "function", "is_global", "mapping", "scanned", "token", "was_read")

    def __init__(self, frame: FrameType, is_global: bool, is_private: bool = False) -> None:
        self.is_global = is_global
        self.function = None if is_global else function_name(frame.f_code)
        self.token = id(frame.f_globals) if is_global else next(_tokens)
        self.mapping: Mapping[str, Any] = frame.f_globals if is_global else {}
        self.frame = None if is_global or is_private else frame
        self.scanned = False
        self.was_read = False

    def variables(self) -> Mapping[str, Any]:
        if self.frame is None:
            return self.mapping
        self.was_read = True
        return self.frame.f_locals

    def close(self) -> None:
        self.frame, self.mapping = None, {}
