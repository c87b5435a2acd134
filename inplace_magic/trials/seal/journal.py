"""Keeps each file as it was before the user's own run changed it. Trials start from those."""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
import sys
import tempfile
import threading
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from ...compat.sealing import announcing_saves
from .programs import ProgramLog, ProgramNotes

MAX_BYTES = 2**30  # and at most a tenth of the free space
_BYTES_PER_ENTRY = 2**16  # bounds the number of files too
WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC

# The audit events that change a path. For each path: its position, and that of its `dir_fd`.
CHANGES: dict[str, tuple[tuple[int, int | None], ...]] = {
    "open": ((0, None),),
    "os.truncate": ((0, None),),
    "os.chmod": ((0, 2),),
    "os.chown": ((0, 3),),
    "os.utime": ((0, 3),),
    "os.setxattr": ((0, None),),
    "os.removexattr": ((0, None),),
    "os.mkdir": ((0, 2),),
    "os.link": ((1, 3),),
    "os.symlink": ((1, 2),),
    "os.remove": ((0, 1),),
    "os.rmdir": ((0, 1),),
    "os.rename": ((0, 2), (1, 3)),
    "shutil.rmtree": ((0, 1),),
    "_winapi.CopyFile2": ((1, None),),
}
_TAKE_AWAY = ("os.remove", "os.rmdir", "os.rename", "shutil.rmtree")


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder + os.sep)


def is_outside_time(path: str) -> bool:
    """Whether trials see a path as it is now: compiled caches, and what the kernel makes up."""
    parts = path.split(os.sep)
    is_cache = any(part == "__pycache__" or part.startswith("torchinductor_") for part in parts)
    return is_cache or parts[1:2] in (["proc"], ["sys"])


def ancestry(path: str) -> Iterator[str]:
    """The path, and then each folder above it."""
    while (parent := os.path.dirname(path)) != path:
        yield path
        path = parent


@dataclass
class Snapshot:
    """How the files before the cell differ from the files now."""

    scratch: str
    cwd: str
    taken_ns: int
    kept: dict[str, str | None] = field(default_factory=dict)  # its copy, or None if it was absent
    too_large: set[str] = field(default_factory=set)  # copies that are empty stand-ins
    programs: list[ProgramLog] = field(default_factory=list)  # that the run has started
    as_now: frozenset[str] = frozenset()  # paths that are wanted as the run has left them

    def changed(self) -> dict[str, str | None]:
        """The entries of `kept`, but for temporary files and those that were too large."""
        return {
            path: copy
            for path, copy in self.kept.items()
            if (os.path.lexists(path) if copy is None else copy not in self.too_large)
        }

    def except_for(self, paths: Collection[str]) -> Snapshot:
        """The same, with these paths as they are now."""
        kept = {path: copy for path, copy in self.kept.items() if path not in paths}
        return replace(self, kept=kept, as_now=frozenset(paths))


@cache
def _open_journals() -> list[Journal]:
    """The journals that are recording, which one audit hook serves.

    An audit hook sees every alias of a function and patches nothing, but cannot be removed.
    """
    journals: list[Journal] = []

    def hook(event: str, args: tuple[Any, ...]) -> None:
        if event in CHANGES:
            for journal in journals:
                journal.note(event, args)

    sys.addaudithook(hook)
    return journals


class Journal:
    def __init__(self, scratch: str) -> None:
        self._scratch = scratch
        self._folder = tempfile.mkdtemp(prefix="before", dir=scratch)
        self._room = min(MAX_BYTES, shutil.disk_usage(scratch).free // 10)
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self._listening = contextlib.ExitStack()
        self.snapshot = Snapshot(scratch, os.getcwd(), os.stat(self._folder).st_ctime_ns)

    def start(self) -> None:
        journals = _open_journals()
        journals.append(self)
        self._listening.callback(journals.remove, self)
        self._listening.enter_context(announcing_saves(self.keep))
        self._listening.enter_context(ProgramNotes(self.snapshot.programs).taken())

    def stop(self) -> None:
        self._listening.close()

    def note(self, event: str, args: tuple[Any, ...]) -> None:
        if event != "open" or args[2] & WRITE_FLAGS:
            for position, folder in CHANGES[event]:
                dir_fd = None if folder is None else args[folder]
                self.keep(args[position], dir_fd, takes_away=event in _TAKE_AWAY)

    def keep(self, name: Any, dir_fd: int | None = None, takes_away: bool = False) -> None:
        """Keep a file as it is, before the run changes it.

        It never raises into the user's run: a trial notices a file that changed unkept.
        """
        if os.getpid() != self._pid:
            return
        with self._lock, contextlib.suppress(Exception):
            path = os.fsdecode(name)
            if dir_fd not in (None, -1):
                path = os.path.join(f"/proc/self/fd/{dir_fd}", path)
            if takes_away and os.path.islink(path):
                folder, link = os.path.split(path)
                path = os.path.join(os.path.realpath(folder), link)
            else:
                path = os.path.realpath(path)
            kept = self.snapshot.kept
            is_known = any(folder in kept for folder in ancestry(path))
            if is_known or is_within(path, self._scratch) or is_outside_time(path):
                return
            if not os.path.lexists(path):
                kept[path] = None
            elif takes_away or os.path.isfile(path):
                copy = os.path.join(self._folder, str(len(kept)))
                kept[path] = copy
                self._copy(path, copy)

    def _copy(self, path: str, copy: str) -> None:
        self.snapshot.too_large.add(copy)  # until it is whole
        status = os.lstat(path)
        self._room -= _BYTES_PER_ENTRY
        if stat.S_ISDIR(status.st_mode):
            os.mkdir(copy)
            for name in os.listdir(path):
                if self._room < 0:
                    return
                self._copy(os.path.join(path, name), os.path.join(copy, name))
        elif status.st_size <= self._room and (os.path.isfile(path) or os.path.islink(path)):
            self._room -= status.st_size
            shutil.copy2(path, copy, follow_symlinks=False)
        else:
            open(copy, "x").close()
            os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))
            return
        self.snapshot.too_large.remove(copy)
