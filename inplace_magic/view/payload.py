"""The data that the viewer reads. `js/src/data.ts` has the matching types."""

from __future__ import annotations

from bisect import bisect_right
from itertools import accumulate
from typing import Any

from ..findings.report import Report
from ..model import (
    CULPRIT_ROLES,
    Advice,
    Comparison,
    Finding,
    Fix,
    Flag,
    Location,
    Mark,
    Source,
    Step,
)
from . import summary
from .backward.payload import Passes
from .context import Context
from .dot import frame_id
from .drawing import Drawing
from .folding import module_token
from .memory_map import memory_payload
from .rows import Json, Rows, wrong_grads
from .search import search_names

LONG_FILE = 300  # lines; of a longer one, only what is near a step is sent
CONTEXT_LINES = 4


class _StepIndex:
    """Finds the step for a moment, and numbers the files."""

    def __init__(self, report: Report) -> None:
        self.recording = recording = report.recording
        self.steps = recording.steps
        self.findings = report.findings
        self.main_file = recording.main_file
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
        runs = [run for step in report.recording.steps for run in step.backward]
        locations += [run.location for run in runs if run.location]
        lines = {place.lineno for place in locations if place.filename == source.filename}
        near = {
            line + shift for line in lines for shift in range(-CONTEXT_LINES, CONTEXT_LINES + 1)
        }
        return {
            "label": source.file_label,
            "lines": [[n, source.lines[n - 1]] for n in numbers if n in near],
        }
    return {"label": source.file_label, "lines": [[n, source.lines[n - 1]] for n in numbers]}


def _mark(mark: Mark, context: Context, index: _StepIndex) -> Json:
    location = mark.place.location
    library = location.library
    return {
        **index.line(location),
        "role": mark.role,
        "source": location.source,
        "remark": context.remark(mark),
        "library": library
        and {"path": library.filename, "line": library.lineno, "source": library.source},
        "step": index.by_clock.get(mark.place.clock),
        "node": mark.node,
    }


def _fix(fix: Fix, place: tuple[int, int], index: _StepIndex) -> Json:
    return {
        "id": place,
        "description": fix.description,
        "diff": fix.diff,
        "cell": fix.cell,
        "verified": fix.verified,
        "failed": fix.failed,
        "differences": fix.differences,
        "reason": fix.reason.removesuffix(" ".join(fix.next_steps)),
        "nextSteps": fix.next_steps,
        "files": [source.file_label for source in fix.texts if source.cell is None],
        "cells": [
            {
                "label": source.cell,
                "isOwn": source.filename == index.main_file,
                "before": source.text,
                "after": repaired,
                "body": fix.sources[source.cell],
            }
            for source, repaired in fix.texts.items()
            if source.cell is not None
        ],
    }


def _finding(finding: Finding, number: int, index: _StepIndex) -> Json:
    context = Context(finding, index.recording)
    return {
        "kind": finding.kind,
        "severity": finding.severity,
        "headline": finding.headline,
        "count": finding.count,
        "marks": [_mark(mark, context, index) for mark in finding.marks],
        "where": context.of_culprit(),
        "table": finding.table,
        "why": finding.why,
        "suggestion": finding.suggestion,
        "repeatsFixes": summary.repeats_fixes(finding, index.findings[:number]),
        "fixes": [_fix(fix, (number, n), index) for n, fix in enumerate(finding.fixes)],
    }


def _advice(rows: list[Advice], comparison: Comparison, index: _StepIndex) -> Json:
    profiles = {"As written": comparison.as_written, "With the changes": comparison.in_place}
    return {
        "rows": [
            {
                **index.line(row.location),
                "name": row.name,
                "op": f"in {row.module}" if row.module else row.op,
                "verdict": summary.verdict(row),
                "saves": summary.size(row.bytes_saved) if row.safe else "",
                "reason": row.reason,
            }
            for row in rows
        ],
        "remark": comparison.remark,
        "profiles": [
            {
                "label": label,
                "cost": summary.cost(profile),
                "peaks": [
                    [n, size, summary.size(size)]
                    for n, size in sorted(profile.peak_by_line.items())
                ],
            }
            for label, profile in profiles.items()
            if profile is not None
        ],
    }


def graph_payload(report: Report, drawing: Drawing) -> Json:
    return _graph(report, drawing, _StepIndex(report), Passes(report.recording))


def _graph(report: Report, drawing: Drawing, index: _StepIndex, passes: Passes) -> Json:
    picture = drawing.picture
    sizes = list(accumulate((step.graph_size for step in index.steps), max))
    marked = {mark.node for finding in report.findings for mark in finding.marks}
    boxes, names = {}, search_names(picture, report.recording.graph)
    for box in picture.boxes:
        steps = sorted({index.by_clock[n.clock] for n in box.nodes if n.clock in index.by_clock})
        born = bisect_right(sizes, min(node.id for node in box.nodes))
        is_inherited = box.nodes[0].clock < min(index.by_clock, default=0)
        boxes[box.id] = {
            "from": 0 if is_inherited else min(born, *steps[:1], len(sizes) - 1),
            "steps": steps,
            "title": box.title,
            "repeats": box.repeats,
            "opens": box.opens,
            "opensLabel": box.title or f"iteration {picture.separate_turns + 1}",
            "inside": box.inside,
            "names": names[box],
            "marked": [
                node for node in marked if node is not None and picture.box_of.get(node) is box
            ],
        }
    frames = {
        frame_id(call, depth): module_token(owner)
        for box in picture.boxes
        for depth, (call, owner) in enumerate(box.clusters)
        if module_token(owner) in box.inside
    }
    routes = passes.routes(picture)
    return {"boxes": boxes, "frames": frames, "routes": routes, "problem": drawing.problem}


def first_step(report: Report) -> int:
    """The step to open on: the write of the first finding, else the first write, else the last."""
    steps, by_clock = report.recording.steps, _StepIndex(report).by_clock
    for role in (*CULPRIT_ROLES, "needed"):
        if report.findings:
            for mark in report.findings[0].marks:
                if mark.role == role and mark.place.clock in by_clock:
                    return by_clock[mark.place.clock]
    changing = [number for number, step in enumerate(steps) if step.changes]
    drawn = {node.clock for node in report.recording.graph if node.write and not node.is_group}
    writing = [number for number, step in enumerate(steps) if step.clock in drawn]
    return writing[0] if writing else changing[-1] if changing else 0


def _flags(step: Step, marks: list[Mark]) -> list[Flag]:
    """What the findings and the backward pass say of a step's tensors."""
    flags = [mark.flag for mark in marks if mark.flag and mark.place.clock == step.clock]
    return flags + wrong_grads(step)


def payload(report: Report, drawing: Drawing) -> dict[str, Any]:
    index, rows, passes = _StepIndex(report), Rows(), Passes(report.recording)
    marks = [mark for finding in report.findings for mark in finding.marks]
    comparison, recording = report.comparison, report.recording
    further, unchecked = summary.further_gaps(report), summary.unchecked(report)
    return {
        "summary": summary.summary(report),
        "isNotebook": recording.naming.is_notebook,
        "maxNodes": recording.naming.setting("max_nodes"),
        "isAllClear": report.is_all_clear,
        "isComplete": recording.is_complete,
        "unchecked": [gap for gap in further if gap in unchecked],
        "remarks": [gap for gap in further if gap not in unchecked],
        "findings": [_finding(finding, n, index) for n, finding in enumerate(report.findings)],
        "sources": [_source(source, report) for source in index.sources],
        "memory": memory_payload(recording, rows.letter),  # first, so that its letters start at A
        "steps": [
            {
                **index.line(step.location),
                "end": step.end_lineno,
                "depth": step.depth,
                "function": step.function,
                "turns": step.iterations,
                "writes": step.writes,
                "rows": rows.of(step.changes, _flags(step, marks)),
            }
            for step in index.steps
        ],
        "passes": passes.rows(index.line),
        "start": first_step(report),
        "graph": _graph(report, drawing, index, passes),
        "advice": comparison and _advice(report.advice, comparison, index),
    }
