"""What the command prints: progress while the script runs, and the report after it."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..trace import Trace


def own_rank() -> str | None:
    """This process's rank under a launcher such as torchrun. None if it runs alone."""
    return os.environ.get("RANK") if os.environ.get("WORLD_SIZE", "1") != "1" else None


def show_progress(line: str) -> None:
    print(f"\r{line}\x1b[K", end="", file=sys.stderr, flush=True)


def clear_progress() -> None:
    if sys.stderr.isatty():
        print("\r\x1b[K", end="", file=sys.stderr)


def present(trace: Trace, path: Path | None) -> None:
    """Print the findings, and save the report if there is a `path`."""
    from ..trace import save
    from ..view import text

    label = f"inplace_magic, rank {own_rank()}" if own_rank() else "inplace_magic"
    sys.stderr.write(f"\n{label}: {text.diagnosis(trace._report)}\n")
    if path is not None:
        try:
            save(trace, path)
        except (OSError, RuntimeError) as error:
            print(f"{label}: could not save {path}: {error}", file=sys.stderr)
