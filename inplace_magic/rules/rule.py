"""The base of every rule."""

from __future__ import annotations

from collections.abc import Iterator

from ..findings.evidence import Evidence
from ..record.state.failures import Failure
from ..record.state.run import Run


class Rule:
    """Watches one run for one way to go wrong, and reports `Evidence` of it to `self.run`.

    A method with the name of one of the `Events` is subscribed to that event. For an event that
    comes with every call or statement, subscribe a private method, and only while there is need.
    """

    def __init__(self, run: Run) -> None:
        self.run = run
        run.explainers.append(self.explain)
        for name, event in vars(run.events).items():
            if handler := getattr(self, name, None):
                event.add(handler)

    def explain(self, failure: Failure) -> Iterator[Evidence]:
        """The cause of an error, if this rule knows it. Later rules are then not asked."""
        return iter(())
