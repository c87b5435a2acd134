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
from .torch_private import DISPATCHER_CODE, hidden_from_modes, mode_depth, sequence_nr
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
        tracer, skimming = recorder.tracer, recorder.skimming
        try:
            if switched:
                settrace(None)
            kwargs = kwargs or {}
            op, call = _UNKNOWN, None
            routine: Any = None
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
                if trace_function is not tracer.trace_function and not recorder.backwards.running:
                    recorder.lose_sight()  # in backward, this may be a device's own thread
                moment = tracer.moment
                if op.is_recorded and tracer.active and moment is not None:
                    frame = tracer.stack[-1].frame
                    spot = moment, frame.f_lasti
                    # We hide only if a subclass or another mode could see us look.
                    hide = recorder.graph.detailed or (types and types != _PLAIN) or mode_depth()
                    key = key << 8 | moment.made & 255
                    routine = None if hide else skimming.routine(moment, key, op, args, kwargs)
                    if routine is None:
                        call = Call(op, func, args, kwargs, spot, caller is frame)
                        self._before(call, bool(hide), key)
                    else:
                        first, memory = sequence_nr(), skimming.target
            except Exception:
                recorder.fail()
                call = routine = None
            if switched and (op.is_backward or recorder.checkpoints.open):
                settrace(trace_function)  # these have frames for the tracer to follow
                switched = False
            if call is None and routine is None:
                return relay(func, args, kwargs)
            tracer.in_op = True
            try:
                result = relay(func, args, kwargs)
            except Exception as error:
                failed = call or Call(op, func, args, kwargs, spot, caller is frame)
                recorder.guarded(self._refused, failed, error, call is None)
                raise
            try:
                if call is None and not skimming.skim(routine, spot, first, result, memory):
                    call = Call(op, func, args, kwargs, spot, caller is frame)
                    skimming.take_back(call, first, memory)
                if call is not None:
                    self._after(call, result)
            except Exception:
                recorder.fail()
            return result
        finally:
            tracer.in_op = False
            if switched:
                settrace(trace_function)

    def _before(self, call: Call, hide: bool, key: int) -> None:
        recorder = self.recorder
        if hide:
            call.must_hide = True
            with hidden_from_modes():
                recorder.calls.before(call)
            return
        if recorder.skimming.allowed:
            call.lesson = key, call.spot[0].made
            recorder.skimming.eventful = False
            recorder.graph.repeated.clear()
        recorder.calls.before(call)

    def _after(self, call: Call, result: Any) -> None:
        recorder = self.recorder
        if call.must_hide:
            with hidden_from_modes():
                recorder.calls.after(call, result)
            return
        recorder.calls.after(call, result)
        if call.lesson is not None:
            recorder.skimming.learn(call, *call.lesson, list(recorder.graph.repeated))

    def _refused(self, call: Call, error: Exception, was_skimmed: bool) -> None:
        if was_skimmed:
            self.recorder.calls.before(call)
        self.recorder.refusals.on_error(call, error)
