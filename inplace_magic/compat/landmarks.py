"""Python functions in torch and the standard library whose calls tell us what the mode does not.

A landmark is known by its file and name, so that nothing has to be imported or patched.
`self_test.py` checks that each is still there, with the variables that we read.
"""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable
from enum import Enum, auto
from functools import cache
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch
import torch.utils.checkpoint

from .distributed import DDP_BUFFER_SYNC
from .frames import folders_of, path_below, path_in_stdlib, variables_of
from .nodes import CustomNode, Node


class Landmark(Enum):
    MODULE_CALL = auto()
    MODULE_INIT = auto()
    NEW_PARAMETER = auto()  # it passes no mode, and a statement's `call_triggers` must hear of it
    OPTIMIZER_STEP = auto()
    ZERO_GRAD = auto()
    STATE_TAKEN = auto()  # from an optimizer, with no op
    STATE_LOADED = auto()
    MODULE_CONVERTED = auto()
    LOADER_STARTED = auto()
    FUNCTION_APPLY = auto()
    FUNCTION_FORWARD = auto()
    BACKWARD = auto()
    CHECKPOINT = auto()
    CHECKPOINT_PACK = auto()
    CHECKPOINT_UNPACK = auto()
    BUFFER_SYNC = auto()
    FAST_PATH = auto()
    COMPILED = auto()
    COMPILED_BACKWARD = auto()
    EXPORT = auto()
    PROCESS_START = auto()
    THREAD_START = auto()
    TASK_SUBMIT = auto()
    TASK_RUN = auto()
    DEBUGGER = auto()

    __hash__ = object.__hash__  # an enum's own is a Python function


class ModuleCall(NamedTuple):
    module: Any
    args: tuple[Any, ...]


class StepCall(NamedTuple):
    optimizer: Any
    has_extras: bool  # a closure or hooks, which may run the user's code


class LoadCall(NamedTuple):
    owner: Any  # a module or an optimizer
    state: Any


class FunctionCall(NamedTuple):
    name: str
    args: tuple[Any, ...]
    node: Node = None  # known at the start only where `apply` has no frame
    outputs: Any = None  # known at the start only in `setup_context`


class EngineCall(NamedTuple):
    outputs: tuple[Any, ...]
    keep_graph: bool
    create_graph: bool
    inputs: tuple[Any, ...]
    accumulates: bool

    @property
    def only_builds_graph(self) -> bool:
        return self.create_graph and not self.accumulates


class CheckpointCall(NamedTuple):
    args: tuple[Any, ...]
    is_reentrant: bool


class Packing(NamedTuple):
    tensor: torch.Tensor
    block: Any  # torch's record, which recomputes the tensor


class CompiledCall(NamedTuple):
    function: Any
    args: tuple[Any, ...]


def _step(args: tuple[Any, ...], kwargs: dict[str, Any]) -> StepCall:
    optimizer, *others = args
    hooks = optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks
    return StepCall(optimizer, bool(hooks) or any((*others, *kwargs.values())))


def engine_call(outputs: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> EngineCall:
    return EngineCall(outputs, args[1], args[2], args[3], kwargs.get("accumulate_grad", False))


def _compiled(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> CompiledCall:
    # A module is compiled through a wrapper that keeps it as `__wrapped__`, or as a bound method.
    function = inspect.unwrap(function, stop=lambda f: hasattr(f, "__self__"))
    return CompiledCall(function, (*args, *kwargs.values()))


class LandmarkEntry(NamedTuple):
    mark: Landmark
    module: str
    name: str
    variables: tuple[str, ...] = ()
    make: Callable[..., Any] | None = None  # from those variables; else the first as it is

    @property
    def is_passing(self) -> bool:
        """Whether nothing goes unchecked if its start is missed."""
        return self.mark in (Landmark.MODULE_INIT, Landmark.NEW_PARAMETER, Landmark.ZERO_GRAD)

    def read(self, frame: FrameType) -> Any:
        if not self.variables:
            return None
        found = frame.f_locals
        if self.make is None:
            return found[self.variables[0]]
        return self.make(*[found[name] for name in self.variables])


# From torch 2.14 on, `checkpoint` is also a decorator, and `Function.apply` is C++.
_CHECKPOINT = getattr(torch.utils.checkpoint, "_checkpoint_impl", None)
APPLY_HAS_FRAME = isinstance(torch.autograd.Function.__dict__["apply"], classmethod)
_SELF = ("self",)
_TABLE: dict[str, list[tuple[Any, ...]]] = {
    "torch.nn.modules.module": [
        (Landmark.MODULE_CALL, "Module._wrapped_call_impl", ("self", "args"), ModuleCall),
        (Landmark.MODULE_INIT, "Module.__init__", _SELF),
        (Landmark.STATE_LOADED, "Module.load_state_dict", ("self", "state_dict"), LoadCall),
        (Landmark.MODULE_CONVERTED, "Module._apply", _SELF),
    ],
    "torch.nn.parameter": [(Landmark.NEW_PARAMETER, "Parameter.__new__")],
    "torch.optim.optimizer": [
        (Landmark.OPTIMIZER_STEP, "Optimizer.profile_hook_step.wrapper", ("args", "kwargs"), _step),
        (Landmark.ZERO_GRAD, "Optimizer.zero_grad", ("set_to_none",)),
        (Landmark.STATE_TAKEN, "Optimizer.state_dict", _SELF),
        (Landmark.STATE_LOADED, "Optimizer.load_state_dict", ("self", "state_dict"), LoadCall),
    ],
    "torch.utils.data.dataloader": [(Landmark.LOADER_STARTED, "DataLoader.__iter__", _SELF)],
    "torch.autograd.function": [
        (
            Landmark.FUNCTION_APPLY,
            "Function.apply",
            ("cls", "args"),
            lambda cls, args: FunctionCall(cls.__name__, args),
        )
    ]
    * APPLY_HAS_FRAME,
    "torch.autograd.graph": [
        (Landmark.BACKWARD, "_engine_run_backward", ("t_outputs", "args", "kwargs"), engine_call)
    ],
    "torch.utils.checkpoint": [
        (
            Landmark.CHECKPOINT,
            "_checkpoint_impl" if _CHECKPOINT else "checkpoint",
            ("args", "use_reentrant"),
            lambda args, is_reentrant: CheckpointCall(args, is_reentrant is not False),
        ),
        (Landmark.CHECKPOINT_PACK, "_checkpoint_hook.__init__.pack_hook", ("x", "frame"), Packing),
        (Landmark.CHECKPOINT_UNPACK, "_checkpoint_hook.__init__.unpack_hook", ("holder",)),
    ],
    DDP_BUFFER_SYNC[0]: [(Landmark.BUFFER_SYNC, DDP_BUFFER_SYNC[1], _SELF)],
    "torch.nn.modules.activation": [(Landmark.FAST_PATH, "MultiheadAttention.forward", _SELF)],
    "torch.nn.modules.transformer": [
        (Landmark.FAST_PATH, "TransformerEncoder.forward", _SELF),
        (Landmark.FAST_PATH, "TransformerEncoderLayer.forward", _SELF),
    ],
    "torch._dynamo.eval_frame": [
        (
            Landmark.COMPILED,
            "_TorchDynamoContext.__call__.compile_wrapper",
            ("fn", "args", "kwargs"),
            _compiled,
        )
    ],
    "torch.jit._trace": [(Landmark.EXPORT, "trace"), (Landmark.EXPORT, "trace_module")],
    "torch.fx._symbolic_trace": [(Landmark.EXPORT, "Tracer.trace")],
    "torch.export": [(Landmark.EXPORT, "export")],
    "torch.onnx": [(Landmark.EXPORT, "export")],
    "multiprocessing.process": [(Landmark.PROCESS_START, "BaseProcess.start", _SELF)],
    "threading": [(Landmark.THREAD_START, "Thread.start", _SELF)],
    "concurrent.futures.thread": [
        (Landmark.TASK_SUBMIT, "_WorkItem.__init__", _SELF),
        (Landmark.TASK_RUN, "_WorkItem.run", _SELF),
    ],
    "bdb": [(Landmark.DEBUGGER, "Bdb.set_trace", _SELF)],
}
ENTRIES = [
    LandmarkEntry(mark, home, *rest) for home, rows in _TABLE.items() for mark, *rest in rows
]
_BY_NAME = {(entry.module, entry.name): entry for entry in ENTRIES}
_COMPILED_BACKWARD = LandmarkEntry(
    Landmark.COMPILED_BACKWARD, "torch._functorch._aot_autograd.runtime_wrappers", "backward"
)
_TORCH_DIRS = folders_of(torch.__file__)
_DISPATCHING = frozenset(
    "torch._tensor torch.overrides torch.functional torch.nn.functional torch._jit_internal "
    "torch._ops torch.utils._device torch.distributed.c10d_logger".split()
)


@cache
def _module_of(filename: str) -> str:
    """The name of the module in a file of torch or the standard library, and else empty."""
    in_torch = path_below(_TORCH_DIRS, filename)
    path = f"torch.{in_torch}" if in_torch else path_in_stdlib(filename) or ""
    return path.removesuffix(".py").replace(os.sep, ".").removesuffix(".__init__")


def landmark(code: CodeType) -> LandmarkEntry | None:
    module = _module_of(code.co_filename)
    if (module, code.co_name) == _COMPILED_BACKWARD[1:3]:
        return _COMPILED_BACKWARD
    entry = _BY_NAME.get((module, code.co_qualname.replace(".<locals>", "")))
    variables = {*code.co_varnames, *code.co_freevars}
    return entry if entry and variables.issuperset(entry.variables) else None


def called_module(frame: FrameType) -> Any:
    """The module of a `MODULE_CALL` frame."""
    return frame.f_locals["self"]


def only_dispatches(code: CodeType) -> bool:
    """Whether it is one of torch's thin wrappers, which no reader wants as the place of a call."""
    return _module_of(code.co_filename) in _DISPATCHING


def is_loader_worker(process: Any) -> bool:
    return process._target is torch.utils.data._utils.worker._worker_loop


def stands_in_for_apply(frame: FrameType) -> bool:
    """Where `Function.apply` has no frame, it shows only by the method that gets `ctx`."""
    code = frame.f_code
    if APPLY_HAS_FRAME or code.co_name not in ("forward", "setup_context") or not code.co_argcount:
        return False
    return issubclass(type(variables_of(frame)[code.co_varnames[0]]), CustomNode)


def read_function_call(frame: FrameType) -> FunctionCall:
    """The call of a custom Function, read from a frame that `stands_in_for_apply`."""
    arguments, variables = inspect.getargs(frame.f_code), variables_of(frame)
    node, *args = (variables[name] for name in arguments.args)
    args += variables[arguments.varargs] if arguments.varargs else ()
    name = type(node).__name__.removesuffix("Backward")
    if frame.f_code.co_name == "setup_context":
        return FunctionCall(name, tuple(args[0]), node, args[1])
    return FunctionCall(name, tuple(args), node)
