"""How far a trial runs: a window of backward passes after the fault, which no clock decides."""

from __future__ import annotations

import math
from typing import NamedTuple

MIN_PASSES = 3  # after the fault
MAX_PASSES = 64
# Between those, the window ends once the run has done this much work: a few seconds' worth on one
# thread. A unit is one element of a gradient or of a frozen weight.
MAX_WORK = 10**8
WORK_OF_A_NODE = 4000
WORK_OF_A_STATEMENT = 400  # of the user's, in a watched run
WORK_OF_A_SECOND = MAX_WORK // 3  # that the user's lines ask to sleep for
FIRST_PASSES = 32  # which are compared too
PASSES_BEFORE_FAULT = 8


class StopAfter(NamedTuple):
    """The run ends before a backward, after `passes`, or after `at_least` and `MAX_WORK`."""

    passes: float = math.inf
    at_least: float = math.inf
    fault: int | None = None  # the backward passes that had begun when it showed, if that is known

    @classmethod
    def window(cls, fault: int) -> StopAfter:
        return cls(fault + MAX_PASSES, fault + MIN_PASSES, fault)

    def compares(self, index: int) -> bool:
        is_near_fault = self.fault is not None and index >= self.fault - PASSES_BEFORE_FAULT
        return index < FIRST_PASSES or is_near_fault

    def is_reached(self, passes: int, work: int) -> bool:
        return passes >= self.passes or (passes >= self.at_least and work >= MAX_WORK)

    def is_past_fault(self, completed: int) -> bool:
        """Whether the fault's own backward is among the completed ones."""
        return completed >= max(self.fault or 0, 1)


WHOLE_RUN = StopAfter()


class StopReached(BaseException):
    """Ends a run that has gone far enough.

    No `Exception` and no `KeyboardInterrupt`, which a training loop may catch and outlive.
    """
