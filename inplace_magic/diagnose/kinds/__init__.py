"""The wording of the kinds that have one finding for each piece of evidence."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from ... import facts as seen
from ...findings.wording import Wording
from ...model import Finding
from . import rebound_parameter

_WORDINGS: dict[type, Callable[[Any, Wording], Finding]] = {
    seen.ReboundParameter: rebound_parameter.finding,
}


def findings(evidence: list[seen.OldEvidence], wording: Wording) -> Iterator[Finding]:
    return (_WORDINGS[type(item)](item, wording) for item in evidence if type(item) in _WORDINGS)
