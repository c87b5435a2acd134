"""Seals this process for good, and gives each trial in it a fresh view of the files."""

from __future__ import annotations

import builtins
import contextlib
import errno
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from os import _exit  # as it is before a script's trial replaces it
from typing import Any, NoReturn

from ...compat import sealing
from ...compat.aliases import replace_everywhere
from ...compat.loaders import play_spawned_workers
from . import landlock
from .diversion import Diversion
from .effects import STARTS_PROGRAM, Effects, RefusedEffect, refusal_here
from .journal import Snapshot
from .overlay import Overlay
from .replay import replaying

EffectListener = Callable[[RefusedEffect, bool], None]
_listeners: list[EffectListener] = []


@contextlib.contextmanager
def hearing_of_effects(listener: EffectListener) -> Iterator[None]:
    """While entered, tell `listener` of an effect before it happens, and whether it is refused.

    It may raise, to end the run there. Of those that are diverted, it hears of native checkpoints.
    """
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


def _announce(what: str, is_refused: bool) -> None:
    for listener in _listeners:
        listener(refusal_here(what), is_refused)


def _no_input(*_: object) -> NoReturn:
    raise EOFError("a trial cannot ask for input")


def _fall_silent() -> None:
    nowhere = open(os.devnull, "r+", encoding="utf-8")  # noqa: SIM115  for the life of the process
    for descriptor in (0, 1, 2):
        os.dup2(nowhere.fileno(), descriptor)
    for stream in (sys.stdout, sys.stderr):  # a logger may hold these, and Jupyter's use a socket
        if hasattr(stream, "__dict__"):
            vars(stream).update(write=len, flush=nowhere.flush)
    sys.stdin = sys.stdout = sys.stderr = nowhere
    builtins.input = _no_input


class Seal:
    def __init__(
        self,
        snapshot: Snapshot,
        guard: int,
        also_replace: Iterable[tuple[Any, Callable[..., Any]]],
    ) -> None:
        """`guard` is the version of Landlock to use."""
        self._work = tempfile.mkdtemp(prefix="w", dir=snapshot.scratch)
        self._report: Callable[[RefusedEffect], object] | None = None
        _fall_silent()
        sys.dont_write_bytecode = True
        tempfile.gettempdir()  # it is found by writing a file, and remembered
        if guard:
            landlock.restrict_to(self._work, guard)
        self._compiled = os.path.join(self._work, "torchinductor_cache")  # for all trials
        os.mkdir(self._compiled)
        sealing.compile_into(self._compiled)
        self._diversion = Diversion(
            Overlay(snapshot, self._work, self.refuse),
            lambda path: _announce(f"would save the checkpoint `{path}`", is_refused=False),
        )
        self._diversion.divert_native_functions()
        sealing.make_temporary_files_in(lambda: self._diversion.files.folder)
        sealing.refuse_calls(sealing.SPAWNS, lambda: self.refuse(STARTS_PROGRAM))
        play_spawned_workers()
        shares = "would reach memory that other processes share"
        sealing.refuse_calls(sealing.NAMED_MEMORY, lambda: self.refuse(shares))
        sealing.refuse_older_workers(
            lambda: self.refuse("would use workers or a connection from before the cell")
        )
        replace_everywhere([*self._diversion.replacements(), *also_replace])
        Effects(self._diversion, bool(guard), self.refuse).install()

    def begin(
        self,
        snapshot: Snapshot,
        report: Callable[[RefusedEffect], object] | None = None,
        prepare: Callable[[Overlay], None] | None = None,
    ) -> None:
        """Forget all changes. `report` hears of a refusal, which then ends the process."""
        self._report = report
        with self._diversion.real_paths():
            folder = os.path.join(self._work, "t")  # the same each time, as are names made in it
            for parent, names, _ in os.walk(folder):
                for path in (os.path.join(parent, name) for name in names):
                    if not os.path.islink(path):
                        os.chmod(path, 0o700)
            shutil.rmtree(folder, ignore_errors=True)
            os.makedirs(folder, exist_ok=True)
            os.environ["TMPDIR"] = folder  # for native libraries
            sealing.keep_workers_in(folder)
            self._diversion.files = files = Overlay(snapshot, folder, self.refuse, self._compiled)
            os.chdir(files.place(snapshot.cwd))
            if prepare is not None:
                prepare(files)

    def replaying(self, snapshot: Snapshot) -> contextlib.AbstractContextManager[None]:
        return replaying(snapshot.programs, self.refuse)

    def refuse(self, what: str) -> NoReturn:
        """Report a refusal, and end the process, unless a listener ends the run with its results.

        No mere exception would do, since the code under trial could catch it and go on.
        """
        if self._report is None:
            raise PermissionError(errno.EACCES, what)
        _announce(what, is_refused=True)
        try:
            self._report(refusal_here(what))
        finally:
            _exit(0)
