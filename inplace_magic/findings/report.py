"""A recording with everything that was concluded from it. Plain data."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..facts import ElementwiseSite, OlderVariable
from ..model import Advice, Comparison, Finding, GraphNode, Severity, Source, Step
from ..naming import Naming
from .evidence import Evidence


@dataclass(slots=True)
class Recording:
    """What one run did, as plain data."""

    steps: list[Step] = field(default_factory=list)
    graph: list[GraphNode] = field(default_factory=list)
    evidence: list[Evidence] = field(default_factory=list)
    sites: list[ElementwiseSite] = field(default_factory=list)
    sources: dict[str, Source] = field(default_factory=dict)
    older_variables: list[OlderVariable] = field(default_factory=list)  # if there is evidence
    main_file: str | None = None
    statements: int = 0
    omitted_steps: int = 0
    used_tensors: bool = False
    writes: int = 0
    gaps: list[str] = field(default_factory=list)  # what could not be seen or checked
    faults: list[str] = field(default_factory=list)  # tracebacks of our own failures
    ended_by: str | None = None  # the class of the exception, if one ended the run
    naming: Naming = field(default_factory=Naming)

    @property
    def is_complete(self) -> bool:
        return not (self.gaps or self.faults)


@dataclass
class Report:
    """A recording, with its findings and its advice."""

    recording: Recording
    findings: list[Finding] = field(default_factory=list)
    advice: list[Advice] = field(default_factory=list)
    comparison: Comparison | None = None
    ignored: list[Finding] = field(default_factory=list)  # accepted, and so not in `findings`
    notices: list[str] = field(default_factory=list)  # as of a bad comment, or a fruitless `--fix`
    extent: str = ""  # how far the check went, if the program was stopped from outside

    @property
    def is_all_clear(self) -> bool:
        """The whole run was checked, to its end, and nothing was found."""
        recording = self.recording
        return recording.is_complete and not (recording.ended_by or self.findings or self.ignored)

    @property
    def alarms(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity is not Severity.NOTE]
