"""The `TorchFunctionMode` through which every torch call passes.

A dispatch mode or saved-tensor hooks would see more, but they hide the very bugs that we look for.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import CodeType, FrameType, FunctionType
from typing import TYPE_CHECKING, Any

from torch.overrides import TorchFunctionMode

from .ops import Args, Kwargs, Op, describe
from .torch_private import DISPATCHER_CODE, hidden_from_modes
from .tracer import RELAY_NAME

if TYPE_CHECKING:
    from .recorder import Recorder

# Our own code runs faster untraced, but from Python 3.12 on switching costs more than it saves.
_SWITCH_TRACING = sys.version_info < (3, 12)
_RELAY_CODE = (lambda func, args, kwargs: func(*args, **kwargs)).__code__
_OPS: dict[Any, Op] = {}
MAX_CACHED_OPS = 10_000


def _relay(caller: FrameType) -> Callable[[Any, Args, Kwargs], Any]:
    """Calls a function as if from the caller's line, so that its warnings still point there."""
    code = _RELAY_CODE.replace(
        co_filename=caller.f_code.co_filename,
        co_firstlineno=caller.f_lineno or 1,
        co_name=RELAY_NAME,
    )
    return FunctionType(code, caller.f_globals)


class WatchMode(TorchFunctionMode):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self.recorder = recorder
        self.relays: dict[tuple[int, int], tuple[Callable, CodeType]] = {}

    def __torch_function__(
        self, func: Any, types: Any, args: Args = (), kwargs: Kwargs | None = None
    ) -> Any:
        kwargs = kwargs or {}
        recorder = self.recorder
        tracer = recorder.tracer
        op = _OPS.get(func)
        if (op is not None and op.is_metadata) or not tracer.active or tracer.moment is None:
            return func(*args, **kwargs)
        trace_function = sys.gettrace()
        call = relay = None
        switched = _SWITCH_TRACING
        try:
            if switched:
                sys.settrace(None)
            try:
                if op is None:
                    op = describe(func)
                    if len(_OPS) < MAX_CACHED_OPS:
                        _OPS[func] = op
                caller: Any = sys._getframe(1)
                if caller.f_code is DISPATCHER_CODE:
                    caller = caller.f_back.f_back
                key = id(caller.f_code), caller.f_lasti
                if key not in self.relays:
                    self.relays[key] = _relay(caller), caller.f_code
                relay = self.relays[key][0]
                if not op.is_backward and not op.is_metadata:
                    with hidden_from_modes():
                        from_user = caller is tracer.stack[-1].frame
                        call = recorder.calls.before(op, func, args, kwargs, from_user)
            except Exception:
                recorder.fail()
            if switched and (call is None or recorder.checkpoints.open):
                sys.settrace(trace_function)  # backward and checkpoint have frames to follow
                switched = False
            if call is None or relay is None:
                return relay(func, args, kwargs) if relay else func(*args, **kwargs)
            tracer.in_op = True
            try:
                result = relay(func, args, kwargs)
            except Exception as error:
                recorder.guarded(recorder.refusals.on_error, call, error)
                raise
            try:
                with hidden_from_modes():
                    recorder.calls.after(call, result)
            except Exception:
                recorder.fail()
            return result
        finally:
            tracer.in_op = False
            if switched:
                sys.settrace(trace_function)
