"""The files as one trial sees them: those from before the cell, under its own changes.

One table says where each changed path really lies, and the longest prefix decides. Only what lies
in the trial's own folder is ever written.
"""

from __future__ import annotations

import contextlib
import errno
import itertools
import os
import shutil
import stat
from collections.abc import Callable
from typing import Any, NoReturn

from .journal import Snapshot, ancestry, is_outside_time, is_within

_MAX_LINKS = 40


def _fail(code: int, path: str) -> NoReturn:
    raise OSError(code, os.strerror(code), path)


class Overlay:
    def __init__(
        self, snapshot: Snapshot, folder: str, refuse: Callable[[str], NoReturn], *caches: str
    ) -> None:
        self.folder = folder
        self._own = folder, *caches
        self.cwd = snapshot.cwd
        self.open_folders: dict[int | None, str] = {}  # by descriptor, for `dir_fd`
        self._snapshot = snapshot
        self._refuse = refuse
        self._moved = dict(snapshot.kept)
        self._nowhere = os.path.join(snapshot.scratch, "nowhere", "nothing")
        self._numbers = itertools.count()

    def path(self, name: Any, dir_fd: int | None = None, follow: bool = True) -> str:
        """The one absolute spelling of a name, with links resolved as the trial sees them."""
        if not (name := os.fsdecode(name)):
            _fail(errno.ENOENT, name)
        path = os.path.join(self.open_folders.get(dir_fd, self.cwd), name)
        return self._resolved(path, follow, _MAX_LINKS)

    def _resolved(self, path: str, follow: bool, links_left: int) -> str:
        head, name = os.path.split(path)
        if head == path:
            return path
        parent = self._resolved(head, True, links_left)
        if name in ("", os.curdir, os.pardir):
            return os.path.dirname(parent) if name == os.pardir else parent
        path = os.path.join(parent, name)
        if not (follow and os.path.islink(place := self.place(path))):
            return path
        if not links_left:
            _fail(errno.ELOOP, path)
        return self._resolved(os.path.join(parent, os.readlink(place)), True, links_left - 1)

    def place(self, path: str) -> str:
        if self._moved:
            for folder in ancestry(path):
                if folder in self._moved:
                    return (self._moved[folder] or self._nowhere) + path[len(folder) :]
        return path

    def is_own(self, place: str) -> bool:
        return any(is_within(place, folder) for folder in self._own)

    def for_looking(self, path: str) -> str:
        """The place to read a path from, unless something unseen by the journal has changed it."""
        place = self.place(path)
        with contextlib.suppress(OSError):
            status = os.lstat(place)
            if not stat.S_ISREG(status.st_mode) or status.st_ctime_ns <= self._snapshot.taken_ns:
                return place
            is_wanted = not self._snapshot.as_now.isdisjoint(ancestry(place))
            if not (
                is_wanted or is_within(place, self._snapshot.scratch) or is_outside_time(place)
            ):
                self._refuse(f"needs `{path}`, which has changed since the cell began")
        return place

    def for_reading(self, path: str) -> str:
        place = self.for_looking(path)
        if not self._snapshot.too_large.isdisjoint(ancestry(place)):
            self._refuse(f"needs `{path}` as it was before the cell, which was too large to keep")
        with contextlib.suppress(OSError):
            if stat.S_ISFIFO(os.stat(place).st_mode):
                self._refuse(f"would read from the pipe `{path}`")
        return place

    def for_writing(self, path: str, keep_contents: bool = True) -> str:
        place = self.place(path)
        if self.is_own(place) or place == os.devnull:
            return place
        if not os.path.lexists(place):
            return self._make_room(path)
        if os.path.isdir(place):
            _fail(errno.EISDIR, path)
        if not os.path.isfile(place) or path.startswith(("/proc/", "/sys/")):
            self._refuse(f"would write to `{path}`, which is no ordinary file")
        source = self.for_reading(path) if keep_contents else os.devnull
        copy = self._make_room(path)
        shutil.copyfile(source, copy)
        shutil.copystat(place, copy)
        return copy

    def for_creating(self, path: str) -> str:
        if os.path.lexists(self.for_looking(path)):
            _fail(errno.EEXIST, path)
        return self._make_room(path)

    def adopt(self, path: str, place: str) -> None:
        self._moved[path] = place

    def _make_room(self, path: str) -> str:
        """A place in the trial's folder for a path, with nothing in it yet."""
        if not stat.S_ISDIR(os.stat(self.place(os.path.dirname(path))).st_mode):
            _fail(errno.ENOTDIR, path)
        self._take_entries_under(path)
        if self.is_own(place := self.place(path)):
            return place
        holder = os.path.join(self.folder, f"{os.getpid()}.{next(self._numbers)}")
        os.mkdir(holder)
        place = self._moved[path] = os.path.join(holder, os.path.basename(path))
        return place

    def _take_entries_under(self, folder: str) -> dict[str, str | None]:
        inside = [path for path in self._moved if path.startswith(folder + os.sep)]
        return {path[len(folder) :]: self._moved.pop(path) for path in inside}

    def listing(self, folder: str) -> list[str]:
        names = dict.fromkeys(os.listdir(self.for_reading(folder)), True)
        for path in self._moved:
            parent, name = os.path.split(path)
            if parent == folder:
                names[name] = os.path.lexists(self.place(path))
        return [name for name, exists in names.items() if exists]

    def remove(self, path: str, as_folder: bool) -> None:
        place = self.place(path)
        is_folder = stat.S_ISDIR(os.lstat(place).st_mode)
        if is_folder != as_folder:
            _fail(errno.EISDIR if is_folder else errno.ENOTDIR, path)
        if is_folder and self.listing(path):
            _fail(errno.ENOTEMPTY, path)
        if self.is_own(place):
            (os.rmdir if is_folder else os.remove)(place)
        self._vacate(path, place)

    def _vacate(self, path: str, place: str) -> dict[str, str | None]:
        """Gives the entries that were under it."""
        if path in self._moved or not self.is_own(place):
            self._moved[path] = None
        return self._take_entries_under(path)

    def rename(self, old: str, new: str) -> None:
        place = self.place(old)
        is_folder = stat.S_ISDIR(os.lstat(place).st_mode)
        if old == new:
            return
        if is_within(new, old):
            _fail(errno.EINVAL, new)
        if os.path.lexists(self.place(new)):
            self.remove(new, is_folder)
        room = self._make_room(new)
        if self.is_own(place):
            os.rename(place, room)
        else:
            self._moved[new] = place
        inside = self._vacate(old, place)
        self._moved.update({new + rest: place for rest, place in inside.items()})
