"""The first half of replacing a file in one step."""

from __future__ import annotations

import contextlib
import os
import shutil
import uuid
from pathlib import Path


def staged(path: Path, data: bytes, cleanup: contextlib.ExitStack) -> Path:
    """A temporary file with this data in the same folder, from where a rename is atomic.

    If there is a file at `path`, it has that one's owner and mode.
    """
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    with open(temporary, "xb") as file:
        cleanup.callback(temporary.unlink, missing_ok=True)
        if path.exists():
            with contextlib.suppress(OSError, AttributeError):  # as this user and system allow
                os.chown(temporary, path.stat().st_uid, path.stat().st_gid)
            shutil.copymode(path, temporary)
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    return temporary
