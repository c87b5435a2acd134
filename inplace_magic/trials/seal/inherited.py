"""Parts a fork from the descriptors and shared memory of its parent, which Landlock leaves alone."""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import os
import shutil
import stat
import tempfile
from typing import NamedTuple

from .overlay import Overlay

MAX_FILE_BYTES = 2**26  # of one open file, which is copied for each trial
MAX_MAPPED_BYTES = 2**30  # of all shared memory together
_MAP_FIXED = 0x10
_HARMLESS_DEVICES = ("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom")


class _OpenFile(NamedTuple):
    descriptor: int
    path: str
    flags: int
    offset: int
    copy: str | None  # of a file that is open for writing, as it was before the cell


class Inherited:
    """Parts a fork from the files and shared memory of its parent.

    Make it in the fork while the parent waits: offsets and shared memory still move with it.
    """

    def __init__(self, scratch: str, keep: int) -> None:
        self._files: list[_OpenFile] = []
        self._folder = tempfile.mkdtemp(prefix="open", dir=scratch)
        self.has_read_only_memory = False
        self._part_from_memory()
        descriptors = [int(name) for name in os.listdir("/proc/self/fd")]
        dead = os.open(scratch, os.O_PATH)  # reading or writing it fails
        for descriptor in descriptors:
            if descriptor > 2 and descriptor not in (keep, dead):
                with contextlib.suppress(OSError):
                    if self._note(descriptor):
                        continue
                os.dup2(dead, descriptor)

    def _note(self, descriptor: int) -> bool:
        """Whether it may stay open."""
        import fcntl  # which Windows lacks

        link = f"/proc/self/fd/{descriptor}"
        status, path = os.stat(link), os.readlink(link)
        if not stat.S_ISREG(status.st_mode) or not path.startswith("/"):
            return path in _HARMLESS_DEVICES
        flags = fcntl.fcntl(descriptor, fcntl.F_GETFL) & (os.O_ACCMODE | os.O_APPEND)
        offset = os.lseek(descriptor, 0, os.SEEK_CUR)
        copy: str | None = os.path.join(self._folder, str(descriptor))
        access = flags & os.O_ACCMODE
        if access != os.O_RDONLY and status.st_size <= MAX_FILE_BYTES:
            shutil.copyfile(link, str(copy))
        elif access == os.O_WRONLY:
            copy, path = os.devnull, ""
        else:
            copy, flags = None, os.O_RDONLY
        self._files.append(_OpenFile(descriptor, path, flags, offset, copy))
        if copy is None:
            _reopen(link, descriptor, flags, offset)
        return copy is None

    def reopen(self, files: Overlay) -> None:
        """Give this trial its own offsets, and its own copies of what is open for writing."""
        own: dict[str, str] = {}
        for descriptor, path, _, _, copy in self._files:
            if copy is not None and path and path not in own:
                own[path] = shutil.copyfile(copy, os.path.join(files.folder, f"open{descriptor}"))
                files.adopt(path, own[path])
        for descriptor, path, flags, offset, copy in self._files:
            place = files.place(path) if path else path
            same = copy or f"/proc/self/fd/{descriptor}"
            _reopen(place if place != path else same, descriptor, flags, offset)

    def _part_from_memory(self) -> None:
        libc = ctypes.CDLL(None)
        room = MAX_MAPPED_BYTES
        for size, address in sorted(_writable_shared_mappings()):
            where = ctypes.c_void_p(address), ctypes.c_size_t(size)
            room -= size
            if room < 0:
                self.has_read_only_memory = True
                failed = libc.mprotect(*where, mmap.PROT_READ) != 0
            else:
                contents = ctypes.string_at(address, size)
                private = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED
                libc.mmap.restype = ctypes.c_void_p
                access = mmap.PROT_READ | mmap.PROT_WRITE
                failed = libc.mmap(*where, access, private, -1, ctypes.c_long(0)) != address
                if not failed:
                    ctypes.memmove(address, contents, size)
            if failed:
                raise OSError("shared memory could not be made private")


def _reopen(place: str, descriptor: int, flags: int, offset: int) -> None:
    fresh = os.open(place, flags)
    os.lseek(fresh, offset, os.SEEK_SET)
    os.dup2(fresh, descriptor)
    os.close(fresh)


def _writable_shared_mappings() -> list[tuple[int, int]]:
    """The size and address of each."""
    with open("/proc/self/maps", "rb") as maps:
        rows = [line.split()[:2] for line in maps]
    spans = [span.split(b"-") for span, access in rows if access[1::2] == b"ws"]
    return [(int(end, 16) - int(start, 16), int(start, 16)) for start, end in spans]
