"""Finds, by trials, which leftovers of the failed run would make the repaired run wrong.

A repair is verified on the state before the cell, and will be run on the state after it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple, TypeVar

from ..compat.modes import unobserved
from ..trials.changed import fingerprint
from ..trials.leftovers import Left, Leftover, as_file, plant, tensors_of
from ..trials.program import Program
from ..trials.runner import Trials
from ..trials.stop_after import MAX_PASSES, MIN_PASSES, StopAfter
from ..trials.window import Gauge
from .differences import Differences, Part
from .jobs import Outcome, observe
from .revision import Texts, revised

T = TypeVar("T")
MAX_SINGLED_OUT = 6  # with a trial each. Of more suspects, all are named
_STOP = StopAfter(MAX_PASSES, MIN_PASSES)
_LOOKED_AT = (1, 2, 3, 4, 5, 8, 16, 32, 64)  # the passes before which moving state is looked for


class _Following(Gauge):
    """Counts, from one backward to another, how often the tensors of some leftovers change."""

    def __init__(self, program: Program, leftovers: list[Leftover]) -> None:
        self.changes: Counter[str] = Counter()
        self._variables = program.variables
        self._leftovers = leftovers
        self._latest: dict[str, object] = {}
        self._passes = 0

    def has_seen_enough(self) -> bool:
        self._passes += 1
        if self._passes in _LOOKED_AT:
            with unobserved():
                values = tensors_of(self._leftovers, self._variables)
                for leftover, value in zip(self._leftovers, values, strict=True):
                    now = fingerprint(value, whole=True)
                    self.changes[leftover.name] += self._latest.get(leftover.name, now) != now
                    self._latest[leftover.name] = now
        return False


class _Tried(NamedTuple):
    outcome: Outcome
    moving: set[str]  # the names of the followed leftovers that change again and again


def _run(
    program: Program, texts: Texts, planted: Sequence[Leftover], followed: list[Leftover]
) -> _Tried:
    """A job: the repaired run, with some leftovers planted and some followed."""
    plant(list(planted), program.variables)
    following = _Following(program, followed)
    with revised(program, texts) as revision:
        outcome = observe(program, revision.program.run, _STOP, following)
    return _Tried(outcome, {name for name, times in following.changes.items() if times > 1})


def _saved(program: Program, leftover: Leftover) -> bytes:
    """A job: a file with a tensor as it was before the run."""
    return as_file(*tensors_of([leftover], program.variables))


def _culprits(suspects: list[T], is_harmful: Callable[[list[T]], bool]) -> list[T]:
    """Those that do harm by themselves, or all if they only do it together."""
    if not suspects or not is_harmful(suspects):
        return []
    if not 1 < len(suspects) <= MAX_SINGLED_OUT:
        return suspects
    return [suspect for suspect in suspects if is_harmful([suspect])] or suspects


class NextRun:
    """The repaired program, tried with some of the leftovers. Its methods raise `TrialError`."""

    def __init__(self, trials: Trials, texts: Texts, leftovers: list[Leftover]) -> None:
        self._trials = trials
        self._texts = texts
        self.by_kind = {kind: [x for x in leftovers if x.kind is kind] for kind in Left}
        self._has_repeat = False

    def harmful_gradients(self) -> list[Leftover]:
        """Those that the program uses or keeps, and does not clear first."""
        by_root: dict[str, list[Leftover]] = {}
        for leftover in self.by_kind[Left.GRADIENT]:
            by_root.setdefault(leftover.root, []).append(leftover)

        def is_harmful(groups: list[list[Leftover]]) -> bool:
            outcome = self._run([leftover for group in groups for leftover in group])
            # One that a backward only adds to may still be cleared before it is used.
            return self._fails(outcome) or bool(self._differing(outcome) - {Part.GRADIENTS})

        return [x for group in _culprits(list(by_root.values()), is_harmful) for x in group]

    def harmful_graphs(self) -> list[Leftover]:
        return _culprits(self.by_kind[Left.GRAPH], lambda some: self._fails(self._run(some)))

    def harmful_values(self) -> list[Leftover]:
        """Those that change what is computed, apart from state that training keeps moving."""
        suspects = [x for x in self.by_kind[Left.VALUES] if x.name not in self._clean.moving]
        unknown = [leftover for leftover in suspects if leftover.values is None]
        known = [leftover for leftover in suspects if leftover.values is not None]
        return unknown + _culprits(known, lambda some: self._computes_otherwise(self._run(some)))

    def harmful_files(self, changed: list[str], removed: list[str]) -> list[str]:
        """Those that make the program fail, and the removed ones that it goes on without.

        One that was only saved over is taken for a later checkpoint.
        """
        if not changed:
            return []
        now = self._run(files=changed)
        if now.error and self._fails(now):
            return _culprits(changed, lambda some: self._fails(self._run(files=some)))
        others = [path for path in changed if path not in removed]

        def is_missed(some: list[str]) -> bool:
            outcome = now if some == removed else self._run(files=others + some)
            return self._computes_otherwise(outcome)

        return _culprits(removed, is_missed) if removed and not is_missed([]) else []

    def old_values(self, leftover: Leftover) -> bytes:
        return self._trials.run(f"keeping the old values of {leftover.name}", _saved, leftover)

    @cached_property
    def _clean(self) -> _Tried:
        return self._job([], self.by_kind[Left.VALUES], ())

    @cached_property
    def _differences(self) -> Differences:
        return Differences(self._clean.outcome.results, MIN_PASSES)

    def _job(
        self, planted: Sequence[Leftover], followed: list[Leftover], files: Sequence[str]
    ) -> _Tried:
        texts, label = self._texts, "the repair, after the failed run"
        return self._trials.run(label, _run, texts, planted, followed, edited=texts, as_now=files)

    def _run(self, planted: Sequence[Leftover] = (), files: Sequence[str] = ()) -> Outcome:
        return self._job(planted, [], files).outcome

    def _fails(self, outcome: Outcome) -> bool:
        return outcome.error != self._clean.outcome.error

    def _differing(self, outcome: Outcome) -> set[Part | str]:
        found = self._differences.differing(outcome.results)
        if found and not self._has_repeat:
            self._differences.add_repeat(self._run().results)
            self._has_repeat = True
            found = self._differences.differing(outcome.results)
        return set(found)

    def _computes_otherwise(self, outcome: Outcome) -> bool:
        """Whether it fails or trains otherwise. With no backward, its variables count."""
        if self._fails(outcome):
            return True
        differing = self._differing(outcome)
        if outcome.results.passes:
            return bool(differing & {Part.LOSSES, Part.GRADIENTS})
        return bool(differing)
