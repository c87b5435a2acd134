"""The stored formats: DOT and JSON."""

from __future__ import annotations

import dataclasses
import json
import math
from typing import Any

from ..findings.report import Report
from .dot import build_dot
from .drawing import DrawingLimits
from .folding import fold
from .summary import gaps, summary

FORMAT_VERSION = 1


def to_dot(report: Report, limits: DrawingLimits) -> str:
    return build_dot(fold(report, limits.max_nodes, frozenset()))


def plain(value: Any) -> Any:
    """A value as JSON can hold it.

    Strict JSON has no NaN, infinity or complex number, so those become strings.
    """
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value) if field.repr]
        return {name: plain(getattr(value, name)) for name in names}
    if hasattr(value, "_asdict"):
        return plain(value._asdict())
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set):
        return [plain(item) for item in (sorted(value) if isinstance(value, set) else value)]
    is_odd = isinstance(value, complex) or (isinstance(value, float) and not math.isfinite(value))
    return str(value) if is_odd else value


def to_json(report: Report) -> str:
    recording = report.recording
    content = {
        "format_version": FORMAT_VERSION,
        "summary": summary(report),
        "complete": recording.is_complete,
        "gaps": gaps(report),
        "findings": report.findings,
        "ignored": report.ignored,
        "steps": recording.steps,
        "graph": recording.graph,
        "advice": report.advice,
        "comparison": report.comparison,
        "sources": list(recording.sources.values()),
    }
    return json.dumps(plain(content), ensure_ascii=False, allow_nan=False)
