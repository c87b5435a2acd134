"""The variables of one module or one running function."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import count
from types import FrameType
from typing import Any

from .position import function_name

# Before Python 3.13, reading `f_locals` rewrites the very dict that these builtins hand out.
_SEES_OWN_LOCALS = frozenset({"locals", "vars", "exec", "eval"})
_tokens = count(1)


class Namespace:
    __slots__ = ("frame", "function", "is_global", "mapping", "scanned", "token", "was_read")

    def __init__(self, frame: FrameType, is_global: bool) -> None:
        self.is_global = is_global
        self.function = None if is_global else function_name(frame.f_code)
        self.token = id(frame.f_globals) if is_global else next(_tokens)
        self.mapping: Mapping[str, Any] = frame.f_globals if is_global else {}
        readable = not is_global and (
            frame.f_code.co_name == "<module>" or _SEES_OWN_LOCALS.isdisjoint(frame.f_code.co_names)
        )
        self.frame = frame if readable else None
        self.scanned = False
        self.was_read = False

    def variables(self) -> Mapping[str, Any]:
        if self.frame is None:
            return self.mapping
        self.was_read = True
        return self.frame.f_locals

    def close(self) -> None:
        self.frame, self.mapping = None, {}
