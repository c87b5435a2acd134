"""Every private PyTorch call that we rely on, and the check that this torch has them."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator
from enum import Enum, auto
from functools import cache, partial
from operator import attrgetter, methodcaller
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

import torch
import torch.utils.checkpoint
from torch import Tensor

Node = Any  # torch.autograd.graph.Node leaves out the members that we need

OLDEST_TORCH = "2.10"
_REQUIRED = (
    "_C._autograd.SavedTensor.data",
    "_C._autograd._get_creation_meta",
    "_C._autograd._top_saved_tensors_default_hooks",
    "_C._DisableTorchDispatch",
    "_C._storage_Use_Count",
    "Tensor._use_count",
    "autograd._get_sequence_nr",
    "autograd.graph._engine_run_backward",
)


def _require_support() -> None:
    for name in _REQUIRED:
        try:
            attrgetter(name)(torch)
        except AttributeError:
            raise ImportError(
                f"inplace_magic needs torch.{name}, which torch {torch.__version__} lacks. "
                f"Install a tested release: pip install 'torch>={OLDEST_TORCH},<2.15'"
            ) from None


_require_support()

_C: Any = torch._C
sequence_nr = _C._autograd._get_sequence_nr
sequence_nr_of = methodcaller("_sequence_nr")
hidden_from_modes = _C.DisableTorchFunction
mode_depth = _C._len_torch_function_stack
_dispatch_depth = _C._len_torch_dispatch_stack
_DEFAULT_VIEW = _C._autograd.CreationMeta.DEFAULT
DISPATCHER_CODE = torch.overrides.handle_torch_function.__code__
CustomNode = torch.autograd.function.BackwardCFunction
STALE_ERROR = re.compile(r"modified by an inplace.* is at version (\d+); expected version (\d+)")


class Landmark(Enum):
    """A Python function inside torch whose calls tell us something that the mode does not."""

    MODULE_CALL = auto()
    MODULE_INIT = auto()
    OPTIMIZER_STEP = auto()
    FUNCTION_APPLY = auto()
    FUNCTION_FORWARD = auto()
    BACKWARD = auto()
    CHECKPOINT = auto()
    CHECKPOINT_PACK = auto()
    CHECKPOINT_UNPACK = auto()
    FAST_PATH = auto()
    COMPILED = auto()
    TRANSFORM = auto()
    EXPORT = auto()
    THREAD = auto()


# From torch 2.14 on, `checkpoint` is also a decorator, and both forms share one body.
_CHECKPOINT_BODY = getattr(
    torch.utils.checkpoint, "_checkpoint_impl", torch.utils.checkpoint.checkpoint
).__name__
_LANDMARKS = {
    "nn/modules/module.py": {
        "Module._wrapped_call_impl": Landmark.MODULE_CALL,
        "Module.__init__": Landmark.MODULE_INIT,
    },
    "optim/optimizer.py": {"Optimizer.profile_hook_step.wrapper": Landmark.OPTIMIZER_STEP},
    "autograd/function.py": {"Function.apply": Landmark.FUNCTION_APPLY},
    "autograd/graph.py": {"_engine_run_backward": Landmark.BACKWARD},
    "utils/checkpoint.py": {
        _CHECKPOINT_BODY: Landmark.CHECKPOINT,
        "_checkpoint_hook.__init__.pack_hook": Landmark.CHECKPOINT_PACK,
        "_checkpoint_hook.__init__.unpack_hook": Landmark.CHECKPOINT_UNPACK,
    },
    "nn/modules/activation.py": {"MultiheadAttention.forward": Landmark.FAST_PATH},
    "nn/modules/transformer.py": {
        "TransformerEncoder.forward": Landmark.FAST_PATH,
        "TransformerEncoderLayer.forward": Landmark.FAST_PATH,
    },
    "_dynamo/eval_frame.py": {"_TorchDynamoContext.__call__.compile_wrapper": Landmark.COMPILED},
    "jit/_trace.py": {"trace": Landmark.EXPORT, "trace_module": Landmark.EXPORT},
    "fx/_symbolic_trace.py": {"Tracer.trace": Landmark.EXPORT},
    "export/__init__.py": {"export": Landmark.EXPORT},
    "onnx/__init__.py": {"export": Landmark.EXPORT},
}
_TORCH_DIR = str(Path(torch.__file__).parent)


_APPLY_HAS_FRAME = isinstance(torch.autograd.Function.__dict__["apply"], classmethod)


def stands_in_for_apply(frame: FrameType) -> bool:
    """From torch 2.14 on, `Function.apply` is C++, and shows only by the method that gets `ctx`."""
    code = frame.f_code
    if _APPLY_HAS_FRAME or code.co_name not in ("forward", "setup_context") or not code.co_argcount:
        return False
    return issubclass(type(frame.f_locals[code.co_varnames[0]]), CustomNode)


def landmark(code: CodeType) -> Landmark | None:
    if code.co_qualname in ("Thread.start", "ThreadPoolExecutor.submit", "Executor.map"):
        return Landmark.THREAD
    if not code.co_filename.startswith(_TORCH_DIR):
        return None
    file = code.co_filename[len(_TORCH_DIR) + 1 :].replace("\\", "/")
    if file in ("_functorch/vmap.py", "_functorch/eager_transforms.py"):
        return None if code.co_name.startswith(("<module>", "_check")) else Landmark.TRANSFORM
    if file == "_functorch/_aot_autograd/runtime_wrappers.py" and code.co_name == "backward":
        return Landmark.COMPILED
    return _LANDMARKS.get(file, {}).get(code.co_qualname.replace(".<locals>", ""))


def remove_mode(mode: object) -> int | None:
    """Take `mode` off the function-mode stack wherever it stands, and give its position."""
    depth = mode_depth()
    if not depth:
        return None
    if depth == 1 and _C._get_function_stack_at(0) is mode:
        _C._pop_torch_function_stack()
        return 0
    stack = [_C._pop_torch_function_stack() for _ in range(depth)][::-1]
    for other in stack:
        if other is not mode:
            _C._push_on_torch_function_stack(other)
    return next((index for index, other in enumerate(stack) if other is mode), None)


def insert_mode(mode: object, position: int | None = None) -> None:
    lifted = []
    while position is not None and mode_depth() > position:
        lifted.append(_C._pop_torch_function_stack())
    _C._push_on_torch_function_stack(mode)
    while lifted:
        _C._push_on_torch_function_stack(lifted.pop())


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    """Our own tensor work: no gradient, no autocast, and unseen by the user's modes."""
    with (
        hidden_from_modes(),
        _C._DisableTorchDispatch(),
        _C._DisableAutocast(),
        torch.no_grad(),
    ):
        yield


@contextlib.contextmanager
def without_saved_tensor_hooks() -> Iterator[None]:
    lifted = []
    while hooks := _C._autograd._top_saved_tensors_default_hooks(True):
        lifted.append(hooks)
        _C._autograd._pop_saved_tensors_default_hooks()
    try:
        yield
    finally:
        for hooks in reversed(lifted):
            _C._autograd._push_saved_tensors_default_hooks(*hooks)


def active_unpack_hook() -> Any:
    hooks = _C._autograd._top_saved_tensors_default_hooks(True)
    return hooks and hooks[1]


@cache
def is_ordinary(tensor_type: type) -> bool:
    """False for lazy parameters, and subclasses that run their own Python code for every op."""
    if issubclass(tensor_type, (torch.nn.UninitializedParameter, torch.nn.UninitializedBuffer)):
        return False
    return getattr(tensor_type, "__torch_dispatch__", None) is Tensor.__torch_dispatch__


_NOTHING = torch.empty(0, device="cpu")


def version_probe(tensor: Tensor) -> Tensor | None:
    """An empty tensor that shares `tensor`'s version counter and keeps none of its memory."""
    if _dispatch_depth():
        with _C._DisableTorchDispatch():
            probe = tensor.detach()
    else:
        probe = tensor.detach()
    try:
        probe.data = _NOTHING
    except RuntimeError:  # quantized, nested and meta tensors take no dense CPU data
        return probe if probe.is_meta else None
    return probe


def version_of(tensor: Tensor) -> int | None:
    try:
        return tensor._version
    except RuntimeError:  # inference tensors have no counter
        return None


def base_of(tensor: Tensor) -> Tensor:
    base = tensor._base
    return tensor if base is None else base


def is_held_elsewhere(tensor: Any) -> bool:
    """False only if no node can have saved this tensor, nor any other on its memory."""
    storage = tensor.untyped_storage()  # which is the second of the two users that it always has
    return tensor._use_count() > 1 or _C._storage_Use_Count(storage._cdata) > 2


def is_protected_view(tensor: Tensor) -> bool:
    """Made by a multi-output op, a custom Function or under no_grad: autograd cannot rebase it."""
    return tensor._base is not None and _C._autograd._get_creation_meta(tensor) != _DEFAULT_VIEW


def unprotect_view(tensor: Tensor) -> None:
    _C._autograd._set_creation_meta(tensor, _DEFAULT_VIEW)


_SLOTS: dict[type, tuple[tuple[str, str], ...]] = {}


def raw_saved(node: Node) -> list[tuple[str, Any]]:
    """Each slot's SavedTensor. Its `.data` skips the version check and any unpack hook."""
    slots = _SLOTS.get(type(node))
    if slots is None:
        names = [name for name in dir(type(node)) if name.startswith("_raw_saved_")]
        slots = tuple((name.removeprefix("_raw_saved_"), name) for name in names)
        _SLOTS[type(node)] = slots
    found = []
    for slot, attribute in slots:
        try:
            raw = getattr(node, attribute)
        except RuntimeError:  # a list of saved tensors raises once freed
            continue
        if type(raw) is tuple:
            found += [(slot, item) for item in raw if item is not None]
        else:
            found.append((slot, raw))
    return found


def expected_version(node: Node, slot: str, current: int) -> int:
    """The version that a node we did not see being made expects. Only its error tells."""
    try:
        getattr(node, "saved_tensors" if isinstance(node, CustomNode) else f"_saved_{slot}")
    except RuntimeError as error:
        match = STALE_ERROR.search(str(error))
        if match and int(match[1]) == current:
            return int(match[2])
    return current


def ignores_slot(node: Node, slot: str) -> bool:
    """Train-mode BatchNorm saves its running statistics and never reads them."""
    return slot.startswith("running_") and getattr(node, "_saved_training", False)


def has_step_hooks(optimizer: Any) -> bool:
    return bool(optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks)


def input_shape(node: Node, index: int) -> list[int]:
    return node._input_metadata[index].shape


def input_count(node: Node) -> int:
    return len(node._input_metadata)


def mutated_arguments(func: Any) -> list[tuple[int, str]]:
    """Position and name of each argument that a `torch.ops` overload declares it writes."""
    arguments = func._schema.arguments if isinstance(func, torch._ops.OpOverload) else ()
    return [(i, a.name) for i, a in enumerate(arguments) if a.alias_info and a.alias_info.is_write]


def restage_recomputed(frame: Any, holder: Any, tensor: Tensor) -> None:
    """Let a checkpointed node unpack `tensor` once more, without running the block again."""
    task = _C._current_graph_task_id()
    holder.handles[task] = handle = torch.utils.checkpoint._Handle()
    frame.recomputed[task][handle] = tensor


def wrap_engine(wrapper: Callable[..., Any]) -> None:
    """Send every backward through `wrapper(engine, ...)`. Only for a trial's own process."""
    autograd: Any = torch.autograd
    autograd._engine_run_backward = partial(wrapper, autograd._engine_run_backward)


def profiler_events(profile: Any) -> list[tuple[str, int]]:
    """Each event's name and the bytes that it allocated or freed, in order of time."""
    events = sorted(profile.kineto_results.events(), key=lambda event: event.start_ns())
    return [(e.name(), e.nbytes() if e.name() == "[memory]" else 0) for e in events]
