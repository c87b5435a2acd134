"""Names the module or optimizer that is running, and remembers where a module was built."""

from __future__ import annotations

import weakref
from typing import Any

from ..model import Owner
from .names import Names, find
from .paths import Path, Shape, module_attributes, shape_of, submodules
from .position import Spot, place_of
from .tracer import Tracer

# By id, since a module may define __eq__. It outlives a recording: models are built in one cell
# and run in another.
_built: dict[int, tuple[weakref.ref, Spot]] = {}


def note_built(module: object, spot: Spot) -> None:
    key = id(module)
    _built[key] = weakref.ref(module, lambda _: _built.pop(key, None)), spot


class Owners:
    def __init__(self, tracer: Tracer, names: Names) -> None:
        self._tracer = tracer
        self._names = names
        self._known: dict[int, tuple[weakref.ref, Owner]] = {}

    def of(self, value: Any) -> Owner:
        known = self._known.get(id(value))
        if known is None or known[0]() is not value:
            path = self._path(value)
            self._register(value, path)
            for inner, member in submodules(value, path):
                self._register(member, inner)
            known = self._known[id(value)]
        return known[1]

    def _path(self, value: Any) -> Path:
        self._names.scan_open_frames()
        if name := self._names.name_of_object(value):
            return name[1]
        activation = self._tracer.stack[-1]
        for path in activation.statement.loads if activation.statement else ():
            found = find(activation, path)[1]
            if found.value is value:
                return found.path
        return Path(type(value).__name__, ())

    def _register(self, value: Any, path: Path) -> None:
        is_module = shape_of(value) is Shape.MODULE
        inplace = is_module and module_attributes(value).get("inplace") is True
        built = _built.get(id(value))
        owner = Owner(
            str(path), type(value).__name__, not is_module, inplace, built and place_of(built[1])
        )
        self._known[id(value)] = weakref.ref(value), owner
