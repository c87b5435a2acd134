"""Peak tensor memory line by line, from the allocator's events in PyTorch's profiler."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch.autograd import profiler
from torch.overrides import TorchFunctionMode

from ..compat.modes import hidden_from_modes
from ..compat.patches import profiler_events
from ..compat.sealing import accelerators_in_use
from ..record.state.ops import Args, Kwargs, tensors_in

_MARK = "inplace_magic line "


def wait_for_accelerators() -> None:
    for kind in accelerators_in_use():
        torch.get_device_module(kind).synchronize()


class _DevicesUsed(TorchFunctionMode):
    """Notes the kinds of device on which the ops' results lie."""

    def __init__(self) -> None:
        super().__init__()
        self.kinds: set[str] = set()

    def __torch_function__(
        self, func: Any, types: Any, args: Args = (), kwargs: Kwargs | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        self.kinds.update(tensor.device.type for tensor in tensors_in((result,)))
        return result


def peak_by_line(run: Callable[[], object], filename: str) -> dict[int, int] | None:
    """Bytes above the level at the start, at their highest while each line was the innermost.

    None if the run used a device whose allocator tells the profiler nothing, as that of MPS.
    """

    def mark(lineno: int) -> None:
        with hidden_from_modes(), profiler.record_function(f"{_MARK}{lineno}"):
            pass

    def on_event(frame: FrameType, event: str, arg: Any) -> Any:
        if frame.f_code.co_filename != filename:
            return None
        if event == "line":
            mark(frame.f_lineno)
        elif event == "return":
            caller = frame.f_back
            while caller is not None and caller.f_code.co_filename != filename:
                caller = caller.f_back
            if caller is not None:
                mark(caller.f_lineno)
        return on_event

    with profiler.profile(profile_memory=True, use_kineto=True) as profile, _DevicesUsed() as used:
        sys.settrace(on_event)
        try:
            run()
        finally:
            sys.settrace(None)
    events = profiler_events(profile)
    if used.kinds - {"cpu", "meta"} - {event.device for event in events}:
        return None
    peaks: dict[int, int] = {}
    level = line = 0
    for name, size, _ in events:
        if name.startswith(_MARK):
            line = int(name.removeprefix(_MARK))
        level += size
        if line:
            peaks[line] = max(peaks.get(line, 0), level)
    return peaks
