"""Which rows of a finding also show the line inside installed code, and how that is written."""

from __future__ import annotations

import os
import sys
from dataclasses import replace
from pathlib import PurePath
from types import ModuleType

from ..compat.frames import path_in_stdlib
from ..model import Location, Mark


def _short_path(library: Location) -> PurePath:
    for path in map(PurePath, (library.filename, os.path.realpath(library.filename))):
        for folder in path.parents:
            if folder.name in ("site-packages", "dist-packages"):
                return path.relative_to(folder)
    return PurePath(library.filename)


def _is_telling(mark: Mark, library: Location, others: list[Mark]) -> bool:
    """The inside of `nn.Linear` or of `SGD.step` says no more than its name does."""
    path, owner = _short_path(library), mark.place.owner
    if not library.source or path_in_stdlib(library.filename):
        return False
    is_plain = owner and mark.place.in_library and (owner.is_single or owner.is_optimizer)
    if path.parts[0] != "torch" or not is_plain:
        return True
    alike = [other.place.location for other in others if other.role != mark.role]
    return any(place == mark.place.location and place.library for place in alike)


def without_clutter(marks: list[Mark]) -> list[Mark]:
    kept = []
    for mark in marks:
        location = mark.place.location
        if location.library and not _is_telling(mark, location.library, marks):
            mark = replace(
                mark, place=replace(mark.place, location=replace(location, library=None))
            )
        kept.append(mark)
    return kept


def package_of(library: Location) -> str | None:
    """The name to give `--include` for a line. None in torch, which nobody should edit."""
    for name, module in list(sys.modules.items()):
        if type(module) is ModuleType and vars(module).get("__file__") == library.filename:
            package = name.partition(".")[0]
            return None if package == "torch" else package
    return None


def library_line(library: Location) -> str:
    return f"in {_short_path(library).as_posix()}, line {library.lineno}: {library.source}"
