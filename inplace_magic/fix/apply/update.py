"""What an edit to one cell or file means for the objects that are alive."""

from __future__ import annotations

import ast
import contextlib
import difflib
import gc
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from importlib.machinery import SourceFileLoader
from types import CodeType, FunctionType
from typing import Any

from ...compat.patches import patched
from ...model import Source
from ...source.cell_text import split_lines
from .flags import Builders, flag_of, is_off, only_sets_flags
from .functions import new_codes


def running_shell() -> Any:
    return sys.modules["IPython"].get_ipython()


def python_of(source: Source, text: str) -> str:
    if source.cell is None:
        return text
    from ...source.cells import as_python  # scripts do not pay for importing IPython

    return as_python(running_shell(), split_lines(text))


class Update:
    """Making one changes nothing."""

    def __init__(
        self, source: Source, text: str, cells: Mapping[str, Source], filename: str | None = None
    ) -> None:
        """`cells` are by the file names of their code. The new code bears `filename`, if given."""
        # The body of a `%%time` or `%%capture` has a name of its own.
        parts = {name: cell for name, cell in cells.items() if cell.filename == source.filename}
        parts.setdefault(source.filename, source)
        self.python = new = python_of(source, text)
        self.functions: list[tuple[FunctionType, CodeType]] = []
        self.modules: list[Any] = []  # whose flag goes off
        self.past_line: int | None = None  # edited, but it has run, and its result lives on
        self.built_line: int | None = None  # the same, in the `__init__` of a live object
        old, objects = python_of(source, source.text), gc.get_objects()
        live = [
            item
            for item in objects
            if type(item) is FunctionType and item.__code__.co_filename in parts
        ]
        for function, code in new_codes(live, parts, old, new, filename or source.filename):
            if code.co_freevars == function.__code__.co_freevars:
                self.functions.append((function, code))
            else:  # its closure was made for the old code
                self.past_line = code.co_firstlineno
        namespace = live[0].__globals__ if live else _namespace_of(source)
        if namespace is not None:
            with warnings.catch_warnings(action="ignore"):
                trees = ast.parse(old), ast.parse(new)
            self._follow_flags(
                *trees, *(Builders(t, set(parts), namespace, objects) for t in trees)
            )

    def make(self) -> None:
        for function, code in self.functions:
            function.__code__ = code
        for module in self.modules:
            module.inplace = False

    @contextlib.contextmanager
    def for_a_while(self) -> Iterator[None]:
        """A spawned worker keeps an installed package's functions for its next trial."""
        before = [(function, function.__code__) for function, _ in self.functions]
        self.make()
        try:
            yield
        finally:
            for function, code in before:
                function.__code__ = code

    def _follow_flags(
        self, old: ast.Module, new: ast.Module, before: Builders, after: Builders
    ) -> None:
        """It takes what it can follow out of the trees. The difference that is left has run."""
        switched = dict(_switched_off(old, new))
        unchanged = [c for c in _calls(old) if not is_off(flag_of(c)) and c not in switched]
        modules = {call: before.built_by(call, unchanged) for call in switched}
        for call, built in modules.items():
            self.modules += built
            if built:
                call.args, call.keywords = switched[call].args, switched[call].keywords
        blocks = [(old, new), *zip(_constructors(old), _constructors(new), strict=False)]
        for was, now in blocks:
            known = set(map(ast.dump, _flag_statements(was)))
            for statement in _flag_statements(now):
                if ast.dump(statement) not in known:
                    self.modules += after.switched_off_by(statement)
        self.modules = list({id(module): module for module in self.modules}.values())
        for was, now in blocks[1:]:
            if (line := _first_difference(was.body, now.body)) and before.instances(was):
                self.built_line = line
        for tree in (old, new):
            for node in ast.walk(tree):
                if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                    node.body = []
                elif isinstance(node, ast.Lambda):
                    node.body = ast.Constant(None)
        self.past_line = self.past_line or _first_difference(old.body, new.body)


def _namespace_of(source: Source) -> dict[str, Any] | None:
    """None for a file that has not been imported."""
    if source.cell is not None:
        return running_shell().user_global_ns
    namespaces = (getattr(module, "__dict__", {}) for module in list(sys.modules.values()))
    return next((space for space in namespaces if space.get("__file__") == source.filename), None)


def _calls(tree: ast.Module) -> list[ast.Call]:
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call)]
    return sorted(calls, key=lambda call: (call.lineno, call.col_offset))


def _switched_off(old: ast.Module, new: ast.Module) -> Iterator[tuple[ast.Call, ast.Call]]:
    alike: dict[str, tuple[list[ast.Call], ...]] = defaultdict(lambda: ([], []))
    for side, tree in enumerate((old, new)):
        for call in _calls(tree):
            arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
            rest = [ast.dump(part) for part in (call.func, *arguments) if part is not flag_of(call)]
            alike[str(rest)][side].append(call)
    for before, after in alike.values():
        for was, now in zip(before, after, strict=True) if len(before) == len(after) else ():
            if not is_off(flag_of(was)) and is_off(flag_of(now)):
                yield was, now


def _constructors(tree: ast.Module) -> list[Any]:
    return [n for n in ast.walk(tree) if isinstance(n, ast.FunctionDef) and n.name == "__init__"]


def _flag_statements(scope: ast.AST) -> Iterator[ast.stmt]:
    """Also under a `with` or in a loop, but not in a function."""
    for node in ast.iter_child_nodes(scope):
        if isinstance(node, ast.stmt) and only_sets_flags(node):
            yield node
        elif not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            yield from _flag_statements(node)


def _first_difference(old: list[ast.stmt], new: list[ast.stmt]) -> int | None:
    """Its line in the old text. Lines that set a flag are left out."""
    old, new = ([s for s in block if not only_sets_flags(s)] for block in (old, new))
    was, now = (list(map(ast.dump, block)) for block in (old, new))
    for tag, first, *_ in difflib.SequenceMatcher(None, was, now, False).get_opcodes():
        if tag != "equal":
            return old[min(first, len(old) - 1)].lineno if old else 1
    return None


def edited_imports(texts: Mapping[str, str]) -> contextlib.AbstractContextManager[None]:
    """Importing one of these files runs its text here. Only for a trial's own process."""
    usual = SourceFileLoader.get_code

    def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        if loader.path not in texts:
            return usual(loader, name)
        return compile(texts[loader.path], loader.path, "exec", dont_inherit=True)

    return patched(SourceFileLoader, "get_code", get_code)
