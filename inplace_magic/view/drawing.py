"""A report's graph, folded and laid out."""

from __future__ import annotations

import re
from dataclasses import dataclass

from ..report import Report
from .dot import build_dot
from .folding import Picture, fold
from .layout import LayoutError, to_svg

# Graphviz's tooltips are our internal ids, and its comments repeat them.
_NOISE = re.compile(r"<title>.*?</title>\n?|<!--.*?-->\n?")


@dataclass(frozen=True)
class DrawingLimits:
    max_nodes: int = 150
    layout_seconds: float = 10.0


@dataclass(frozen=True)
class Drawing:
    picture: Picture
    svg: str | None
    problem: str | None = None


def draw(report: Report, limits: DrawingLimits, opened: frozenset[str] = frozenset()) -> Drawing:
    picture = fold(report, limits.max_nodes, opened)
    try:
        return Drawing(picture, _NOISE.sub("", to_svg(build_dot(picture), limits.layout_seconds)))
    except LayoutError as error:
        return Drawing(picture, None, str(error))
