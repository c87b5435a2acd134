"""The run that the user meant: every saved tensor keeps its value, and refused writes go through.

It patches torch, so it is only ever used in a trial's own process.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ..compat.errors import RefusalReason, refusal_reason
from ..compat.modes import hidden_from_modes, in_transform
from ..compat.nodes import CustomNode
from ..compat.patches import keeping_graphs, patched, unprotect_view
from ..compat.tensors import is_protected_view, layers
from ..findings.meant import Meant
from ..record.state.memory import memory_of, overlaps_itself
from ..record.state.ops import Args, Kwargs, describe, substitute, tensors_in
from .captured import keeping_captured
from .landing import Landings
from .stop_after import FIRST_PASSES

_CAN_BE_LET_THROUGH = (
    RefusalReason.LEAF,
    RefusalReason.VIEW,
    RefusalReason.VIEW_BASE,
    RefusalReason.OVERLAP,
    RefusalReason.INFERENCE,
)


class _Lenient(TorchFunctionMode):
    def __init__(self, copy_expansions: bool) -> None:
        super().__init__()
        self._copy_expansions = copy_expansions

    def __torch_function__(
        self, func: Any, types: Any, args: Args = (), kwargs: Kwargs | None = None
    ) -> Any:
        kwargs = kwargs or {}
        inputs = tensors_in((*args, *kwargs.values()))
        for tensor in inputs:
            if is_protected_view(tensor):
                unprotect_view(tensor)
        try:
            result = func(*args, **kwargs)
        except RuntimeError as error:
            reason = refusal_reason(error)
            if reason not in _CAN_BE_LET_THROUGH:
                raise
            if reason is RefusalReason.INFERENCE:  # refused only once the values are written
                return inputs[0]
            if reason is RefusalReason.OVERLAP and self._copy_expansions:  # expanded before the run
                for tensor in filter(overlaps_itself, describe(func).targets(args, kwargs)):
                    tensor.data = tensor.data.clone()
            copies = {id(tensor): tensor.clone() for tensor in inputs[1:]}
            with torch.no_grad() if reason is RefusalReason.LEAF else contextlib.nullcontext():
                return func(*substitute(args, copies), **substitute(kwargs, copies))
        if type(result) in (tuple, list):
            return type(result)(self._writable(item, inputs) for item in result)
        return self._writable(result, ())

    def _writable(self, result: Any, sources: Sequence[Tensor]) -> Any:
        if type(result) is not Tensor or (memory := memory_of(result)) is None:
            return result
        if self._copy_expansions and overlaps_itself(result):
            return result.clone()
        source = next((tensor for tensor in sources if memory_of(tensor) is memory), None)
        if source is not None and torch.is_grad_enabled() and is_protected_view(result):
            # Autograd cannot rebase one output of several, so each part gets a node of its own.
            return source.as_strided(result.shape, result.stride(), result.storage_offset())
        return result


def _copy(tensor: Tensor) -> Tensor:
    with hidden_from_modes():
        if not in_transform():
            return tensor.detach().clone()
        if len(layers(tensor)) > 2:  # as in `hessian`, whose result would be wrong
            raise RuntimeError("saved tensors cannot be copied under nested derivatives")
        with torch.enable_grad():  # a detach would cut the graph outside the transform too
            return tensor.clone()


@contextlib.contextmanager
def as_reference(meant: Meant) -> Iterator[Landings]:
    landings = Landings(meant.aims)

    @contextlib.contextmanager
    def modes() -> Iterator[None]:
        with _Lenient(meant.copy_expansions), landings.mode():
            yield

    with contextlib.ExitStack() as stack:

        def patch(owner: Any, name: str, value: Any) -> None:
            stack.enter_context(patched(owner, name, value))

        if "torch._dynamo" in sys.modules:  # or nothing is compiled, and importing it is slow
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        hooks: Any = torch.autograd.graph.saved_tensors_hooks
        stack.enter_context(hooks(_copy, _copy))
        patch(threading.Thread, "start", _starting_as_meant(hooks.__enter__, modes))
        # `torch.func` refuses any hooks, though those that only copy work under one derivative.
        patch(torch.autograd.graph, "disable_saved_tensors_hooks", contextlib.nullcontext)
        # Checkpointing and offloading would put hooks of their own over ours.
        for hooks_class in (hooks, *hooks.__subclasses__()):
            patch(hooks_class, "__enter__", lambda *_: None)
            patch(hooks_class, "__exit__", lambda *_: None)
        plain_call = staticmethod(lambda function, _, *args: function(*args))
        patch(torch.utils.checkpoint.CheckpointFunction, "apply", plain_call)

        def keep_a_copy(ctx: Any, name: str, value: Any) -> None:
            object.__setattr__(ctx, name, _copy(value) if isinstance(value, Tensor) else value)

        patch(CustomNode, "__setattr__", keep_a_copy)
        apply = torch.autograd.Function.__dict__["apply"]

        def apply_with_own_outputs(cls: Any, *args: Any, **kwargs: Any) -> Any:
            if not hasattr(cls.forward, "gives_own_outputs"):
                patch(cls, "forward", staticmethod(_with_own_outputs(cls.forward)))
            return apply.__get__(None, cls)(*args, **kwargs)

        patch(torch.autograd.Function, "apply", classmethod(apply_with_own_outputs))
        if meant.keep_captured:
            stack.enter_context(keeping_captured())
        if meant.keep_graphs:  # not for long, since each round would take longer than the last
            stack.enter_context(keeping_graphs(FIRST_PASSES))
        with landings.in_state_dicts(), modes():
            yield landings


def _starting_as_meant(enter_hooks: Callable[[Any], None], modes: Callable[[], Any]) -> Any:
    """A `Thread.start` under which the thread runs as meant too, since hooks and modes are per thread."""
    usual = threading.Thread.start

    def start(thread: Any) -> None:
        run = thread.run

        def run_as_meant() -> None:
            enter_hooks(torch.autograd.graph.saved_tensors_hooks(_copy, _copy))
            with modes():
                run()

        thread.run = run_as_meant
        usual(thread)

    return start


def _with_own_outputs(forward: Any) -> Any:
    """A custom Function's `forward`, made to return no view.

    Rebasing a custom Function's view would skip its backward, so it gets its own memory.
    """

    @functools.wraps(forward)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        result = forward(*args, **kwargs)
        has_ctx = bool(args) and isinstance(args[0], CustomNode)
        with hidden_from_modes():
            dirty = {id(tensor) for tensor in has_ctx and args[0].dirty_tensors or ()}
            inputs = {id(tensor) for tensor in tensors_in(args)}
            views = [t for t in tensors_in((result,)) if t._base is not None or id(t) in inputs]
            return substitute(result, {id(t): t.clone() for t in views if id(t) not in dirty})

    wrapper.gives_own_outputs = True  # type: ignore[attr-defined]
    return wrapper
