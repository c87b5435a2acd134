"""Runs trials apart from the user's kernel, each from the state before the cell.

A keeper process is forked before the cell runs, and does nothing but fork again for each trial. A
fork carries what no pickle can: autograd graphs, version counters, views, closures and generators.
"""

from __future__ import annotations

import builtins
import contextlib
import importlib
import os
import pickle
import random
import signal
import sys
import time
import warnings
from collections.abc import Callable
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any, NoReturn, TypeVar

import torch

from ..cells import Cell
from ..record.results import shares_memory_with_other_processes
from ..record.user_code import is_library_file

T = TypeVar("T")


class TrialError(Exception):
    """A trial could not run. Its text is the reason that the user sees."""


def _fork() -> int:
    state = random.getstate()  # Python reseeds `random` in a child
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        pid = os.fork()
    if pid == 0:
        random.setstate(state)
    return pid


def _why_not(shell: Any) -> str | None:
    if not hasattr(os, "fork"):
        return "Trials need fork(), which this platform lacks."
    if torch.cuda.is_initialized():
        return "Trials run in a forked process, which cannot use the GPU."
    if name := shares_memory_with_other_processes(shell.user_ns):
        return f"`{name}` is in shared memory, where a trial would change it."
    return None


class Trials:
    def __init__(self, shell: Any, cell: Cell, seconds: float, progress: Callable[[str], None]):
        self._seconds = seconds
        self._progress = progress
        self._deadline: float | None = None
        self._count = 0
        self._modules = set(sys.modules)
        self._keeper: int | None = None
        self._refusal = _why_not(shell)
        if self._refusal is None:
            self._connection, theirs = Pipe()
            try:
                self._keeper = _fork()
            except OSError as error:
                self._refusal = f"Could not fork a process for trials: {error.strerror}."
            if self._keeper == 0:
                self._connection.close()
                _keep(theirs, shell, cell)
            theirs.close()

    def restart_clock(self) -> None:
        self._deadline = None

    def cancel(self, reason: str) -> None:
        self._refusal = self._refusal or reason
        self.close()

    def close(self) -> None:
        if self._keeper is not None:
            keeper, self._keeper = self._keeper, None
            self._connection.close()
            for kill in (os.killpg, os.kill):  # it may not lead its own group yet
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    kill(keeper, signal.SIGKILL)
            with contextlib.suppress(ChildProcessError):
                os.waitpid(keeper, 0)

    def run(self, label: str, job: Callable[..., T], *args: Any) -> T:
        """`job(shell, cell, *args)` in a fresh copy of the state before the cell."""
        if self._refusal is not None:
            raise TrialError(self._refusal)
        self._deadline = self._deadline or time.monotonic() + self._seconds
        too_slow = f"The trials ran out of their {self._seconds:g} s. Raise trial_seconds."
        if (left := self._deadline - time.monotonic()) <= 0:
            raise TrialError(too_slow)
        self._count += 1
        try:
            self._progress(f"Trial {self._count}: {label}")
            self._connection.send_bytes(pickle.dumps((job, args, self._new_libraries(), left)))
            answer = self._connection.recv_bytes() if self._connection.poll(left + 5) else None
        except KeyboardInterrupt:
            self.cancel("The trials were interrupted.")
            raise TrialError(self._refusal) from None
        except (EOFError, OSError):
            answer = None
        if answer is None:
            self.cancel("The process for trials stopped answering.")
            raise TrialError(self._refusal)
        status, value = pickle.loads(answer)
        if status != "done":
            raise TrialError(too_slow if status == "timeout" else value)
        return value

    def _new_libraries(self) -> list[str]:
        """What the cell imported. Each trial would spend seconds on importing it again."""
        names = [name for name in list(sys.modules) if name not in self._modules]
        self._modules.update(names)
        files = {name: getattr(sys.modules[name], "__dict__", {}).get("__file__") for name in names}
        return [name for name, file in files.items() if file and is_library_file(file)]


def _no_input(*_: object) -> NoReturn:
    raise EOFError("a trial cannot ask for input")


def _fall_silent(shell: Any) -> None:
    os.setsid()  # so that the group can be ended as one, and Ctrl-C reaches the kernel alone
    sys.settrace(None)
    nowhere = open(os.devnull, "r+", encoding="utf-8")  # noqa: SIM115  for the life of the process
    for descriptor in (0, 1, 2):
        os.dup2(nowhere.fileno(), descriptor)
    sys.stdin = sys.stdout = sys.stderr = nowhere
    builtins.input = _no_input
    shell.display_pub.publish = shell.display_pub.clear_output = lambda *args, **kwargs: None
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork, and waiting for them hangs


def _keep(connection: Connection, shell: Any, cell: Cell) -> NoReturn:
    try:
        _fall_silent(shell)
        while True:
            job, args, libraries, seconds = pickle.loads(connection.recv_bytes())
            deadline = time.monotonic() + seconds
            _import_quietly(libraries)
            reading, writing = Pipe(duplex=False)
            if (worker := _fork()) == 0:
                _work(writing, job, (shell, cell, *args))
            writing.close()
            try:
                in_time = reading.poll(max(deadline - time.monotonic(), 0))
                answer = reading.recv_bytes() if in_time else pickle.dumps(("timeout", None))
            except EOFError:
                answer = pickle.dumps(("failed", "The trial's process died."))
            os.kill(worker, signal.SIGKILL)
            os.waitpid(worker, 0)
            connection.send_bytes(answer)
    finally:
        os._exit(0)


def _import_quietly(names: list[str]) -> None:
    states = random.getstate(), torch.get_rng_state()
    for name in names:
        with contextlib.suppress(Exception):  # the trial will import it the proper way
            importlib.import_module(name)
    random.setstate(states[0])
    torch.set_rng_state(states[1])


def _work(connection: Connection, job: Callable[..., Any], args: tuple[Any, ...]) -> NoReturn:
    try:
        try:
            answer = pickle.dumps(("done", job(*args)))
        except Exception as error:
            answer = pickle.dumps(("failed", f"The trial failed with {headline(error)}."))
        connection.send_bytes(answer)
    finally:
        os._exit(0)


def headline(error: BaseException) -> str:
    text = str(error).partition("\n")[0]
    return f"{type(error).__name__}: {text[:120]}{'…' * (len(text) > 120)}".rstrip(".: ")
