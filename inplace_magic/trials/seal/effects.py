"""The effects that cannot be diverted. Each ends the trial, with its line and the reason."""

from __future__ import annotations

import errno
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NamedTuple, NoReturn

from ...compat.sealing import is_compiler
from ...record.program.user_code import is_library_file, is_user_frame
from ..program import headline
from .diversion import Diversion
from .journal import CHANGES, WRITE_FLAGS
from .replay import name_of

STARTS_PROGRAM = "would start another program"
_NETWORK = "would use the network"
_EFFECTS = {
    **dict.fromkeys(
        "subprocess.Popen os.system os.exec os.posix_spawn os.spawn os.forkpty os.startfile "
        "_posixsubprocess.fork_exec _winapi.CreateProcess".split(),
        STARTS_PROGRAM,
    ),
    **dict.fromkeys(
        "socket.connect socket.bind socket.sendto socket.sendmsg socket.getaddrinfo "
        "socket.gethostbyname socket.gethostbyaddr socket.getnameinfo".split(),
        _NETWORK,
    ),
    **dict.fromkeys(("os.kill", "os.killpg"), "would signal another process"),
    "syslog.syslog": "would write to the system log",
    "winreg.SetValue": "would write to the registry",
}
_WATCHED = {*_EFFECTS, *CHANGES, "sqlite3.connect"} - {"shutil.rmtree"}
# Native libraries pass on the system's words, but seldom its number.
_REFUSED_BY_SYSTEM = re.compile(
    "|".join(map(os.strerror, (errno.EACCES, errno.EPERM)))
    + "|readonly database|unable to open database|disk I/O error"
)


class RefusedEffect(NamedTuple):
    what: str  # goes on from the line: "would use the network"
    filename: str | None
    lineno: int


class RefusedError(Exception):
    """Carries a refusal out of a job, whose clean-up takes away the texts that place it."""

    def __init__(self, refusal: RefusedEffect) -> None:
        self.refusal = refusal


def refusal_here(what: str) -> RefusedEffect:
    return _at_users_line(what, traceback.walk_stack(sys._getframe()))


def at_failing_line(what: str, error: BaseException) -> RefusedEffect:
    return _at_users_line(what, reversed(list(traceback.walk_tb(error.__traceback__))))


def _at_users_line(what: str, innermost_first: Iterator[tuple[FrameType, int]]) -> RefusedEffect:
    for frame, lineno in innermost_first:
        if is_user_frame(frame) and frame.f_back:  # the outermost only started this process
            return RefusedEffect(what, frame.f_code.co_filename, lineno)
    return RefusedEffect(what, None, 0)


def refusal_in(error: BaseException) -> RefusedEffect | None:
    """The seal's part in an error, which is then no fault of the code under trial."""
    if isinstance(error, RefusedError):
        return error.refusal
    cause: BaseException | None = error
    while cause is not None:
        if os.strerror(errno.EBADF) in str(cause) or getattr(cause, "errno", 0) == errno.ENOTSOCK:
            return at_failing_line("would use a file, pipe or socket that was already open", error)
        if _REFUSED_BY_SYSTEM.search(str(cause)):
            return at_failing_line(f"would reach outside the trial ({headline(cause)})", error)
        cause = cause.__context__
    return None


def _described(event: str, args: tuple[Any, ...]) -> str:
    """What an audited event would do, with the program or the address that it is about."""
    if event in ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn"):
        command = args[1] if event == "subprocess.Popen" else os.fsdecode(args[0])
        return f"{STARTS_PROGRAM} (`{name_of(command)}`)"
    if event in ("socket.getaddrinfo", "socket.gethostbyname"):
        return f"{_NETWORK} (`{args[0]}`)"
    if event in ("socket.connect", "socket.bind", "socket.sendto"):
        return f"{_NETWORK} (`{args[1][0] if isinstance(args[1], tuple) else args[1]}`)"
    return _EFFECTS[event]


def _is_housekeeping() -> bool:
    """Whether a library is loading, a compiler is at work, or `platform` asks about the system.

    None is an effect of the cell's. The user's own process may have had the answer cached.
    """
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if is_compiler(frame) or frame.f_globals.get("__name__") == "platform":
            return True
        if frame.f_code.co_name == "<module>" and frame.f_globals["__name__"] != "__main__":
            return is_library_file(frame.f_code.co_filename)
        if is_user_frame(frame):
            break
    return False


class Effects:
    """An audit hook. It also catches file operations that got past the diversion."""

    def __init__(
        self, diversion: Diversion, is_guarded: bool, refuse: Callable[[str], NoReturn]
    ) -> None:
        self._diversion = diversion
        self._is_guarded = is_guarded
        self._refuse = refuse

    def install(self) -> None:
        def hook(event: str, args: tuple[Any, ...]) -> None:
            if event in _WATCHED and not self._diversion.is_busy:
                with self._diversion.real_paths():
                    self._check(event, args)

        sys.addaudithook(hook)

    def _check(self, event: str, args: tuple[Any, ...]) -> None:
        if event == "sqlite3.connect":
            self._check_database(os.fsdecode(args[0]))
        elif event in CHANGES:
            for position, _ in CHANGES[event]:
                self._check_path(args[position], event != "open" or args[2] & WRITE_FLAGS)
        elif not self._stays_inside(event, args):
            if not _is_housekeeping():
                self._refuse(_described(event, args))
            # Libraries probe the system, and are used to being told no.
            if not (self._is_guarded and _EFFECTS[event] == STARTS_PROGRAM):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))

    def _stays_inside(self, event: str, args: tuple[Any, ...]) -> bool:
        """Whether an audited event concerns only the trial's own processes.

        A trial may talk to, and end, the workers that it has forked.
        """
        if event in ("os.kill", "os.killpg") and hasattr(os, "getsid"):
            return args[1] == 0 or (args[0] >= 0 and os.getsid(args[0]) == os.getsid(0))
        if event in ("socket.connect", "socket.bind", "socket.sendmsg"):
            address = args[1]
            is_path = isinstance(address, str)
            return address is None or (is_path and self._diversion.files.is_own(address))
        return False

    def _check_path(self, name: Any, writes: bool) -> None:
        if isinstance(name, int):
            return
        files = self._diversion.files
        path = files.path(name)
        if path == os.devnull or (files.is_own(path) and files.place(path) == path):
            return
        if writes or files.for_reading(path) != path:
            self._refuse(f"would reach `{path}` in a way that cannot be diverted")

    def _check_database(self, name: str) -> None:
        """Check the path of a database, as one to write unless Landlock guards it.

        SQLite opens its files by itself, so only the system can keep it to reading.
        """
        name = name.removeprefix("file:").partition("?")[0]
        if name not in ("", ":memory:"):
            files = self._diversion.files
            self._check_path(name, writes=not self._is_guarded)
            files.for_looking(files.path(f"{name}-wal"))
