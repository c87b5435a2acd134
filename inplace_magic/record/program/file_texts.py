"""Tells whether a file still holds the code that is running. It may have been edited since."""

from __future__ import annotations

import dis
import linecache
import warnings
from functools import lru_cache
from importlib.machinery import SourceFileLoader
from types import CodeType
from typing import Any

from ...compat.frames import with_nested

_WITH_OPERANDS = {
    *dis.hasname,
    *dis.haslocal,
    *dis.hasconst,
    *dis.hascompare,
    dis.opmap["BINARY_OP"],
}


def is_out_of_date(code: CodeType, home: dict[str, Any]) -> bool:
    """Whether a file no longer holds this code, whose globals are `home`.

    Another loader, such as pytest's, changes the code as it likes. Its file is trusted.
    """
    if type(home.get("__loader__")) is not SourceFileLoader:
        return False
    if home.get("__file__") != code.co_filename or not (
        lines := linecache.getlines(code.co_filename)
    ):
        return False
    alike = _codes("".join(lines)).get((code.co_name, code.co_firstlineno), [])
    return code not in alike and _outline(code) not in map(_outline, alike)


@lru_cache(maxsize=64)
def _codes(text: str) -> dict[tuple[str, int], list[CodeType]]:
    codes: dict[tuple[str, int], list[CodeType]] = {}
    try:
        with warnings.catch_warnings(action="ignore"):  # the compiler gave them already
            module = compile(text, "", "exec", dont_inherit=True)
    except (SyntaxError, ValueError):
        return codes
    for code in with_nested(module):
        codes.setdefault((code.co_name, code.co_firstlineno), []).append(code)
    return codes


def _outline(code: CodeType) -> list[tuple[object, ...]]:
    """What each line mentions. A reloader compiles a function alone, and so to other bytecode."""
    return [
        (step.positions and step.positions.lineno, step.argval)
        for step in dis.get_instructions(code)
        if step.opcode in _WITH_OPERANDS and not isinstance(step.argval, CodeType)
    ]
