"""Whether a trial computed what the user meant, and where it did not.

Making the error vanish is not enough.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Set
from typing import NamedTuple

from ..findings.wording import listed
from ..source.edit import Check
from ..trials.program import TrialError
from ..trials.results import Results
from ..trials.sketch import Sketch
from ..trials.stop_after import MIN_PASSES
from .differences import Differences, Part, ends_like

_NOTHING_TO_COMPARE = (
    "As written it stops at an error, so what follows that is new, and could not be compared."
)
_TOO_NOISY = "It may change the gradients. Two runs of the same code differ there too."


_PROBLEMS: dict[Part | str, str] = {
    Part.FIRST_LOSS: "It computes another loss.",
    Part.LOSSES: "It computes another loss.",
    Part.GRADIENTS: "It computes other gradients.",
    Part.PRINTED: "It prints other values.",
}


class Standard(NamedTuple):
    """What a trial is held to. Whatever else differs is only listed."""

    check: Check
    spared: Set[str] = frozenset()  # the variables that may differ under a weaker check
    printed: bool = False  # a lesson prints versions, which any repair moves
    variables: bool = True
    training: bool = True
    is_in_step: bool = True  # both runs ended at one point, so variables and output can be compared


class Judgement(NamedTuple):
    problem: str | None  # why it is no repair
    differences: tuple[str, ...] = ()


class Reference:
    """A run to compare with. What differs between two runs of it is no evidence."""

    def __init__(self, results: Results, run_again: Callable[[], Results], fault: int = 0) -> None:
        self._results = results
        self._run_again = run_again
        self._differences = Differences(results, fault + MIN_PASSES)
        self._confirmed: set[Part | str] = set()

    def verdict(self, actual: Results, standard: Standard) -> Judgement:
        """How a trial stands to this run. Raises `TrialError` if this run varies too much."""
        if standard.training and (starved := actual.training.starves(self._results.training)):
            return Judgement(f"It leaves {listed(starved)} with no gradient.")
        found = self._differing(actual, standard)
        if found and found[0] not in self._confirmed:
            self._confirmed.add(found[0])
            # After `actual`, so that a date moves here too.
            self._differences.add_repeat(self._run_again())
            found = self._differing(actual, standard)
        if found and self._must_agree(first := found[0], standard):
            return Judgement(_PROBLEMS.get(first, f"It leaves other values in `{first}`."))
        for part, what in ((Part.GRADIENTS, "gradients"), (Part.FIRST_LOSS, "loss")):
            if self._differences.is_too_noisy(part) and self._must_agree(part, standard):
                raise TrialError(
                    f"Could not tell: two runs of the same code differ in their {what}."
                )
        return Judgement(None, tuple(self._sentences(found, actual)))

    def _differing(self, actual: Results, standard: Standard) -> list[Part | str]:
        """What differs, with that first which must not."""
        found = self._differences.differing(actual)
        if not standard.is_in_step:
            found = [part for part in found if isinstance(part, Part) and part is not Part.PRINTED]
        return sorted(found, key=lambda part: not self._must_agree(part, standard))

    def _must_agree(self, part: Part | str, standard: Standard) -> bool:
        check, meant = standard.check, self._results
        if check is Check.NOTHING:
            return False
        if check is Check.FIRST_LOSS and meant.losses:
            return part is Part.FIRST_LOSS
        if part is Part.PRINTED:
            return standard.printed and check is Check.EVERYTHING
        if isinstance(part, Part):
            return True
        was_hit = part in standard.spared or (meant.losses and meant.variables[part].was_written)
        return standard.variables and (check is Check.EVERYTHING or not was_hit)

    def _rounds(self, found: list[Part | str], actual: Results) -> Iterator[str]:
        """Sentences on the rounds in which a trial's losses and gradients differ."""
        meant, when = self._results, {}
        for part, wanted in ((Part.LOSSES, meant.losses), (Part.GRADIENTS, meant.gradients)):
            if part in found:
                rounds = self._differences.rounds_that_differ(part, actual)
                when[part] = _when(rounds, sorted(wanted), actual.passes)
        losses, gradients = when.get(Part.LOSSES), when.get(Part.GRADIENTS)
        if losses is not None and losses == gradients:
            yield f"The loss and the gradients differ{losses}."
            return
        if losses is not None:
            yield f"The loss differs{losses}."
        if gradients is not None:
            yield f"The gradients differ{gradients}."
        elif self._differences.is_too_noisy(Part.GRADIENTS):
            yield _TOO_NOISY

    def _sentences(self, found: list[Part | str], actual: Results) -> list[str]:
        """What a trial changes, in words."""
        meant, sentences = self._results, list(self._rounds(found, actual))
        if names := actual.training.starves(meant.training):
            sentences.append(f"No gradient reaches {listed(names)} any more.")
        is_whole = ends_like(meant, actual)
        if is_whole and (names := meant.training.starves(actual.training)):
            sentences.append(f"A gradient now reaches {listed(names)}.")
        if names := sorted((part for part in found if isinstance(part, str)), key=_plainest):
            sentences.append(f"{listed(names)} {'end' if names[1:] else 'ends'} with other values.")
        if is_whole:
            sentences += _histories(meant.variables, actual.variables)
        if Part.PRINTED in found:
            sentences.append(_PROBLEMS[Part.PRINTED])
        if not (is_whole or sentences):
            sentences.append(_NOTHING_TO_COMPARE)
        return sentences


def _histories(meant: dict[str, Sketch], actual: dict[str, Sketch]) -> Iterator[str]:
    """Sentences on the tensors that a later backward would go through in only one of two runs."""
    for has_one, verb in ((True, "now"), (False, "no longer")):
        names = [
            name
            for name, now in actual.items()
            if name in meant and now.has_history == has_one != meant[name].has_history
        ]
        if names:
            names.sort(key=_plainest)
            yield f"{listed(names)} {verb} {'have' if names[1:] else 'has'} a history."


def _when(differing: list[int], compared: list[int], passes: int) -> str:
    if passes == 1:
        return ""
    if all(number in differing for number in compared if number > differing[0]):
        return f" from round {differing[0]:,} on"
    return f", first in round {differing[0]:,}"


def _plainest(name: str) -> int:
    return name.count(".") + name.count("[")
