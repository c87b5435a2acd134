"""Lets pdb step through a watched run. It sees none of our frames, and we miss none of the run."""

from __future__ import annotations

import contextlib
from bdb import Bdb
from collections.abc import Iterator
from types import FrameType
from typing import Any

from torch.overrides import TorchFunctionMode

from ...compat.modes import DISPATCHER_CODE, insert_mode, remove_mode, shown_to_modes
from ...compat.other_tracers import hide_frames, is_tracing, surround_prompts
from ..program.user_code import PACKAGE_DIR, is_user_frame
from ..state.ops import Args, Kwargs
from .mode import AT_PROMPT, OPS, WatchMode, is_relay


def is_our_work(frame: FrameType) -> bool:
    """Whether a frame would not be there unwatched: it is ours, or a library's that we called."""
    each: FrameType | None = frame
    while each is not None:
        if is_relay(each):  # what it calls is the program's again
            return each is frame
        if each.f_code is DISPATCHER_CODE or each.f_code.co_filename.startswith(PACKAGE_DIR):
            return True
        if is_user_frame(each):
            break
        each = each.f_back
    return False


class _PromptMode(TorchFunctionMode):
    """Stands in for the thread's mode while a prompt is open."""

    def __init__(self, mode: WatchMode) -> None:
        super().__init__()
        self._mode = mode

    def __torch_function__(
        self, func: Any, types: Any, args: Args = (), kwargs: Kwargs | None = None
    ) -> Any:
        if OPS[func].is_uneventful:
            return func(*args, **kwargs or {})
        return self._mode.run_unchecked(AT_PROMPT, func, args, kwargs or {})


class Debuggers:
    """The `DebuggerHost` of one thread. It has one debugger at a time, as Python does."""

    def __init__(self, mode: WatchMode) -> None:
        self._mode = mode
        self._debugger: Bdb | None = None
        self._undo = contextlib.ExitStack()

    def adopt(self, debugger: Bdb) -> None:
        earlier, self._debugger = self._debugger, debugger
        if earlier is not None and earlier is not debugger and is_tracing(earlier):
            earlier.breaks = {}  # the new one has loaded them
            self._mode.tracer.stop_debugger(earlier)
        self._undo.close()
        hide_frames(debugger, is_our_work)  # for good, since our frames outlast the run
        self._undo.enter_context(surround_prompts(debugger, self._prompting))

    def share_events(self, debugger: Bdb) -> None:
        self._mode.tracer.share_events(debugger)

    def is_in_program(self, frame: FrameType) -> bool:
        return bool(self._mode.tracer.thread.stack) or is_user_frame(frame)

    def release(self, program_goes_on: bool) -> None:
        """Let go of the debugger. It stops stepping if no line of the user's is left to step to."""
        debugger, self._debugger = self._debugger, None
        self._undo.close()
        if debugger is not None and is_tracing(debugger) and not program_goes_on:
            self._mode.tracer.stop_debugger(debugger)

    @contextlib.contextmanager
    def _prompting(self) -> Iterator[None]:
        position = remove_mode(self._mode)
        try:
            with shown_to_modes(), _PromptMode(self._mode):
                yield
        finally:
            if position is not None:
                insert_mode(self._mode, position)
