"""Calls that are taken as one write: a built-in optimizer's step, and DDP's sync of buffers."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ....compat.landmarks import StepCall
from ....facts import Bypass
from ...state.calls import Call
from ...state.memory import memory_of
from ...state.ops import Op, tensors_in
from ...state.run import Run
from ...state.saves import may_be_saved
from ..calls import Calls
from ..mode import WatchMode
from ..tracer import Leave
from ..writes import Writes

_STEP = Op("step")
_FUSED_STEP = Op("step", bypass=Bypass.KERNEL)
_BUFFER_SYNC = Op("broadcast", bypass=Bypass.BUFFER_SYNC)


def _needs_own_ops(tensors: list[Tensor], run: Run) -> bool:
    """Whether a finding could depend on just which op reads or writes one of these."""
    has_tags = bool(run.trails)
    for tensor in tensors:
        memory = memory_of(tensor)
        if memory is None or (has_tags and run.trails.tags_on(memory)):
            return True
        if memory.saves is not None and may_be_saved(memory):
            return True
    return False


def _is_shared(tensor: Tensor) -> bool:
    memory = memory_of(tensor)
    return memory is not None and bool(memory.keepers or memory.protections)


def _written_by(step: StepCall, run: Run) -> list[Tensor]:
    """Its parameters, and any of their state that another holder has.

    None at all if its ops have to be followed one by one.
    """
    optimizer, cls = step.optimizer, type(step.optimizer)
    is_built_in = getattr(torch.optim, cls.__name__, None) is cls
    if not is_built_in or step.has_extras or optimizer.defaults.get("differentiable"):
        return []
    parameters: list[Tensor] = []
    grads: list[Tensor] = []  # some options make the step write these too
    state: list[Tensor] = []
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            if (grad := parameter.grad) is not None:
                parameters.append(parameter)
                grads.append(grad)
                if isinstance(own := dict.get(optimizer.state, parameter), dict):
                    state += tensors_in(own.values())
    if _needs_own_ops(grads + state, run) or any(map(_is_shared, grads)):
        return []
    return parameters + list(filter(_is_shared, state))


class BulkWrites:
    def __init__(self, run: Run, writes: Writes, calls: Calls) -> None:
        self._run = run
        self._writes = writes
        self._calls = calls

    def enter_step(self, mode: WatchMode, step: StepCall) -> Leave | None:
        is_fused = any(group.get("fused") for group in step.optimizer.param_groups)
        return self._enter(mode, _FUSED_STEP if is_fused else _STEP, _written_by(step, self._run))

    def enter_buffer_sync(self, mode: WatchMode, model: torch.nn.Module) -> Leave | None:
        """Take DistributedDataParallel's broadcast as one write to the model's buffers."""
        return self._enter(mode, _BUFFER_SYNC, list(model.buffers()))

    def _enter(self, mode: WatchMode, op: Op, tensors: list[Tensor]) -> Leave | None:
        if not tensors:
            return None
        call = Call(op, None, (), {}, self._run.frame.position(), from_user=False)
        self._calls.before(call)
        self._writes.begin(call, tensors)
        resume = mode.suspend()

        def leave(result: Any, error: BaseException | None) -> None:
            resume(result, error)
            if error is None:
                self._calls.after(call, None)
            else:
                self._calls.failed(call, error)

        return leave
