"""Replaces built-in functions under every name that they have. Only for a trial's own process."""

from __future__ import annotations

import gc
from collections.abc import Callable
from types import CellType, FunctionType
from typing import Any


class _Replacement:
    """A callable that stands in for a replaced function.

    Like a built-in function, and unlike a Python one, it does not bind as a method.
    """

    __slots__ = ("__wrapped__", "_handler")

    def __init__(self, real: Callable[..., Any], handler: Callable[..., Any]) -> None:
        self.__wrapped__, self._handler = real, handler

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._handler(self.__wrapped__, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __reduce__(self) -> Any:
        return self.__wrapped__.__reduce__()


def replace_everywhere(handlers: list[tuple[Any, Callable[..., Any]]]) -> None:
    """From now on, a call of `real` is one of `handler(real, ...)`.

    Setting `os.remove` would miss `from os import remove`, and the `open` that IPython, NumPy and
    tarfile each keep for themselves. The garbage collector knows who holds a function.
    """
    new = {id(real): _Replacement(real, handler) for real, handler in handlers}
    gc.unfreeze()
    holders = gc.get_referrers(*(real for real, _ in handlers))
    tuples = [holder for holder in holders if type(holder) is tuple]
    for function in gc.get_referrers(*tuples):
        if type(function) is FunctionType and function.__defaults__:
            function.__defaults__ = tuple(new.get(id(v), v) for v in function.__defaults__)
    for holder in holders:
        kind = type(holder)
        if kind is set:  # such as `os.supports_dir_fd`
            holder |= {new[id(item)] for item in holder if id(item) in new}
        elif kind is CellType:
            holder.cell_contents = new[id(holder.cell_contents)]
        elif kind is staticmethod and id(holder.__func__) in new:
            holder.__init__(new[id(holder.__func__)])
        elif kind is dict or kind.__dictoffset__:
            table = holder if kind is dict else object.__getattribute__(holder, "__dict__")
            if type(table) is dict:
                for key, value in list(table.items()):
                    if id(value) in new:
                        table[key] = new[id(value)]
    gc.freeze()  # a collection would copy every page that a fork still shares
