"""The data that the viewer reads. `js/src/data.ts` has the matching types."""

from __future__ import annotations

from bisect import bisect_right
from itertools import accumulate
from typing import Any

from ..model import Advice, Comparison, Finding, Location, Mark, Source
from ..report import Report
from . import text
from .drawing import Drawing
from .rows import Json, Rows

LONG_FILE = 300  # lines; of a longer one, only what is near a step is sent
CONTEXT_LINES = 4


class _Index:
    """Finds the step for a moment, and numbers the files."""

    def __init__(self, report: Report) -> None:
        recording = report.recording
        self.steps = recording.steps
        self.by_clock = {step.clock: index for index, step in enumerate(self.steps)}
        self.sources = sorted(
            recording.sources.values(), key=lambda source: source.filename != recording.main_file
        )
        self.files = {source.filename: number for number, source in enumerate(self.sources)}

    def line(self, location: Location) -> Json:
        return {"file": self.files.get(location.filename, -1), "line": location.lineno}


def _source(source: Source, report: Report) -> Json:
    numbers = range(1, len(source.lines) + 1)
    if len(source.lines) > LONG_FILE:
        locations = [step.location for step in report.recording.steps]
        locations += [mark.place.location for finding in report.findings for mark in finding.marks]
        lines = {place.lineno for place in locations if place.filename == source.filename}
        near = {
            line + shift for line in lines for shift in range(-CONTEXT_LINES, CONTEXT_LINES + 1)
        }
        return {
            "label": source.file_label,
            "lines": [[n, source.lines[n - 1]] for n in numbers if n in near],
        }
    return {"label": source.file_label, "lines": [[n, source.lines[n - 1]] for n in numbers]}


def _mark(mark: Mark, index: _Index) -> Json:
    location = mark.place.location
    return {
        **index.line(location),
        "role": mark.role,
        "source": location.source,
        "remark": mark.remark,
        "step": index.by_clock.get(mark.place.clock),
        "node": mark.node,
    }


def _finding(finding: Finding, index: _Index) -> Json:
    return {
        "kind": finding.kind,
        "severity": finding.severity,
        "headline": finding.headline,
        "count": finding.count,
        "marks": [_mark(mark, index) for mark in finding.marks],
        "why": finding.why,
        "suggestion": finding.suggestion,
        "fixes": [
            {
                "description": fix.description,
                "diff": fix.diff,
                "cell": fix.cell,
                "verified": fix.verified,
                "reason": fix.reason,
            }
            for fix in finding.fixes
        ],
    }


def _advice(rows: list[Advice], comparison: Comparison, index: _Index) -> Json:
    profiles = {"As written": comparison.as_written, "With the changes": comparison.in_place}
    return {
        "rows": [
            {
                **index.line(row.location),
                "name": row.name,
                "op": f"in {row.module}" if row.module else row.op,
                "verdict": text.verdict(row),
                "saves": text.size(row.bytes_saved) if row.safe else "",
                "reason": row.reason,
            }
            for row in rows
        ],
        "remark": comparison.remark,
        "profiles": [
            {
                "label": label,
                "cost": text.cost(profile),
                "peaks": [
                    [n, size, text.size(size)] for n, size in sorted(profile.peak_by_line.items())
                ],
            }
            for label, profile in profiles.items()
            if profile is not None
        ],
    }


def graph_payload(report: Report, drawing: Drawing) -> Json:
    index = _Index(report)
    sizes = list(accumulate((step.graph_size for step in index.steps), max))
    marked = {mark.node for finding in report.findings for mark in finding.marks}
    boxes = {}
    for box in drawing.picture.boxes:
        steps = sorted({index.by_clock[n.clock] for n in box.nodes if n.clock in index.by_clock})
        born = bisect_right(sizes, min(node.id for node in box.nodes))
        is_inherited = box.nodes[0].clock < min(index.by_clock, default=0)
        boxes[box.id] = {
            "from": 0 if is_inherited else min(born, *steps[:1], len(sizes) - 1),
            "steps": steps,
            "opens": box.opens,
            "marked": [node.id for node in box.nodes if node.id in marked],
        }
    return {"boxes": boxes, "problem": drawing.problem}


def first_step(report: Report) -> int:
    """Open on the write of the first finding, else on the first write, else at the end."""
    steps, by_clock = report.recording.steps, _Index(report).by_clock
    for role in ("written", "refused", "needed"):
        for mark in report.findings[0].marks if report.findings else ():
            if mark.role == role and mark.place.clock in by_clock:
                return by_clock[mark.place.clock]
    changing = [number for number, step in enumerate(steps) if step.changes]
    drawn = {node.clock for node in report.recording.graph if node.write and not node.is_group}
    writing = [number for number, step in enumerate(steps) if step.clock in drawn]
    return writing[0] if writing else changing[-1] if changing else 0


def payload(report: Report, drawing: Drawing) -> dict[str, Any]:
    index, rows = _Index(report), Rows()
    comparison = report.comparison
    return {
        "summary": text.summary(report),
        "gaps": text.gaps(report),
        "findings": [_finding(finding, index) for finding in report.findings],
        "sources": [_source(source, report) for source in index.sources],
        "steps": [
            {
                **index.line(step.location),
                "end": step.end_lineno,
                "depth": step.depth,
                "function": step.function,
                "turns": step.iterations,
                "writes": step.writes,
                "rows": rows.of(step.changes),
            }
            for step in index.steps
        ],
        "start": first_step(report),
        "graph": graph_payload(report, drawing),
        "advice": comparison and _advice(report.advice, comparison, index),
    }
