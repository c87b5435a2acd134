"""The runner for Linux: a keeper is forked before the cell runs, and forks again for each trial.

A fork carries what no pickle can: autograd graphs, version counters, views, closures and generators.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import random
import signal
import sys
import time
import warnings
from multiprocessing import Pipe
from multiprocessing.connection import Connection, wait
from typing import NoReturn

from ..compat.sealing import accelerators_in_use
from .program import Program, TrialError, headline
from .seal import Inherited
from .worker import Answer, Request, Setup, Worker

_GRACE_SECONDS = 5


def _fork() -> int:
    state = random.getstate()  # Python reseeds `random` in a child
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        pid = os.fork()
    if pid == 0:
        random.setstate(state)
    return pid


def can_fork() -> bool:
    """Whether trials can be forks on this system.

    Without /proc, a fork could not be parted from its parent's files and shared memory.
    """
    return sys.platform == "linux" and hasattr(os, "fork") and os.path.isdir("/proc/self/fd")


class ForkRunner:
    def __init__(self, program: Program, setup: Setup) -> None:
        if not can_fork():
            raise TrialError('Forked trials need Linux. Set `trials = "spawn"`.')
        if accelerators_in_use():
            raise TrialError('A forked trial cannot use the GPU. Set `trials = "spawn"`.')
        self._connection, theirs = Pipe()
        self._keeper = _fork()
        if self._keeper == 0:
            self._connection.close()
            _keep(theirs, program, setup)
        theirs.close()
        try:
            problem = self._connection.recv()  # the cell must not move what they still share
        except BaseException:
            self.close()
            raise
        if problem is not None:
            self.close()
            raise TrialError(problem)

    def start(self) -> None:
        """The keeper is running already."""

    def run(self, request: Request) -> Answer | None:
        self._connection.send(request)
        in_time = self._connection.poll(request.seconds + _GRACE_SECONDS)
        return self._connection.recv() if in_time else None

    def close(self) -> None:
        with contextlib.suppress(OSError, EOFError):
            self._connection.send(None)  # it ends the running trial, and then itself
            while self._connection.poll(1):
                self._connection.recv_bytes()
        self._connection.close()
        _end(self._keeper)


def _end(leader: int) -> int:
    """Ends a child and its group, and gives its status."""
    for kill in (os.killpg, os.kill):  # it may not lead its own group yet
        with contextlib.suppress(ProcessLookupError, PermissionError):
            kill(leader, signal.SIGKILL)
    with contextlib.suppress(ChildProcessError):
        return os.waitpid(leader, 0)[1]
    return 0


def _keep(connection: Connection, program: Program, setup: Setup) -> NoReturn:
    try:
        os.setsid()  # so that Ctrl-C reaches the kernel alone
        sys.settrace(None)
        signal.set_wakeup_fd(-1)
        try:
            program.fall_silent()
            inherited = Inherited(setup.scratch, keep=connection.fileno())
        except Exception as error:
            connection.send(f"Trials could not be sealed: {headline(error)}.")
            raise
        connection.send(None)
        worker = None
        while (request := connection.recv()) is not None:
            deadline = time.monotonic() + request.seconds
            worker = worker or Worker(setup, request.files)
            worker.preload(request)
            reading, writing = Pipe(duplex=False)
            if (trial := _fork()) == 0:
                try:
                    os.setpgid(0, 0)  # so that its own workers end with it
                    connection.close()
                    worker.run(request, lambda: program, writing.send_bytes, inherited)
                finally:
                    os._exit(0)
            writing.close()
            connection.send_bytes(_answer_of(trial, reading, connection, deadline, inherited))
    finally:
        os._exit(0)


def _answer_of(
    trial: int, reading: Connection, kernel: Connection, deadline: float, inherited: Inherited
) -> bytes:
    answer: bytes | None = pickle.dumps(None)
    try:
        if reading in wait([reading, kernel], max(deadline - time.monotonic(), 0)):
            answer = reading.recv_bytes()
    except EOFError:
        answer = None
    finally:
        status = _end(trial)
    problem = "The trial's process died."
    if os.waitstatus_to_exitcode(status) == -signal.SIGSEGV and inherited.has_read_only_memory:
        problem += " It may have written to shared memory that was too large to copy."
    return answer or pickle.dumps(Answer(problem=problem))
