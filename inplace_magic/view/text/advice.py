"""The table of `--advise` as text."""

from __future__ import annotations

from ...findings.report import Report
from ...findings.wording import aligned
from ..summary import cost, size, verdict
from .sheet import Sheet
from .steps import line_label


def add_advice(sheet: Sheet, report: Report) -> None:
    if (comparison := report.comparison) is None:
        return
    rows: list[tuple[str, ...]] = [("line", "op", "verdict", "saves")]
    for row in report.advice:
        saves = size(row.bytes_saved) if row.safe else "-"
        name = f"{row.name} in {row.module}" if row.module else row.name
        rows.append((line_label(row.location, report.recording), name, verdict(row), saves))
    if report.advice:
        heading, *lines = aligned(rows)
        sheet.prose(heading, style="bold")
        for line, row in zip(lines, report.advice, strict=True):
            sheet.prose(line)
            sheet.prose(row.reason, " " * 6)
    if comparison.as_written:
        sheet.prose(f"as written: {cost(comparison.as_written)}")
    if comparison.in_place:
        sheet.prose(f"in place: {cost(comparison.in_place)}")
    sheet.prose(comparison.remark)
