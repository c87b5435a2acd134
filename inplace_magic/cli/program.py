"""A script or a `-m` module, as the command line runs it and as a program for trials."""

from __future__ import annotations

import dataclasses
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from ..compat.ipython import mend_cached_lines
from ..compat.patches import patched
from ..model import Source
from ..record.program.user_code import file_source
from ..source.cell_text import split_lines


@dataclass(frozen=True)
class ScriptProgram:
    source: Source
    spec: ModuleSpec | None
    module: ModuleType = field(repr=False)
    is_edited: bool = False

    @classmethod
    def at(cls, file: str, spec: ModuleSpec | None = None) -> ScriptProgram:
        if spec is None:
            module = ModuleType("__main__")
            module.__file__ = file
            module.__loader__ = SourceFileLoader("__main__", file)
        else:
            module = module_from_spec(spec)
            module.__name__ = "__main__"
        return cls(file_source(file), spec, module)

    @property
    def variables(self) -> dict[str, Any]:
        return vars(self.module)

    @property
    def other_cells(self) -> dict[str, Source]:
        return {}

    def execute(self) -> None:
        """Run the script as `__main__`.

        `runpy` would put `__main__` and `sys.argv` back before the `atexit` hooks run.
        """
        file = self.source.filename
        if self.is_edited or self.spec is None:
            text = self.source.text if self.is_edited else Path(file).read_bytes()
            code = compile(text, file, "exec", dont_inherit=True)
        else:
            code = self.spec.loader.get_code(self.spec.name)  # type: ignore[union-attr]
        sys.modules["__main__"] = self.module
        exec(code, self.variables)

    def run(self) -> None:
        """Run the script in a trial, whose process must outlive it to give the results."""
        try:
            with patched(os, "_exit", partial(_exit_script, os._exit, os.getpid())):
                self.execute()
        except SystemExit as ending:
            if ending.code not in (None, 0):
                raise RuntimeError(f"it exits with {ending.code!r}") from ending

    def edited(self, text: str) -> ScriptProgram:
        mend_cached_lines(self.source.filename, text)
        source = Source(self.source.filename, None, tuple(split_lines(text)))
        return dataclasses.replace(self, source=source, is_edited=True)

    def fall_silent(self) -> None:
        """Do nothing, since a script has only its streams."""

    def cell_that_made(self, name: str) -> None:
        """None, since a script starts with no variables."""

    def __reduce__(self) -> tuple[Any, ...]:
        return self.at, (self.source.filename, self.spec)


def _exit_script(exit_process: Callable[[int], None], trial: int, status: int) -> None:
    if os.getpid() == trial:
        sys.exit(status)
    exit_process(status)  # of a worker that the script has forked
