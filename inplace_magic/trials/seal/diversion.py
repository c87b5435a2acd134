"""Sends the functions of `os`, `open` and the native readers and writers of tensors through an overlay."""

from __future__ import annotations

import contextlib
import io
import os
import stat
import threading
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from ...compat.sealing import native_file_functions, safetensors_functions
from .journal import WRITE_FLAGS
from .overlay import Overlay

Function = Callable[..., Any]
# Where these are native, as on Windows from Python 3.12, they do not call `os.stat`.
# For each: its test of a file's mode, and whether it follows a link.
_PATH_TESTS: dict[str, tuple[Function, bool]] = {
    "exists": (bool, True),
    "lexists": (bool, False),
    "isdir": (stat.S_ISDIR, True),
    "isfile": (stat.S_ISREG, True),
    "islink": (stat.S_ISLNK, False),
}


class _OverlayEntry:
    """An `os.DirEntry` as the overlay sees it."""

    def __init__(self, name: Any, path: Any, absolute: str, type_of: Function) -> None:
        self.name, self.path, self._absolute = name, path, absolute
        self._type = partial(type_of, absolute)

    def __fspath__(self) -> Any:
        return self.path

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self._absolute, follow_symlinks=follow_symlinks)

    def inode(self) -> int:
        return os.lstat(self._absolute).st_ino

    def is_symlink(self) -> bool:
        return stat.S_ISLNK(self._type(False))

    def is_junction(self) -> bool:
        return False

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return stat.S_ISDIR(self._type(follow_symlinks))

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return stat.S_ISREG(self._type(follow_symlinks))


class _Entries(contextlib.AbstractContextManager, Iterator[_OverlayEntry]):
    def __init__(self, entries: list[_OverlayEntry]) -> None:
        self._entries = iter(entries)

    def __next__(self) -> _OverlayEntry:
        return next(self._entries)

    def close(self, *_: object) -> None:
        self._entries = iter(())

    __exit__ = close


class Diversion:
    """Sends the file functions of Python to the overlay.

    Each handler takes the real function, and then that function's own arguments.
    """

    def __init__(self, files: Overlay, before_checkpoint: Callable[[str], None]) -> None:
        self.files = files
        self._before_checkpoint = before_checkpoint
        self._thread = threading.local()

    @property
    def is_busy(self) -> bool:
        """Whether one of our handlers is running.

        Inside a handler, paths are real and every function does what it always did.
        """
        return getattr(self._thread, "busy", False)

    @contextlib.contextmanager
    def real_paths(self, busy: bool = True) -> Iterator[None]:
        was_busy, self._thread.busy = self.is_busy, busy
        try:
            yield
        finally:
            self._thread.busy = was_busy

    def replacements(self) -> list[tuple[Function, Function]]:
        table: dict[str, Function] = {
            "open": self._open_descriptor,
            "stat access statvfs getxattr listxattr": self._look,
            "lstat readlink": partial(self._look, follow=False),
            "chmod chown lchown utime truncate setxattr removexattr chflags": self._change,
            "fchmod fchown": lambda real, *args: None,  # the file may be a real one
            "mkdir mkfifo": self._create,
            "remove unlink": partial(self._remove, False),
            "rmdir": partial(self._remove, True),
            "rename replace": self._rename,
            "symlink": self._symlink,
            "link": self._link,
            "listdir": self._listdir,
            "scandir": self._scandir,
            "chdir": self._chdir,
            "getcwd": lambda real: self.files.cwd,
        }
        handlers = [
            (getattr(os, name), handler)
            for names, handler in table.items()
            for name in names.split()
            if hasattr(os, name)
        ]
        handlers.append((io.open, self._open))
        for name, (test, follow) in _PATH_TESTS.items():
            function = getattr(os.path, name)
            if function.__module__ not in ("genericpath", "posixpath", "ntpath"):
                handlers.append((function, partial(self._test_path, test, follow)))
        if functions := safetensors_functions():
            handlers += zip(functions, (self._save_tensors, self._open_tensors), strict=True)
        return [(real, partial(self._call, handler)) for real, handler in handlers]

    def divert_native_functions(self) -> None:
        def divert(owner: Any, name: str, position: int, writes: bool) -> None:
            real = getattr(owner, name)

            def diverted(*args: Any, **kwargs: Any) -> Any:
                has_path = len(args) > position and isinstance(args[position], str | os.PathLike)
                if has_path and not self.is_busy:
                    find = self._find_for_native
                    place = self._call(find, real, args[position], writes)
                    args = (*args[:position], place, *args[position + 1 :])
                return real(*args, **kwargs)

            is_static = not position and isinstance(owner, type)
            setattr(owner, name, staticmethod(diverted) if is_static else diverted)

        for function in native_file_functions():
            divert(*function)

    def _find_for_native(self, real: Function, name: Any, writes: bool) -> str:
        path = self.files.path(name)
        return self.files.for_writing(path, False) if writes else self.files.for_reading(path)

    def _save_tensors(self, real: Function, tensor_dict: Any, filename: Any, **kw: Any) -> Any:
        self._before_checkpoint(os.fsdecode(filename))
        return real(tensor_dict, self._find_for_native(real, filename, writes=True), **kw)

    def _open_tensors(self, real: Function, filename: Any, *args: Any, **kwargs: Any) -> Any:
        return real(self._find_for_native(real, filename, writes=False), *args, **kwargs)

    def _test_path(self, test: Function, follow: bool, real: Function, path: Any) -> bool:
        try:
            return test(self._look(os.stat if follow else os.lstat, path, follow=follow).st_mode)
        except (OSError, ValueError):
            return False

    def _call(self, handler: Function, real: Function, /, *args: Any, **kwargs: Any) -> Any:
        if self.is_busy:
            return real(*args, **kwargs)
        with self.real_paths():
            try:
                return handler(real, *args, **kwargs)
            except OSError as error:
                if args and error.filename is not None:
                    error.filename = args[0]
                raise

    def _open(self, real: Function, file: Any, *args: Any, **kwargs: Any) -> Any:
        """Open a file at its place in the overlay.

        An opener leaves the file its `name`, and is handed the flags.
        """
        opener = kwargs.pop("opener", None) or partial(os.open, mode=0o666)

        def diverted_opener(name: Any, flags: int) -> int:
            with self.real_paths(False):
                return opener(name, flags)

        return real(file, *args, **kwargs, opener=diverted_opener)

    def _open_descriptor(
        self, real: Function, path: Any, flags: int, mode: int = 0o777, *, dir_fd: Any = None
    ) -> int:
        if path == os.devnull:
            return real(path, flags, mode)
        files = self.files
        is_new = bool(flags & os.O_CREAT and flags & os.O_EXCL)
        path = files.path(path, dir_fd, not (is_new or flags & getattr(os, "O_NOFOLLOW", 0)))
        if is_new:
            place = files.for_creating(path)
        elif flags & WRITE_FLAGS and not (files.is_own(path) and os.path.isdir(path)):
            place = files.for_writing(path, keep_contents=not flags & os.O_TRUNC)
        else:
            place = files.for_reading(path)
        descriptor = real(place, flags, mode)
        files.open_folders[descriptor] = path
        return descriptor

    def _path(self, name: Any, options: dict[str, Any], follow: bool = True) -> str:
        follow = follow and options.get("follow_symlinks", True)
        return self.files.path(name, options.pop("dir_fd", None), follow)

    def _look(self, real: Function, path: Any, *args: Any, follow: bool = True, **kw: Any) -> Any:
        if not isinstance(path, int):
            path = self.files.for_looking(self._path(path, kw, follow))
        return real(path, *args, **kw)

    def _change(self, real: Function, path: Any, *args: Any, **kwargs: Any) -> None:
        if isinstance(path, int):
            if real.__name__ == "truncate":  # which needs a descriptor that is open for writing
                real(path, *args, **kwargs)
            return
        path = self._path(path, kwargs, follow=real.__name__ != "lchown")
        place = self.files.place(path)
        if self.files.is_own(place) or stat.S_ISREG(os.lstat(place).st_mode):
            real(self.files.for_writing(path), *args, **kwargs)

    def _create(self, real: Function, path: Any, *args: Any, **kwargs: Any) -> None:
        real(self.files.for_creating(self._path(path, kwargs, False)), *args, **kwargs)

    def _remove(self, as_folder: bool, real: Function, path: Any, **kwargs: Any) -> None:
        self.files.remove(self._path(path, kwargs, False), as_folder)

    def _rename(
        self, real: Function, src: Any, dst: Any, *, src_dir_fd: Any = None, dst_dir_fd: Any = None
    ) -> None:
        files = self.files
        files.rename(files.path(src, src_dir_fd, False), files.path(dst, dst_dir_fd, False))

    def _symlink(self, real: Function, src: Any, dst: Any, *args: Any, **kwargs: Any) -> None:
        real(src, self.files.for_creating(self._path(dst, kwargs, False)), *args, **kwargs)

    def _link(
        self,
        real: Function,
        src: Any,
        dst: Any,
        *,
        src_dir_fd: Any = None,
        dst_dir_fd: Any = None,
        follow_symlinks: bool = True,
    ) -> None:
        files = self.files
        source = files.for_writing(files.path(src, src_dir_fd))
        real(source, files.for_creating(files.path(dst, dst_dir_fd, False)))

    def _folder(self, path: Any) -> str | None:
        if isinstance(path, int):
            return self.files.open_folders.get(path)
        return self.files.path(os.curdir if path is None else path)

    def _listdir(self, real: Function, path: Any = None) -> list[Any]:
        if (folder := self._folder(path)) is None:
            return real(path)
        names = self.files.listing(folder)
        return list(map(os.fsencode, names)) if isinstance(path, bytes) else names

    def _scandir(self, real: Function, path: Any = None) -> Any:
        folder = self._folder(path)
        if folder is None:
            return real(path)
        prefix = "" if isinstance(path, int) else os.curdir if path is None else os.fspath(path)
        join = os.path.join
        return _Entries(
            [
                _OverlayEntry(
                    name, join(prefix, name), join(folder, os.fsdecode(name)), self._type_of
                )
                for name in self._listdir(real, path)
            ]
        )

    def _type_of(self, path: str, follow: bool) -> int:
        """The type of a file, as the overlay sees it.

        Never refused: a walk passes files that others keep writing, such as the notebook.
        """
        with self.real_paths(), contextlib.suppress(OSError):
            return os.lstat(self.files.place(self.files.path(path, follow=follow))).st_mode
        return 0

    def _chdir(self, real: Function, path: Any) -> None:
        folder = self._folder(path)
        real(path if folder is None else self.files.place(folder))
        self.files.cwd = folder or os.getcwd()
