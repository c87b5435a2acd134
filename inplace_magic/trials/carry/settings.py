"""The state that lives in no variable: random generators, torch's switches, the cells' text."""

from __future__ import annotations

import importlib
import linecache
import random
import sys
from typing import Any

import torch

from ...compat import carrying
from ...compat.sealing import accelerators_in_use
from ...compat.switches import read_switches, set_switches

_SWITCHES: list[tuple[Any, Any]] = [
    (random.getstate, random.setstate),
    (torch.get_rng_state, torch.set_rng_state),
    (torch.get_default_dtype, torch.set_default_dtype),
    (torch.is_grad_enabled, torch.set_grad_enabled),
    (torch.is_anomaly_enabled, torch.set_anomaly_enabled),
]


def current() -> dict[str, Any]:
    numpy_random = sys.modules.get("numpy.random")
    return {
        "switches": [read() for read, _ in _SWITCHES],
        "kernels": read_switches(),
        "device": torch.get_default_device(),
        "accelerators": {kind: _of_accelerator(kind) for kind in accelerators_in_use()},
        "numpy": numpy_random and numpy_random.get_state(),
        "hooks": carrying.global_hooks(),
        "arguments": sys.argv,
        # Cells are in no file, and have no time of change.
        "cells": {
            name: entry
            for name, entry in list(linecache.cache.items())
            if len(entry) == 4 and entry[1] is None
        },
    }


def _of_accelerator(kind: str) -> tuple[int | None, Any]:
    module = torch.get_device_module(kind)
    if hasattr(module, "get_rng_state_all"):
        return module.current_device(), module.get_rng_state_all()
    return None, module.get_rng_state()


def restore(settings: dict[str, Any]) -> None:
    torch.manual_seed(torch.initial_seed())  # of accelerators that only the cell will start
    for (_, write), value in zip(_SWITCHES, settings["switches"], strict=True):
        write(value)
    set_switches(settings["kernels"])
    torch.set_default_device(None if settings["device"].type == "cpu" else settings["device"])
    for kind, (index, state) in settings["accelerators"].items():
        module = torch.get_device_module(kind)
        if index is None:
            module.set_rng_state(state)
        else:
            module.set_device(index)
            module.set_rng_state_all(state)
    if settings["numpy"]:
        importlib.import_module("numpy.random").set_state(settings["numpy"])
    elif "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed(0)
    for name, table in carrying.global_hooks().items():
        table.clear()
        table.update(settings["hooks"][name])
    sys.argv = settings["arguments"]
    linecache.cache.update(settings["cells"])
