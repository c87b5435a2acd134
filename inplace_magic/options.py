"""The options that the magic, the command line and the pytest plugin share. No torch."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from importlib.machinery import PathFinder
from importlib.util import find_spec
from typing import Any

FLAGS: dict[str, dict[str, Any]] = {
    "eager": {
        "action": "store_true",
        "help": "Run functions under torch.compile as plain Python, to name the lines inside.",
    },
    "break": {
        "action": "store_true",
        "dest": "debug",
        "help": "Open the debugger just before a write that would spoil a saved tensor.",
    },
    "include": {
        "action": "append",
        "default": [],
        "metavar": "PACKAGE",
        "help": "Treat an installed package or submodule as your own code. May be repeated.",
    },
    "ignore": {
        "action": "append",
        "default": [],
        "metavar": "KIND",
        "help": "Accept all findings of this kind. May be repeated.",
    },
}


def parse_packages(names: str | Iterable[str]) -> tuple[str, ...]:
    """The packages to include, checked.

    Raises `ValueError` for a name that `import` would not find.
    """
    packages = (names,) if isinstance(names, str) else tuple(names)
    for name in packages:
        if not isinstance(name, str) or not _can_be_found(name):
            raise ValueError(
                f"cannot include {name!r}: no such package was found. Give the name that you "
                "import, such as torchvision or torch.nn"
            )
    return packages


def _can_be_found(name: str) -> bool:
    """Whether `import` would find this name.

    `find_spec` on a dotted name would import its parents, which is the program's to do.
    """
    if name in sys.modules:
        return True
    top, *parts = name.split(".")
    if not all(part.isidentifier() for part in (top, *parts)):
        return False
    spec = getattr(sys.modules[top], "__spec__", None) if top in sys.modules else find_spec(top)
    for part in parts:
        folders = spec and spec.submodule_search_locations
        spec = PathFinder.find_spec(part, list(folders)) if folders else None
    return spec is not None
