"""Notes what other programs told the user's own run, such as git's commit, for trials to be told."""

from __future__ import annotations

import contextlib
import io
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial, wraps
from subprocess import Popen
from typing import Any

from ...compat.patches import patched
from ...compat.sealing import shell_functions

MAX_BYTES = 2**24  # of all the output that is kept
PIPES = ("stdin", "stdout", "stderr")


@dataclass
class PipeLog:
    """The bytes that went through one pipe."""

    encoding: tuple[str, str | None] | None  # and its `errors`. None for a pipe of bytes
    data: bytearray = field(default_factory=bytearray)
    is_whole: bool = False  # it was read to its end


@dataclass
class ProgramLog:
    """One start of a program, as far as the user's own run has followed it."""

    command: str
    failure: OSError | None = None  # why it could not start
    pipes: dict[str, PipeLog] = field(default_factory=dict)
    exchange: tuple[Any, tuple[Any, Any]] | None = None  # what `communicate` took, and gave
    status: int | None = None


def command_of(args: Any, cwd: Any = None) -> str:
    """What a start is known again by."""
    return repr((args, cwd))


class ProgramNotes:
    """Fills a list with the programs that a run starts. They run as they would without it."""

    def __init__(self, logs: list[ProgramLog]) -> None:
        self._logs = logs
        self._by_process: weakref.WeakKeyDictionary[Any, ProgramLog] = weakref.WeakKeyDictionary()
        self._room = MAX_BYTES

    @contextlib.contextmanager
    def taken(self) -> Iterator[None]:
        handlers = [
            (Popen, "__init__", self._start),
            (Popen, "communicate", self._communicate),
            (Popen, "wait", self._ask_for_status),
            (Popen, "poll", self._ask_for_status),
            *((owner, name, self._run_in_shell) for owner, name in shell_functions()),
        ]
        with contextlib.ExitStack() as stack:
            for owner, name, handler in handlers:
                stack.enter_context(handled(owner, name, handler))
            yield

    def _start(self, real: Any, process: Any, /, args: Any, *more: Any, **options: Any) -> None:
        self._logs.append(log := ProgramLog(command_of(args, options.get("cwd"))))
        try:
            real(process, args, *more, **options)
        except OSError as error:
            log.failure = OSError(error.errno, error.strerror, error.filename)
            raise
        self._by_process[process] = log
        for name in PIPES:
            if (stream := getattr(process, name)) is not None:
                log.pipes[name] = self._listen_to(stream)

    def _listen_to(self, stream: Any) -> PipeLog:
        """The log of a stream. All that is read or written passes the raw file at its bottom."""
        is_text = isinstance(stream, io.TextIOWrapper)
        log = PipeLog((stream.encoding, stream.errors) if is_text else None)
        binary = stream.buffer if is_text else stream
        raw = getattr(binary, "raw", binary)
        # A cycle would keep an unbuffered pipe open for longer than the program does.
        reach = weakref.ref(raw) if raw is stream else lambda: raw
        for name in ("read", "readall", "readinto", "write"):
            setattr(raw, name, partial(self._pass_on, reach, name, log))
        return log

    def _pass_on(self, raw: Callable[[], Any], name: str, log: PipeLog, *args: Any) -> Any:
        result = getattr(io.FileIO, name)(raw(), *args)
        if result is not None:
            data = memoryview(args[0]).cast("B")[:result] if isinstance(result, int) else result
            if self._has_room_for(data):
                log.data += data
                log.is_whole = name == "readall" or not data or (name == "read" and not args)
        return result

    def _has_room_for(self, *parts: Any) -> bool:
        self._room -= sum(len(part) for part in parts if part is not None)
        return self._room >= 0

    def _communicate(self, real: Any, process: Any, input: Any = None, timeout: Any = None) -> Any:
        output = real(process, input, timeout)
        if (log := self._by_process.get(process)) and self._has_room_for(input, *output):
            log.exchange = as_plain(input), output
        return output

    def _ask_for_status(self, real: Any, process: Any, *args: Any, **kwargs: Any) -> Any:
        status = real(process, *args, **kwargs)
        if log := self._by_process.get(process):
            log.status = status
        return status

    def _run_in_shell(self, real: Any, command: Any) -> Any:
        status = real(command)
        self._logs.append(ProgramLog(command_of(command, "a shell"), status=status))
        return status


def as_plain(input: Any) -> str | bytes | None:
    """What `communicate` was handed, in a form that can be kept and compared."""
    return input if input is None or isinstance(input, str) else bytes(input)


def handled(owner: Any, name: str, handler: Any) -> contextlib.AbstractContextManager[None]:
    """While entered, a call of a function or a method is one of `handler(real, ...)`."""
    real = getattr(owner, name)

    @wraps(real)
    def call(*args: Any, **kwargs: Any) -> Any:
        return handler(real, *args, **kwargs)

    return patched(owner, name, call)
