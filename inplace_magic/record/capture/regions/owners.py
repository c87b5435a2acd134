"""Names the module or optimizer that is running, and remembers where a module was built."""

from __future__ import annotations

import weakref
from types import FrameType
from typing import Any, NamedTuple

import torch

from ....compat.landmarks import called_module
from ....model import Owner
from ...program.frames import Frame
from ...program.paths import Path, ValueKind, module_attributes, value_kind
from ...program.user_code import is_third_party
from ...program.walk import submodules, walk
from ...state.names import find
from ...state.run import Run
from ...state.thread import Thread
from ..tracer import Leave

MAX_NESTING = 64


class _Known(NamedTuple):
    reference: weakref.ref
    owner: Owner
    is_script: bool


class Owners:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._names = run.names
        self._known: dict[int, _Known] = {}  # by id: a module may define __eq__
        self._built = run.cross_cell.built
        self._tidy()

    def _tidy(self) -> None:
        for key in [key for key, (module, _) in self._built.items() if module() is None]:
            del self._built[key]
        self._tidy_at = 2 * len(self._built) + 1024

    def note_built(self, module: object) -> None:
        self._built[id(module)] = weakref.ref(module), self._run.frame.position()
        if len(self._built) > self._tidy_at:
            self._tidy()

    def enter(self, value: Any, caller: FrameType | None = None) -> Leave:
        """Count what follows as the work of a module or optimizer."""
        known = self._known.get(id(value))
        if known is None or known.reference() is not value:
            path = self._path(value)
            for inner, member, _ in walk(value, path, submodules, max_depth=MAX_NESTING):
                is_script = issubclass(type(member), torch.jit.ScriptModule)
                owner = self._owner(member, inner)
                self._known[id(member)] = _Known(weakref.ref(member), owner, is_script)
            known = self._known[id(value)]
        return self._enter(self._run.frame, known.owner, caller)

    def enter_known(self, thread: Thread, native: FrameType) -> Leave | None:
        """`enter` for a module's call that changes only its thread's frame, or else None."""
        module = called_module(native)
        if (known := self._known.get(id(module))) is None or thread.waiting or not thread.stack:
            return None
        reference, owner, is_script = known
        if is_script or reference() is not module:
            return None
        return self._enter(thread.stack[-1], owner, native.f_back)

    def _enter(self, frame: Frame, owner: Owner, caller: FrameType | None) -> Leave:
        clock = frame.clock or frame.position().clock
        outer, called_at = frame.site, None
        if caller is not None and caller is not frame.native and owner.is_single:
            if is_third_party(filename := caller.f_code.co_filename):
                called_at = filename, caller.f_lineno
        frame.site = outer.inside(owner, frame.native.f_lasti, clock, called_at)

        def leave(result: Any, error: BaseException | None) -> None:
            frame.site = outer

        return leave

    def _path(self, value: Any) -> Path:
        self._names.scan_open_frames()
        if name := self._names.name_of_object(value):
            return name[1]
        frame = self._run.frame
        for path in frame.statement.loads:
            found = find(frame, path)[1]
            if found.value is value:
                return found.path
        return Path(type(value).__name__, ())

    def _owner(self, value: Any, path: Path) -> Owner:
        if value_kind(value) is not ValueKind.MODULE:
            return Owner(str(path), type(value).__name__, is_optimizer=True)
        attributes, built = module_attributes(value), self._built.get(id(value))
        return Owner(
            str(path),
            type(value).__name__,
            inplace=attributes.get("inplace") is True,
            built=built[1].place() if built and built[0]() is value else None,
            is_single=not attributes.get("_modules"),
        )
