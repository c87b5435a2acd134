"""Regions that we look away from: they would trace our code too, or change under a mode."""

from __future__ import annotations

from types import FrameType
from typing import TYPE_CHECKING, Any

import torch

from .ops import tensors_in
from .paths import module_attributes
from .torch_private import Landmark, hidden_from_modes, sequence_nr
from .tracer import Leave

if TYPE_CHECKING:
    from .recorder import Recorder

NAMES = {
    Landmark.COMPILED: "torch.compile",
    Landmark.TRANSFORM: "a torch.func transform",
    Landmark.EXPORT: "tracing or export",
    Landmark.FAST_PATH: "the inference fast path of attention",
    Landmark.THREAD: "another thread",
}


def enter(recorder: Recorder, mark: Landmark, frame: FrameType) -> Leave | None:
    if mark is Landmark.THREAD:
        if frame.f_back is recorder.tracer.stack[-1].frame:
            recorder.note_blind_spot(NAMES[mark], recorder.tracer.spot())
        return None
    if mark is Landmark.FAST_PATH and not _may_take_fast_path(frame.f_locals["self"]):
        return None
    spot = recorder.tracer.spot()
    if not recorder.backwards.running:
        recorder.note_blind_spot(NAMES[mark], spot)
    recorder.nodes.account_for(sequence_nr(), spot)
    resume = recorder.suspend()

    def leave(result: Any, error: BaseException | None) -> None:
        resume(result, error)
        recorder.nodes.account_for(sequence_nr(), spot, expected=True)
        with hidden_from_modes():
            for output in tensors_in((result,)):
                recorder.nodes.read_history(output)

    return leave


def _may_take_fast_path(module: torch.nn.Module) -> bool:
    if module_attributes(module).get("training", True):
        return False
    with hidden_from_modes():
        return not torch.is_grad_enabled() or any(
            not any(p.requires_grad for p in part.parameters())
            for part in (module, *getattr(module, "layers", ())[:1])
        )
