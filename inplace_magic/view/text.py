"""The trace as plain text, for terminals, logs and exception notes."""

from __future__ import annotations

import textwrap
from collections import Counter

from ..model import (
    Advice,
    Change,
    Comparison,
    Finding,
    Location,
    Profile,
    Severity,
    Step,
    TensorState,
)
from ..report import Report

MAX_STEPS = 40
MAX_CHANGES = 8


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def size(count: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if abs(count) < 1024:
            return f"{count:.{0 if unit == 'B' else 1}f} {unit}"
        count /= 1024
    return f"{count:.1f} GiB"


def summary(report: Report) -> str:
    recording = report.recording
    if recording.faults:
        return "The trace is incomplete: inplace_magic failed, and the rest ran unwatched."
    writes = plural(recording.writes, "in-place write")
    if report.alarms:
        counts = Counter(finding.severity for finding in report.findings)
        return ", ".join(plural(counts[s], s) for s in Severity if counts[s]) + f"; {writes}."
    if not (
        recording.used_tensors or recording.gaps or any(step.changes for step in recording.steps)
    ):
        text = "No tensors were used."
    elif not recording.writes:
        text = "No in-place writes were seen." if recording.gaps else "No in-place writes."
    elif report.findings:
        text = f"{writes}; {plural(len(report.findings), 'note')} worth a look."
    elif recording.gaps or recording.ended_by:
        text = f"{writes}, no harm found."
    else:
        text = f"{writes}, {'not' if recording.writes == 1 else 'none'} harmful."
    return f"{text} The run ended with {recording.ended_by}." if recording.ended_by else text


def gaps(report: Report) -> list[str]:
    recording = report.recording
    found = list(recording.gaps)
    if recording.omitted_steps:
        found.append(
            f"Checked, but not kept as steps: {plural(recording.omitted_steps, 'more statement')}. "
            "Raise max_steps to keep them."
        )
    failures = [fault.strip().splitlines()[-1] for fault in recording.faults]
    return found + [f"The trace is incomplete after a fault of ours: {f}" for f in failures]


def findings(items: list[Finding]) -> str:
    return "\n\n".join(map(_finding, items))


def _finding(finding: Finding) -> str:
    repeats = f", {finding.count:,} times" if finding.count > 1 else ""
    lines = [f"{finding.severity} [{finding.kind}{repeats}]: {finding.message}"]
    for fix in finding.fixes:
        verdict = "verified" if fix.verified else "not verified"
        lines.append(f"  fix      {fix.description} ({verdict}. {fix.reason})")
        lines.append(textwrap.indent(fix.diff.rstrip("\n"), " " * 11))
    return "\n".join(lines)


def diagnosis(report: Report) -> str:
    parts = [summary(report), findings(report.findings), "\n".join(gaps(report))]
    return "\n\n".join(filter(None, parts))


def report(content: Report) -> str:
    parts = [
        diagnosis(content),
        _advice(content.advice, content.comparison, content.recording.main_file),
        _steps(content),
    ]
    return "\n\n".join(filter(None, parts))


def _table(rows: list[tuple[str, ...]], indent: str) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [(indent + "  ".join(map(str.ljust, row, widths))).rstrip() for row in rows]


def _address(state: TensorState) -> str:
    return "-" if state.address is None else hex(state.address)


def _history(state: TensorState) -> str:
    return state.grad_fn or ("leaf, requires grad" if state.requires_grad else "leaf")


def _change(change: Change) -> tuple[str, ...]:
    states = [state for state in (change.before, change.after) if state is not None]
    addresses, versions, histories = (
        " -> ".join(dict.fromkeys(map(describe, states)))
        for describe in (_address, lambda state: str(state.version), _history)
    )
    same = " (same)" if len(states) == 2 and "->" not in addresses else ""
    name = f"{change.name} ({change.scope})" if change.scope else change.name
    what = f"written via {change.via}" if change.via else str(change.kind)
    return name, what, addresses + same, f"version {versions}", histories


def _line(location: Location, main_file: str | None) -> str:
    home = "" if location.filename == main_file else f"{location.file_label}:"
    return f"{home}{location.lineno}"


def _step(step: Step, main_file: str | None) -> list[str]:
    location = step.location
    loop = f"   (iteration {'.'.join(map(str, step.iterations))})" if step.iterations else ""
    lines = [f"{_line(location, main_file):>4}  {location.source}{loop}"]
    lines += _table([_change(change) for change in step.changes[:MAX_CHANGES]], " " * 8)
    if (more := len(step.changes) - MAX_CHANGES) > 0:
        lines.append(f"{'':8}and {plural(more, 'more tensor')}")
    return lines


def _steps(content: Report) -> str:
    steps = [step for step in content.recording.steps if step.changes]
    lines = [
        line for step in steps[:MAX_STEPS] for line in _step(step, content.recording.main_file)
    ]
    if (more := len(steps) - MAX_STEPS) > 0:
        lines.append(
            f"and {plural(more, 'more step')}: see trace.steps, or save the trace as .html"
        )
    return "\n".join(lines)


def verdict(advice: Advice) -> str:
    if advice.inplace:
        return "in place" if advice.safe else "in place, harmful"
    if not advice.safe:
        return "keep as is"
    return "safe in place" if advice.recommended or not advice.bytes_saved else "safe alone"


def cost(profile: Profile) -> str:
    time = f"{profile.seconds * 1000:.1f} ms ± {profile.seconds_spread * 1000:.1f}"
    return f"peak {size(profile.peak_bytes)}, {time}"


def _advice(rows: list[Advice], comparison: Comparison | None, main_file: str | None) -> str:
    if comparison is None:
        return ""
    table: list[tuple[str, ...]] = [("line", "op", "verdict", "saves", "why")]
    for row in rows:
        saves = size(row.bytes_saved) if row.safe else "-"
        name = f"{row.name} in {row.module}" if row.module else row.name
        table.append((_line(row.location, main_file), name, verdict(row), saves, row.reason))
    lines = _table(table, "") if rows else []
    for label, profile in (
        ("as written", comparison.as_written),
        ("in place", comparison.in_place),
    ):
        lines += [f"{label}: {cost(profile)}"] if profile else []
    return "\n".join([*lines, comparison.remark])
