"""The trace as plain text, for terminals, logs and exception notes."""

from __future__ import annotations

import textwrap
from collections import Counter

from ..findings.report import Report
from ..model import (
    Advice,
    Change,
    Comparison,
    Finding,
    Fix,
    Location,
    Profile,
    Severity,
    Step,
    TensorState,
)
from .backward.words import is_faulty
from .backward_text import backward_lines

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
    ignored = f"; {plural(len(report.ignored), 'finding')} ignored" if report.ignored else ""
    sentences = [f"{_counts(report)}{ignored}."]
    if recording.ended_by and not report.alarms:
        sentences.append(_ending(report))
    if recording.gaps:
        sentences.append(f"Not fully checked. {recording.gaps[0]}")
    return " ".join(sentences)


def _counts(report: Report) -> str:
    recording = report.recording
    writes = plural(recording.writes, "in-place write")
    if report.alarms:
        counts = Counter(finding.severity for finding in report.findings)
        return ", ".join(plural(counts[s], s) for s in Severity if counts[s]) + f"; {writes}"
    if report.findings:
        return f"{writes}; {plural(len(report.findings), 'note')} worth a look"
    if report.ignored:
        return writes
    if not report.is_all_clear:
        return f"{writes} seen" if recording.writes else "No in-place writes were seen"
    if recording.writes:
        return f"{writes}, no fault found"
    if recording.used_tensors or any(step.changes for step in recording.steps):
        return "No in-place writes"
    return "No tensors were used"


def _ending(report: Report) -> str:
    name = report.recording.ended_by
    was_stopped = name in (KeyboardInterrupt.__name__, SystemExit.__name__)
    if was_stopped or any(finding.raised for finding in report.ignored):
        return f"The run ended with {name}: let it finish to check the rest."
    return f"The run ended with {name}, which no finding explains: mend that to check the rest."


def unchecked(report: Report) -> list[str]:
    """Why the trace is not complete."""
    recording = report.recording
    failures = [fault.strip().splitlines()[-1] for fault in recording.faults]
    return recording.gaps + [
        f"The trace is incomplete after a fault of ours: {failure}" for failure in failures
    ]


def gaps(report: Report) -> list[str]:
    found = unchecked(report)
    if omitted := report.recording.omitted_steps:
        found.append(
            f"Checked, but not kept as steps: {plural(omitted, 'more statement')}. "
            "Raise max_steps to keep them."
        )
    return found + report.notices


def further_gaps(report: Report) -> list[str]:
    """Those that the summary does not quote."""
    headline = summary(report)
    return [gap for gap in gaps(report) if gap not in headline]


def findings(items: list[Finding]) -> str:
    return "\n\n".join(_finding(item, items[:number]) for number, item in enumerate(items))


def repeats_fixes(finding: Finding, above: list[Finding]) -> bool:
    """Whether a finding's fixes are those shown above it.

    One verified repair cures all the errors and warnings.
    """
    return any(fix.verified and fix in other.fixes for fix in finding.fixes[:1] for other in above)


def _fix_verdict(fix: Fix) -> str:
    if fix.differences:
        return "runs clean, and changes this:"
    return "verified." if fix.verified else "failed." if fix.failed else "not verified."


def _finding(finding: Finding, above: list[Finding]) -> str:
    repeats = f", {finding.count:,} times" if finding.count > 1 else ""
    lines = [f"{finding.severity} [{finding.kind}{repeats}]: {finding.message}"]
    if repeats_fixes(finding, above):
        return f"{lines[0]}\n  fix      The repair above cures this too."
    for fix in finding.fixes:
        said = " ".join(filter(None, (*fix.differences, fix.reason)))
        lines.append(f"  fix      {fix.description} ({_fix_verdict(fix)} {said})")
        lines.append(textwrap.indent(fix.diff.rstrip("\n"), " " * 11))
    return "\n".join(lines)


def alarms(report: Report) -> str:
    return "\n\n".join([findings(report.alarms), *report.notices])


def diagnosis(report: Report) -> str:
    parts = [summary(report), findings(report.findings), "\n".join(further_gaps(report))]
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
    recording = content.recording
    # A loop's passes are alike, so each line shows its first sound one and its first faulty one.
    first: dict[tuple[Location, bool], Step] = {}
    for step in recording.steps:
        if step.backward:
            first.setdefault((step.location, is_faulty(step)), step)
    told = set(map(id, first.values()))
    steps = [step for step in recording.steps if step.changes or id(step) in told]
    lines = []
    for step in steps[:MAX_STEPS]:
        lines += _step(step, recording.main_file)
        if id(step) in told:
            lines += [" " * 8 + line for line in backward_lines(step, recording)]
    if (more := len(steps) - MAX_STEPS) > 0:
        lines.append(
            f"and {plural(more, 'more step')}: see trace.steps, or save the trace as .html"
        )
    return "\n".join(lines)


def verdict(advice: Advice) -> str:
    if not advice.checked:
        return "not checked"
    if advice.inplace:
        return "in place" if advice.safe else "in place, harmful"
    if not advice.safe:
        return "keep as is"
    return "safe in place" if advice.recommended or not advice.bytes_saved else "safe alone"


def cost(profile: Profile) -> str:
    time = f"{profile.seconds * 1000:.1f} ms ± {profile.seconds_spread * 1000:.1f}"
    return time if profile.peak_bytes is None else f"peak {size(profile.peak_bytes)}, {time}"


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
        if profile:
            lines.append(f"{label}: {cost(profile)}")
    return "\n".join([*lines, comparison.remark])
