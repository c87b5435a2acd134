"""Gives every trial the same clock and the same entropy, so that neither looks like a change."""

from __future__ import annotations

import os
import random
import sys
import time
from collections.abc import Callable
from typing import Any

import torch

from ..record.program.user_code import is_user_frame

TICK_SECONDS = 0.01
_CLOCKS = ("time", "perf_counter", "monotonic", "process_time")


class FixedClock:
    """A clock and a source of entropy that give the same in every trial.

    Only the user's own lines see this clock. A library's time-outs need the real one.
    """

    slept = 0.0  # the seconds that the user's lines have asked to sleep for, in this process

    def __init__(self) -> None:
        self._starts = {name: getattr(time, name)() for name in _CLOCKS}
        self._elapsed = 0.0
        self._entropy = random.Random(0)

    def restart(self) -> None:
        self._elapsed = 0.0
        self._entropy.seed(0)

    def replacements(self) -> list[tuple[Any, Callable[..., Any]]]:
        clocks = [getattr(time, name + unit) for name in _CLOCKS for unit in ("", "_ns")]
        return [
            *((clock, self._read) for clock in clocks),
            (time.sleep, self._sleep),
            (os.urandom, lambda real, size: self._entropy.randbytes(size)),
        ]

    def seed_generators_from_entropy(self) -> None:
        """Make generators that seed themselves do so from our entropy.

        `random` and torch ask the system from C. Forked workers each get another stream.
        """
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                after_in_parent=self._entropy.random,
                after_in_child=lambda: self._entropy.seed(self._entropy.random()),
            )
        seed = random.Random.seed

        def seeded(generator: random.Random, a: Any = None, version: int = 2) -> None:
            seed(generator, os.urandom(16) if a is None else a, version)

        random.Random.seed = seeded  # type: ignore[method-assign, assignment]
        random.seed = seeded.__get__(random.seed.__self__)  # type: ignore[attr-defined]
        torch.seed = lambda: torch.manual_seed(self._entropy.getrandbits(63)).initial_seed()

    def _read(self, real: Callable[[], float]) -> float:
        if not _is_called_by_user():
            return real()
        self._elapsed += TICK_SECONDS
        name = real.__name__.removesuffix("_ns")
        now = self._starts[name] + self._elapsed
        return now if name == real.__name__ else int(now * 1e9)

    def _sleep(self, real: Callable[[float], None], seconds: float) -> None:
        real(seconds)
        if _is_called_by_user():
            self._elapsed += seconds
            FixedClock.slept += seconds


def _is_called_by_user() -> bool:
    caller = sys._getframe(2).f_back  # above the handler and its replacement
    return caller is not None and is_user_frame(caller)
