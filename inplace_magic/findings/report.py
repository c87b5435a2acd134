"""A recording with everything that was concluded from it. Plain data."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..evidence import Recording
from ..model import Advice, Comparison, Finding, Severity


@dataclass
class Report:
    recording: Recording
    findings: list[Finding] = field(default_factory=list)
    advice: list[Advice] = field(default_factory=list)
    comparison: Comparison | None = None
    ignored: list[Finding] = field(default_factory=list)  # accepted, and so not in `findings`
    notices: list[str] = field(default_factory=list)  # mistakes in the comments that accept them

    @property
    def is_all_clear(self) -> bool:
        """The whole run was checked, to its end, and nothing was found."""
        recording = self.recording
        return recording.is_complete and not (recording.ended_by or self.findings or self.ignored)

    @property
    def alarms(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity is not Severity.NOTE]
