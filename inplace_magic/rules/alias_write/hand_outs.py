"""Tells whether a data set is handing out an item, and where it stores and takes that item."""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterator
from itertools import takewhile
from typing import Any, NamedTuple

from ...compat.frames import running_frames
from ...compat.loaders import fetched_from
from ...model import Place
from ...record.program.frames import Frame
from ...record.program.paths import Access, Path
from ...record.program.position import Position
from ...record.program.walk import contents, walk

_HANDING_OUT = frozenset(("__getitem__", "__getitems__", "__iter__", "__next__"))


class Store(NamedTuple):
    """An object that is handing out an item."""

    value: Any
    name: str
    frame: Frame | None  # None if a loader has the items already, and is collating them

    def contents(self) -> Iterator[tuple[Path, Any]]:
        everything = walk(self.value, Path(self.name, ()), contents, sys.maxsize)
        return ((path, value) for path, value, _ in everything)

    def where_taken(self, stored: Path, is_direct: bool) -> tuple[str, Place | None] | None:
        """Its name for where an item is stored, and the first line that has taken one from there.

        If the write names the store itself, a line that copies the item shows that it is meant.
        """
        if self.frame is None:
            return str(without_indexes(stored)), None
        for _, site in sorted(self.frame.path.sites.items()):
            statement = site.statement
            if is_direct and statement.method_names & {"clone", "copy"}:
                continue
            for path in () if all(map(_drops_result, statement.nodes)) else statement.loads:
                store = without_indexes(path)
                if (store != path or statement.is_loop) and store.links and leads_to(store, stored):
                    return str(store), Position(site, 0, (), 0).place()
        return None


class HandOut(NamedTuple):
    stores: list[Store]  # innermost first
    began: int  # the clock


def hand_out_in(stack: list[Frame]) -> HandOut | None:
    """The hand-out that the running frames are part of."""
    frames = [frame for frame in reversed(stack) if frame.code.code.co_name in _HANDING_OUT]
    if frames:
        names = ["".join(frame.code.code.co_varnames[:1]) for frame in frames]
        stores = [Store(f.value_of(n), n, f) for f, n in zip(frames, names, strict=True)]
        return HandOut(stores, frames[-1].first_clock)
    natives, inner = {id(frame.native): frame for frame in stack}, stack[-1]
    for native in running_frames(sys._getframe()):
        inner = natives.get(id(native), inner)
        if (dataset := fetched_from(native)) is not None:
            return HandOut([Store(dataset, "dataset", None)], inner.first_clock)
    return None


def without_indexes(path: Path) -> Path:
    """A path up to its first index."""
    return Path(path.root, tuple(takewhile(lambda link: link[0] is Access.ATTRIBUTE, path.links)))


def leads_to(start: Path, path: Path) -> bool:
    return start.root == path.root and start.links == path.links[: len(start.links)]


def _drops_result(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and not isinstance(node.value, ast.Yield)
