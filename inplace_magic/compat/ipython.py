"""What is private to IPython: how it names, numbers and compiles cells."""

from __future__ import annotations

import contextlib
import linecache
import os
import re
import sys
import traceback
from collections.abc import Iterator
from types import CodeType
from typing import Any

from .other_tracers import is_pydevd_attached

_TIMED_NAMES = ("<timed exec>", "<timed eval>")


def is_reloading_extension() -> bool:
    """Whether we are being unloaded only to be loaded again.

    `%reload_ext` calls the same hook as `%unload_ext`.
    """
    from IPython.core.extensions import ExtensionManager  # scripts do not pay for importing it

    code = ExtensionManager.reload_extension.__code__
    return any(frame.f_code is code for frame, _ in traceback.walk_stack(sys._getframe()))


def running_number(shell: Any) -> int:
    result = shell.displayhook.exec_result
    return (result and result.execution_count) or shell.execution_count


def cell_number(shell: Any, filename: str) -> int | None:
    """The execution count of the cell with this file name, if it is one.

    IPython 7 keeps no map, and its kernel's file names do not hold the number.
    """
    number = getattr(shell.compile, "_filename_map", {}).get(filename)
    if number is None and (match := re.match(r"<ipython-input-(\d+)-", filename)):
        return int(match[1])
    return number


def is_cell_file(shell: Any, filename: str) -> bool:
    return cell_number(shell, filename) is not None or (os.sep + "ipykernel_") in filename


def mend_cached_lines(filename: str, python: str) -> None:
    """Give tracebacks the lines of this code as Python counts them.

    IPython also splits its copy at U+2028 and form feeds, where Python starts no new line.
    """
    lines = [line + "\n" for line in python.removesuffix("\n").split("\n")]
    for cache in (linecache.cache, getattr(linecache, "_ipython_cache", {})):  # IPython 7's
        cache[filename] = len(python), None, lines, filename


def cache_cell(shell: Any, python: str, number: int, typed: str | None = None) -> str:
    """A file name for the code, under which tracebacks find its lines.

    ipykernel names the file after `raw_code`. The cell as it was `typed` has a name already, with
    other lines, so we take that only for a debugger, whose breakpoints are set under it.
    """
    raw_code = typed if typed and is_pydevd_attached() else python
    filename = shell.compile.cache(python, number, raw_code=raw_code)
    mend_cached_lines(filename, python)
    return filename


class _TimedCodeNamer:
    """Stands in for the shell's compiler."""

    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._compiler = shell.compile

    def __getattr__(self, name: str) -> Any:
        return getattr(self._compiler, name)

    def __call__(self, source: Any, filename: str, *args: Any, **kwargs: Any) -> CodeType:
        if filename in _TIMED_NAMES:
            magic = sys._getframe(1).f_locals
            if magic.get("cell") and "expr" in magic:  # and not `%time`, which is one step
                filename = cache_cell(self._shell, magic["expr"], running_number(self._shell))
        return self._compiler(source, filename, *args, **kwargs)


@contextlib.contextmanager
def naming_timed_code(shell: Any) -> Iterator[None]:
    """While entered, give the code of each `%%time` cell a file name of its own.

    `%%time` compiles every cell under one name, so their lines could not be told apart.
    """
    compiler, shell.compile = shell.compile, _TimedCodeNamer(shell)
    try:
        yield
    finally:
        shell.compile = compiler
