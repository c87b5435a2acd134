"""Whether a storage's bytes are sure to be there, so that they can be read at any moment.

NOTE [Memory that can vanish]
A storage keeps its Python source alive, but not a mapping under that. Once a `SharedMemory` is
closed, or a mapped file is saved over, a read kills the process. So we read a storage at a time of
our own choosing only if torch's allocator or a NumPy array owns its bytes. Any other is read only
where the program itself reads it: as an op saves it, and as backward uses it.

Torch has no call that tells who owns a storage, and `from_numpy` passes no function mode. So the
answer is read from the storage's C++ header, whose layout is first confirmed on storages of our
own. Where that fails, no owner is known.
"""

from __future__ import annotations

import ctypes
import sys
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import UntypedStorage

from .modes import unobserved

_HEADER_WORDS = 5  # of a StorageImpl: vtable, counts, data, then deleter and context in any order
_CONTEXT_WORDS = 5  # of a `from_blob` context: data, then a std::function


class _Header(NamedTuple):
    data: int
    deleter: int
    context: int  # what the deleter is given. An allocator's own block is its own context


class _FromNumpy(NamedTuple):
    """How to know a storage that `from_numpy` made, and where it keeps its array."""

    deleter: int
    array_at: int
    code_at: int
    code: int  # of the lambda that releases the array


def _words(address: int, count: int) -> list[int]:
    return (ctypes.c_size_t * count).from_address(address)[:]


@cache
def _context_comes_last() -> bool | None:
    """Whether a header has its context after its deleter. None for an unknown layout."""
    storage = UntypedStorage(1, device="cpu")
    data, first, last = _words(storage._cdata, _HEADER_WORDS)[2:]
    if data != storage.data_ptr() or data not in (first, last):
        return None
    return last == data


def _header(storage: UntypedStorage) -> _Header | None:
    comes_last = _context_comes_last()
    if comes_last is None:
        return None
    data, first, last = _words(storage._cdata, _HEADER_WORDS)[2:]
    return _Header(data, first, last) if comes_last else _Header(data, last, first)


@cache
def _from_numpy() -> _FromNumpy | None:
    arrays = [sys.modules["numpy"].zeros(1) for _ in range(2)]
    found = set()
    for array in arrays:
        with unobserved():
            storage = torch.from_numpy(array).untyped_storage()
        header = _header(storage)
        words = _words(header.context, _CONTEXT_WORDS) if header else []
        if header is None or id(array) not in words:
            return None
        array_at = words.index(id(array))
        # GCC's std::function has its captures first and its code last. The others have a vtable.
        code_at = _CONTEXT_WORDS - 1 if array_at == 1 else array_at - 1
        found.add(_FromNumpy(header.deleter, array_at, code_at, words[code_at]))
    return found.pop() if len(found) == 1 else None


def _source_array(header: _Header) -> Any:
    """The array that `from_numpy` was given, which the storage keeps alive. Else None."""
    known = _from_numpy() if "numpy" in sys.modules else None
    if known is None or header.deleter != known.deleter:
        return None
    words = _words(header.context, _CONTEXT_WORDS)
    if words[known.code_at] != known.code:
        return None
    source = ctypes.cast(words[known.array_at], ctypes.py_object).value
    return source if issubclass(type(source), sys.modules["numpy"].ndarray) else None


def is_owned(storage: UntypedStorage) -> bool:
    """Whether a live owner keeps these bytes. See NOTE [Memory that can vanish]."""
    if storage.resizable():
        return True
    header = _header(storage)
    if header is None:
        return False
    if header.context == header.data:  # after `.numpy()`, or a plain `torch.load`
        return True
    array = _source_array(header)
    return array is not None and _keeps(array, header.data, storage.nbytes())


class Unmoved:
    """Tells quickly that an owned storage is still where it was, and so is still owned.

    It keeps its array's address and no reference, which would make `resize` refuse.
    """

    def __init__(self, storage: UntypedStorage) -> None:
        self._data = storage.data_ptr()
        header = _header(storage)
        array = header and _source_array(header)
        self._array: Any = None
        if array is not None:
            root = root_array(array)
            self._array = ctypes.py_object.from_buffer(ctypes.c_size_t(id(root)))
            self._array_data = _data_pointer(root)
            self._extent = self._array_data.value, root.nbytes

    def holds_for(self, storage: UntypedStorage) -> bool:
        if storage.data_ptr() != self._data:  # it may have let go of the array
            return False
        if self._array is None:
            return True
        return (self._array_data.value, self._array.value.nbytes) == self._extent


def array_is_owned(array: Any) -> bool:
    """`is_owned`, for a NumPy array."""
    return _keeps(array, _data_pointer(array).value, 1)


def is_plain_array(value: Any) -> bool:
    """Whether it is a NumPy array that has numbers, and no Python objects."""
    numpy = sys.modules.get("numpy")
    return (
        numpy is not None and issubclass(type(value), numpy.ndarray) and not value.dtype.hasobject
    )


def tensor_under(value: object) -> torch.Tensor | None:
    """The tensor that `.numpy()` made an array from. None for any other value."""
    if not is_plain_array(value):
        return None
    base = sys.modules["numpy"].ndarray.base.__get__(root_array(value))
    return base if issubclass(type(base), torch.Tensor) else None


def _data_pointer(array: Any) -> ctypes.c_size_t:
    """The first member of an array's object, whose `value` is where its data starts just now."""
    return ctypes.c_size_t.from_address(id(array) + object.__basicsize__)


def root_array(array: Any) -> Any:
    """The last array in a chain of bases."""
    ndarray = sys.modules["numpy"].ndarray
    while issubclass(type(base := ndarray.base.__get__(array)), ndarray):
        array = base
    return array


def _keeps(array: Any, address: int, size: int) -> bool:
    """Whether the end of an array's chain of bases owns `size` bytes at `address`."""
    array = root_array(array)
    base = sys.modules["numpy"].ndarray.base.__get__(array)
    if base is None:  # `resize(refcheck=False)` may have moved it, or cut it short
        return (
            array.flags.owndata and 0 <= address - _data_pointer(array).value <= array.nbytes - size
        )
    if issubclass(type(base), torch.Tensor):
        return is_owned(base.untyped_storage())
    return type(base) is bytes
