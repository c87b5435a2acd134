"""What depends on CPython's bytecode, its frames' variables, and the names of its files."""

from __future__ import annotations

import ctypes
import dis
import inspect
import os
import sys
import threading
from collections.abc import Iterator, Mapping
from itertools import islice, pairwise
from types import CodeType, FrameType
from typing import Any

SNAPSHOTS_LOCALS = sys.version_info < (3, 13)
THREAD_CODE = threading.Thread._bootstrap_inner.__code__  # type: ignore[attr-defined]
RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_COMPREHENSIONS = {"<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>"}
_YIELD = dis.opmap["YIELD_VALUE"]
_RESUME = dis.opmap["RESUME"]
_UNSHARED_SNAPSHOT = 3  # references: the frame's, our variable's and `getrefcount`'s own
if SNAPSHOTS_LOCALS:
    _prototype = ctypes.PYFUNCTYPE(None, ctypes.py_object, ctypes.c_int)
    _locals_to_fast = _prototype(("PyFrame_LocalsToFast", ctypes.pythonapi))


def folders_of(file: str) -> tuple[str, ...]:
    """The folder of a module's file, as loaded and with links followed, each ending in `os.sep`.

    The link may be a folder on the way, or each file may be one, as Nix and uv can lay them out.
    """
    folder = os.path.dirname(file)
    names = folder, os.path.realpath(folder), os.path.dirname(os.path.realpath(file))
    return tuple(dict.fromkeys(os.path.join(name, "") for name in names))


def path_below(folders: tuple[str, ...], filename: str) -> str | None:
    """A file's path from the first folder that holds it, as named or with links followed."""
    for path in (filename, os.path.realpath(filename)):
        for folder in folders:
            if path.startswith(folder):
                return path.removeprefix(folder)
    return None


# Not from `sysconfig`, which under Homebrew names a link that no module is loaded through.
_STDLIB_DIRS = folders_of(threading.__file__)


def path_in_stdlib(filename: str) -> str | None:
    """A file's path within the standard library, or None if it is no part of that."""
    path = path_below(_STDLIB_DIRS, filename)
    return None if path is None or path.startswith("site-packages" + os.sep) else path


def is_top_level(code: CodeType) -> bool:
    """Whether it is the code of a module or a cell.

    IPython 7 renames `<module>` to `<cell line: 1>`.
    """
    return code.co_name.startswith(("<module>", "<cell line"))


def is_function(code: CodeType) -> bool:
    return bool(code.co_flags & inspect.CO_OPTIMIZED)


def is_comprehension(code: CodeType) -> bool:
    return code.co_name in _COMPREHENSIONS


def is_starting(frame: FrameType) -> bool:
    opcode, argument = frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2]
    return frame.f_lineno is None or (opcode == _RESUME and argument & 3 == 0)


def is_yielding(frame: FrameType) -> bool:
    return frame.f_code.co_code[frame.f_lasti] in (_YIELD, _RESUME)


def span_at(code: CodeType, offset: int) -> tuple[int | None, ...]:
    """The first and last line, then the first and last column, of an instruction."""
    return next(islice(code.co_positions(), max(offset, 0) // 2, None), (None,) * 4)


def call_offsets(code: CodeType) -> dict[tuple[int | None, int | None], int]:
    """The offset of each call instruction, by the line and column at which its expression ends."""
    return {
        (each.positions.end_lineno, each.positions.end_col_offset): each.offset
        for each in dis.get_instructions(code)
        if each.opname in ("CALL", "CALL_KW", "CALL_FUNCTION_EX") and each.positions
    }


def locals_are_fragile(code: CodeType) -> bool:
    """Whether we must not read this code's variables.

    Before Python 3.13, reading `f_locals` rewrites the very dict that the code may be using.
    """
    if not SNAPSHOTS_LOCALS:
        return False
    if not (is_function(code) or is_top_level(code)):  # a class body, whose cells would leak in
        return bool(code.co_cellvars or code.co_freevars)
    return not {"locals", "vars"}.isdisjoint(code.co_names) and any(
        load.opname == "LOAD_GLOBAL" and load.argval in ("locals", "vars") and "CALL" in use.opname
        for load, use in pairwise(dis.get_instructions(code))
    )


def variables_of(frame: FrameType) -> Mapping[str, Any]:
    """The variables of a frame of this thread, read so that it keeps no second reference to any.

    Before Python 3.13, `f_locals` copies a function's variables into a dict that the frame keeps.
    That would keep dead tensors alive, and make `ndarray.resize` refuse.
    """
    code, snapshot = frame.f_code, frame.f_locals
    if not (SNAPSHOTS_LOCALS and is_function(code)):
        return snapshot
    variables = snapshot.copy()
    if sys.getrefcount(snapshot) <= _UNSHARED_SNAPSHOT:  # else a debugger, say, is using it
        for name in code.co_varnames + code.co_cellvars + code.co_freevars:
            snapshot.pop(name, None)  # what `exec` has put there stays
        # This writes nothing back. Without it the trace event would, and unbind every variable.
        _locals_to_fast(frame, 0)
    return variables


def drops_result(code: CodeType, offset: int) -> bool:
    """Whether a call's value is thrown away. That of a cell's last expression is displayed."""
    opcodes = code.co_code[::2]
    index = offset // 2
    while dis.opname[opcodes[index]] == "CACHE":
        index -= 1
    names = (name for opcode in opcodes[index:] if (name := dis.opname[opcode]) != "CACHE")
    if next(names) == "PRECALL":  # Python 3.11 may make the call from here
        next(names)
    return next(names, "") == "POP_TOP"


def running_frames(frame: FrameType | None, below: object = None) -> list[FrameType]:
    """A frame and its callers, innermost first. They stop short of `below`, if that is one."""
    frames = []
    while frame is not None and frame is not below:
        frames.append(frame)
        frame = frame.f_back
    return frames


def thread_of(frame: FrameType) -> object:
    """The `Thread` that a frame of `THREAD_CODE` runs, which may not be the current one yet."""
    return frame.f_locals.get("self")


def with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from with_nested(constant)
