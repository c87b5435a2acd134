"""Gives back their line numbers to functions that `%autoreload` has patched.

From IPython 9 on it compiles a changed function alone, as if at the top of its file, and leaves
the others where they were. No line of such code could be named.
"""

from __future__ import annotations

import ast
import contextlib
import gc
import os
import sys
import warnings
from collections import defaultdict
from pathlib import Path
from types import CodeType, FunctionType

from ...record.program.user_code import is_library_file
from .functions import paired


class LineNumbers:
    def __init__(self) -> None:
        self._mended: dict[str, int] = {}  # by file: its time of change

    def mend(self) -> None:
        """Give the functions of each changed file code with the right line numbers.

        A function gets other code only if that does exactly the same.
        """
        functions = defaultdict(list)
        files = self._changed_files()
        if files:
            for item in gc.get_objects():
                if type(item) is FunctionType and item.__code__.co_filename in files:
                    functions[item.__code__.co_filename].append(item)
        for file, found in functions.items():
            with contextlib.suppress(OSError, SyntaxError, ValueError):  # autoreload has said so
                codes = _by_effect(file)
                for function in found:
                    key = function.__qualname__, _effect(function.__code__)
                    if len(codes[key]) == 1:
                        (function.__code__,) = codes[key]

    def _changed_files(self) -> set[str]:
        changed = set()
        for module in list(sys.modules.values()):
            file = getattr(module, "__dict__", {}).get("__file__")
            if isinstance(file, str) and not is_library_file(file):
                with contextlib.suppress(OSError):
                    if self._mended.get(file) != (time := os.stat(file).st_mtime_ns):
                        self._mended[file] = time
                        changed.add(file)
        return changed


class _WithoutImports(ast.NodeTransformer):
    """Takes the imports out of a tree.

    Python compiles a call on an imported name in another way.
    """

    def visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, ast.Import | ast.ImportFrom):
            return ast.Pass()
        is_function = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        return node if is_function else self.generic_visit(node)


def _by_effect(file: str) -> dict[tuple[str, object], set[CodeType]]:
    """The file's own code, by what it compiles to in the file and by what it does alone."""
    data = Path(file).read_bytes()
    with warnings.catch_warnings(action="ignore"):
        alone = ast.unparse(_WithoutImports().visit(ast.parse(data)))
        own, other = (compile(text, file, "exec", dont_inherit=True) for text in (data, alone))
    codes = defaultdict(set)
    for pair in paired(own, other):
        for code in pair:
            codes[code.co_qualname, _effect(code)].add(pair[0])
    return codes


def _effect(code: CodeType) -> object:
    constants = [_effect(c) if isinstance(c, CodeType) else repr(c) for c in code.co_consts]
    names = code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
    counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount
    return code.co_code, code.co_exceptiontable, names, counts, *constants
