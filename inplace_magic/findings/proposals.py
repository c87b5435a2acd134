"""The edits for one piece of evidence, and the choice of those that a card shows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

from ..model import Fix, Source
from ..rewrites.gate import checked
from ..source.cell_text import split_header
from ..source.document import Documents
from ..source.edit import Edit, Replacement
from ..source.edited import EditedSource
from .evidence import Evidence
from .wording import uncapitalised


def propose(evidence: Evidence, sources: Mapping[str, Source]) -> Iterator[Edit]:
    """The edits for a piece of evidence, best first."""
    return checked(evidence.edits(Documents(sources)))


def cure_for(
    items: Iterable[Evidence],
    sources: Mapping[str, Source],
    beside: Sequence[Edit] = (),
    unlike: str | None = None,
) -> list[Edit] | None:
    """The best sure edit for each item that fits with the others. None if an item has none.

    With `unlike`, only edits of another meaning count.
    """
    chosen: list[Edit] = []
    for item in items:
        edits = (e for e in propose(item, sources) if not e.is_guess and e.meaning != unlike)
        edit = next((e for e in edits if fits(e, [*beside, *chosen])), None)
        if edit is None:
            return None
        if edit not in chosen:
            chosen.append(edit)
    return chosen


def fits(edit: Edit, others: Iterable[Edit]) -> bool:
    return not any(
        _clash(mine, theirs)
        for other in others
        if other.source == edit.source
        for mine in edit.replacements
        for theirs in other.replacements
    )


def _clash(one: Replacement, other: Replacement) -> bool:
    if one == other:
        return False
    if one[0] == one[1] == other[0] == other[1]:  # only whole lines can go in any order
        return not (one[2].endswith("\n") and other[2].endswith("\n"))
    return one[0] < other[1] and other[0] < one[1]


def fix_of(
    edited: Iterable[EditedSource], edits: Sequence[Edit], main_file: str | None, reason: str
) -> Fix:
    """An unverified fix. `edited` is what `edits` made of each source."""
    edited, sources, cell = tuple(edited), {}, ""
    for each in edited:
        source = each.source
        body = sources[source.cell or source.filename] = split_header(each.text)[1]
        cell = body if source.filename == main_file or not cell else cell
    first, *rest = dict.fromkeys(edit.description for edit in edits)
    description = first + "".join(f"; {uncapitalised(text)}" for text in rest)
    changes = " ".join(dict.fromkeys(edit.changes for edit in edits if edit.changes))
    diff, reason = "".join(each.diff() for each in edited), f"{reason} {changes}".strip()
    return Fix(description, diff, cell, False, reason, sources=sources, edited=edited)


def proposal_of(edits: Sequence[Edit], main_file: str | None) -> Fix:
    """The fix made of edits that were each made on the source as it ran, and do not overlap."""
    sources = dict.fromkeys(edit.source for edit in edits)
    edited = [EditedSource.by(*(e for e in edits if e.source == source)) for source in sources]
    return fix_of(edited, edits, main_file, "Not run. `--fix` would check it.")
