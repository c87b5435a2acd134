"""The runner that needs no fork: one worker, which unpacks the state anew for each trial."""

from __future__ import annotations

import contextlib
import faulthandler
import gc
import multiprocessing
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from functools import partial
from typing import IO, Any

from ..compat.distributed import rank_and_world_size
from ..compat.sealing import free_device_caches
from ..record.program.user_code import is_users_module
from .carry import pack, unpack
from .program import Program, TrialError
from .seal import Journal
from .worker import Answer, Request, Setup, Worker

START_SECONDS = 120
_GRACE_SECONDS = 5
# The pipes are put aside first, since an import may print.
# Their numbers are high, so that they are none that the cell holds from the kernel.
_COMMAND = (
    "import os, sys; pipes = os.dup2(0, 250), os.dup2(1, 251); os.dup2(2, 1); "
    f"sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve(*pipes)"
)
_ENDED = Answer(problem="The trial's process died.")


class SpawnRunner:
    def __init__(self, program: Program, setup: Setup, journal: Journal) -> None:
        self._setup = setup
        self._journal = journal
        self._environment = dict(os.environ)
        self._import_path = [os.path.abspath(entry) for entry in sys.path]
        self._process: subprocess.Popen[bytes] | None = None
        self._answers: queue.SimpleQueue[Any] = queue.SimpleQueue()
        pack(program, setup.scratch, journal)

    def start(self) -> None:
        if self._process is not None:
            return
        free_device_caches()
        self._answers = queue.SimpleQueue()
        self._process = subprocess.Popen(
            [sys.executable, "-c", _COMMAND, *self._import_path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd=self._setup.scratch,
            env=self._environment,
            start_new_session=True,  # so that Ctrl-C reaches the kernel alone
        )
        listening = self._process.stdout, self._answers
        threading.Thread(target=_listen, args=listening, daemon=True).start()
        if self._ask((self._setup, self._journal.snapshot), START_SECONDS) != Answer():
            raise TrialError("The worker for trials could not start.")

    def run(self, request: Request) -> Answer | None:
        answer = self._ask(request, request.seconds)
        # What a trial leaves running must not meet the next one.
        if answer is None or answer.problem or self._next(_GRACE_SECONDS) != Answer():
            self.close()
        return answer

    def _ask(self, message: object, seconds: float) -> Answer | None:
        assert self._process is not None and self._process.stdin is not None
        pickle.dump(message, self._process.stdin)
        self._process.stdin.flush()
        return self._next(seconds)

    def _next(self, seconds: float) -> Answer | None:
        for _ in range(int(seconds * 10) + 1):  # on Windows, Ctrl-C cannot break into a wait
            with contextlib.suppress(queue.Empty):
                return self._answers.get(timeout=0.1)
        return None

    def close(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            with contextlib.suppress(OSError, AttributeError):
                os.killpg(process.pid, signal.SIGKILL)
            process.kill()
            process.wait()
            with contextlib.suppress(OSError):
                assert process.stdin is not None
                process.stdin.close()


def _listen(pipe: IO[bytes], answers: queue.SimpleQueue[Any]) -> None:
    with pipe, contextlib.suppress(Exception):
        while True:
            answers.put(pickle.load(pipe))
    answers.put(_ENDED)


def serve(reading: int, writing: int) -> None:
    with open(reading, "rb") as requests, open(writing, "wb") as answers:

        def send(answer: bytes) -> None:
            answers.write(answer)
            answers.flush()

        setup, files = pickle.load(requests)
        worker = Worker(setup, files)
        environment, import_path, at_start = dict(os.environ), list(sys.path), _running()
        while _running() == at_start:
            send(pickle.dumps(Answer()))  # ready
            request = pickle.load(requests)
            # It must end even if the kernel has died.
            faulthandler.dump_traceback_later(request.seconds + _GRACE_SECONDS, exit=True)
            gc.collect()  # the last trial's model may still hold the device's memory
            worker.preload(request)
            modules = set(sys.modules)
            worker.run(request, partial(unpack, setup.scratch, worker.seal.refuse), send)
            faulthandler.cancel_dump_traceback_later()
            _forget_users_modules(set(sys.modules) - modules)
            sys.path[:] = import_path
            os.environ.clear()
            os.environ.update(environment)
    os._exit(0)


def _running() -> object:
    return threading.active_count(), multiprocessing.active_children(), rank_and_world_size()


def _forget_users_modules(names: set[str]) -> None:
    for name in names:
        if is_users_module(sys.modules[name]):
            del sys.modules[name]
