"""Whether a trial computed what the user meant. Making the error vanish is not enough."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator

from ..source.edit import Check
from ..trials.program import TrialError
from ..trials.results import Results, Sketch

PASSED = {
    Check.EVERYTHING: "It runs clean, with the values and gradients of a run in which nothing "
    "saved was overwritten.",
    Check.LOSSES_AND_GRADIENTS: "It runs clean, with the same losses and gradients.",
    Check.FIRST_LOSS: "It runs clean, with the same values up to the first loss.",
    Check.NOTHING: "It runs clean.",
}
_LOSS = "It computes another loss."
_PRINTED = "It prints other values."
_GRADIENTS = "It computes other gradients."


def _all_among(wanted: list[Sketch], found: list[Sketch]) -> bool:
    """An edit can change the order in which backward meets the leaves."""
    remaining = list(found)
    for item in wanted:
        match = next((other for other in remaining if item.matches(other)), None)
        if match is None:
            return False
        remaining.remove(match)
    return True


def _same(meant: list[list[Sketch]], actual: list[list[Sketch]]) -> bool:
    return len(meant) == len(actual) and all(map(_all_among, meant, actual))


def _differences(meant: Results, actual: Results, check: Check, spared: set[str]) -> Iterator[str]:
    if check is Check.FIRST_LOSS and meant.losses:
        if not _same(meant.losses[:1], actual.losses[:1]):
            yield _LOSS
        return
    if not _same(meant.losses, actual.losses):
        yield _LOSS
    if not _same(meant.gradients, actual.gradients):
        yield _GRADIENTS
    for name, wanted in meant.variables.items():
        was_hit = name in spared or (bool(meant.losses) and wanted.was_written)
        if check is Check.EVERYTHING or not was_hit:
            if name not in actual.variables or not wanted.matches(actual.variables[name]):
                yield f"It leaves other values in `{name}`."
    if check is Check.EVERYTHING and meant.printed != actual.printed:
        yield _PRINTED


class Reference:
    """A run to compare with. What differs between two runs of it is no evidence."""

    def __init__(self, results: Results, run_again: Callable[[], Results]) -> None:
        self._results = results
        self._run_again = run_again
        self._repeats: list[Results] = []
        self._confirmed: set[str] = set()

    def difference(
        self,
        actual: Results,
        check: Check,
        spared: set[str],
        printed: bool = False,
        variables: bool = True,
    ) -> str | None:
        """How a trial differs from this run, in words. None if it does not.

        `spared` names the tensors that may differ under a weaker check. What is `printed` counts
        only where asked: a lesson prints versions, which any repair moves.
        """
        meant = self._results if variables else dataclasses.replace(self._results, variables={})
        differences = _differences(meant, actual, check, spared)
        found = [difference for difference in differences if printed or difference != _PRINTED]
        if found and found[0] not in self._confirmed:
            self._confirmed.add(found[0])
            self._repeats.append(self._run_again())  # after `actual`, so a date moves here too
        noise = {
            difference
            for repeat in self._repeats
            for difference in _differences(self._results, repeat, check, spared)
        }
        evidence = next((difference for difference in found if difference not in noise), None)
        decisive = _LOSS if check is Check.FIRST_LOSS else _GRADIENTS
        if evidence is None and decisive in noise:
            what = "loss" if decisive is _LOSS else "gradients"
            raise TrialError(f"Could not tell: two runs of the same code differ in their {what}.")
        return evidence
