"""An error that PyTorch raised, and the record of who has explained it."""

from __future__ import annotations

from typing import NamedTuple

from ...findings.evidence import Evidence
from ..program.frames import next_clock
from .calls import Backward, Call


class Failure(NamedTuple):
    """An exception, with the op or the backward that raised it. With neither, it has ended the run."""

    error: BaseException
    call: Call | None = None
    backward: Backward | None = None

    @property
    def ends_run(self) -> bool:
        return self.call is None and self.backward is None

    @property
    def began(self) -> int:
        """The clock at the start of what has failed."""
        failed = self.call or self.backward
        return failed.position.clock if failed else 0


def fingerprint(error: BaseException) -> tuple[int, str]:
    """What to know an error again by. Keeping the error itself would keep its frames."""
    return id(error), str(error)


class Explanation:
    """A rule's answer for one error, which may go on to fail a backward and then the run."""

    def __init__(self, error: BaseException, evidence: list[Evidence]) -> None:
        self._error = fingerprint(error)
        self._clock = next_clock()
        self.unreported = evidence

    def covers(self, failure: Failure) -> bool:
        errors = [error for error in (failure.error, failure.error.__cause__) if error is not None]
        return self._clock > failure.began and self._error in map(fingerprint, errors)
