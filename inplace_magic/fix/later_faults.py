"""Cards for the faults that show only in a trial, once an earlier one is cured."""

from __future__ import annotations

from dataclasses import replace

from ..findings.diagnose import finding_of
from ..findings.evidence import evidence_of
from ..findings.wording import Wording
from ..model import Finding, Location, Place
from ..naming import Naming
from .revision import Texts

_ONLY_IN_A_TRIAL = "This showed in a trial of `--fix`, once an earlier fault was cured."


class _AsRun(Wording):
    """Names the lines of edited texts by the numbers that they have in the user's own."""

    def __init__(self, main_file: str, naming: Naming, texts: Texts) -> None:
        super().__init__(main_file, naming)
        self._edited = {source.filename: edited for source, edited in texts.items()}

    def as_run(self, location: Location) -> Location:
        if (edited := self._edited.get(location.filename)) is None:
            return location
        lineno = min(edited.result.users_line(location.lineno), len(edited.source.lines))
        return replace(location, lineno=lineno, source=edited.source.lines[lineno - 1].strip())

    def location(self, place: Place | Location) -> Location:
        return self.as_run(super().location(place))


def in_users_text(found: Finding, main_file: str, naming: Naming, texts: Texts) -> Finding:
    """A trial's finding, with the user's line numbers and no link to a step or a node."""
    wording = _AsRun(main_file, naming, texts)
    finding = finding_of([evidence_of(found)], wording, _ONLY_IN_A_TRIAL)
    finding.in_trial = True
    finding.saved, finding.write, finding.raised = (
        location and wording.as_run(location)
        for location in (finding.saved, finding.write, finding.raised)
    )
    finding.marks = [
        replace(mark, place=Place(wording.location(mark.place)), node=None, flag=None)
        for mark in finding.marks
    ]
    return finding
