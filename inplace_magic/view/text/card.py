"""A finding as a compiler would print it: a headline, the marked lines, why, and what to try."""

from __future__ import annotations

from itertools import takewhile

from rich.text import Text

from ...findings.report import Recording
from ...findings.wording import MAX_LISTED, aligned, iteration, owner_name
from ...model import CULPRIT_ROLES, Finding, Fix, Mark, Owner, Place, Severity
from ...naming import Naming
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
    context = _Context(finding, recording)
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
    sheet: Sheet, mark: Mark, context: _Context, recording: Recording, colour: str | None
) -> None:
    """Add a line's place and its source, marked. Only the line at fault has a `colour`."""
    place, naming = mark.place, recording.naming
    sign, colour = ("^", colour) if colour else ("-", "blue")
    sheet.whole(naming.place(place.location), _label(mark.role, colour))
    remark = "; ".join(filter(None, (mark.own_remark, *context.unlike_culprit(place))))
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


class _Context:
    """The module, iteration and callers of a card's rows, each of which is said only once."""

    def __init__(self, finding: Finding, recording: Recording) -> None:
        marks = finding.marks
        at_fault = [mark for mark in marks if mark.role in CULPRIT_ROLES]
        self._culprit = next((mark.place for mark in at_fault or marks), None)
        self._naming = recording.naming
        owners = filter(None, (mark.place.owner for mark in marks))
        self._said = {owner for owner in owners if owner_name(owner) in finding.headline}

    def of_culprit(self) -> str:
        if (place := self._culprit) is None:
            return ""
        parts = []
        if place.owner and place.owner not in self._said:
            parts.append(f"in {owner_name(place.owner)}")
        if place.iterations:
            parts.append(iteration(place))
        if place.callers:
            lines = list(dict.fromkeys(self._naming.line(p.location) for p in place.callers))
            more = f" and {len(lines) - MAX_LISTED} more" if len(lines) > MAX_LISTED else ""
            parts.append(f"called from {', '.join(lines[:MAX_LISTED])}{more}")
        return "; ".join(parts)

    def unlike_culprit(self, place: Place) -> list[str]:
        """What sets a row apart from the line at fault, and its own source does not show."""
        culprit, parts = self._culprit, []
        assert culprit is not None
        owner = place.owner
        if owner and place.in_library and owner != culprit.owner and owner not in self._said:
            self._said.add(owner)
            parts.append(f"in {_beside(owner, culprit.owner)}")
        if place.iterations != culprit.iterations[: len(place.iterations)]:
            parts.append(iteration(place))
        if place.function == culprit.function:
            for own, other in zip(place.callers, culprit.callers, strict=False):
                if own.location != other.location:
                    return [*parts, f"called from {self._naming.line(own.location)}"]
        return parts


def _beside(owner: Owner, other: Owner | None) -> str:
    """A module's name, without the start of its path if it has that in common with `other`."""
    own, others = owner.path.split("."), other.path.split(".") if other else []
    pairs = zip(own[:-1], others, strict=False)
    shared = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
    if shared < 2:
        return owner_name(owner)
    return f"`...{'.'.join(own[shared:])}` ({owner.class_name})"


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
