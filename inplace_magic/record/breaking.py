"""`--break`: hands the user's frame over just before a write spoils a saved or a protected tensor.

Whether backward will come for a saved one is not known yet, so each pair of lines stops only once.
"""

from __future__ import annotations

from types import FrameType

from ..compat.nodes import raw_saved
from ..compat.tensors import base_of
from ..facts import Bypass
from ..findings.wording import printable
from ..model import Location
from .limits import OnHarmfulWrite
from .program.position import Position
from .state.calls import Call, RawWrite, Target
from .state.interests import PROTECTED, SAVED, only_if
from .state.ops import SHAPE_ONLY_WRITES
from .state.protections import reached_by
from .state.run import Run
from .state.saves import Save, live_saves

_TOO_LATE = "The write was made outside torch, so it could not be stopped first."


class Breaking:
    def __init__(self, run: Run, stop: OnHarmfulWrite) -> None:
        self._run = run
        self._stop = stop
        self._pairs: set[tuple[Location, Location | None]] = set()
        self._protected_at: set[Location] = set()
        self._last_stop: tuple[Position, int] | None = None  # one call may write many tensors
        run.events.before_write.add(self._before_write)
        run.events.raw_write.add(self._after_raw_write)
        run.events.before_write.add(self._before_protected_write)
        run.events.protected_changed.add(self._after_protected_changed)

    @only_if(PROTECTED)
    def _before_protected_write(self, call: Call, target: Target) -> None:
        line = call.position.site.location
        if line not in self._protected_at and (reached := reached_by(call, target)):
            self._protected_at.add(line)
            self._pause(
                f"is about to write `{reached[0].name}`, which is protected.", call.position
            )

    def _after_protected_changed(self, name: str, position: Position) -> None:
        if position.site.location not in self._protected_at:
            self._protected_at.add(position.site.location)
            self._pause(f"has just written `{name}`, which is protected. {_TOO_LATE}", position)

    @only_if(SAVED)
    def _before_write(self, call: Call, target: Target) -> None:
        if target.memory is None:
            return
        position = call.position
        saves = [
            save
            for save in live_saves(target.memory)
            if _pair(position, save) not in self._pairs and _would_spoil(call, target, save)
        ]
        if not (saves := self._not_yet_freed(saves)):
            return
        self._pairs.update(_pair(position, save) for save in saves)
        if self._last_stop != (position, call.first_number):
            self._last_stop = position, call.first_number
            save = min(saves, key=lambda save: save.ran)
            self._pause(f"is about to write {self._subject(save, position)}", position)

    def _after_raw_write(self, write: RawWrite) -> None:
        position, save = write.position, write.save
        if (
            position is not None
            and not save.is_captured
            and _pair(position, save) not in self._pairs
        ):
            self._pairs.add(_pair(position, save))
            self._pause(f"has just written {self._subject(save, position)} {_TOO_LATE}", position)

    def _not_yet_freed(self, saves: list[Save]) -> list[Save]:
        """Those of the saves that their node still holds.

        A running backward frees each node's tensors as it goes, before our records hear of it.
        """
        if saves:
            for backward in self._run.thread.backwards:
                owners = {live for live in backward.executed if any(s in saves for s in live.saves)}
                for node, live in backward.nodes(owners):
                    if all(raw.data is None for _, raw in raw_saved(node)):
                        saves = [save for save in saves if save not in live.saves]
        return saves

    def _subject(self, save: Save, write: Position) -> str:
        name = self._run.describe.saved(save).name
        where = "before watching began"
        if save.position is not None:
            location = save.position.site.location
            is_here = location.filename == write.site.location.filename
            line = f"line {location.lineno}" if is_here else self._run.limits.naming.line(location)
            where = f"on {line}"
        again = " Backward has run, and kept the graph for another time." if save.ran else ""
        subject = f"`{name}`" if name else "a tensor"
        return f"{subject}, which `{save.op}` saved for backward {where}.{again}"

    def _pause(self, predicate: str, position: Position) -> None:
        stack, turns = self._run.thread.stack, position.iterations
        when = f", in iteration {', '.join(map(str, turns))}," if turns else ""
        if stack and isinstance(frame := stack[-1].native, FrameType):  # else a library's thread
            sentence = printable(f"Line {position.site.location.lineno}{when} {predicate}")
            self._stop(frame, sentence, self._run.thread.debuggers)


def _pair(write: Position, save: Save) -> tuple[Location, Location | None]:
    return write.site.location, save.position and save.position.site.location


def _would_spoil(call: Call, target: Target, save: Save) -> bool:
    if save.is_stale or save.is_captured:
        return False
    if call.op.bypass is Bypass.REBINDING:
        return save.object_id == id(target.tensor) and not (save.is_result or save.is_ignored)
    if call.op.bypass is None and _shares_counter(target, save):
        return True  # PyTorch raises then, whichever part is written
    return save in target.saves and not (save.is_ignored or call.op.name in SHAPE_ONLY_WRITES)


def _shares_counter(target: Target, save: Save) -> bool:
    if save.probe is None or save.version != target.version:
        return False
    if save.base_id == id(base_of(target.tensor)):
        return True
    return bool(target.alias and target.alias.is_detached and not target.alias.has_own_counter)
