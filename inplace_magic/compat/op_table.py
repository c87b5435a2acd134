"""The ops that may give their tensor's own memory back: one row for each, with its traits."""

from __future__ import annotations

import enum
import re
from functools import cache


class Trait(enum.Flag):
    VIEW = enum.auto()  # a write to its result is sure to reach the tensor
    MAY_COPY = enum.auto()  # it gives the same memory in some calls, and a copy in others
    FALSE_COPY = enum.auto()  # it sounds like a copy
    CAST = enum.auto()  # to another dtype or device
    RESHAPE = enum.auto()  # the same elements in the same order, under another shape
    TURN = enum.auto()  # it has an in-place twin that changes only the shape or the strides
    ATTRIBUTE = enum.auto()  # it is read, and not called
    ARRAY = enum.auto()  # it gives a NumPy array
    EXPAND = enum.auto()  # several elements of its result may share one address


_ROWS = {
    "detach": Trait.VIEW | Trait.FALSE_COPY,
    "data": Trait.VIEW | Trait.FALSE_COPY | Trait.ATTRIBUTE,
    "real imag T mT": Trait.VIEW | Trait.ATTRIBUTE,
    "view view_as permute narrow select": Trait.VIEW,
    "t transpose swapaxes swapdims squeeze unsqueeze": Trait.VIEW | Trait.TURN,
    "expand expand_as broadcast_to broadcast_tensors as_strided meshgrid unfold": Trait.EXPAND,
    "reshape reshape_as flatten ravel": Trait.MAY_COPY | Trait.RESHAPE,
    "__getitem__": Trait.MAY_COPY,
    "contiguous as_tensor asarray": Trait.MAY_COPY | Trait.FALSE_COPY,
    "to type type_as float double half bfloat16 long int bool cpu cuda": (
        Trait.MAY_COPY | Trait.FALSE_COPY | Trait.CAST
    ),
    "numpy __array__": Trait.FALSE_COPY | Trait.ARRAY,
}


def ops_with(traits: Trait) -> frozenset[str]:
    """The names of the ops that have any of these traits."""
    return frozenset(name for names, row in _ROWS.items() if row & traits for name in names.split())


FALSE_COPIES = ops_with(Trait.FALSE_COPY)
MAY_COPY = ops_with(Trait.MAY_COPY)
VIEWS = ops_with(Trait.VIEW)
CASTS = ops_with(Trait.CAST)
RESHAPES = ops_with(Trait.RESHAPE)
TURNS = ops_with(Trait.TURN)
VIEW_ATTRIBUTES = ops_with(Trait.ATTRIBUTE)
GIVE_ARRAYS = ops_with(Trait.ARRAY)
EXPANDS = ops_with(Trait.EXPAND)
MAY_SHARE = ops_with(Trait.VIEW | Trait.MAY_COPY | Trait.EXPAND)
MODULE_HOOK_NODE = "BackwardHookFunctionBackward"  # a module's full backward hooks run around it
_INNER_VIEWS = frozenset(("slice", "alias", "unsafe_view", "reshape_alias"))  # only nodes tell


def op_of_node(node_name: str) -> str:
    """The op behind a built-in node: `NativeBatchNormBackward0` gives `native_batch_norm`."""
    stem = re.sub(r"Backward\d*$", "", node_name).replace("Backward", "Gradient")
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", stem).lower()


@cache
def is_view_node(node_name: str) -> bool:
    """Whether it is a view's node. That of a custom Function has no overload number."""
    return node_name[-1:].isdigit() and op_of_node(node_name) in VIEWS | EXPANDS | _INNER_VIEWS
