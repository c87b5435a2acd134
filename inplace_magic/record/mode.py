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

Relay = Callable[[Any, Args, Kwargs], Any]
# A lambda, because its call is on its first line, which `_relay` can then renumber.
_call_directly: Relay = lambda func, args, kwargs: func(*args, **kwargs)  # noqa: E731


def _learn(func: Any) -> Op:
    op = describe(func)
    if len(_OPS) < MAX_CACHED_OPS:
        _OPS[func] = op
        if op.name in METADATA:
            _UNEVENTFUL.add(func)
    return op


def _relay(caller: FrameType) -> Relay:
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
        self._recorder = recorder
        self._tracer = recorder.tracer
        self._skimming = recorder.skimming
        self.relays: dict[int, tuple[Relay, CodeType]] = {}  # by call site

    def __torch_function__(
        self, func: Any, types: Any, args: Args = (), kwargs: Kwargs | None = None
    ) -> Any:
        if func in _UNEVENTFUL:
            return func(*args, **kwargs) if kwargs else func(*args)
        trace_function = gettrace()
        try:
            if _SWITCH_TRACING:
                settrace(None)
            return self._follow(func, types, args, kwargs or {}, trace_function)
        finally:
            self._tracer.in_op = False
            if _SWITCH_TRACING and gettrace() is None:
                settrace(trace_function)

    def _follow(self, func: Any, types: Any, args: Args, kwargs: Kwargs, traced_by: Any) -> Any:
        recorder, tracer = self._recorder, self._tracer
        op, relay, call = _UNKNOWN, _call_directly, None
        try:
            op = _OPS.get(func) or _learn(func)
            caller: Any = _getframe(2)
            if caller.f_code is DISPATCHER_CODE:
                caller = caller.f_back.f_back
            key = id(caller.f_code) << 24 | caller.f_lasti
            if key not in self.relays:
                self.relays[key] = _relay(caller), caller.f_code
            relay = self.relays[key][0]
            if traced_by is not tracer.trace_function and not recorder.backwards.running:
                recorder.lose_sight()  # in backward, this may be a device's own thread
            if op.is_recorded and tracer.active and tracer.moment is not None:
                frame = tracer.stack[-1].frame
                spot = tracer.moment, frame.f_lasti
                call = self._begin(Call(op, func, args, kwargs, spot, caller is frame), types, key)
        except Exception:
            recorder.fail()
        if _SWITCH_TRACING and (op.is_backward or recorder.checkpoints.open):
            settrace(traced_by)  # these have frames for the tracer to follow
        if call is None:
            return relay(func, args, kwargs)
        tracer.in_op = True
        try:
            result = relay(func, args, kwargs)
        except Exception as error:
            recorder.guarded(self._refused, call, error)
            raise
        try:
            if call.routine is None or not self._skimming.skim(call, result):
                self._finish(call, result)
        except Exception:
            recorder.fail()
        return result

    def _begin(self, call: Call, types: Any, key: int) -> Call | None:
        recorder = self._recorder
        if call.op.sets == "grad" and call.args[-1] is None:  # `zero_grad` makes hundreds
            if recorder.graph.detailed:
                with hidden_from_modes():
                    recorder.calls.before_setting(call)
            return None
        # A subclass or another mode would see us look.
        is_observed = (types and types != _PLAIN) or mode_depth()
        if self._skimming.allowed and not is_observed and self._skimming.begin(call, key):
            return call
        if is_observed or recorder.graph.detailed:
            call.must_hide = True
            with hidden_from_modes():
                recorder.calls.before(call)
        else:
            recorder.calls.before(call)
        return call

    def _finish(self, call: Call, result: Any) -> None:
        if call.must_hide:
            with hidden_from_modes():
                self._recorder.calls.after(call, result)
        else:
            self._recorder.calls.after(call, result)

    def _refused(self, call: Call, error: Exception) -> None:
        if call.routine is not None:
            self._recorder.calls.before(call)
        self._recorder.refusals.on_error(call, error)
