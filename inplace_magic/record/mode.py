"""The `TorchFunctionMode` through which every torch call passes.

A dispatch mode or saved-tensor hooks would see more, but they hide the very bugs that we look for.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from sys import _getframe, gettrace, settrace
from types import CodeType, FrameType, FunctionType
from typing import TYPE_CHECKING, Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

from .calls import Call
from .ops import METADATA, Args, Kwargs, Op, describe
from .torch_private import DISPATCHER_CODE, hidden_from_modes, mode_depth
from .tracer import RELAY_NAME

if TYPE_CHECKING:
    from .recorder import Recorder

# Our own code runs faster untraced, but from Python 3.12 on switching costs more than it saves.
_SWITCH_TRACING = sys.version_info < (3, 12)
_PLAIN = (Tensor,)
MAX_CACHED_OPS = 10_000
_OPS: dict[Any, Op] = {}
_UNEVENTFUL: set[Any] = set()  # `shape`, `dim` and the like
_UNKNOWN = Op("call", is_recorded=False)

# A lambda, because its call is on its first line, which `_relay` can then renumber.
_call_directly: Callable[..., Any] = lambda func, args, kwargs: func(*args, **kwargs)  # noqa: E731


def _learn(func: Any) -> Op:
    op = describe(func)
    if len(_OPS) < MAX_CACHED_OPS:
        _OPS[func] = op
        if op.name in METADATA:
            _UNEVENTFUL.add(func)
    return op


def _relay(caller: FrameType) -> Callable[[Any, Args, Kwargs], Any]:
    """Calls a function as if from the caller's line, so that its warnings still point there."""
    code = _call_directly.__code__.replace(
        co_filename=caller.f_code.co_filename,
        co_firstlineno=caller.f_lineno or 1,
        co_name=RELAY_NAME,
    )
    return FunctionType(code, caller.f_globals)


class WatchMode(TorchFunctionMode):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self.recorder = recorder
        self.relays: dict[int, tuple[Callable, CodeType]] = {}

    def __torch_function__(
        self, func: Any, types: Any, args: Args = (), kwargs: Kwargs | None = None
    ) -> Any:
        if func in _UNEVENTFUL:
            return func(*args, **kwargs) if kwargs else func(*args)
        trace_function = gettrace()
        switched = _SWITCH_TRACING
        recorder = self.recorder
        tracer = recorder.tracer
        try:
            if switched:
                settrace(None)
            kwargs = kwargs or {}
            op, call = _UNKNOWN, None
            relay = _call_directly
            try:
                op = _OPS.get(func) or _learn(func)
                caller: Any = _getframe(1)
                if caller.f_code is DISPATCHER_CODE:
                    caller = caller.f_back.f_back
                key = id(caller.f_code) << 24 | caller.f_lasti
                known = self.relays.get(key)
                if known is None:
                    known = self.relays[key] = _relay(caller), caller.f_code
                relay = known[0]
                if op.is_recorded and tracer.active and tracer.moment is not None:
                    frame = tracer.stack[-1].frame
                    spot = tracer.moment, frame.f_lasti
                    call = Call(op, func, args, kwargs, spot, caller is frame)
                    # Hiding is needed only if a subclass or another mode could see us look.
                    if (types and types != _PLAIN) or recorder.graph.detailed or mode_depth():
                        call.must_hide = True
                        with hidden_from_modes():
                            recorder.calls.before(call)
                    else:
                        recorder.calls.before(call)
            except Exception:
                recorder.fail()
                call = None
            if switched and (op.is_backward or recorder.checkpoints.open):
                settrace(trace_function)  # these have frames for the tracer to follow
                switched = False
            if call is None:
                return relay(func, args, kwargs)
            tracer.in_op = True
            try:
                result = relay(func, args, kwargs)
            except Exception as error:
                recorder.guarded(recorder.refusals.on_error, call, error)
                raise
            try:
                if call.must_hide:
                    with hidden_from_modes():
                        recorder.calls.after(call, result)
                else:
                    recorder.calls.after(call, result)
            except Exception:
                recorder.fail()
            return result
        finally:
            tracer.in_op = False
            if switched:
                settrace(trace_function)
