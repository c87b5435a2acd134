"""What each torch function does to its arguments. The rules are tables; adding one is one line."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from ...compat.distributed import is_collective
from ...compat.op_table import FALSE_COPIES, MAY_COPY, TURNS
from ...compat.tensors import mutated_arguments
from ...facts import Bypass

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
# Their result may be on the same memory, and have no `_base` to show it.
_MAY_ALIAS = (
    FALSE_COPIES
    | MAY_COPY
    | _names("""
    unsafe_chunk unsafe_split unsafe_split_with_sizes view view_as squeeze
    dropout dropout1d dropout2d dropout3d
""")
)
_EXPOSING = _names("""
    numpy __array__ __dlpack__ data_ptr untyped_storage storage __cuda_array_interface__
""")
NOT_WRITES = _names("requires_grad_ share_memory_ detach_ rename_ _coalesced_")
_IN_PLACE_OPERATORS = _names("""
    __setitem__ __iadd__ __isub__ __imul__ __itruediv__ __idiv__ __ifloordiv__ __imod__ __ipow__
    __iand__ __ior__ __ixor__ __ilshift__ __irshift__
""")
SHAPE_ONLY_WRITES = frozenset(f"{name}_" for name in (*TURNS, "as_strided"))
_SETTERS = {
    "requires_grad_": "requires_grad",
    "retain_grad": "retains_grad",
    "register_hook": "hooks",
}
_KNOWN_MODULES = ("torch._tensor", "torch.functional", "torch.nn.functional")
_OVERWRITES = _names("""
    __setitem__ data= copy_ fill_ zero_ normal_ uniform_ random_ bernoulli_ exponential_ cauchy_
    log_normal_ geometric_ kaiming_uniform_ constant_
""")

_SELECTIVE = ("__setitem__", "masked_", "index_", "scatter_", "put_", "fill_diagonal_")


def argument_at(args: Args, kwargs: Kwargs, position: int, name: str, default: Any = None) -> Any:
    return args[position] if position < len(args) else kwargs.get(name, default)


def _first(args: Args, kwargs: Kwargs) -> Iterable[Any]:
    return args[:1] or list(kwargs.values())[:1]


def _statistics(flag: str) -> WriteRule:
    """The rule for a norm that updates its statistics if `flag` is set.

    F.batch_norm takes the statistics at 1 and 2, torch.batch_norm at 3 and 4.
    """

    def rule(args: Args, kwargs: Kwargs) -> Iterable[Any]:
        if flag in kwargs:
            pair = [argument_at(args, kwargs, 1, "running_mean")]
            pair.append(argument_at(args, kwargs, 2, "running_var"))
            return pair if kwargs[flag] else ()
        return args[3:5] if len(args) > 5 and args[5] else ()

    return rule


def _renormed_weight(args: Args, kwargs: Kwargs) -> Iterable[Any]:
    return args[1:2] if kwargs.get("max_norm") is not None else ()


def _fused_step(args: Args, kwargs: Kwargs) -> Iterable[Any]:
    return [group for position, group in enumerate(args) if position != 1]  # 1 holds the grads


_RULES: dict[str, tuple[WriteRule, Bypass | None]] = {
    **dict.fromkeys(
        ("batch_norm", "native_batch_norm", "_native_batch_norm_legit", "cudnn_batch_norm"),
        (_statistics("training"), Bypass.STATISTICS),
    ),
    "batch_norm_update_stats": (lambda args, kwargs: args[1:3], Bypass.STATISTICS),
    "fused_moving_avg_obs_fake_quant": (lambda args, kwargs: args[3:7], Bypass.STATISTICS),
    "instance_norm": (_statistics("use_input_stats"), Bypass.STATISTICS),
    "embedding": (_renormed_weight, None),
    "embedding_bag": (_renormed_weight, None),
    "_fused_sgd_": (_fused_step, Bypass.KERNEL),
    "_fused_adam_": (_fused_step, Bypass.KERNEL),
    "_fused_adamw_": (_fused_step, Bypass.KERNEL),
    "_fused_adagrad_": (_fused_step, Bypass.KERNEL),
    "_amp_foreach_non_finite_check_and_unscale_": (_first, Bypass.KERNEL),
    **dict.fromkeys(("apply_", "map_", "map2_"), (_first, Bypass.KERNEL)),
}


@dataclass(slots=True)
class Op:
    name: str
    rule: WriteRule | None = None
    bypass: Bypass | None = None
    is_recorded: bool = True
    is_backward: bool = False
    may_alias: bool = False
    exposes: bool = False
    is_composite: bool = False  # may write arguments that no rule names
    is_collective: bool = False
    sets: str | None = None  # the attribute, for `t.data = ...` and its kin
    compiled: str | None = None  # the function's name, for all that a compiled call writes
    is_uneventful: bool = field(init=False)  # `shape`, `dim` and the like
    gets_grad: bool = field(init=False)
    may_write: bool = field(init=False)  # with no keyword, or else it changes an attribute
    reads_target: bool = field(init=False)  # what it writes depends on what was there
    is_selective: bool = field(init=False)  # a mask or an index picks what it writes
    carries_values: bool = field(init=False)  # not if inputs give only a shape, or it detaches

    def __post_init__(self) -> None:
        self.is_uneventful, self.gets_grad = self.name in METADATA, self.name == "grad"
        self.may_write = bool(self.rule or self.is_composite or self.sets)
        self.reads_target = self.name not in _OVERWRITES
        self.is_selective = self.name.startswith(_SELECTIVE) and self.rule is not None
        self.carries_values = not self.name.endswith(("_like", "_as", "_as_")) and not (
            self.name.startswith(("new_", "detach", "batch_norm", "instance_norm"))
        )

    @property
    def writes_after_saving(self) -> bool:
        """Whether it saves its inputs before it writes.

        False for `embedding`, which renormalises its weight first and saves afterwards.
        """
        return self.rule is not _renormed_weight

    def targets(self, args: Args, kwargs: Kwargs) -> list[Tensor]:
        """The tensors that this call is about to write."""
        if self.rule in (_first, _rebinding) and args and "out" not in kwargs:
            if type(args[0]) is Tensor or type(args[0]) is Parameter:
                return [args[0]]
        written = list(self.rule(args, kwargs)) if self.rule else []
        if kwargs:
            written.append(kwargs.get("out"))
            is_idle_dropout = "p" in kwargs and not (kwargs["p"] and kwargs.get("training", True))
            if kwargs.get("inplace") and not is_idle_dropout:
                written += _first(args, kwargs)
        return tensors_in(written)


def may_name_a_target(kwargs: Kwargs) -> bool:
    """Whether a call's keywords can make it write, whatever its op."""
    return "out" in kwargs or "inplace" in kwargs


def tensors_in(values: Iterable[Any]) -> list[Tensor]:
    found = []
    for value in values:
        kind = type(value)
        if kind is Tensor or kind is Parameter:  # `issubclass` is slow with torch's metaclass
            found.append(value)
        elif kind is float or kind is int or kind is bool or value is None:
            continue
        elif issubclass(kind, (list, tuple)):
            found += [item for item in value if issubclass(type(item), Tensor)]
        elif issubclass(kind, Tensor):
            found.append(value)
    return found


def substitute(value: Any, replacements: dict[int, Tensor]) -> Any:
    """`value`, or a call's arguments, with some tensors replaced by their ids."""
    if type(value) in (list, tuple):
        return type(value)(substitute(item, replacements) for item in value)
    if type(value) is dict:
        return {key: substitute(item, replacements) for key, item in value.items()}
    return replacements.get(id(value), value)


def _declared(arguments: list[tuple[int, str]]) -> WriteRule:
    return lambda args, kwargs: [argument_at(args, kwargs, *argument) for argument in arguments]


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
            return Op(f"{attribute}=", is_recorded=attribute != "grad", sets=attribute)
    if is_collective(func):
        return Op(name, _first, Bypass.KERNEL, is_collective=True)
    rule, bypass = _RULES.get(name, (None, None))
    if rule is None and name not in NOT_WRITES:
        if arguments := mutated_arguments(func):
            rule, bypass = _declared(arguments), Bypass.KERNEL  # an extension's need not bump
        elif name in _IN_PLACE_OPERATORS or (name.endswith("_") and not name.endswith("__")):
            rule = _first
    is_backward = func in (Tensor.backward, torch.autograd.backward, torch.autograd.grad)
    return Op(
        name,
        rule,
        bypass,
        is_recorded=not (is_backward or name in METADATA or name in ("grad", "grad_fn")),
        is_backward=is_backward,
        may_alias=name in _MAY_ALIAS,
        exposes=name in _EXPOSING,
        is_composite=hasattr(func, "overloads")
        or (isinstance(func, FunctionType) and func.__module__ not in _KNOWN_MODULES),
        sets=_SETTERS.get(name),
    )
