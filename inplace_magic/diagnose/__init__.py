"""The kinds that are not yet under `rules/`."""

from __future__ import annotations

from typing import Any

from ..findings import diagnose as moved
from ..findings.report import Recording
from ..findings.wording import Wording
from ..model import Finding
from . import kinds

_RULES = (kinds,)


def diagnose(recording: Recording) -> list[Finding]:
    wording = Wording(recording.main_file)
    evidence: Any = recording.evidence
    return moved.diagnose(
        recording, [f for rule in _RULES for f in rule.findings(evidence, wording)]
    )
