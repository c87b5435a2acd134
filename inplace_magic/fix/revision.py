"""Makes a trial's process run edited texts: the program's own, earlier cells, and files."""

from __future__ import annotations

import contextlib
import gc
import linecache
from collections.abc import Iterator
from dataclasses import dataclass

from ..compat.ipython import mend_cached_lines
from ..model import Source
from ..source.edited import EditedSource
from ..trials.program import Program, TrialError
from .apply.update import Update, edited_imports

Texts = dict[Source, EditedSource]  # by the source as it ran


@dataclass
class Revision:
    program: Program
    sources: dict[str, Source]
    out_of_reach: str | None = None


@contextlib.contextmanager
def revised(program: Program, texts: Texts) -> Iterator[Revision]:
    """The edited texts keep their file names."""
    cells = program.other_cells
    results = [edited.result for edited in texts.values()]
    own = {source.filename: source for source in (program.source, *results)}
    revision = Revision(program, cells | own)
    with contextlib.ExitStack() as undo:
        for source, edited in texts.items():
            undo.callback(linecache.cache.pop, source.filename, None)
            if source.filename == program.source.filename:
                revision.program = program.edited(edited.text)
                continue
            gc.unfreeze()  # or what was alive before the seal could not be found
            update = Update(edited, cells)
            if line := update.past_line or update.built_line:
                revision.out_of_reach = (
                    f"Line {line} of {source.file_label} ran before this cell, and a trial cannot "
                    "run it again."
                )
            if update.past_line:
                raise TrialError(revision.out_of_reach)
            mend_cached_lines(source.filename, update.python)
            undo.enter_context(update.for_a_while())
            undo.enter_context(edited_imports({source.filename: edited.text}))
        yield revision
