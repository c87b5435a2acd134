"""Tells the user's code from libraries, and finds its text."""

from __future__ import annotations

import linecache
import os
import site
import sysconfig
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import CodeType, FrameType

from ..model import Location, Source

PACKAGE_DIR = str(Path(__file__).parent.parent) + os.sep
_LIBRARY_DIRS = tuple(
    {
        os.path.realpath(folder) + os.sep
        for folder in (
            PACKAGE_DIR,
            sysconfig.get_path("stdlib"),
            site.getusersitepackages(),
            *site.getsitepackages(),
        )
    }
)
_GENERATED = ("<frozen", "<timed", "<magic-", "<eval_with_key", "<attrs", "<decorator-gen")

# The IPython door sets this, since only the shell knows a cell's number and untransformed text.
describe_cell: Callable[[str], Source | None] | None = None


@cache
def is_library_file(filename: str) -> bool:
    if filename.startswith("<"):
        return filename.startswith(_GENERATED)
    path = os.path.realpath(filename)
    parts = path.split(os.sep)
    return (
        path.startswith(_LIBRARY_DIRS)
        or "site-packages" in parts
        or "dist-packages" in parts
        or any(part.startswith("torchinductor_") for part in parts)
    )


def is_top_level(code: CodeType) -> bool:
    """IPython 7 renames `<module>` to `<cell line: 1>`."""
    return code.co_name.startswith(("<module>", "<cell line"))


def _is_imported_by_library(frame: FrameType) -> bool:
    """torch imports modules that it has just generated, from outside its own folder."""
    importer = frame.f_back
    while importer is not None and "importlib" in importer.f_code.co_filename:
        importer = importer.f_back
    is_import = (
        frame.f_globals.get("__spec__") is not None
        and frame.f_globals.get("__name__") != "__main__"
    )
    return is_import and importer is not None and is_library_file(importer.f_code.co_filename)


def is_user_frame(frame: FrameType) -> bool:
    code = frame.f_code
    if is_library_file(code.co_filename):
        return False
    if code.co_name == "<module>" and _is_imported_by_library(frame):
        return False
    if linecache.getlines(code.co_filename, frame.f_globals):
        return True
    # With no source, it is either the user's `exec` or code that a library generated.
    if code.co_name == "<module>":
        return frame.f_back is None or not is_library_file(frame.f_back.f_code.co_filename)
    home = frame.f_globals
    return not (
        "__create_fn__" in code.co_qualname
        or str(home.get("__name__")).startswith("namedtuple_")
        or is_library_file(str(home.get("__file__", "<>")))
    )


def source_of(filename: str) -> Source:
    if describe_cell and (cell := describe_cell(filename)):
        return cell
    lines = tuple(line.rstrip("\r\n") for line in linecache.getlines(filename))
    return Source(filename, None, lines)


def location_in(source: Source, lineno: int) -> Location:
    """`lineno` is Python's, and the location's is the editor's."""
    lineno += source.shift
    text = source.lines[lineno - 1].strip() if 0 < lineno <= len(source.lines) else ""
    return Location(source.filename, lineno, text, source.cell)
