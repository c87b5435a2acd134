"""The limits that a user can set, and our table in `pyproject.toml`, which has a key for each."""

from __future__ import annotations

import contextlib
import math
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

RUNNERS = ("auto", "fork", "spawn")
MAX_SECONDS = 10**6  # a much longer timeout overflows in a system call
_TABLES = ("inplace_magic", "inplace-magic")


def _number(
    kind: type, default: float | None, text: str, least: float = 0, most: float = math.inf
) -> Any:
    return field(default=default, metadata={"kind": kind, "help": text, "range": (least, most)})


@dataclass(frozen=True)
class Settings:
    """The limits of one run, checked. Each is a flag of the command, and a key of the table."""

    stop_after: int | None = _number(
        int, None, "End the script after this many backward passes, as the next one begins.", 1
    )
    max_steps: int = _number(int, 300, "Statements kept in full. Detection goes on past it.")
    max_values: int = _number(int, 32, "Tensors with at most this many elements show their values.")
    copy_budget_mb: float = _number(
        float, 64.0, "Memory for the copies that catch silent overwrites."
    )
    max_nodes: int = _number(int, 150, "Larger graphs are folded by loop and by module.", 10)
    layout_seconds: float = _number(float, 10.0, "Time limit for Graphviz.", 0.1, MAX_SECONDS)
    trials: str = field(
        default="auto",
        metadata={
            "kind": str,
            "help": "How a trial's process is made. auto forks on Linux, and spawns a worker "
            "elsewhere or when an accelerator or a process group is in use.",
        },
    )
    trial_seconds: float | None = _number(
        float, None, "Time limit for all the trials of one search.", 0.1, MAX_SECONDS
    )

    def __post_init__(self) -> None:
        if self.trials not in RUNNERS:
            raise ValueError(f"trials must be one of {', '.join(RUNNERS)}, not {self.trials!r}")
        for name, about in SETTINGS.items():
            if "range" in about and (value := getattr(self, name)) is not None:
                least, most = about["range"]
                if not least <= value <= most:
                    wanted = f"{most:,} or less" if value > most else f"{least} or more"
                    raise ValueError(f"{name} must be {wanted}, not {value}")


SETTINGS = {each.name: each.metadata for each in fields(Settings)}
_KEYS = ("ignore", "per-file-ignores", *(name.replace("_", "-") for name in SETTINGS))


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def load_settings(given: Mapping[str, Any], near: Path | None = None) -> Settings:
    """The settings in `given` that are not None, and the project's for the rest.

    Raises `ValueError`.
    """
    with project_table(near) as (table, _):
        values = {}
        for name, about in SETTINGS.items():
            if (key := name.replace("_", "-")) in table:
                values[name] = _of_kind(key, table[key], about["kind"])
        of_project = Settings(**values)
    return replace(of_project, **{n: given[n] for n in SETTINGS if given.get(n) is not None})


def _of_kind(key: str, value: Any, kind: type) -> Any:
    if type(value) is kind or (kind is float and type(value) is int):
        return value
    noun = {int: "a whole number", float: "a number", str: "a string"}[kind]
    raise ValueError(f"{key} must be {noun}, not {value!r}")


@contextlib.contextmanager
def project_table(near: Path | None) -> Iterator[tuple[dict[str, Any], Path]]:
    """Our table in the nearest `pyproject.toml` that has one, and that file's folder.

    The search goes up from `near`, then from the working folder. Keys are given with dashes.
    A `ValueError`, of the search or of the block, names the file.
    """
    starts = [near.resolve()] if near else []
    with contextlib.suppress(FileNotFoundError):  # the working folder was deleted
        starts.append(Path.cwd())
    for folder in (folder for start in starts for folder in (start, *start.parents)):
        path = folder / "pyproject.toml"
        try:
            if (table := _our_table(path)) is not None:
                yield _with_known_keys(table), folder
                return
        except ValueError as error:
            raise ValueError(f"{path}, [tool.inplace_magic]: {error}") from None
    yield {}, Path()


def _our_table(path: Path) -> object:
    try:
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError:
        return None
    if not any(name in text for name in _TABLES):  # another tool's mistake is not ours to raise
        return None
    tools = tomllib.loads(text).get("tool", {})
    return next((tools[name] for name in _TABLES if name in tools), None)


def _with_known_keys(table: object) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise ValueError(f"it must be a table, whose keys are {', '.join(_KEYS)}")
    for key in table:
        if key.replace("_", "-") not in _KEYS:
            raise ValueError(f"unknown key {key!r}: the keys are {', '.join(_KEYS)}")
    return {key.replace("_", "-"): value for key, value in table.items()}
