"""Runs trials apart from the user's process, each from the state before the cell."""

from __future__ import annotations

import linecache
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Mapping
from os.path import realpath
from typing import Any, TypeVar

from ..compat import sealing
from ..compat.distributed import rank_and_world_size
from ..model import Source
from ..naming import Naming
from ..record.program.user_code import is_library_module
from ..source.edited import EditedSource, line_as_run
from .fork import ForkRunner, can_fork
from .program import Program, TrialError, headline
from .seal import Journal, RefusedEffect, landlock
from .spawn import SpawnRunner
from .worker import Request, Setup

T = TypeVar("T")


def chosen_runner(name: str) -> str:
    if name != "auto":
        return name
    is_spoilt = sealing.may_have_used_accelerator() or rank_and_world_size()
    return "fork" if can_fork() and not is_spoilt else "spawn"


class Trials:
    """Runs jobs on copies of the state before the user's run.

    Make it before the user's own run, call `after_run` when that ends, and always close it.
    """

    def __init__(
        self,
        program: Program,
        runner: str,
        seconds: float,
        progress: Callable[[str], None],
        naming: Naming,
    ) -> None:
        self.count = 0
        self.interrupted = False
        self.seconds = seconds
        self.spent = 0.0
        self._noun = "cell" if program.source.cell else "script"
        self._progress = progress
        self._naming = naming
        self._modules = set(sys.modules)
        self._libraries: list[str] = []
        self._sources: Mapping[str, Source] = {}
        self._refusal: str | None = None
        self._scratch: tempfile.TemporaryDirectory[str] | None = None
        self._journal: Journal | None = None
        self._runner: ForkRunner | SpawnRunner | None = None
        try:
            self._prepare(program, chosen_runner(runner))
        except TrialError as error:
            self.cancel(str(error))
        except Exception as error:  # such as a full disk, which must not stop the user's own run
            self.cancel(f"Trials could not be prepared: {headline(error)}.")
        except BaseException:
            self.close()
            raise

    def _prepare(self, program: Program, runner: str) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="trials-", ignore_cleanup_errors=True)
        scratch = realpath(self._scratch.name)
        setup = Setup(scratch, landlock.version(), rank_and_world_size())
        self._journal = Journal(scratch)
        if runner == "fork":
            self._runner = ForkRunner(program, setup)
        else:
            self._runner = SpawnRunner(program, setup, self._journal)
        self._journal.start()

    def after_run(self, sources: Mapping[str, Source]) -> None:
        if self._journal is not None:
            self._journal.stop()
        self._sources = sources
        for name, module in list(sys.modules.items()):
            if name not in self._modules and is_library_module(module):
                self._libraries.append(name)

    def files_before(self) -> dict[str, str | None]:
        """For each path that the user's run has changed, its earlier copy, or None if it is new."""
        return {} if self._journal is None else self._journal.snapshot.changed()

    def restart_clock(self) -> None:
        self.spent = 0.0

    def cancel(self, reason: str) -> None:
        self._refusal = self._refusal or reason
        self.close()

    def interrupt(self) -> None:
        self.interrupted = True
        self.cancel("The trials were interrupted.")

    def close(self) -> None:
        runner, self._runner = self._runner, None
        if self._journal is not None:
            self._journal.stop()
        try:
            if runner is not None:
                runner.close()
        finally:
            if self._scratch is not None:
                self._scratch.cleanup()

    def run(
        self,
        label: str,
        job: Callable[..., T],
        *args: Any,
        edited: Mapping[Source, EditedSource] | None = None,
        as_now: Collection[str] = (),
    ) -> T:
        """`job(program, *args)` in a fresh copy of the state before the cell.

        `edited` are the texts that the job runs in the place of the user's. It sees the paths in
        `as_now` as the user's run has left them.
        """
        if self._runner is None or self._journal is None:
            raise TrialError(self._refusal)
        limit = self._naming.setting("trial_seconds")
        too_slow = f"The trials ran out of their {self.seconds:.4g} s. Raise {limit}."
        if (left := self.seconds - self.spent) <= 0:
            raise TrialError(too_slow)
        self.count += 1
        try:
            self._progress(f"Trial {self.count}: {label}")
            self._runner.start()
            started = time.monotonic()
            files = self._journal.snapshot.except_for(as_now)
            request = Request(job, args, self._libraries, files, left)
            answer = self._runner.run(request)
        except KeyboardInterrupt:
            self.interrupt()
            raise TrialError(self._refusal) from None
        except (TrialError, EOFError, OSError) as error:
            is_ours = isinstance(error, TrialError)
            self.cancel(str(error) if is_ours else "The process for trials stopped answering.")
            raise TrialError(self._refusal) from None
        self.spent += time.monotonic() - started
        if answer is None:
            self.spent = self.seconds
            raise TrialError(too_slow)
        if answer.problem is not None:
            raise TrialError(self.explain(answer.problem, edited or {}))
        return answer.value

    def explain(self, problem: str | RefusedEffect, edited: Mapping[Source, EditedSource]) -> str:
        """Why a trial of these texts gave no answer."""
        if isinstance(problem, str):
            return problem
        return f"The {self._noun} cannot run in a trial: {self.in_words(problem, edited)}."

    def in_words(self, effect: RefusedEffect, edited: Mapping[Source, EditedSource]) -> str:
        """A clause on an effect, with its line as the user's own text has it."""
        what, filename, lineno = effect
        if filename is None:
            return f"it {what}"
        source = next((source for source in edited if source.filename == filename), None)
        if source is not None:
            lineno = line_as_run(edited[source].origins, lineno)
        else:
            lines = linecache.getlines(filename)
            source = self._sources.get(filename) or Source(filename, None, tuple(lines))
            lineno = source.editor_line(lineno)
        where = self._naming.lines(source, lineno)
        if not 0 < lineno <= len(source.lines):
            return f"{where} {what}"
        code = source.lines[lineno - 1].strip()
        return f"{where} (`{code[:60]}{'…' * (len(code) > 60)}`) {what}"
