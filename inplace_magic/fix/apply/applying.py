"""`Fix.apply()` and the Apply button."""

from __future__ import annotations

import gc
from collections.abc import Mapping
from functools import partial
from types import FunctionType

from ...compat.ipython import cache_cell, cell_number
from ...findings.report import Report
from ...findings.wording import printable
from ...model import Fix, Source
from ...source.cell_text import split_lines
from ...source.document import document
from ...source.edited import EditedSource
from ...source.expressions import DEFINITIONS
from .files import rewrite
from .update import Update, python_of, running_shell


def allow_applying(report: Report) -> None:
    for finding in (*report.findings, *report.ignored):
        for fix in filter(None, (finding.proposal, *finding.fixes)):
            fix.applier = partial(_apply, report.recording.main_file)


def _apply(main_file: str | None, fix: Fix, quotes_cells: bool) -> str:
    """Says what it did. All that can be refused is refused before anything changes."""
    gc.collect()  # a class that was defined again lingers until then
    repaired = {source: _repaired(source, text) for source, text in fix.texts.items()}
    has_cells = any(source.cell for source in fix.texts)
    magics = running_shell().magics_manager.registry.get("AutogradWatch") if has_cells else None
    cells = magics.sources.with_functions() if magics else {}
    updates = {e.source: Update(e, cells, repaired[e.source].filename) for e in fix.edited}
    earlier = {s: update for s, update in updates.items() if s.filename != main_file}
    for source, update in earlier.items():
        if source.cell and not (
            update.functions or update.modules or update.tensors or update.past_line
        ):
            raise RuntimeError(
                f"Nothing runs the code of {source.cell} any more: it has been repaired, or "
                "defined again. Nothing was changed."
            )
    files = [edited for edited in fix.edited if edited.source.cell is None]
    rewrite(files)
    for source, update in updates.items():
        update.make()
        if magics and source.cell:
            magics.sources.add(repaired[source])
    said = [f"Saved {edited.source.file_label}." for edited in files]
    if any(update.functions for update in updates.values()):
        said.append("Your objects now run the repaired code, and keep their weights.")
    if count := sum(len(update.modules) for update in updates.values()):
        said.append(f"Set `inplace = False` on {count} live module{'s' * (count > 1)}.")
    if count := sum(len(update.tensors) for update in updates.values()):
        said.append(
            f"Gave {count} live tensor{'s' * (count > 1)} separate memory for each element."
        )
    for source, update in earlier.items():
        if line := update.past_line or update.built_line:
            said.append(f"Line {line} of {source.file_label} has run already, so run it again.")
    handovers = []
    for edited in fix.edited:
        if (cell := edited.source.cell) is not None:
            newer = _defined_again_by(edited.source, cells)
            if newer:
                said.append(f"{newer} has a newer version of {cell}'s code.")
            handovers.append(_handover(edited, newer))
    done = " ".join(said) or "No file or live object had to change."
    return printable("\n\n".join([done, *handovers]), but="\t\n") if quotes_cells else done


def _defined_again_by(source: Source, cells: Mapping[str, Source]) -> str | None:
    """The label of another cell, from which one of this cell's classes or functions now comes."""
    for statement in document(source).tree.body:
        if isinstance(statement, DEFINITIONS):
            value = running_shell().user_ns.get(statement.name)
            for member in vars(value).values() if issubclass(type(value), type) else [value]:
                code = member.__code__ if type(member) is FunctionType else None
                # A decorator's wrapper comes from another cell too, but under another name.
                if code and code.co_qualname.partition(".")[0] == statement.name:
                    if (home := cells.get(code.co_filename)) and home.cell != source.cell:
                        return home.cell
    return None


def _handover(edited: EditedSource, newer: str | None) -> str:
    """The change to make in a cell. Its whole text would undo what the user has edited since."""
    cell, diff = edited.source.cell, edited.diff()
    if newer:
        return f"Make this change in {newer} too, if it still needs it:\n\n{diff}"
    whole = f"Only if you have not edited {cell} since it ran, its whole text is now:"
    return f"Make this change in {cell}:\n\n{diff}\n{whole}\n\n{edited.text}"


def _repaired(source: Source, text: str) -> Source:
    """The source that the repaired text will run as.

    A cell's new code gets a name of its own, so that each text stays with the code it made.
    """
    filename = source.filename
    if source.cell is not None:
        shell = running_shell()
        python = f"{python_of(source, text)}# repaired from {filename}\n"
        filename = cache_cell(shell, python, cell_number(shell, filename) or 0)
    return Source(filename, source.cell, tuple(split_lines(text)))
