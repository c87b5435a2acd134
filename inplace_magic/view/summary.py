"""The sentences on a whole run that every view shares: its summary, its gaps and its verdicts."""

from __future__ import annotations

from collections import Counter

from ..findings.report import Report
from ..model import Advice, Finding, Profile, Severity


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
    if report.extent:
        sentences.append(report.extent)
    elif recording.ended_by and not report.alarms:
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
        if report.extent and recording.is_complete:
            return f"{writes}, no fault so far"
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


def gaps(report: Report, mentions_steps: bool = True) -> list[str]:
    found = unchecked(report)
    if mentions_steps and (omitted := report.recording.omitted_steps):
        found.append(
            f"Checked, but not kept as steps: {plural(omitted, 'more statement')}. "
            f"Raise {report.recording.naming.setting('max_steps')} to keep them."
        )
    return found + report.notices


def further_gaps(report: Report, mentions_steps: bool = True) -> list[str]:
    """Those that the summary does not quote."""
    headline = summary(report)
    return [gap for gap in gaps(report, mentions_steps) if gap not in headline]


def repeats_fixes(finding: Finding, above: list[Finding]) -> bool:
    """Whether a finding's fixes are those shown above it.

    One verified repair cures all the errors and warnings.
    """
    return any(fix.verified and fix in other.fixes for fix in finding.fixes[:1] for other in above)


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
