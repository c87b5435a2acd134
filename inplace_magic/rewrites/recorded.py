"""Edits that let autograd record a write which went through `.data`."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from dataclasses import replace

from ..facts import Write
from ..model import Place
from ..source.document import Documents
from ..source.edit import Edit, Replacement
from ..source.expressions import is_data
from .elsewhere import cloned_first
from .operands import dropping_data, roles_at
from .out_of_place import out_of_place


def where_data_is_taken(write: Write) -> list[Place]:
    """The lines that took `.data` on the way to a write, or that set it."""
    places = [link.place for link in write.chain if link.op == "data"]
    return places or ([write.place] if write.place and write.op == ".data =" else [])


def data_dropped(code: Documents, write: Write) -> list[Edit]:
    """An edit that only drops `.data` from the writing line, if it has any."""
    if write.place is None:
        return []
    doc = code.doc(write.place)
    statement = doc.statement(write.place)
    changes = statement and dropping_data(doc, statement, roles_at(write.holders, write.place))
    if not changes:
        return []
    return [doc.edit("Drop `.data`, so that autograd records the write", *changes)]


def rebound_without_data(code: Documents, write: Write) -> list[Edit]:
    """Edits that send the write to a new tensor, and record it."""
    rebound = list(code.at(write.place, out_of_place, write, True))
    for dropped in data_dropped(code, write):
        rebound += without_data(cloned_first(code, write), dropped.replacements)
    return rebound


def dropping_at(code: Documents, writes: Iterable[Write], edit: Edit) -> list[Replacement] | None:
    """The replacements that drop `.data` for these writes. None if they cannot join `edit`."""
    changes: list[Replacement] = []
    for write in writes:
        for place in where_data_is_taken(write):
            doc = code.doc(place)
            if doc.source != edit.source or (statement := doc.statement(place)) is None:
                return None
            if isinstance(statement, ast.Assign) and is_data(statement.targets[0]):
                return None  # without it, that is no write
            changes += dropping_data(doc, statement, roles_at(write.holders, place))
    return list(dict.fromkeys(changes))


def without_data(edits: Iterable[Edit], changes: Iterable[Replacement]) -> Iterator[Edit]:
    """The edits, each with these replacements that drop `.data`."""
    for edit in edits:
        text = f"Drop `.data`, and {edit.description[0].lower()}{edit.description[1:]}"
        both = tuple(dict.fromkeys((*edit.replacements, *changes)))
        yield replace(edit, description=text, replacements=both)
