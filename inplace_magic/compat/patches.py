"""Private parts of torch that only trials and the command touch."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor


@contextlib.contextmanager
def patched(owner: Any, name: str, value: Any) -> Iterator[None]:
    own = dict(vars(owner))
    setattr(owner, name, value)
    try:
        yield
    finally:
        if name in own:
            setattr(owner, name, own[name])
        else:
            delattr(owner, name)


def unprotect_view(tensor: Tensor) -> None:
    autograd: Any = torch._C._autograd
    autograd._set_creation_meta(tensor, autograd.CreationMeta.DEFAULT)


def wrapped_engine(wrapper: Callable[..., Any]) -> contextlib.AbstractContextManager[None]:
    """Sends every backward through `wrapper(engine, ...)`, but those that a compiler traces.

    Their tensors have no values. Reading one would make `torch.compile` give up, silently.
    """
    autograd: Any = torch.autograd
    real = autograd._engine_run_backward

    def engine(*args: Any, **kwargs: Any) -> Any:
        is_traced = torch._guards.TracingContext.try_get() or torch._guards.active_fake_mode()
        return real(*args, **kwargs) if is_traced else wrapper(real, *args, **kwargs)

    return patched(autograd, "_engine_run_backward", engine)


def keeping_graphs(passes: int) -> contextlib.AbstractContextManager[None]:
    """Gives the first `passes` backward passes `retain_graph=True`."""
    numbers = itertools.count()

    def run(
        engine: Any, outputs: Any, gradients: Any, retain: bool, *args: Any, **kwargs: Any
    ) -> Any:
        return engine(outputs, gradients, next(numbers) < passes or retain, *args, **kwargs)

    return wrapped_engine(run)


def one_dropout_mask() -> contextlib.AbstractContextManager[None]:
    """Makes a dropout draw the same mask out of place as in place.

    On a device, the out-of-place form has a kernel of its own, which draws another from one seed.
    """
    functions: Any = torch._VF
    usual = functions.dropout

    def dropout(tensor: Tensor, p: float, train: bool) -> Tensor:
        if tensor.is_cpu or tensor.is_nested or not (train and p):
            return usual(tensor, p, train)
        return functions.dropout_(tensor.clone(), p, train)

    return patched(functions, "dropout", dropout)


class ProfilerEvent(NamedTuple):
    name: str
    size: int = 0  # the bytes that it allocated, or less than 0 if it freed them
    device: str = ""  # the kind that those bytes are on


def profiler_events(profile: Any) -> list[ProfilerEvent]:
    """A profile's events, in order of time."""
    events = sorted(profile.kineto_results.events(), key=lambda event: event.start_ns())
    return [
        ProfilerEvent(event.name(), event.nbytes(), event.device_type().name.lower())
        if event.name() == "[memory]"
        else ProfilerEvent(event.name())
        for event in events
    ]
