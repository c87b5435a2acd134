"""The ops that advice is about, and how to run one in place."""

from __future__ import annotations

import sys
from collections import Counter
from types import FrameType
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

from ..evidence import CallKey
from .ops import Args, Kwargs
from .user_code import is_user_frame

ACTIVATIONS = frozenset(
    "relu relu6 leaky_relu rrelu elu selu celu silu mish hardswish hardsigmoid hardtanh threshold "
    "sigmoid tanh gelu softplus softsign prelu log_sigmoid dropout dropout1d dropout2d dropout3d "
    "alpha_dropout feature_alpha_dropout".split()
)
UPDATES = frozenset(
    "add sub mul div pow neg abs exp log sqrt rsqrt square sin cos clamp clamp_min clamp_max clip "
    "masked_fill lerp addcmul addcdiv".split()
)


def family(name: str) -> str | None:
    """`relu` for both `relu` and `relu_`. None for an op that advice is not about."""
    name = name.strip("_")
    return name if name in ACTIVATIONS or name in UPDATES else None


def in_place_form(func: Any, name: str, kwargs: Kwargs) -> tuple[Any, Kwargs] | None:
    if "inplace" in kwargs:
        return func, {**kwargs, "inplace": True}
    method = getattr(Tensor, f"{name}_", None)
    return method and (method, kwargs)


class InPlaceMode(TorchFunctionMode):
    """Runs the chosen calls in place. With none chosen, it costs the same, for a fair baseline."""

    def __init__(self, chosen: frozenset[CallKey]) -> None:
        super().__init__()
        self._chosen = chosen
        self._counts: Counter[tuple[str, int, str]] = Counter()
        self.changed = 0

    def __torch_function__(
        self, func: Any, types: Any, args: Args = (), kwargs: Kwargs | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if name := family(getattr(func, "__name__", "")):
            frame: FrameType | None = sys._getframe(1)
            while frame is not None and not is_user_frame(frame):
                frame = frame.f_back
            if frame is not None:
                line = frame.f_code.co_filename, frame.f_lineno, name
                self._counts[line] += 1
                form = in_place_form(func, name, kwargs)
                if form and CallKey(*line, self._counts[line]) in self._chosen:
                    func, kwargs = form
                    self.changed += 1
        return func(*args, **kwargs)
