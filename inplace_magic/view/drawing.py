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
_NODE = re.compile(r'<g id="n\d+".*?</g>', re.DOTALL)
_OUTLINE = re.compile(r'<(?:path|polygon) [^>]*?(?:\bd|points)="([^"]*)"')
_TEXT_START = re.compile(r'text-anchor="start" x="[^"]*"(?=[^<>]*>)')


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
        svg = to_svg(build_dot(picture), limits.layout_seconds)
    except LayoutError as error:
        return Drawing(picture, None, str(error))
    return Drawing(picture, _NODE.sub(_centre_text, _NOISE.sub("", svg)))


def _centre_text(node: re.Match[str]) -> str:
    """Graphviz places each line by its own estimate of the width, which browsers do not share."""
    outline = _OUTLINE.search(node[0])
    if outline is None:
        return node[0]
    xs = [float(x) for x in re.findall(r"(-?[\d.]+),", outline[1])]
    return _TEXT_START.sub(f'text-anchor="middle" x="{(min(xs) + max(xs)) / 2:.1f}"', node[0])
