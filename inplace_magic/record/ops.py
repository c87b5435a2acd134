"""What each torch function does to its arguments. The rules are tables; adding one is one line."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import torch
from torch import Tensor

from ..evidence import Bypass
from .torch_private import mutated_arguments

Args = tuple[Any, ...]
Kwargs = dict[str, Any]
WriteRule = Callable[[Args, Kwargs], Iterable[Any]]


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


METADATA = _names("""
    shape size dim ndim ndimension numel nelement dtype device layout stride storage_offset
    requires_grad is_leaf _version _base is_cuda is_cpu is_meta is_sparse is_nested is_mkldnn
    is_quantized is_xpu is_mps is_contiguous is_floating_point is_complex element_size __len__
    __hash__ _set_grad_enabled retains_grad itemsize nbytes get_device is_inference
""")
# These sound like a copy, and may return the same memory.
FALSE_COPIES = _names("""
    detach data numpy __array__ cpu cuda to type type_as float double half bfloat16 long int bool
    contiguous as_tensor asarray
""")
_OTHER_ALIASES = _names("""
    unsafe_chunk unsafe_split unsafe_split_with_sizes reshape reshape_as flatten ravel view view_as
    squeeze __getitem__ dropout dropout1d dropout2d dropout3d
""")
_EXPOSING = _names("""
    numpy __array__ __dlpack__ data_ptr untyped_storage storage __cuda_array_interface__
""")
_NOT_WRITES = _names("requires_grad_ share_memory_ detach_ rename_ _coalesced_")
_IN_PLACE_OPERATORS = _names("""
    __setitem__ __iadd__ __isub__ __imul__ __itruediv__ __idiv__ __ifloordiv__ __imod__ __ipow__
    __iand__ __ior__ __ixor__ __ilshift__ __irshift__
""")
SHAPE_ONLY_WRITES = _names("unsqueeze_ squeeze_ t_ transpose_ swapaxes_ swapdims_ as_strided_")
_KNOWN_MODULES = ("torch._tensor", "torch.functional", "torch.nn.functional")
RANDOM = ("rand", "dropout", "bernoulli", "normal", "uniform", "multinomial", "poisson", "rrelu")


def _argument(args: Args, kwargs: Kwargs, position: int, name: str, default: Any = None) -> Any:
    return args[position] if position < len(args) else kwargs.get(name, default)


def _first(args: Args, kwargs: Kwargs) -> Iterable[Any]:
    return args[:1] or list(kwargs.values())[:1]


def _statistics(flag: str) -> WriteRule:
    """F.batch_norm takes the statistics at 1 and 2, torch.batch_norm at 3 and 4."""

    def rule(args: Args, kwargs: Kwargs) -> Iterable[Any]:
        if flag in kwargs:
            pair = [_argument(args, kwargs, 1, "running_mean")]
            pair.append(_argument(args, kwargs, 2, "running_var"))
            return pair if kwargs[flag] else ()
        return args[3:5] if len(args) > 5 and args[5] else ()

    return rule


def _renormed_weight(args: Args, kwargs: Kwargs) -> Iterable[Any]:
    return args[1:2] if kwargs.get("max_norm") is not None else ()


def _fused_step(args: Args, kwargs: Kwargs) -> Iterable[Any]:
    return [group for position, group in enumerate(args) if position != 1]  # 1 holds the grads


_RULES: dict[str, tuple[WriteRule, Bypass | None]] = {
    "batch_norm": (_statistics("training"), Bypass.STATISTICS),
    "native_batch_norm": (_statistics("training"), Bypass.STATISTICS),
    "instance_norm": (_statistics("use_input_stats"), Bypass.STATISTICS),
    "embedding": (_renormed_weight, None),
    "embedding_bag": (_renormed_weight, None),
    "_fused_sgd_": (_fused_step, Bypass.KERNEL),
    "_fused_adam_": (_fused_step, Bypass.KERNEL),
    "_fused_adamw_": (_fused_step, Bypass.KERNEL),
    "_fused_adagrad_": (_fused_step, Bypass.KERNEL),
    "all_reduce": (_first, Bypass.KERNEL),
    "broadcast": (_first, Bypass.KERNEL),
}


@dataclass(frozen=True, slots=True)
class Op:
    name: str
    rule: WriteRule | None = None
    bypass: Bypass | None = None
    is_recorded: bool = True
    is_backward: bool = False
    may_alias: bool = False
    exposes: bool = False
    is_composite: bool = False  # may write arguments that no rule names
    sets: str | None = None  # the attribute, for `t.data = ...` and its kin

    @property
    def carries_values(self) -> bool:
        """False if the inputs give only a shape, or if the op asks to drop the history."""
        return not self.name.endswith(("_like", "_as", "_as_")) and not self.name.startswith(
            ("new_", "detach", "batch_norm", "instance_norm")
        )

    def targets(self, args: Args, kwargs: Kwargs) -> list[Tensor]:
        """The tensors that this call is about to write."""
        if self.rule is _first and args and type(args[0]) is Tensor and "out" not in kwargs:
            return [args[0]]
        written = list(self.rule(args, kwargs)) if self.rule else []
        if kwargs:
            written.append(kwargs.get("out"))
            is_idle_dropout = "p" in kwargs and not (kwargs["p"] and kwargs.get("training", True))
            if kwargs.get("inplace") and not is_idle_dropout:
                written += _first(args, kwargs)
        return tensors_in(written)


_NO_TENSORS = (int, float, bool, type(None))


def tensors_in(values: Iterable[Any]) -> list[Tensor]:
    found = []
    for value in values:
        kind = type(value)
        if kind in _NO_TENSORS:
            continue
        if kind is Tensor or issubclass(kind, Tensor):
            found.append(value)
        elif issubclass(kind, (list, tuple)):
            found += [item for item in value if issubclass(type(item), Tensor)]
    return found


def _declared(arguments: list[tuple[int, str]]) -> WriteRule:
    return lambda args, kwargs: [_argument(args, kwargs, *argument) for argument in arguments]


def _rebinding(args: Args, kwargs: Kwargs) -> Iterable[Any]:
    return args[:1]


def describe(func: Any) -> Op:
    name = getattr(func, "__name__", "call").partition(".")[0]
    if name in ("__get__", "__set__", "__delete__"):
        attribute = getattr(func.__self__, "fget", func.__self__).__name__
        if name == "__get__":
            name = attribute
        elif attribute == "data":
            return Op("data=", _rebinding, Bypass.REBINDING, sets=attribute)
        else:
            return Op(f"{attribute}=", sets=attribute)
    rule, bypass = _RULES.get(name, (None, None))
    if rule is None and name not in _NOT_WRITES:
        if arguments := mutated_arguments(func):
            rule = _declared(arguments)
        elif name in _IN_PLACE_OPERATORS or (name.endswith("_") and not name.endswith("__")):
            rule = _first
    is_backward = func in (Tensor.backward, torch.autograd.backward, torch.autograd.grad)
    return Op(
        name,
        rule,
        bypass,
        is_recorded=not (is_backward or name in METADATA or name in ("grad", "grad_fn")),
        is_backward=is_backward,
        may_alias=name in FALSE_COPIES or name in _OTHER_ALIASES,
        exposes=name in _EXPOSING,
        is_composite=hasattr(func, "overloads")
        or (isinstance(func, FunctionType) and func.__module__ not in _KNOWN_MODULES),
        sets={"requires_grad_": "requires_grad", "retain_grad": "retains_grad"}.get(name),
    )
