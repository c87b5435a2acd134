"""Where two runs differ by more than two runs of the same code do.

NOTE [Noise]
On a GPU some sums have no fixed order, so one program gives other last bits each time. A gradient
whose true value is zero, as that of a bias before BatchNorm, is then nothing but noise, and cannot
be held to a share of its own size. So the distance between two runs of the same code is measured
over all the gradients of a pass together, and each may be off by a multiple of that.

Training makes such errors grow, by leaps that two runs cannot foretell. So where there is noise, the
passes long after the fault are left out, and a variable that it has reached is compared loosely.
"""

from __future__ import annotations

import math
from enum import Enum, auto

from ..trials.results import Results
from ..trials.sketch import Sketch

MARGIN = 10  # times the distance between two runs of the same code
MAX_SHARE = 0.05  # of a pass's gradient. With a wider margin than this, the pass proves nothing
LOOSE_SHARE = 0.1  # of a variable that noise has reached

Rounds = dict[int, list[Sketch]]


class Part(Enum):
    """What can differ between two runs, besides a variable."""

    FIRST_LOSS = auto()
    LOSSES = auto()
    GRADIENTS = auto()
    PRINTED = auto()


def ends_like(meant: Results, actual: Results) -> bool:
    """Whether all of `actual` can be compared, since `meant` has not failed short of it."""
    return not meant.has_failed or actual.has_failed


def _rounds(results: Results, part: Part) -> Rounds:
    return results.gradients if part is Part.GRADIENTS else results.losses


def _norm(sketches: list[Sketch]) -> float:
    return math.hypot(*(each.norm() for each in sketches))


def _share_between(one: list[Sketch], other: list[Sketch]) -> float:
    """The distance between the values of two passes, over the size of the first."""
    if len(one) != len(other):
        return math.inf
    distance = math.hypot(*(a.distance(b) for a, b in zip(one, other, strict=True)))
    if distance == 0:
        return 0.0
    return distance / norm if (norm := _norm(one)) else math.inf


def _all_among(wanted: list[Sketch], found: list[Sketch], margin: float) -> bool:
    """Whether each has a match of its own, in any order: an edit can change that of the leaves."""
    remaining = list(found)
    for item in wanted:
        match = next((other for other in remaining if item.matches(other)), None)
        if match is None:
            match = min(remaining, key=item.distance, default=None)
            if match is None or not item.distance(match) < margin:
                return False
        remaining.remove(match)
    return True


class Differences:
    """Compares runs with one run, and allows for what its repeats have shown to be noise."""

    def __init__(self, meant: Results, passes_near_fault: int) -> None:
        self._meant = meant
        self._passes_near_fault = passes_near_fault
        self._last_telling_pass = math.inf  # until a repeat has shown noise
        self._repeats: list[Results] = []

    def add_repeat(self, results: Results) -> None:
        self._repeats.append(results)
        for part in (Part.LOSSES, Part.GRADIENTS):
            noisy = [number for number, margin in self._margins(part).items() if margin > 0]
            last = max(min(noisy, default=math.inf), self._passes_near_fault)
            self._last_telling_pass = min(self._last_telling_pass, last)

    def differing(self, actual: Results) -> list[Part | str]:
        """The parts and the variables in which a run differs, the most telling first."""
        meant = self._meant
        losses = self.rounds_that_differ(Part.LOSSES, actual)
        found: list[Part | str] = []
        if meant.losses and min(meant.losses) in losses:
            found.append(Part.FIRST_LOSS)
        if losses:
            found.append(Part.LOSSES)
        if self.rounds_that_differ(Part.GRADIENTS, actual):
            found.append(Part.GRADIENTS)
        if ends_like(meant, actual):
            found += [name for name in meant.variables if self._differs(name, actual)]
            is_repeatable = all(repeat.printed == meant.printed for repeat in self._repeats)
            if meant.printed != actual.printed and is_repeatable and not self._has_noise:
                found.append(Part.PRINTED)
        return found

    def rounds_that_differ(self, part: Part, actual: Results) -> list[int]:
        wanted, found = _rounds(self._meant, part), _rounds(actual, part)
        rounds = wanted.keys() | found.keys() if ends_like(self._meant, actual) else wanted.keys()
        rounds = {number for number in rounds if number <= self._last_telling_pass}
        margins, differing = self._margins(part), []
        for number in sorted(rounds):
            if number not in wanted or number not in found:
                differing.append(number)
            elif margins[number] <= MAX_SHARE:
                margin = margins[number] * _norm(wanted[number])
                if not _all_among(wanted[number], found[number], margin):
                    differing.append(number)
        return differing

    def is_too_noisy(self, part: Part) -> bool:
        """Whether repeats differ so much in the gradients, or the first loss, that these prove nothing."""
        telling = [m for n, m in self._margins(part).items() if n <= self._last_telling_pass]
        if part is Part.FIRST_LOSS:
            del telling[1:]
        return any(margin > MAX_SHARE for margin in telling)

    def _margins(self, part: Part) -> dict[int, float]:
        """For each pass, the share of its size by which a run may be off."""
        margins, noise = {}, 0.0
        for number, wanted in _rounds(self._meant, part).items():
            for repeat in self._repeats:
                noise = max(noise, _share_between(wanted, _rounds(repeat, part).get(number, [])))
            margins[number] = MARGIN * noise
        return margins

    @property
    def _has_noise(self) -> bool:
        return self._last_telling_pass < math.inf

    def _differs(self, name: str, actual: Results) -> bool:
        wanted, found = self._meant.variables[name], actual.variables.get(name)
        if found is not None and wanted.matches(found):
            return False
        if self._has_noise and name.endswith(".grad"):  # which were compared as a whole
            return False
        repeated = [repeat.variables.get(name) for repeat in self._repeats]
        if not all(each is not None and wanted.matches(each) for each in repeated):
            return False
        if found is not None and any(each != wanted for each in repeated):
            return wanted.distance(found) > LOOSE_SHARE * wanted.norm()
        return True
