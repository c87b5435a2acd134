"""What an edit to one cell or file means for the objects that are alive."""

from __future__ import annotations

import ast
import contextlib
import gc
import sys
from collections.abc import Iterator, Mapping
from importlib.machinery import SourceFileLoader
from types import CodeType, FunctionType
from typing import Any

from ...compat.patches import patched
from ...model import Source
from ...source.cell_text import split_lines
from ...source.document import document
from ...source.edit import Edit, FlagBuiltOff, FlagSetOff, LineMap, OwnMemory
from ...source.edited import EditedSource, line_as_run
from .builders import Builders
from .functions import new_codes


def running_shell() -> Any:
    return sys.modules["IPython"].get_ipython()


def python_of(source: Source, text: str) -> str:
    if source.cell is None:
        return text
    from ...source.cells import as_python  # scripts do not pay for importing IPython

    return as_python(running_shell(), split_lines(text))


class Update:
    """The changes that an edit needs in live objects. Nothing is changed until `make`."""

    def __init__(
        self, edited: EditedSource, cells: Mapping[str, Source], filename: str | None = None
    ) -> None:
        """`cells` are by the file names of their code. The new code bears `filename`, if given."""
        source, text = edited.source, edited.text
        # The body of a `%%time` or `%%capture` has a name of its own.
        parts = {name: cell for name, cell in cells.items() if cell.filename == source.filename}
        parts.setdefault(source.filename, source)
        self.python = new = python_of(source, text)
        self.functions: list[tuple[FunctionType, CodeType]] = []
        self.modules: list[Any] = []  # whose flag goes off
        self.tensors: list[Any] = []  # that get memory of their own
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
        self._namespace = namespace = live[0].__globals__ if live else _namespace_of(source)
        self._imports = sorted(_imports_of(edited.result) - _imports_of(source))
        if namespace is not None:
            for edit, origins in edited.steps:
                self._follow(
                    edit, origins, Builders(document(edit.source), set(parts), namespace, objects)
                )
        self.modules = list({id(module): module for module in self.modules}.values())

    def make(self) -> None:
        if self._namespace is not None:
            exec("\n".join(self._imports), self._namespace)
        for function, code in self.functions:
            function.__code__ = code
        for module in self.modules:
            module.inplace = False
        for tensor in self.tensors:
            tensor.data = tensor.data.clone()

    @contextlib.contextmanager
    def for_a_while(self) -> Iterator[None]:
        """Make the update, and put the old code back afterwards.

        A spawned worker keeps an installed package's functions for its next trial.
        """
        before = [(function, function.__code__) for function, _ in self.functions]
        self.make()
        try:
            yield
        finally:
            for function, code in before:
                function.__code__ = code

    def _follow(self, edit: Edit, origins: LineMap, builders: Builders) -> None:
        """Find the objects of an edit's live side, and note other changes to code that has run."""
        if isinstance(edit.live, FlagSetOff):
            self.modules += builders.set_off_by(edit.live)
            return
        if isinstance(edit.live, OwnMemory) and (expanded := builders.expanded_by(edit.live)):
            self.tensors += expanded
            return
        if isinstance(edit.live, FlagBuiltOff) and (built := builders.built_by(edit.live)):
            self.modules += built
            return
        before, after = document(edit.source), document(EditedSource.by(edit).result)
        for (start, _, new), new_start in edit.new_starts():
            if new.strip() in self._imports:
                continue
            doc, offset = (after, new_start) if new else (before, start)
            function = doc.function_at(len(doc.text) - len(doc.text[offset:].lstrip(" \t")))
            lineno = line_as_run(origins, before.text.count("\n", 0, start) + 1)
            if function is None:
                self.past_line = self.past_line or lineno
            elif getattr(function, "name", None) == "__init__" and builders.instances(
                function, doc
            ):
                self.built_line = self.built_line or lineno


def _imports_of(source: Source) -> set[str]:
    """The `import` statements at the top level."""
    body = document(source).tree.body
    return {ast.unparse(statement) for statement in body if isinstance(statement, ast.Import)}


def _namespace_of(source: Source) -> dict[str, Any] | None:
    """The globals that a source runs in. None for a file that has not been imported."""
    if source.cell is not None:
        return running_shell().user_global_ns
    namespaces = (getattr(module, "__dict__", {}) for module in list(sys.modules.values()))
    return next((space for space in namespaces if space.get("__file__") == source.filename), None)


def edited_imports(texts: Mapping[str, str]) -> contextlib.AbstractContextManager[None]:
    """While entered, importing one of these files runs its text here. Only for a trial's process."""
    usual = SourceFileLoader.get_code

    def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        if loader.path not in texts:
            return usual(loader, name)
        return compile(texts[loader.path], loader.path, "exec", dont_inherit=True)

    return patched(SourceFileLoader, "get_code", get_code)
