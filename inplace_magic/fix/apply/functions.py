"""Finds the new code for each live function that an edited text defined."""

from __future__ import annotations
import __future__

import ast
import difflib
import warnings
from collections import defaultdict
from collections.abc import Iterator
from types import CodeType, FunctionType

from ...model import Source


def new_codes(
    functions: list[FunctionType], sources: dict[str, Source], old: str, new: str, filename: str
) -> Iterator[tuple[FunctionType, CodeType]]:
    """Each live function, with its new code.

    `old` and `new` are Python, line for line as in the editor. The new code gets `filename`.
    """
    if not functions:
        return
    # A cell takes `from __future__ import` from the cells before it.
    flags = functions[0].__code__.co_flags & __future__.annotations.compiler_flag
    by_start: dict[tuple[str, int], list[tuple[CodeType, CodeType]]] = defaultdict(list)
    for pair in paired(_compiled(old, filename, flags), _compiled(new, filename, flags)):
        by_start[pair[0].co_qualname, pair[0].co_firstlineno].append(pair)
    for function in functions:
        code = function.__code__
        line = sources[code.co_filename].editor_line(code.co_firstlineno)
        pairs = by_start[code.co_qualname, line]
        if len(pairs) > 1:  # lambdas that share a line
            pairs = [pair for pair in pairs if _columns(pair[0]) == _columns(code)]
        if pairs:
            yield function, pairs[0][1]


def _compiled(python: str, filename: str, flags: int) -> CodeType:
    flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    with warnings.catch_warnings(action="ignore"):  # they were given when it first ran
        return compile(python, filename, "exec", flags, dont_inherit=True)


def _columns(code: CodeType) -> set[tuple[int | None, ...]]:
    return {position[2:] for position in code.co_positions() if position[3]}


def _inner(code: CodeType) -> dict[str, list[CodeType]]:
    by_name = defaultdict(list)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            by_name[constant.co_name].append(constant)
    return by_name


def paired(old: CodeType, new: CodeType) -> Iterator[tuple[CodeType, CodeType]]:
    """The definitions inside both, at any depth."""
    after = _inner(new)
    for name, before in _inner(old).items():
        for pair in _matched(before, after[name]):
            yield pair
            yield from paired(*pair)


def _matched(before: list[CodeType], after: list[CodeType]) -> list[tuple[CodeType, CodeType]]:
    """Pairs of old and new definitions of one name.

    By their order. If the edit added one, as it may a lambda, by what they do.
    """
    if len(before) == len(after):
        return list(zip(before, after, strict=True))
    first, second = ([(c.co_code, c.co_names, c.co_consts) for c in s] for s in (before, after))
    blocks = difflib.SequenceMatcher(None, first, second, False).get_matching_blocks()
    return [(before[a + n], after[b + n]) for a, b, size in blocks for n in range(size)]
