"""A report's graph, folded and laid out."""

from __future__ import annotations

import re
from dataclasses import dataclass

from ..findings.report import Report
from ..settings import Settings
from .dot import build_dot
from .folding import Picture, fold
from .layout import LayoutError, to_svg

# Graphviz's tooltips are our internal ids, and its comments repeat them.
_NOISE = re.compile(r"<title>.*?</title>\n?|<!--.*?-->\n?")
_NODE = re.compile(r'<g id="n\d+".*?</g>', re.DOTALL)
_OUTLINE = re.compile(r'<(?:path|polygon) [^>]*?(?:\bd|points)="([^"]*)"')
_TEXT_START = re.compile(r'text-anchor="start" x="[^"]*" y="([^"]*)"(?=[^<>]*>)')
TITLE_HEIGHT = 8  # above its baseline, in points
BOX_LID = 4  # of a stacked box


@dataclass(frozen=True)
class DrawingLimits:
    max_nodes: int = Settings.max_nodes
    layout_seconds: float = Settings.layout_seconds


@dataclass(frozen=True)
class Drawing:
    picture: Picture
    svg: str | None
    problem: str | None = None


def draw(report: Report, limits: DrawingLimits, opened: frozenset[str] = frozenset()) -> Drawing:
    picture = fold(report, limits.max_nodes, opened)
    try:
        svg = to_svg(build_dot(picture), limits.layout_seconds, report.recording.naming)
    except LayoutError as error:
        return Drawing(picture, None, str(error))
    return Drawing(picture, _NODE.sub(_centre_text, _NOISE.sub("", svg)))


def _centre_text(node: re.Match[str]) -> str:
    """Centre the lines of a node's label.

    Graphviz places each line by its own estimate of its size, which browsers do not share.
    """
    outline = _OUTLINE.search(node[0])
    if outline is None:
        return node[0]
    points = [(float(x), float(y)) for x, y in re.findall(r"(-?[\d.]+),(-?[\d.]+)", outline[1])]
    x, y = ((min(axis) + max(axis)) / 2 for axis in zip(*points, strict=True))
    baselines = [float(text[1]) for text in _TEXT_START.finditer(node[0])] or [y]
    lid = BOX_LID / 2 if "<polyline" in node[0] else 0
    drop = y + lid - (baselines[0] - TITLE_HEIGHT + baselines[-1]) / 2
    return _TEXT_START.sub(
        lambda text: f'text-anchor="middle" x="{x:.1f}" y="{float(text[1]) + drop:.1f}"', node[0]
    )
