"""The one renderer of text, for the command, pytest, the text view, logs and exception notes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import IO

from ...findings.report import Recording, Report
from ...model import Finding
from ..summary import further_gaps, summary
from .advice import add_advice
from .card import add_card, add_fixes
from .sheet import Sheet
from .steps import add_steps


def add_findings(sheet: Sheet, findings: list[Finding], recording: Recording) -> None:
    for number, finding in enumerate(findings):
        add_card(sheet, finding, recording)
        add_fixes(sheet, finding, findings[:number], recording.naming)
        sheet.blank()


def add_sentences(sheet: Sheet, paragraphs: Iterable[str]) -> None:
    for paragraph in paragraphs:
        sheet.prose(paragraph)
    sheet.blank()


def cards(
    findings: list[Finding],
    recording: Recording,
    notices: Iterable[str] = (),
    width: int | None = None,
) -> str:
    sheet = Sheet(width=width)
    add_findings(sheet, findings, recording)
    add_sentences(sheet, notices)
    return str(sheet)


def alarms(report: Report) -> str:
    return cards(report.alarms, report.recording, report.notices)


def diagnosis(report: Report, width: int) -> str:
    return cards(report.findings, report.recording, [summary(report), *further_gaps(report)], width)


def whole(report: Report, stream: IO[str] | None = None) -> str:
    """The text view: the cards, the summary, the advice and the first steps."""
    sheet = Sheet(stream)
    add_findings(sheet, report.findings, report.recording)
    add_sentences(sheet, [summary(report), *further_gaps(report, mentions_steps=False)])
    add_advice(sheet, report)
    sheet.blank()
    cited = {mark.place.clock for finding in report.findings for mark in finding.marks}
    add_steps(sheet, report.recording, cited)
    return str(sheet)
