"""torch's global switches that decide which kernels run, and so what a program computes."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch

_C: Any = torch._C
# Each has a `_get_` and a `_set_` function. One that this release lacks is left out.
_PLAIN = (
    "cudnn_enabled cudnn_benchmark cudnn_deterministic mkldnn_enabled mkldnn_deterministic "
    "deterministic_fill_uninitialized_memory float32_matmul_precision cudnn_allow_tf32"
).split()
_OF_MATMUL = (
    "allow_fp16_reduced_precision_reduction",
    "allow_bf16_reduced_precision_reduction",
    "allow_fp16_accumulation",
)
_ATTENTION_KERNELS = ("flash", "mem_efficient", "math", "cudnn")
# The newer way to ask for TF32. The wider ones come first, since they set those under them.
_PRECISIONS = [
    ("generic", "all"),
    *((side, op) for side in ("cuda", "mkldnn") for op in ("all", "matmul", "conv", "rnn")),
]


class _Switch(NamedTuple):
    read: Callable[[], Any]
    write: Callable[[Any], object]


def _determinism() -> tuple[bool, bool]:
    return _C._get_deterministic_algorithms(), _C._get_deterministic_algorithms_warn_only()


def _set_determinism(value: tuple[bool, bool]) -> None:
    torch.use_deterministic_algorithms(value[0], warn_only=value[1])


def _switches() -> list[_Switch]:
    switches = [_Switch(_determinism, _set_determinism)]
    for name in _PLAIN:
        if hasattr(_C, f"_get_{name}"):
            switches.append(_Switch(getattr(_C, f"_get_{name}"), getattr(_C, f"_set_{name}")))
    matmul = torch.backends.cuda.matmul
    for name in _OF_MATMUL:
        switches.append(_Switch(partial(getattr, matmul, name), partial(setattr, matmul, name)))
    for name in _ATTENTION_KERNELS:
        read, write = f"{name}_sdp_enabled", f"enable_{name}_sdp"
        switches.append(
            _Switch(getattr(torch.backends.cuda, read), getattr(torch.backends.cuda, write))
        )
    for place in _PRECISIONS:
        read_one, write_one = _C._get_fp32_precision_getter, _C._set_fp32_precision_setter
        switches.append(_Switch(partial(read_one, *place), partial(write_one, *place)))
    return switches


def _value_of(switch: _Switch) -> Any:
    """A switch's value. None for an older TF32 one, which raises once the newer ones disagree."""
    with contextlib.suppress(RuntimeError):
        return switch.read()
    return None


def read_switches() -> list[Any]:
    return [_value_of(switch) for switch in _switches()]


def set_switches(values: list[Any]) -> None:
    """Give the switches the values that `read_switches` gave in another process."""
    for switch, value in zip(_switches(), values, strict=True):
        if value is not None and value != _value_of(switch):
            switch.write(value)
