"""How far a trial runs. A long loop need not go on for long after the fault."""

from __future__ import annotations

import math
from typing import NamedTuple

COMPARED_PASSES = 32  # from the start, and again around the fault
PASSES_BEFORE_FAULT = 8


class StopAfter(NamedTuple):
    """The run ends before a backward, once it has had both its `passes` and its `seconds`."""

    passes: int = 0
    seconds: float = math.inf
    fault: int = 0  # the backward passes that had begun when the fault had shown

    def compares(self, index: int) -> bool:
        start = self.fault - PASSES_BEFORE_FAULT
        return index < COMPARED_PASSES or start <= index < start + COMPARED_PASSES


WHOLE_RUN = StopAfter()


class StopReached(BaseException):
    """Ends a run that has gone far enough.

    No `Exception` and no `KeyboardInterrupt`, which a training loop may catch and outlive.
    """
