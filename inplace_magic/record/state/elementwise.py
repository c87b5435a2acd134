"""The ops that advice is about, and how to run one in place."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from .ops import Kwargs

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
    """An op's name without its underscores. None for an op that advice is not about."""
    name = name.strip("_")
    return name if name in ACTIVATIONS or name in UPDATES else None


def in_place_form(func: Any, name: str, kwargs: Kwargs) -> tuple[Any, Kwargs] | None:
    if "inplace" in kwargs:
        return func, {**kwargs, "inplace": True}
    method = getattr(Tensor, f"{name}_", None)
    return method and (method, kwargs)
