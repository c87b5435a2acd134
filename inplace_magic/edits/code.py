"""What a rule for proposing edits is given, and how it labels what it gives back."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from ..model import Place, Source
from .document import Check, Document, Edit, document


class Documents:
    """The user's cells and files."""

    def __init__(self, sources: Mapping[str, Source]) -> None:
        self._sources = sources

    def doc(self, place: Place) -> Document:
        filename = place.location.filename
        return document(self._sources.get(filename) or Source(filename, None, ()))

    def docs(self) -> Iterator[Document]:
        return map(document, self._sources.values())

    def at(
        self, place: Place | None, rewrite: Callable[..., Iterator[Edit]], *args: Any
    ) -> Iterator[Edit]:
        """`rewrite(doc, place, *args)`, or nothing if the place is unknown."""
        return rewrite(self.doc(place), place, *args) if place else iter(())


# From one piece of evidence to its edits, best first. The card shows the first that is no guess.
Rule = Callable[[Any, Documents], Iterable[Edit]]


def on_purpose(edits: Iterable[Edit], check: Check, changes: str) -> Iterator[Edit]:
    """For edits that are meant to change a result. `changes` tells the user which."""
    return (dataclasses.replace(edit, check=check, changes=changes) for edit in edits)


def as_guesses(edits: Iterable[Edit]) -> list[Edit]:
    return [dataclasses.replace(edit, is_guess=True) for edit in edits]
