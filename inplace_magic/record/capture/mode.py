"""The `TorchFunctionMode` through which every torch call of one thread passes.

A dispatch mode or saved-tensor hooks would see more, but they hide the very bugs that we look for.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import dataclass
from types import CodeType, FrameType, FunctionType
from typing import Any

from torch import Tensor
from torch.nn import Parameter
from torch.overrides import TorchFunctionMode

from ...compat.frames import drops_result
from ...compat.landmarks import only_dispatches
from ...compat.modes import DISPATCHER_CODE, hidden_from_modes, insert_mode, mode_depth, remove_mode
from ..program.position import LibraryLine
from ..program.user_code import RELAY_NAME, is_library_file
from ..state.calls import Call
from ..state.ops import Args, Kwargs, Op, describe, may_name_a_target
from .calls import Calls
from .tracer import Leave, Tracer

MAX_CACHED_OPS = 10_000
DISPLACED = "A debugger or another tracer took over, and what ran under it was not checked."
AT_PROMPT = "What was run at a debugger's prompt was not checked."
_LOST_BACKWARD = "A backward pass could not be followed, so its gradients were not checked."
# What is typed at a debugger's prompt to see a tensor. It leaves nothing unchecked.
_LOOKS = {Tensor.__repr__, Tensor.__format__, Tensor.item, Tensor.tolist}
_LOOKS |= {getattr(Tensor, name).__get__ for name in ("grad", "grad_fn")}

Relay = Callable[[Any, Args, Kwargs], Any]
# A lambda, because its call is on its first line, which `_caller` can then renumber.
_call_directly: Relay = lambda func, args, kwargs: func(*args, **kwargs)  # noqa: E731


def is_relay(frame: FrameType) -> bool:
    return frame.f_code.co_name == RELAY_NAME or frame.f_code is _call_directly.__code__


class _Ops(dict[Any, Op]):
    """What each torch function is."""

    def __missing__(self, func: Any) -> Op:
        try:
            op = describe(func)
        except Exception:  # some library's odd callable, which must still be run
            return Op("call", is_composite=True)
        if len(self) < MAX_CACHED_OPS:
            self[func] = op
        return op


OPS = _Ops()


def is_plain_leaf(tensor: Tensor) -> bool:
    """Whether reading its `.grad` can neither warn nor be seen by another mode."""
    return type(tensor) is Parameter and not mode_depth() and tensor.is_leaf


@dataclass(slots=True)
class _Caller:
    """One instruction that calls torch."""

    relay: Relay  # calls a function as if from that line, so that its warnings still point there
    library: LibraryLine | None
    is_thin: bool  # it is in a wrapper of torch's that only hands the call on
    drops_result: bool
    code: CodeType  # kept, so that its id is not reused


def _caller(frame: FrameType) -> _Caller:
    code, lineno = frame.f_code, frame.f_lineno or 1
    relay = _call_directly.__code__.replace(
        co_filename=code.co_filename, co_firstlineno=lineno, co_name=RELAY_NAME
    )
    library = (code.co_filename, lineno) if is_library_file(code.co_filename) else None
    is_thin = only_dispatches(code) or code is DISPATCHER_CODE
    drops = drops_result(code, frame.f_lasti)
    return _Caller(FunctionType(relay, frame.f_globals), library, is_thin, drops, code)


class WatchMode(TorchFunctionMode):
    """The function mode of one thread, which reports its torch calls.

    An adapter adds `__torch_function__`, which hands each call that it can follow to `run_call`.
    """

    def __init__(self, tracer: Tracer, calls: Calls) -> None:
        super().__init__()
        self.tracer = tracer
        self._run = tracer.run
        self._thread = tracer.thread
        self._calls = calls
        self._hidden = hidden_from_modes()  # no call can come while it is entered
        self._before_call = tracer.run.events.before_call
        self.callers: dict[tuple[int, int], _Caller] = {}  # by the code's id, and the offset
        self.engine_calls = 0
        self.uses_relays = True

    def run_call(self, op: Op, func: Any, args: Args, kwargs: Kwargs, native: Any) -> Any:
        """Run one torch call that `native` makes, with its events before and after.

        This is `run.guarded` and more, spelled out because it runs for every op.
        """
        run, thread, tracer = self._run, self._thread, self.tracer
        relay, call, is_backward = _call_directly, None, False
        try:
            try:
                if (code := native.f_code) is DISPATCHER_CODE:
                    native = native.f_back.f_back
                    code = native.f_code
                caller = self.callers.get((id(code), native.f_lasti)) or self._caller_at(native)
                if self.uses_relays:
                    relay = caller.relay
                if tracer.awaits_call is not None:
                    tracer.before_call()
                if not (run.is_active and thread.stack):
                    pass
                elif op.is_recorded:
                    tracer.in_op = True
                    frame = thread.stack[-1]
                    if native is frame.native:
                        call = Call(op, func, args, kwargs, frame.position(), True)
                        call.is_dropped = caller.drops_result
                    else:
                        library = self._library_line(native) if caller.is_thin else caller.library
                        call = Call(op, func, args, kwargs, frame.position(library), False)
                    is_awaited = thread.waiting or thread.backwards or self._before_call
                    if op.may_write or is_awaited or (kwargs and may_name_a_target(kwargs)):
                        with run.lock, self._hidden:
                            if run.thread is not thread:
                                run.switch_to(thread)
                            self._calls.before(call)
                elif op.sets and run.events.attribute_set:
                    run.guarded(thread, run.events.attribute_set.emit, args[0], op.sets)
                else:
                    is_backward = op.is_backward
            except Exception as error:
                call = None
                run.fail(error)
            if is_backward or thread.traces_ops:
                self.before_frames()
            if call is None:
                engine_calls = self.engine_calls
                result = relay(func, args, kwargs)
                if is_backward and engine_calls == self.engine_calls:
                    run.gap(_LOST_BACKWARD)
                return result
            try:
                result = relay(func, args, kwargs)
            except Exception as error:
                run.guarded(thread, self._calls.failed, call, error)
                raise
            try:
                with run.lock, self._hidden:
                    if run.thread is not thread:
                        run.switch_to(thread)
                    if run.is_active:
                        self._calls.after(call, result)
            except Exception as error:
                run.fail(error)
            return result
        finally:
            tracer.in_op = False

    def run_unchecked(
        self, gap: str, func: Any, args: Args, kwargs: Kwargs, relay: Relay = _call_directly
    ) -> Any:
        """Run a torch call whose line we do not know, and say so unless it only looks."""
        if func in _LOOKS or not self._run.is_active:
            return relay(func, args, kwargs)
        self._run.gap(gap)
        try:
            return relay(func, args, kwargs)
        finally:
            self._thread.pass_over_nodes()

    def before_frames(self) -> None:
        """Prepare for a call that has frames for the tracer to follow."""

    def relay_from(self, native: Any) -> Relay:
        """The way to make a call of `native`'s that we do not follow."""
        if native.f_code is DISPATCHER_CODE:
            native = native.f_back.f_back
        return self._caller_at(native).relay if self.uses_relays else _call_directly

    def is_on_own_thread(self) -> bool:
        """Whether this is the mode's own thread. A device's, where backward takes it, is a gap."""
        if threading.get_ident() == self._thread.ident:
            return True
        if self._run.is_active:
            self._run.gap("Backward ran on a device's thread, so writes in it were not checked.")
        return False

    def _caller_at(self, frame: FrameType) -> _Caller:
        key = id(frame.f_code), frame.f_lasti
        return self.callers.get(key) or self.callers.setdefault(key, _caller(frame))

    def _library_line(self, native: FrameType | None) -> LibraryLine | None:
        while native is not None and self._caller_at(native).is_thin:
            native = native.f_back
        return self._caller_at(native).library if native else None

    def suspend(self) -> Leave:
        """Take the mode off and stop following calls, until the returned function is called."""
        position = remove_mode(self)
        self.tracer.look_away()

        def resume(result: Any, error: BaseException | None) -> None:
            if position is not None:
                insert_mode(self, position)
            self.tracer.look_again()

        return resume
