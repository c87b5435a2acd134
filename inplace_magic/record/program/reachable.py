"""Finds the tensors that some values lead to by any reference, with a name or without."""

from __future__ import annotations

import gc
import sys
import types
from collections.abc import Iterable
from typing import Any

from torch import Tensor

from .paths import ValueKind, value_kind
from .user_code import is_library_module

MAX_OBJECTS = 1_000_000  # over the whole run
# Their objects lead to the whole process, and to the call that is being watched.
_HOSTS = ("inplace_magic", "IPython", "ipykernel", "_pytest")
_RUNNING = (types.ModuleType, types.FrameType, types.TracebackType)
_module_of = type.__dict__["__module__"].__get__  # a metaclass may have its own


class Reachable:
    """Follows the references that the garbage collector knows, so none of the user's code runs."""

    def __init__(self) -> None:
        self._left = MAX_OBJECTS

    def tensors_inside(self, roots: Iterable[Any]) -> list[Tensor] | None:
        """The tensors inside some values, once for each reference. None past the limit."""
        found: list[Tensor] = []
        entered: dict[int, Any] = {}
        level = [root for root in roots if value_kind(root) is not ValueKind.TENSOR]
        while level:
            self._left -= len(level)
            if self._left < 0:
                return None
            fresh = []
            for value in level:
                if value_kind(value) is ValueKind.TENSOR:
                    found.append(value)
                elif id(value) not in entered and is_programs_data(value):
                    entered[id(value)] = value
                    fresh.append(value)
            level = list(filter(gc.is_tracked, gc.get_referents(*fresh)))
        return found


def is_programs_data(value: Any) -> bool:
    """Whether it is part of the program's data, and not of the code or the shell that runs it."""
    kind = type(value)
    if kind is dict:
        return "__builtins__" not in value  # a module's variables
    if issubclass(kind, type):
        module = str(_module_of(value))
        return module != "builtins" and not is_library_module(sys.modules.get(module))
    return not (issubclass(kind, _RUNNING) or str(_module_of(kind)).partition(".")[0] in _HOSTS)
