"""`inference-write`: PyTorch refused a write, outside `inference_mode`, to a tensor made in it."""

from __future__ import annotations

from dataclasses import replace

from torch import Tensor

from ..compat.errors import RefusalReason
from ..model import Kind
from .common.refusal import Refusal, RefusalRule, RefusedCall, made_by


class InferenceWrite(Refusal):
    kind = Kind.INFERENCE_WRITE
    what = "an inference tensor, outside inference mode"
    made = "{name} was made under `inference_mode`"
    why = (
        "A tensor made under `inference_mode` has no version counter, so outside that mode a "
        "write to it could not be checked."
    )
    cure = "Clone it first, or use `torch.no_grad()` where it is made."


class InferenceWriteRule(RefusalRule):
    reasons = {RefusalReason.INFERENCE}

    def is_culprit(self, tensor: Tensor) -> bool:
        return tensor.is_inference()

    def evidence_of(self, refused: RefusedCall) -> InferenceWrite:
        return replace(InferenceWrite.of(refused), origin=made_by(refused.target))
