"""Chooses what to carry, writes it before the cell runs, and reads it for each trial."""

from __future__ import annotations

import contextlib
import importlib
import itertools
import os
import pickle
import shutil
import sys
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from ...compat import carrying
from ...compat.modes import hidden_from_modes
from ...record.program.paths import is_tensor
from ...record.program.user_code import is_users_module
from ...source.uses import uses_of
from ..program import Program, TrialError
from ..seal import Journal
from ..variables import users_names
from . import memory, settings
from .pickling import CodePickler, Pickler, Uncopied, Unpickler

MAX_BYTES = 2**33  # and at most a quarter of the free space


def pack(program: Program, folder: str, journal: Journal) -> None:
    variables, uses = program.variables, uses_of(program.source)
    wanted = [n for n in users_names(variables) if n in uses.words and n not in uses.made_anew]
    uncopied: dict[str, Uncopied] = {}
    while (pickler := _write_state(variables, wanted, uncopied, folder, journal)) is None:
        pass
    for name in uses.read_first.intersection(wanted):
        # Any other thing that was left behind may be used only after the fault's own backward.
        if is_tensor(variables[name]) and (why := pickler.lost.get(id(variables[name]))):
            raise TrialError(f"The cell {why}.")
    with open(os.path.join(folder, "memory"), "wb") as file:
        try:
            blocks = memory.write(pickler.holders, file)
        except OSError as error:  # a mapping that is gone, or a full disk
            raise TrialError(f"The cell's variables could not be copied: {error}.") from None
    # `import a.b` in an earlier cell is what gives `a` its `b`.
    submodules = [
        name
        for name in list(sys.modules)
        if name.partition(".")[0] in pickler.modules and uses.words >= set(name.split(".")[1:])
    ]
    submodules += carrying.slow_imports(pickler.modules, uses.words)
    with open(os.path.join(folder, "program"), "wb") as file:
        CodePickler(file).dump((program, blocks, submodules))


def _write_state(
    variables: dict[str, Any],
    wanted: list[str],
    uncopied: dict[str, Uncopied],
    folder: str,
    journal: Journal,
) -> Pickler | None:
    """Write the wanted variables to a file, and return the pickler.

    None if one more variable proved to be `uncopied`, which spoils the file.
    """
    present = settings.current()  # with the modes on, since the default device is one
    with open(os.path.join(folder, "state"), "wb") as file, hidden_from_modes():
        room = min(MAX_BYTES, shutil.disk_usage(folder).free // 4)
        pickler = Pickler(file, variables, journal, room)
        own = ((None, name, variables[name]) for name in wanted)
        for module, name, value in itertools.chain(own, _data_of_users_modules(pickler.modules)):
            pickler.variable = label = f"{module}.{name}" if module else name
            try:
                pickler.dump((module, name, uncopied.get(label, value)))
            except OverflowError:
                uncopied[label] = Uncopied("it is too large")
                return None
            except Exception:
                if label in uncopied:
                    raise
                uncopied[label] = Uncopied(type(value).__name__)
                return None
        pickler.variable = "torch's global hooks"
        pickler.dump(None)
        try:
            pickler.dump(present)
        except Exception:
            raise TrialError("A global hook of torch's cannot be copied for a trial.") from None
    return pickler


def _data_of_users_modules(names: set[str]) -> Iterator[tuple[str, str, Any]]:
    """The worker imports these again, which loses what has been set in them since."""
    done = {"__main__"}
    while names - done:
        done.add(name := min(names - done, key=str))
        if is_users_module(module := sys.modules.get(name)):
            members = vars(module)
            yield from ((name, key, members[key]) for key in users_names(members))


def unpack(folder: str, refuse: Callable[[str], NoReturn]) -> Program:
    with open(os.path.join(folder, "program"), "rb") as file:
        program, blocks, submodules = pickle.load(file)
    for name in submodules:
        with contextlib.suppress(ImportError):
            importlib.import_module(name)
    with open(os.path.join(folder, "memory"), "rb") as file:
        holders = memory.read(blocks, file)
    with open(os.path.join(folder, "state"), "rb") as file:
        unpickler = Unpickler(file, program.variables, holders, refuse)
        while (entry := unpickler.load()) is not None:
            module, name, value = entry
            home = vars(importlib.import_module(module)) if module else program.variables
            home[name] = value
        settings.restore(unpickler.load())
    return program
