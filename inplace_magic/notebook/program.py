"""A notebook's cell as a program for trials."""

from __future__ import annotations

import tempfile
from dataclasses import dataclass
from typing import Any

from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from ..model import Source
from ..source.cell_text import split_header
from ..source.cells import Cell, compile_cell
from ..source.uses import uses_of
from ..trials.program import EarlierCell


@dataclass(frozen=True)
class CellProgram:
    shell: Any
    cell: Cell
    other_cells: dict[str, Source]

    @property
    def source(self) -> Source:
        return self.cell.source

    @property
    def variables(self) -> dict[str, Any]:
        return self.shell.user_ns

    def run(self) -> Any:
        return self.cell.run_bare(self.shell)

    def edited(self, text: str) -> CellProgram:
        cell = compile_cell(self.shell, *split_header(text), self.cell.number, self.source.filename)
        return CellProgram(self.shell, cell, self.other_cells)

    def fall_silent(self) -> None:
        publisher = self.shell.display_pub
        publisher.publish = publisher.clear_output = _nothing
        if session := getattr(getattr(self.shell, "kernel", None), "session", None):
            session.send = _nothing  # widgets and progress bars

    def __reduce__(self) -> tuple[Any, ...]:
        return _in_an_empty_shell, (self.cell, self.other_cells)

    def cell_that_made(self, name: str) -> EarlierCell | None:
        """The last earlier cell that binds a name without reading it."""
        history = self.shell.history_manager.input_hist_raw
        # A reset empties the history and not the count, so cells are counted from the end.
        body = "\n".join(self.source.lines[self.cell.header_lines :]).strip()
        is_stored = bool(history) and body in history[-1].replace("\r\n", "\n")
        earlier = history[:-1] if is_stored else history
        for back, text in enumerate(reversed(earlier), start=1):
            if name in text:
                made = uses_of(Source("", None, tuple(text.split("\n")))).bound_first
                if name in made:
                    return EarlierCell(f"In[{self.cell.number - back}]", made)
        return None


def _nothing(*args: Any, **kwargs: Any) -> None:
    pass


def _in_an_empty_shell(cell: Cell, other_cells: dict[str, Source]) -> CellProgram:
    config = Config(HistoryManager={"enabled": False})
    shell = InteractiveShell.instance(config=config, ipython_dir=tempfile.mkdtemp())
    shell.user_ns.clear()
    shell.user_ns.update(__name__="__main__", __builtins__=__builtins__)
    shell.init_user_ns()
    program = CellProgram(shell, cell, other_cells)
    program.fall_silent()
    return program
