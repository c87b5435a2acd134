"""The edits for one piece of evidence, and the choice of those that a card shows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from ..edits import kinds
from ..edits.code import Documents
from ..edits.document import Edit, Replacement, document
from ..model import Source
from .evidence import Evidence

_RULES = kinds.RULES


def propose(evidence: Evidence, sources: Mapping[str, Source]) -> Iterator[Edit]:
    """Best first."""
    seen = set()
    edits = _RULES.get(type(evidence)) or type(evidence).edits
    for edit in map(_with_import, edits(evidence, Documents(sources))):
        key = edit.source.filename, edit.apply(), edit.check
        if edit.replacements and key not in seen and edit.is_python():
            seen.add(key)
            yield edit


def _with_import(edit: Edit) -> Edit:
    """The edit, with `import torch` if its new code needs that and the file lacks it."""
    doc = document(edit.source)
    if any(f"{doc.torch_name()}." in new for _, _, new in edit.replacements):
        return replace(edit, replacements=(*doc.importing_torch(), *edit.replacements))
    return edit


def sure_edits(evidence: Evidence, sources: Mapping[str, Source]) -> Iterator[Edit]:
    return (edit for edit in propose(evidence, sources) if not edit.is_guess)


def cure_for(
    items: Iterable[Evidence], sources: Mapping[str, Source], beside: Sequence[Edit] = ()
) -> list[Edit] | None:
    """The best sure edit for each item that fits with the others. None if an item has none."""
    chosen: list[Edit] = []
    for item in items:
        edit = next((e for e in sure_edits(item, sources) if fits(e, [*beside, *chosen])), None)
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
