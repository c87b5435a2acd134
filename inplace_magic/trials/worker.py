"""What a trial's process does, whichever runner started it."""

from __future__ import annotations

import contextlib
import importlib
import pickle
import random
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from ..compat.distributed import refuse_other_ranks
from ..compat.errors import is_out_of_memory
from ..compat.progress_bars import start_no_monitor
from .fixed_clock import FixedClock
from .program import Program, TrialError, headline
from .seal import Inherited, RefusedEffect, Seal, Snapshot, refusal_in


class Request(NamedTuple):
    job: Callable[..., Any]
    args: tuple[Any, ...]
    libraries: list[str]  # that the cell imported, which each trial would spend seconds on
    files: Snapshot
    seconds: float


class Answer(NamedTuple):
    value: Any = None
    problem: str | RefusedEffect | None = None


class Setup(NamedTuple):
    scratch: str
    guard: int
    rank: tuple[int, int] | None


def _problem(error: BaseException) -> str | RefusedEffect:
    if is_out_of_memory(error):
        return (
            "A trial ran out of memory. It needs room for a second copy of what the program uses."
        )
    return refusal_in(error) or f"The trial failed with {headline(error)}."


class Worker:
    """The process that runs trials. Making one seals it."""

    def __init__(self, setup: Setup, files: Snapshot) -> None:
        torch.set_num_threads(1)  # OpenMP's threads do not survive a fork, and waiting hangs
        self._clock = FixedClock()
        self.seal = Seal(files, setup.guard, self._clock.replacements())
        self._clock.seed_generators_from_entropy()
        refuse_other_ranks(
            setup.rank, lambda: self.seal.refuse("needs the other ranks of its process group")
        )

    def preload(self, request: Request) -> None:
        self.seal.begin(request.files)
        states = random.getstate(), torch.get_rng_state()
        with self.seal.replaying(request.files):
            for name in request.libraries:
                with contextlib.suppress(Exception):  # the trial will import it the proper way
                    importlib.import_module(name)
        start_no_monitor()
        random.setstate(states[0])
        torch.set_rng_state(states[1])

    def run(
        self,
        request: Request,
        load: Callable[[], Program],
        send: Callable[[bytes], object],
        inherited: Inherited | None = None,
    ) -> None:
        try:
            self.seal.begin(
                request.files,
                lambda refusal: send(pickle.dumps(Answer(problem=refusal))),
                inherited.reopen if inherited else None,
            )
            program = load()
            self._clock.restart()
            with self.seal.replaying(request.files):
                answer = pickle.dumps(Answer(request.job(program, *request.args)))
        except TrialError as error:
            answer = pickle.dumps(Answer(problem=str(error)))
        except BaseException as error:
            answer = pickle.dumps(Answer(problem=_problem(error)))
        sys.settrace(None)
        send(answer)
