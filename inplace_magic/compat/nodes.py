"""Private facts about autograd's nodes: their class names, numbers and saved tensors."""

from __future__ import annotations

import inspect
import math
from collections.abc import Sequence
from functools import cache
from operator import methodcaller
from typing import Any, NamedTuple

import torch
import torch.utils.checkpoint
from torch import Tensor

from .errors import is_about_freed_graph, stale_error
from .op_table import op_of_node

Node = Any  # torch.autograd.graph.Node leaves out the members that we need
CustomNode = torch.autograd.function.BackwardCFunction
_C: Any = torch._C
sequence_nr = _C._autograd._get_sequence_nr
running_node = _C._current_autograd_node
sequence_nr_of = methodcaller("_sequence_nr")

LEAF_NODE = "AccumulateGrad"
LeafNode = _C._functions.AccumulateGrad
VIEW_WRITE_NODE = "CopySlices"  # it hides the real node, and what that saved
REBUILT_VIEW_NODE = "AsStridedBackward0"
MADE_WITH_NO_OP = (REBUILT_VIEW_NODE, "UndefinedGradBackward", "Error")  # by torch itself
CAST_NODE = "ToCopyBackward0"
REENTRANT_NODE = "CheckpointFunctionBackward"
HOOK_TABLES = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
RESULT_SLOTS = frozenset(("result", "result0", "result1", "output", "indices", "tensors"))
NORM_STATISTICS_SLOTS = ("result1", "result2")
SCRATCH_ARGUMENTS = ("reserve", "reserveSpace", "workspace")
_COPYING_NODES = tuple(
    "AccumulateGrad Clone ToCopy View UnsafeView ReshapeAlias Slice Select Index Cat Stack "
    "TBackward Transpose Permute Expand Repeat Squeeze Unsqueeze Alias AsStrided Split "
    "Unbind".split()
)
_REARRANGING_NODES = frozenset(
    f"{op}Backward0" for op in "View UnsafeView ReshapeAlias T Transpose Permute Unsqueeze".split()
)
# For products: the edges whose gradient reads a slot. Any other slot is taken to feed all edges.
_FACTORS = {"self": (1,), "other": (0,), "mat2": (0,), "vec": (0,), "tensor": (0,)}
_READERS = {
    **dict.fromkeys(("Mul", "Mm", "Bmm", "Mv", "Dot"), _FACTORS),
    "Addmm": {"mat1": (2,), "mat2": (1,)},
    "Convolution": {"input": (1,), "weight": (0,)},
}


def op_of(node: Node) -> str:
    """The name of the op that made a node.

    `NativeBatchNormBackward0` gives `native_batch_norm`, and a custom node its Function.
    """
    name = type(node).__name__
    return name.removesuffix("Backward") if isinstance(node, CustomNode) else op_of_node(name)


def only_copies(node_name: str) -> bool:
    return node_name.startswith(_COPYING_NODES)


def only_rearranges(node_name: str) -> bool:
    """Whether it hands on the very elements that it gets, in another shape or order."""
    return node_name in _REARRANGING_NODES


def edges_reading(node_name: str, slot: str) -> Sequence[int] | None:
    return _READERS.get(node_name.removesuffix("Backward0"), {}).get(slot)


def holds_result(slot: str) -> bool:
    return slot.startswith(("result", "output"))


class NodeClass(NamedTuple):
    name: str
    slots: tuple[tuple[str, str], ...]  # of what it can save: each name, and the attribute for it


class _NodeClasses(dict[type, NodeClass]):
    def __missing__(self, cls: type) -> NodeClass:
        names = [name for name in dir(cls) if name.startswith("_raw_saved_")]
        slots = tuple((name.removeprefix("_raw_saved_"), name) for name in names)
        self[cls] = NodeClass(cls.__name__, slots)
        return self[cls]


NODE_CLASSES = _NodeClasses()


def raw_saved(node: Node) -> list[tuple[str, Any]]:
    """Each slot's SavedTensor. Its `.data` skips the version check and any unpack hook."""
    found = []
    for slot, attribute in NODE_CLASSES[type(node)].slots:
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
        if (stale := stale_error(error)) and stale.found == current:
            return stale.expected
    return current


def ignores_slot(node: Node, slot: str) -> bool:
    """Whether a node saves this tensor and never reads it.

    Train-mode BatchNorm saves its running statistics and never reads them.
    """
    return slot.startswith("running_") and getattr(node, "_saved_training", False)


def input_shape(node: Node, index: int) -> list[int]:
    return node._input_metadata[index].shape


def input_dtype(node: Node, index: int) -> torch.dtype:
    return node._input_metadata[index].dtype


def has_scratch_space(node_name: str) -> bool:
    """Whether its kernel may overwrite a saved buffer, one of `SCRATCH_ARGUMENTS`, as it runs."""
    return node_name.startswith(("Cudnn", "Miopen", "Mkldnn"))


def argument_names(op: Any) -> list[str]:
    return [argument.name for argument in op._schema.arguments]


def backward_of(node: Node) -> Any:
    """The `backward` of a custom node's Function."""
    return inspect.unwrap(node._forward_cls.backward)


def is_checkpoint_holder(packed: object) -> bool:
    return type(packed).__module__ == torch.utils.checkpoint.__name__


def restage_recomputed(block: Any, holder: Any, tensor: Tensor) -> None:
    """Let a checkpointed node unpack `tensor` once more, without running the block again."""
    task = _C._current_graph_task_id()
    holder.handles[task] = handle = torch.utils.checkpoint._Handle()
    block.recomputed[task][handle] = tensor


@cache
def is_built_in(node_name: str) -> bool:
    return hasattr(_C._functions, node_name)


def may_pass_gradient_on(node: Node) -> bool:
    """Whether it may hand on the very tensor that it got. One that saves tensors computes."""
    return isinstance(node, CustomNode) or not NODE_CLASSES[type(node)].slots


def is_freed(node: Node) -> bool:
    """Whether a backward has released what it saved."""
    for slot, attribute in NODE_CLASSES[type(node)].slots:
        try:
            raw = getattr(node, attribute)
            if type(raw) is not tuple and raw.data is None:  # freed, or it never had one
                getattr(node, f"_saved_{slot}")
        except RuntimeError as error:
            if is_about_freed_graph(error):
                return True
    return False


def in_backward() -> bool:
    return _C._current_graph_task_id() != -1


def has_forward_hooks(module: torch.nn.Module) -> bool:
    return any(vars(module).get(table) for table in ("_forward_hooks", "_forward_pre_hooks"))


def backward_hooks(module: torch.nn.Module) -> list[Any]:
    """Those that make a module wrap its inputs and outputs in views."""
    attributes = vars(module)
    full = attributes.get("_is_full_backward_hook")
    tables = ["_backward_pre_hooks", *(["_backward_hooks"] if full else [])]
    return [hook for table in tables for hook in attributes.get(table, {}).values()]


def incoming_elements(node: Any) -> int:
    """The number of elements in the gradients that a node is handed."""
    described = [each for each in node._input_metadata if not each.is_nested_tensor]
    return sum(math.prod(each.shape) for each in described)
