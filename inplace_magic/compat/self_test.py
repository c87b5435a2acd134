"""Tries each private thing that we rely on, so that a torch which moved one gives no all-clear.

It runs no backward, draws no random number and imports nothing, so the program cannot tell.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from .errors import RefusalReason, refusal_reason
from .frames import with_nested
from .landmarks import ENTRIES, Landmark, LandmarkEntry, landmark
from .modes import hidden_from_modes, unobserved, without_saved_tensor_hooks
from .nodes import LEAF_NODE, VIEW_WRITE_NODE, expected_version, raw_saved, sequence_nr
from .tensors import version_probe

_LOST_WITH = {
    Landmark.BACKWARD: "backward passes, so wrong gradients",
    Landmark.FUNCTION_APPLY: "custom Functions",
    Landmark.CHECKPOINT: "checkpointed blocks",
    Landmark.CHECKPOINT_PACK: "checkpointed blocks",
    Landmark.CHECKPOINT_UNPACK: "checkpointed blocks",
    Landmark.BUFFER_SYNC: "the buffers that DistributedDataParallel broadcasts",
    Landmark.COMPILED: "compiled functions",
    Landmark.MODULE_CALL: "the calls of modules",
    Landmark.OPTIMIZER_STEP: "optimizers' steps",
    Landmark.STATE_LOADED: "what `load_state_dict` shares",
    Landmark.LOADER_STARTED: "whether a DataLoader has persistent workers",
    Landmark.PROCESS_START: "whether other processes are started",
    Landmark.TASK_SUBMIT: "thread pools",
    Landmark.TASK_RUN: "thread pools",
}


def cannot_check() -> list[str]:
    """What this torch keeps from us, among the modules that are imported by now."""
    lost = [
        _LOST_WITH[entry.mark]
        for entry in ENTRIES
        if entry.mark in _LOST_WITH and entry.module in sys.modules and not _is_there(entry)
    ]
    return list(dict.fromkeys([*lost, *_failed_experiments()]))


def _is_there(entry: LandmarkEntry) -> bool:
    found: Any = sys.modules[entry.module]
    for part in entry.name.split("."):
        if not inspect.isroutine(found):
            found = getattr(found, part, None)
    code = getattr(inspect.unwrap(found), "__code__", None)
    return code is not None and any(landmark(inner) is entry for inner in with_nested(code))


def _leaf() -> torch.Tensor:
    return torch.ones(2, dtype=torch.float32, device="cpu", requires_grad=True)


def _shows_saved_tensors() -> bool:
    number = sequence_nr()
    result: Any = _leaf().exp()
    node = result.grad_fn
    ((slot, raw),) = raw_saved(node)
    probe = version_probe(raw.data)
    result[:1].detach().add_(1)
    return (
        node._sequence_nr() == number
        and node.metadata is result.grad_fn.metadata
        and raw.data.untyped_storage() is result.untyped_storage()
        and probe is not None
        and probe._version == 1
        and expected_version(node, slot, 1) == 0
    )


def _names_nodes_as_known() -> bool:
    result: Any = _leaf() * 2
    first = result.grad_fn.next_functions[0][0]
    result[:1].add_(1)
    return (type(first).__name__, type(result.grad_fn).__name__) == (LEAF_NODE, VIEW_WRITE_NODE)


def _words_refusals_as_known() -> bool:
    targets = {
        RefusalReason.LEAF: _leaf(),
        RefusalReason.VIEW: (_leaf() * 2).unbind()[0],
        RefusalReason.OVERLAP: _leaf().detach().expand(2, 2),
    }
    reasons = []
    for target in targets.values():
        try:
            target.add_(1)
        except RuntimeError as error:
            reasons.append(refusal_reason(error))
    return reasons == list(targets)


def _shows_writes_to_a_mode() -> bool:
    seen = []

    class Listing(TorchFunctionMode):
        def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None):  # type: ignore[no-untyped-def]
            seen.append(func.__name__)
            return func(*args, **(kwargs or {}))

    with hidden_from_modes():
        tensor = _leaf().detach()
    others = [
        torch._C._pop_torch_function_stack() for _ in range(torch._C._len_torch_function_stack())
    ]
    try:
        with torch._C._EnableTorchFunction(), Listing():
            tensor.data += 1
            tensor[0] = 1
    finally:
        for mode in reversed(others):
            torch._C._push_on_torch_function_stack(mode)
    return seen == ["__get__", "add_", "__set__", "__setitem__"]


_EXPERIMENTS: dict[str, Callable[[], bool]] = {
    "saved tensors": _shows_saved_tensors,
    "leaves and writes to views": _names_nodes_as_known,
    "refused writes": _words_refusals_as_known,
    "writes through `.data` or an index": _shows_writes_to_a_mode,
}


@cache
def _failed_experiments() -> list[str]:
    failed = []
    for subject, experiment in _EXPERIMENTS.items():
        try:
            with (
                unobserved(),
                without_saved_tensor_hooks(),
                torch.inference_mode(False),
                torch.enable_grad(),
            ):
                works = experiment()
        except Exception:
            works = False
        failed += [] if works else [subject]
    return failed
