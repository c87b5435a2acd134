"""Tells the user's code from libraries, and finds its text."""

from __future__ import annotations

import importlib.util
import linecache
import os
import site
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import FrameType, FunctionType

import torch

from ...compat.frames import folders_of, path_below, path_in_stdlib
from ...model import Location, Source
from .file_texts import is_out_of_date

PACKAGE_DIR = str(Path(__file__).parents[2]) + os.sep
TORCH_DIR = os.path.dirname(torch.__file__) + os.sep
RELAY_NAME = "<torch call>"
_OURS_AND_TORCHS = (*folders_of(PACKAGE_DIR + "__init__.py"), *folders_of(torch.__file__))
_SITE_DIRS = tuple(
    os.path.realpath(folder) + os.sep
    for folder in (site.getusersitepackages(), *site.getsitepackages())
)
_GENERATED = ("<frozen", "<timed", "<magic-", "<eval_with_key", "<attrs", "<decorator-gen")

DescribeCell = Callable[[str], Source | None]


@cache
def is_library_file(filename: str) -> bool:
    if filename.startswith("<"):
        return filename.startswith(_GENERATED)
    if path_in_stdlib(filename) or path_below(_OURS_AND_TORCHS, filename):
        return True
    # A project linked into site-packages is the user's, unless an installer lists its files.
    path = Path(os.path.realpath(filename))
    return (
        str(path).startswith(_SITE_DIRS)
        or not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
        or any(part.startswith("torchinductor_") for part in path.parts)
        or _is_installed(path)
        or _is_installed(Path(os.path.abspath(filename)))
    )


@cache
def is_third_party(filename: str) -> bool:
    """Whether it is installed code other than torch's and ours."""
    return is_library_file(filename) and not path_below(_OURS_AND_TORCHS, filename)


def _is_installed(path: Path) -> bool:
    return any(path.relative_to(folder).as_posix() in _installed(folder) for folder in path.parents)


@cache
def _installed(folder: Path) -> frozenset[str]:
    """The files that an installer put into a folder, as `pip --target` does."""
    if os.path.realpath(folder) not in map(os.path.realpath, sys.path):
        return frozenset()
    records = [record.read_text("utf-8", "replace") for record in folder.glob("*.dist-info/RECORD")]
    return frozenset(line.partition(",")[0] for text in records for line in text.splitlines())


def is_library_module(module: object) -> bool:
    file = getattr(module, "__dict__", {}).get("__file__")
    return bool(file and is_library_file(file))


def is_users_module(module: object) -> bool:
    """Whether a module comes from a file of the user's.

    One with no file, such as a built-in one, is neither the user's nor a library's.
    """
    return bool(getattr(module, "__dict__", {}).get("__file__")) and not is_library_module(module)


def _is_imported_by_library(frame: FrameType) -> bool:
    importer = frame.f_back
    while importer is not None and "importlib" in importer.f_code.co_filename:
        importer = importer.f_back
    is_import = (
        frame.f_globals.get("__spec__") is not None
        and frame.f_globals.get("__name__") != "__main__"
    )
    return is_import and importer is not None and is_library_file(importer.f_code.co_filename)


def _is_generated_for_library(frame: FrameType) -> bool:
    """Whether it runs a temporary file that was loaded as a part of an installed package."""
    package = sys.modules.get(str(frame.f_globals.get("__name__")).partition(".")[0])
    return is_library_module(package) and _is_temporary(frame.f_code.co_filename)


def _is_temporary(filename: str) -> bool:
    folder = os.path.realpath(tempfile.gettempdir()) + os.sep
    return os.path.isfile(filename) and os.path.realpath(filename).startswith(folder)


def is_user_frame(frame: FrameType) -> bool:
    code = frame.f_code
    if is_library_file(code.co_filename) or code.co_name == RELAY_NAME:
        return False
    if code.co_name == "<module>" and _is_imported_by_library(frame):
        return False
    if linecache.getlines(code.co_filename, frame.f_globals):
        return frame.f_globals.get("__spec__") is None or not _is_generated_for_library(frame)
    # With no source, it is either the user's `exec` or code that a library generated.
    if code.co_name == "<module>":
        return frame.f_back is None or not is_library_file(frame.f_back.f_code.co_filename)
    home = frame.f_globals
    return not (
        "__create_fn__" in code.co_qualname
        or str(home.get("__name__")).startswith("namedtuple_")
        or is_library_file(str(home.get("__file__", "<>")))
        or ("__file__" in home and "__name__" not in home)  # no module: a compiled template
    )


def _files_of(module: str) -> list[str]:
    """Prefixes of the paths of a package or submodule, found without importing it."""
    top, *inner = module.split(".")
    spec = importlib.util.find_spec(top)
    if spec is None or spec.submodule_search_locations is None:
        return [os.path.realpath(spec.origin)] if spec and spec.origin else []
    stems = [os.path.join(folder, *inner) for folder in spec.submodule_search_locations]
    stems += [os.path.realpath(stem) for stem in stems]
    return [stem + ending for stem in stems for ending in (os.sep, ".py")]


class UserCode:
    """The code that one run counts as the user's."""

    def __init__(self, include: tuple[str, ...], describe_cell: DescribeCell | None) -> None:
        self._included = tuple(prefix for module in include for prefix in _files_of(module))
        self._describe_cell = describe_cell or (lambda filename: None)
        self._started = time.time()
        self._generated: set[str] = set()
        self._by_code_file: dict[str, Source] = {}
        self.sources: dict[str, Source] = {}  # by `Source.filename`
        self.out_of_date: list[Source] = []
        self.functions_run: set[tuple[str, str]] = set()  # by `Source.filename` and name

    def has(self, frame: FrameType) -> bool:
        code = frame.f_code
        filename, is_import = code.co_filename, code.co_name == "<module>"
        if code.co_name == RELAY_NAME or filename in self._generated:
            return False
        if self._included and path_below(self._included, filename) is not None:
            return not is_import or frame.f_globals.get("__name__") == "__main__"
        if is_import and _is_imported_by_library(frame) and _is_temporary(filename):
            if os.path.getmtime(filename) >= self._started - 0.05:  # file clocks are coarse
                self._generated.add(filename)
        return is_user_frame(frame)

    def running_source(self, frame: FrameType) -> Source:
        """The source of a frame's code.

        It has no lines if the file's are no longer those of the running code.
        """
        source = self.source(filename := frame.f_code.co_filename)
        self.functions_run.add((source.filename, frame.f_code.co_name))
        if source.cell is None and source.lines and is_out_of_date(frame.f_code, frame.f_globals):
            source = Source(filename, None, ())
            self._by_code_file[filename] = self.sources[filename] = source
            self.out_of_date.append(source)
        return source

    def source(self, filename: str) -> Source:
        if filename not in self._by_code_file:
            linecache.checkcache(filename)
            source = self._describe_cell(filename) or file_source(filename)
            self._by_code_file[filename] = self.sources[source.filename] = source
        return self._by_code_file[filename]

    def text_of(self, filename: str) -> Source:
        """The source of code that may not have run. It is not added to `sources`."""
        known = self._by_code_file.get(filename)
        return known or self._describe_cell(filename) or file_source(filename)

    def cells_with(self, text: str) -> list[Source]:
        """The notebook's cells that have run, and have this text in them."""
        names = [name for name in list(linecache.cache) if not is_library_file(name)]
        names = [name for name in names if text in "".join(linecache.getlines(name))]
        return [cell for name in names if (cell := self._describe_cell(name))]


def file_source(filename: str) -> Source:
    return Source(filename, None, tuple(t.rstrip("\r\n") for t in linecache.getlines(filename)))


def location_in(source: Source, lineno: int) -> Location:
    """The location of a line in a source.

    `lineno` is Python's, and the location's is the editor's.
    """
    lineno = source.editor_line(lineno)
    text = source.lines[lineno - 1].strip() if 0 < lineno <= len(source.lines) else ""
    return Location(source.filename, lineno, text, source.cell)


def is_library_function(value: object) -> bool:
    return type(value) is FunctionType and is_library_file(value.__code__.co_filename)
