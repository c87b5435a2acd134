"""What lies behind a value: the leaves that still lack a gradient."""

from __future__ import annotations

from typing import NamedTuple

from torch import Tensor

from ...compat.nodes import only_copies
from ...compat.tensors import base_of
from .memory import Memory, memory_of
from .saves import live_node


class History(NamedTuple):
    leaves: tuple[Memory, ...]
    only_copies: bool  # nothing was computed on the way


def history_of(tensor: Tensor) -> History | None:
    base = base_of(tensor)
    if base.grad_fn is None:
        memory = memory_of(base) if base.requires_grad and base.grad is None else None
        return History((memory,), True) if memory and not memory.got_gradient else None
    if (root := live_node(base.grad_fn)) is None:
        return None
    leaves: dict[Memory, None] = {}
    copies, seen, pending = True, {None, root}, [root]
    for live in pending:
        if live.history is not None:  # so a chain that grows is walked only once
            leaves.update(dict.fromkeys(live.history.leaves))
            copies &= live.history.only_copies
            continue
        copies = copies and only_copies(live.name)
        if live.leaf is not None and live.memory is not None and live.leaf.grad is None:
            leaves[live.memory] = None
        pending += [
            parent for parent in dict.fromkeys(live.parents) if parent and parent not in seen
        ]
        seen.update(live.parents)
    root.history = History(tuple(leaf for leaf in leaves if not leaf.got_gradient), copies)
    return root.history
