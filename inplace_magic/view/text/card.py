"""A finding as a compiler would print it: a headline, the marked lines, why, and what to try."""

from __future__ import annotations

from rich.text import Text

from ...findings.report import Recording
from ...findings.wording import aligned
from ...model import CULPRIT_ROLES, Finding, Fix, Mark, Severity
from ...naming import Naming
from ..context import Context
from ..summary import repeats_fixes
from .excerpt import excerpt_of
from .sheet import Sheet

COLOURS = {Severity.ERROR: "red", Severity.WARNING: "yellow", Severity.NOTE: "cyan"}
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
_INDENT = " " * 11
_MARGIN = Text.assemble(_INDENT, ("| ", "blue"))


def _label(text: str, colour: str = "") -> Text:
    return Text.assemble("  ", (f"{text:<8}", f"bold {colour}"), " ")


def add_card(sheet: Sheet, finding: Finding, recording: Recording, prefix: str = "") -> None:
    colour = COLOURS[finding.severity]
    repeats = f", {finding.count:,} times" if finding.count > 1 else ""
    title = f"{finding.severity} [{finding.kind}{repeats}]:"
    sheet.prose(
        finding.headline, Text.assemble(prefix, (title, f"bold {colour}"), " "), "bold", hang=2
    )
    context = Context(finding, recording)
    for mark in finding.marks:
        _add_mark(sheet, mark, context, recording, colour if mark.role in CULPRIT_ROLES else None)
    for row in aligned(finding.table):
        sheet.prose(row, _INDENT)
    if shared := context.of_culprit():
        sheet.prose(shared, _label("where"))
    sheet.prose(finding.why, _label("why"))
    _add_advice(sheet, finding)


def add_reminder(sheet: Sheet, finding: Finding, shown: Finding, recording: Recording) -> None:
    """Add what is new of a finding whose card has been printed, as `shown`."""
    about = f" on {recording.naming.line(finding.write)}" if finding.write else ""
    times = f", seen {finding.count:,} times," if finding.count > 1 else ""
    sentence = f"The {finding.severity}{about}{times} has its card above."
    sheet.prose(sentence, style=COLOURS[finding.severity])
    if finding.suggestion != shown.suggestion and finding.proposal not in finding.fixes:
        _add_advice(sheet, finding)


def _add_mark(
    sheet: Sheet, mark: Mark, context: Context, recording: Recording, colour: str | None
) -> None:
    """Add a line's place and its source, marked. Only the line at fault has a `colour`."""
    place, naming = mark.place, recording.naming
    sign, colour = ("^", colour) if colour else ("-", "blue")
    sheet.whole(naming.place(place.location), _label(mark.role, colour))
    remark = context.remark(mark)
    room = sheet.room_after(_MARGIN)
    code, start, size = excerpt_of(place.location, place.span, recording.sources, room)
    if code:
        sheet.whole(code, _MARGIN)
    underline = Text.assemble(_MARGIN, " " * start, (sign * size, f"bold {colour}"), " ")
    if size and start + size + len(remark) < room:
        sheet.prose(remark, underline, colour)
    else:
        if size:
            sheet.whole("", underline)
        if remark:
            sheet.prose(remark, _MARGIN, colour)
    if library := place.location.library:
        sheet.whole(naming.place(library), f"{_INDENT}in ")
        sheet.whole(excerpt_of(library, None, {}, room).code, _MARGIN)


def _add_advice(sheet: Sheet, finding: Finding) -> None:
    _add_with_code(sheet, finding.suggestion, _label("try", "green"))


def _add_with_code(sheet: Sheet, text: str, lead: Text | str) -> None:
    """Add a text whose indented lines are a block of code."""
    for line in text.split("\n"):
        if line.startswith("    "):
            sheet.whole(line, lead)
        else:
            sheet.prose(line, lead)
        lead = _INDENT


def add_fixes(sheet: Sheet, finding: Finding, above: list[Finding], naming: Naming) -> None:
    label = _label("fix", "green")
    if repeats_fixes(finding, above):
        sheet.prose("The repair above cures this too.", label)
        return
    for fix in finding.fixes:
        said = " ".join(filter(None, (*fix.differences, fix.reason)))
        _add_with_code(sheet, f"{fix.description} ({_verdict(fix)} {said})", label)
        diff = "".join(edited.diff(naming.file(edited.source)) for edited in fix.edited)
        for line in diff.rstrip("\n").split("\n"):
            sheet.whole(line, _INDENT, _DIFF_COLOURS.get(line[:1], ""))


def _verdict(fix: Fix) -> str:
    if fix.differences:
        return "runs clean, and changes this:"
    return "verified." if fix.verified else "failed." if fix.failed else "not verified."
