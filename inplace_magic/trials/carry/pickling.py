"""Pickles what it can, and leaves a stand-in for the rest, which ends a trial that uses it."""

from __future__ import annotations

import importlib
import io
import marshal
import os
import pickle
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from types import CodeType, FunctionType, ModuleType
from typing import IO, Any, NoReturn

import cloudpickle
import torch

from ...compat import carrying
from ...compat.progress_bars import is_progress_bar, reduce_progress_bar
from ...record.program.user_code import is_user_frame
from ..seal import Journal
from .memory import piece_of

_NOT_CARRIED = "A spawned trial cannot be handed that, so make it in this cell"
_LOST_CLASS = "<it {why}>"  # the name that native code puts in its `TypeError`
_LOCKS: dict[type, Any] = {type(make()): make for make in (threading.Lock, threading.RLock)}
_FILES = (io.TextIOWrapper, io.BufferedReader, io.BufferedWriter, io.BufferedRandom, io.FileIO)
_USES = (
    "call iter next len bool getitem setitem delitem contains enter int float index neg pos abs "
    "invert lt le gt ge eq ne format"
).split()
_OPERATORS = "add sub mul truediv floordiv mod pow matmul and or xor".split()


@dataclass
class Uncopied:
    """Stands for a variable whose pickling failed part of the way through."""

    cause: str  # its class, or that it is too large


class CodePickler(cloudpickle.Pickler):
    """A pickler that keeps the file names of functions.

    cloudpickle drops the name of a function's file, by which we know the user's lines.
    """

    def reducer_override(self, value: Any) -> Any:
        if type(value) is CodeType:
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


class Pickler(CodePickler):
    def __init__(
        self, file: IO[bytes], variables: dict[str, Any], journal: Journal, room: int
    ) -> None:
        super().__init__(file)
        self.variable = ""  # that is being pickled
        self.holders: list[Any] = []  # storages and arrays, whose bytes go to another file
        self.modules: set[str] = set()
        self.lost: dict[int, str] = {}  # by id: why it was left behind
        self._numbers: dict[int, int] = {}
        self._names = {id(value): name for name, value in variables.items() if name[:1] != "_"}
        self._journal = journal
        self._room = room
        self._variables: dict[str, Any] = {}
        carrying.share_globals(self, variables, self._variables)
        numpy = sys.modules.get("numpy")
        self._arrays = (numpy.ndarray, numpy.memmap) if numpy else ()

    def persistent_id(self, value: Any) -> Any:
        if value is self._variables:
            return "variables"
        if value is _Lost:
            return "lost"
        if type(value) is torch.UntypedStorage:
            key = carrying.storage_identity(value)
        elif type(value) in self._arrays and value.size and not value.dtype.hasobject:
            key = id(value)
        else:
            return None
        if key not in self._numbers:
            self._room -= piece_of(value).size
            if self._room < 0:
                raise OverflowError("it is too large")
            self._numbers[key] = len(self.holders)
            self.holders.append(value)
        return self._numbers[key]

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if issubclass(kind, ModuleType):
            self.modules.add(name := value.__name__)
            if kind is not ModuleType and value is sys.modules.get(name):
                return importlib.import_module, (name,)  # such as `torch.backends.cudnn`
        elif issubclass(kind, type | FunctionType):
            self.modules.add(value.__module__)
        elif kind is Uncopied:
            return self._lose(value, _not_copied(value.cause))
        elif (ipython := sys.modules.get("IPython")) and value is ipython.get_ipython():
            return ipython.get_ipython, ()  # the worker has a shell of its own
        elif is_progress_bar(value):
            return reduce_progress_bar(value)
        elif kind is torch.TypedStorage:
            return carrying.reduce_typed_storage(value)
        elif kind in _LOCKS:
            return _LOCKS[kind], ()
        elif any(value is s for s in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)):
            return getattr, (sys, "stdout")
        elif issubclass(kind, torch.Tensor) and carrying.has_history(value):
            return self._lose(value, "a live graph")
        elif kind in _FILES or kind not in self.dispatch_table:
            try:
                return self._reduce(value)
            except Exception:
                return self._lose(value, _not_copied(kind.__name__))
        return super().reducer_override(value)

    def _reduce(self, value: Any) -> Any:
        if issubclass(type(value), torch.Tensor):
            return carrying.reduce_tensor(value)
        if type(value) is Connection:
            raise TypeError("it would be pickled as the number of a descriptor")
        if type(value) not in _FILES:
            return value.__reduce_ex__(self.proto)
        path, text = os.path.abspath(value.name), getattr(value, "encoding", None)
        if value.closed:
            return _reopen, (os.devnull, "rb", None, None)
        if not os.path.samestat(os.fstat(value.fileno()), os.stat(path)):
            raise FileNotFoundError(path)
        if not value.writable():
            return _reopen, (path, value.mode, text, value.tell())
        # Its own `tell` would flush it, and write the user's file earlier than the program does.
        offset = os.lseek(value.fileno(), 0, os.SEEK_CUR)
        self._journal.keep(path)
        return _reopen, (path, "a+" if "a" in getattr(value, "mode", "") else "r+", text, offset)

    def _lose(self, value: Any, what: str) -> tuple[Any, ...]:
        name = self._names.get(id(value), self.variable)
        self.lost[id(value)] = why = f"uses `{name}`, which holds {what}. {_NOT_CARRIED}"
        return _Lost, (why,)


def _not_copied(cause: str) -> str:
    return f"an object that cannot be copied ({cause})"


def _reopen(path: str, mode: str, encoding: str | None, offset: int | None) -> IO[Any]:
    mode = mode.replace("b", "") + ("" if encoding else "b")
    file = open(path, mode, encoding=encoding)  # noqa: SIM115  the trial's own
    if offset is None:
        file.close()
    else:
        file.seek(offset)
    return file


class _Lost:
    """Stands for a value that could not be copied.

    In the worker, a maker of stand-ins takes the place of this class.
    """


def _lost_class(refuse: Callable[[str], NoReturn]) -> Callable[[str], object]:
    def stand_in(why: str) -> object:
        def use(*args: Any, **kwargs: Any) -> NoReturn:
            refuse(why)

        def asked_for_class(self: object) -> type:  # by `isinstance`
            return use() if is_user_frame(sys._getframe(1)) else type(self)

        names = [*_USES, *(side + name for name in _OPERATORS for side in ("", "r"))]
        members: dict[str, Any] = {f"__{name}__": use for name in (*names, "getattr", "setattr")}
        members |= {
            "__torch_function__": classmethod(use),
            "__class__": property(asked_for_class),
            "__hash__": object.__hash__,
            "__slots__": (),
        }
        return type(_LOST_CLASS.format(why=why), (), members)()

    return stand_in


class Unpickler(pickle.Unpickler):
    def __init__(
        self,
        file: IO[bytes],
        variables: dict[str, Any],
        holders: dict[int, Any],
        refuse: Callable[[str], NoReturn],
    ) -> None:
        super().__init__(file)
        self._known: dict[Any, Any] = {"variables": variables, "lost": _lost_class(refuse)}
        self._known |= holders

    def persistent_load(self, key: Any) -> Any:
        return self._known[key]
