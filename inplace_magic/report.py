"""A recording with everything that was concluded from it. Plain data."""

from __future__ import annotations

from dataclasses import dataclass, field

from .evidence import Recording
from .model import Advice, Comparison, Finding, Severity


@dataclass
class Report:
    recording: Recording
    findings: list[Finding] = field(default_factory=list)
    advice: list[Advice] = field(default_factory=list)
    comparison: Comparison | None = None

    @property
    def alarms(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity is not Severity.NOTE]
