"""Lets `ndarray.resize` work under a trace function in Python 3.11.

`resize` refuses an array that has more references than its name and the call. While any trace
function is set, Python 3.11 binds each built-in method before it calls it, for a profiler's sake,
and that is one reference more. It does so only for a bare method, so just before the call we put a
`partial` of the method in its place on the frame's stack. Later Pythons bind nothing.
"""

from __future__ import annotations

import ctypes
import dis
import sys
from functools import partial
from itertools import pairwise
from types import CodeType, FrameType

_WORD = ctypes.sizeof(ctypes.c_void_p)


class _InterpreterFrame(ctypes.Structure):
    """CPython 3.11's `_PyInterpreterFrame`."""

    _fields_ = [
        ("before_code", ctypes.c_void_p * 4),
        ("code", ctypes.c_void_p),
        ("after_code", ctypes.c_void_p * 3),
        ("stack_top", ctypes.c_int),
        ("flags", ctypes.c_char * 2),
        ("slots", ctypes.c_void_p * 0),  # the variables, then the stack
    ]


def resize_lookups(code: CodeType) -> frozenset[int]:
    """The offset that follows each lookup of a method called `resize`."""
    if sys.version_info >= (3, 12) or "resize" not in code.co_names:
        return frozenset()
    return frozenset(
        following.offset
        for lookup, following in pairwise(dis.get_instructions(code))
        if lookup.opname in ("LOAD_METHOD", "LOAD_ATTR") and lookup.argval == "resize"
    )


def keep_resize_unbound(frame: FrameType) -> None:
    """Put a `partial` of `resize` on the stack, in the `opcode` event at a `resize_lookups`."""
    numpy = sys.modules.get("numpy")
    if numpy is None:
        return
    method = numpy.ndarray.resize
    address = ctypes.c_size_t.from_address(id(frame) + object.__basicsize__ + _WORD).value
    state = _InterpreterFrame.from_address(address)
    if state.code != id(frame.f_code):
        return
    for index in (state.stack_top - 1, state.stack_top - 2):
        slot = ctypes.c_void_p.from_address(ctypes.addressof(state.slots) + index * _WORD)
        if index >= 0 and slot.value == id(method):
            stand_in = partial(method)
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(stand_in))  # the stack's reference
            slot.value = id(stand_in)
            ctypes.pythonapi.Py_DecRef(ctypes.py_object(method))
