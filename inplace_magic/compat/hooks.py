"""Private facts about the tables in which autograd keeps Python hooks."""

from __future__ import annotations

from collections import deque
from functools import partial
from operator import methodcaller
from types import FunctionType
from typing import Any

from torch import Tensor
from torch.nn.modules.module import _WrappedHook
from torch.utils.hooks import BackwardHook

HookTable = dict[int, Any]  # by the id of each hook's handle
_MODULE_HOOK_LISTS = {
    f"{BackwardHook.__name__}._set_user_hook": "user_hooks",
    f"{BackwardHook.__name__}.setup_output_hook": "user_pre_hooks",
}


def gradient_hooks(tensor: Tensor) -> HookTable | None:
    return tensor._backward_hooks


def accumulation_hooks(leaf: Tensor) -> HookTable | None:
    return leaf._post_accumulate_grad_hooks


def in_running_order(table: HookTable) -> list[tuple[int, Any]]:
    """The engine reads an `OrderedDict` as a plain one, so `move_to_end` does not count."""
    return list(dict.items(table))


def refill(table: HookTable, hooks: list[tuple[int, Any]]) -> None:
    """Replace a table's hooks with no bytecode in between, so no thread or signal finds it empty."""
    deque(map(methodcaller("__call__"), (table.clear, partial(table.update, hooks))), maxlen=0)


def hooks_behind(hook: Any) -> list[Any]:
    """The module's hooks that one of torch's own runs. Any other hook stands for itself."""
    if type(hook) is _WrappedHook:
        return [hook.hook]
    if type(hook) is FunctionType and hook.__module__ == BackwardHook.__module__:
        listed = _MODULE_HOOK_LISTS.get(hook.__qualname__.partition(".<locals>")[0])
        cells = dict(zip(hook.__code__.co_freevars, hook.__closure__ or (), strict=True))
        if listed and "self" in cells:
            return list(getattr(cells["self"].cell_contents, listed, ()))
    return [hook]
