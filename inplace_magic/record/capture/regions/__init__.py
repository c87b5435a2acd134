"""The stretches of a run that a landmark opens and its return closes."""

from __future__ import annotations

from types import FrameType
from typing import Any

import torch

from ....compat.landmarks import Landmark, LandmarkEntry, read_function_call
from ....compat.modes import in_transform
from ...state.events import Event
from ...state.run import Run
from ..calls import Calls
from ..mode import WatchMode
from ..nodes import Nodes
from ..tracer import Leave
from ..writes import Writes
from .backward import Backwards
from .bulk_writes import BulkWrites
from .checkpoints import Checkpoints
from .functions import Functions
from .opaque import Opaque
from .owners import Owners

# Looking up an enum member is slow in Python 3.11.
_MODULE_CALL, _BACKWARD = Landmark.MODULE_CALL, Landmark.BACKWARD


def _nested(outer: Leave, inner: Leave | None) -> Leave:
    def leave(result: Any, error: BaseException | None) -> None:
        assert inner is not None
        inner(result, error)
        outer(result, error)

    return outer if inner is None else leave


def _on_success(event: Event[...], *args: Any) -> Leave | None:
    def leave(result: Any, error: BaseException | None) -> None:
        if error is None:
            event.emit(*args)

    return leave if event else None


class Regions:
    def __init__(self, run: Run, nodes: Nodes, writes: Writes, calls: Calls) -> None:
        self._run = run
        self.owners = Owners(run)
        self._backwards = Backwards(run, nodes, writes)
        self._functions = Functions(run, nodes, writes, calls)
        self._checkpoints = Checkpoints(run, nodes)
        self._bulk_writes = BulkWrites(run, writes, calls)
        self._opaque = Opaque(run, nodes, writes)

    def enter(self, mode: WatchMode, entry: LandmarkEntry, native: FrameType) -> Leave | None:
        mark, subject, opaque = entry.mark, entry.read(native), self._opaque
        if self._run.thread.waiting and mark is not Landmark.CHECKPOINT_PACK:
            self._run.thread.catch_up()
        if mark is _MODULE_CALL:
            leave = self.owners.enter(subject.module, native.f_back)
            if not issubclass(type(subject.module), torch.jit.ScriptModule):
                return leave
            return _nested(leave, opaque.enter_script(mode, *subject))
        if mark is _BACKWARD:
            return self._backwards.enter(mode, subject)
        match mark:
            case Landmark.OPTIMIZER_STEP:
                leave = self.owners.enter(subject.optimizer)
                leave = _nested(leave, self._bulk_writes.enter_step(mode, subject))
                stepped = self._run.events.optimizer_stepped
                return _nested(lambda result, error: stepped.emit(subject.optimizer), leave)
            case Landmark.ZERO_GRAD:
                # With `set_to_none` it writes nothing, and only a kept step shows what it drops.
                if subject is True and not self._run.events.attribute_set:
                    return mode.suspend()
            case Landmark.STATE_TAKEN:
                return _on_success(self._run.events.state_taken, subject)
            case Landmark.STATE_LOADED:
                return _on_success(self._run.events.state_loaded, *subject)
            case Landmark.MODULE_CONVERTED:
                return _on_success(self._run.events.module_converted, subject)
            case Landmark.LOADER_STARTED:
                opaque.note_loader(subject)
            case Landmark.MODULE_INIT:
                self.owners.note_built(subject)
            case Landmark.FUNCTION_APPLY | Landmark.FUNCTION_FORWARD:
                applied = subject or read_function_call(native)
                if in_transform():
                    return opaque.enter_transformed_function(mode, applied.name)
                return self._functions.enter(applied, native)
            case Landmark.CHECKPOINT:
                return self._checkpoints.enter(subject)
            case Landmark.CHECKPOINT_PACK:
                return self._checkpoints.enter_pack(subject)
            case Landmark.CHECKPOINT_UNPACK:
                return self._checkpoints.enter_unpack(mode, subject)
            case Landmark.BUFFER_SYNC:
                return self._bulk_writes.enter_buffer_sync(mode, subject)
            case Landmark.FAST_PATH:
                return opaque.enter_attention(mode, subject)
            case Landmark.COMPILED:
                return opaque.enter_compiled(mode, subject)
            case Landmark.COMPILED_BACKWARD:
                return mode.suspend()
            case Landmark.EXPORT:
                return opaque.enter_export(mode)
            case Landmark.PROCESS_START:
                opaque.note_process(subject)
        return None
