"""Takes a built-in optimizer's step as one write, where following its ops could show nothing."""

from __future__ import annotations

from types import FrameType
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from .memory import Memory, memory_of, region_of
from .torch_private import has_step_hooks, hidden_from_modes
from .tracer import Leave

if TYPE_CHECKING:
    from .recorder import Recorder


def _is_unwatched(tensor: Tensor, memory: Memory | None) -> bool:
    if memory is None or memory.keeps or memory.cuts or memory.live_saves():
        return False
    return tensor.is_contiguous() or 0 not in tensor.stride()


def _parameters(optimizer: Any, arguments: tuple[Any, ...]) -> list[tuple[Tensor, Memory]] | None:
    """Those that the step will write. None if its ops have to be followed one by one."""
    cls = type(optimizer)
    is_built_in = getattr(torch.optim, cls.__name__, None) is cls
    if not is_built_in or has_step_hooks(optimizer) or any(arguments):
        return None
    if optimizer.defaults.get("differentiable"):
        return None
    found = []
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            if (grad := parameter.grad) is not None:
                memory = memory_of(parameter)
                if not (_is_unwatched(parameter, memory) and _is_unwatched(grad, memory_of(grad))):
                    return None
                assert memory is not None
                found.append((parameter, memory))
    return found


def enter_step(recorder: Recorder, frame: FrameType) -> Leave:
    optimizer, *others = frame.f_locals["args"]
    leave_owner = recorder.tracer.enter_owner(recorder.owners.of(optimizer))
    if any(group.get("fused") for group in optimizer.param_groups):
        recorder.skimming.end()
    parameters = _parameters(optimizer, (*others, *frame.f_locals["kwargs"].values()))
    if not parameters:
        return leave_owner
    spot, steps = recorder.tracer.spot(), recorder.steps
    versions = [parameter._version for parameter, _ in parameters]
    for parameter, memory in parameters if steps.open else ():
        if steps.wants(memory):
            steps.before_write(memory, recorder.names.on(memory), None, region_of(parameter))
    resume = recorder.suspend()

    def leave(result: Any, error: BaseException | None) -> None:
        resume(result, error)
        with hidden_from_modes():
            for (parameter, memory), before in zip(parameters, versions, strict=True):
                if error is not None:
                    steps.cancel_write(memory)
                    continue
                memory.note_write((spot, "step", before, parameter._version))
                offset = int(parameter.storage_offset())
                recorder.graph.add_grouped_write(lambda: "step", memory, offset, spot)
        recorder.count_writes(0 if error else len(parameters))
        for current in steps.open:
            current.is_explained = True  # the optimizer's own state moved too
        leave_owner(result, error)

    return leave
