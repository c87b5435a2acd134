"""Tells a trial what a program told the user's own run, and starts none."""

from __future__ import annotations

import contextlib
import io
import signal
import sys
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from functools import partial
from subprocess import Popen
from typing import Any, NoReturn

from ...compat.frames import running_frames
from ...compat.sealing import is_compiler, shell_functions
from .programs import PIPES, PipeLog, ProgramLog, as_plain, command_of, handled

Refuse = Callable[[], NoReturn]


@contextlib.contextmanager
def replaying(logs: list[ProgramLog], refuse: Callable[[str], NoReturn]) -> Iterator[None]:
    """While entered, each start of a command gets the answers to its next start in `logs`.

    With none left, it goes on to the seal, which refuses it.
    """
    left: dict[str, deque[ProgramLog]] = defaultdict(deque)
    for log in logs:
        left[log.command].append(log)

    def start(real: Any, process: Any, /, args: Any, *more: Any, **options: Any) -> None:
        found = left[command_of(args, options.get("cwd"))]
        # A compiler is run for its files, which a trial keeps in a folder of its own.
        is_compiling = any(map(is_compiler, running_frames(sys._getframe())))
        if not found or is_compiling or type(process) is not Popen:
            return real(process, args, *more, **options)
        if (log := found.popleft()).failure is not None:
            raise log.failure
        unknown = f"would ask more of `{name_of(args)}` than your own run did"
        return _as_replay(process).begin(args, log, partial(refuse, unknown))

    def run_in_shell(real: Any, command: Any) -> Any:
        found = left[command_of(command, "a shell")]
        return found.popleft().status if found else real(command)

    with contextlib.ExitStack() as stack:
        stack.enter_context(handled(Popen, "__init__", start))
        for owner, name in shell_functions():
            stack.enter_context(handled(owner, name, run_in_shell))
        yield


def _as_replay(process: Any) -> _Replay:
    process.__class__ = _Replay
    return process


def name_of(args: Any) -> str:
    """The program in a command, which is a line or a list."""
    words = args if isinstance(args, list | tuple) else str(args).split()
    return str(words[0]) if words else ""


class _Pipe(io.RawIOBase):
    """Gives the bytes that were read before, and takes only those that were written before."""

    def __init__(self, log: PipeLog, refuse: Refuse) -> None:
        self._rest = io.BytesIO(log.data)
        self._is_whole = log.is_whole
        self._refuse = refuse

    def readable(self) -> bool:
        return True

    def writable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._rest.readinto(buffer)
        if not (count or self._is_whole):
            self._refuse()
        return count

    def write(self, data: Any) -> int:
        if self._rest.read(len(data := bytes(data))) != data:
            self._refuse()
        return len(data)


def _stream(name: str, log: PipeLog, refuse: Refuse) -> Any:
    buffered: Any = io.BufferedWriter if name == "stdin" else io.BufferedReader
    stream = buffered(_Pipe(log, refuse))
    return io.TextIOWrapper(stream, *log.encoding) if log.encoding else stream


class _Replay(Popen[Any]):
    """A `Popen` with no process behind it."""

    def begin(self, args: Any, log: ProgramLog, refuse: Refuse) -> None:
        self.args, self.pid, self.returncode = args, 2**31 - 1, None  # the id of no process
        self._log, self._status, self._refuse = log, log.status, refuse
        for name in PIPES:
            pipe = log.pipes.get(name)
            setattr(self, name, pipe and _stream(name, pipe, refuse))

    def communicate(self, input: Any = None, timeout: float | None = None) -> Any:
        if self._log.exchange is None or self._log.exchange[0] != as_plain(input):
            self._refuse()
        self.wait()
        return self._log.exchange[1]

    def poll(self) -> int | None:
        self.returncode = self._status
        return self._status

    def wait(self, timeout: float | None = None) -> int:
        if (status := self.poll()) is None:
            self._refuse()
        return status

    def send_signal(self, sig: int = signal.SIGTERM) -> None:
        if self._status is None:
            self._status = -sig

    kill = terminate = send_signal
