"""Writes repaired files: all of them or none, and each as its author saved it."""

from __future__ import annotations

import contextlib
import importlib.util
import io
import linecache
import os
import stat
import tokenize
from collections.abc import Sequence
from pathlib import Path

from ...source.edited import EditedSource, line_as_run
from ...source.staging import staged


def rewrite(files: Sequence[EditedSource]) -> None:
    """Write the edited files, all or none.

    Raises `RuntimeError`, with every file as it was, if one cannot be written.
    """
    with contextlib.ExitStack() as cleanup:
        ready = []
        for edited in files:
            source = edited.source
            path = Path(os.path.realpath(source.filename))  # a link stays a link
            try:
                old = path.read_bytes()
                new = _repaired(old, edited)
                if not (path.stat().st_mode & stat.S_IWUSR and os.access(path, os.W_OK)):
                    raise ValueError("it is read-only")
                ready.append((path, *(staged(path, data, cleanup) for data in (new, old))))
            except (OSError, ValueError) as error:
                raise _refusal(source.filename, error) from None
        with contextlib.ExitStack() as undo:
            for path, repaired, original in ready:
                try:
                    os.replace(repaired, path)
                except OSError as error:
                    raise _refusal(str(path), error) from None
                undo.callback(os.replace, original, path)
            undo.pop_all()
    for source in (edited.source for edited in files):
        linecache.cache.pop(source.filename, None)
        # Python would trust its compiled copy after an edit of the same size in the same second.
        with contextlib.suppress(OSError):
            os.remove(importlib.util.cache_from_source(source.filename))


def _refusal(filename: str, error: Exception) -> RuntimeError:
    cause = getattr(error, "strerror", None) or str(error)
    return RuntimeError(f"Cannot edit {filename}: {cause}. Nothing was changed.")


def _repaired(data: bytes, edited: EditedSource) -> bytes:
    """The file's new bytes, with its own encoding, byte order mark and line ends."""
    changed = ValueError("it has changed since the run, so run `--fix` again")
    try:
        encoding = tokenize.detect_encoding(io.BytesIO(data).readline)[0]
        saved = io.StringIO(data.decode(encoding), newline="").readlines()
    except (SyntaxError, UnicodeError):
        raise changed from None
    old, new = [line.rstrip("\r\n") for line in saved], edited.lines
    if tuple(old) != edited.source.lines:
        raise ValueError("it holds this repair already") if old == new else changed
    ends = [line[len(bare) :] for line, bare in zip(saved, old, strict=True)]
    lines = []
    for lineno, line in enumerate(new, 1):
        was = min(line_as_run(edited.origins, lineno), len(ends))
        lines.append(line + (ends[was - 1] or ends[0] or os.linesep))
    if not ends[-1]:
        lines[-1] = new[-1]
    return "".join(lines).encode(encoding)
