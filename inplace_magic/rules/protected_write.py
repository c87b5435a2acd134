"""`protected-write`: a write reached elements that `protect()` was given.

    inplace_magic.protect(backbone)
    backbone(images)    # in training mode, so its BatchNorm updates its statistics

Left alone:
- a write to other elements of the same memory;
- a change of only the shape, the device or the dtype;
- a module's `.grad`s.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from ..compat.storages import root_array
from ..facts import Write
from ..findings.evidence import Evidence
from ..findings.wording import Card, Wording, listed
from ..model import Kind, Place, Severity
from ..record.program.frames import Frame
from ..record.program.position import Position
from ..record.program.user_code import location_in
from ..record.state.calls import Call, Target
from ..record.state.checksums import Checksum, are_equal
from ..record.state.interests import PROTECTED, only_if
from ..record.state.memory import memory_of
from ..record.state.names import find
from ..record.state.polling import COST_PER_TENSOR, Polling
from ..record.state.protections import (
    Part,
    Protected,
    Protection,
    in_force,
    reached_by,
    set_anew,
    size_of,
)
from ..record.state.run import Run
from ..record.state.snapshots import may_wait_for_device
from ..source.expressions import as_code
from .rule import Rule

MAX_SEARCHED = 64  # of the protected tensors, for one that an array lies on

_ONLY_PLAIN = "only a dense tensor or array in ordinary memory is checked."


@dataclass(eq=False)
class ProtectedWrite(Evidence):
    kind = Kind.PROTECTED_WRITE

    protected: Place
    names: dict[str, str | None]  # of all that its line has reached, with their protected modules

    @property
    def severity(self) -> Severity:
        return Severity.ERROR

    def card(self, wording: Wording, alike: Sequence[Self]) -> Card:
        write, names = self.write, list(self.names)
        wording.about(self.protected, write.place)
        modules = [as_code(name) for name in dict.fromkeys(self.names.values()) if name]
        why, cure = _why_and_cure(write, modules)
        writer, layers = wording.writer(write), {name.rpartition(".")[0] for name in names}
        if write.place and _updates_statistics(write) and modules and len(layers) > 1:
            called = f"called from {wording.line(write.place)}"
            writer = f"{len(layers):,} layers of {listed(modules)}, {called},"
        is_own_name = as_code(write.name or "") == as_code(names[0])
        written = wording.write_marks([write], write.name if is_own_name else names[0])
        if write.op in (None, "="):
            written = wording.mark("written", write.place, "its values differ after this line")
        return Card(
            f"{writer} wrote {listed(names)}, which {wording.line(self.protected)} protects.",
            wording.mark("protect", self.protected) + written,
            why,
            cure,
        )


def _updates_statistics(write: Write) -> bool:
    """Whether it is a library's layer that writes a buffer."""
    place = write.place
    if place is None or place.owner is None or place.owner.is_optimizer or place.owner.inplace:
        return False
    return bool(place.in_library and place.location.library and not write.is_parameter)


def _why_and_cure(write: Write, modules: list[str]) -> tuple[str, str]:
    if write.place is None:
        return (
            "Its values have changed, and no op showed it. Could not tell which line did that.",
            "Look at code that gets it as a NumPy array, or protect a smaller part of it.",
        )
    if write.op == "=":
        return (
            "The module now has another tensor in that place, with other values.",
            "Do that to a `copy.deepcopy` of the module.",
        )
    owner = write.place.owner if write.place.in_library else None
    if owner and owner.is_optimizer:
        return (
            "An optimizer updates each of its parameters that has a `.grad`, even a `.grad` of zeros.",
            "Leave it out of the optimizer, or set `requires_grad = False` and `grad = None`.",
        )
    if owner and owner.inplace:
        return "An in-place layer writes its input.", f"Set `inplace = False` on `{owner.path}`."
    if owner and _updates_statistics(write):
        names = listed(modules or [owner.path])
        return (
            "In training mode a layer updates its statistics, whatever `requires_grad` is.",
            f"Call `.eval()` on {names}, and again after each `.train()`.",
        )
    return (
        "A write reaches every name for that memory: views, `.data`, `state_dict()` and NumPy arrays.",
        "Write a `.clone()`, or compute out of place.",
    )


class ProtectedWriteRule(Rule):
    """Hears of each op's writes, and compares checksums for those that no op shows."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._polled: dict[Part, None] = {}
        self._roots: set[int] = set()  # of the arrays among those
        self._polling = Polling(run.events, self._compare_polled, self._may_lie_on)
        self._set_anew: list[Protected] = []
        self._last_clock = 0  # a statement counts once, however many tensors it writes
        for protection in list(in_force):
            protection.catch_up()
            self.protection_begins(protection)
            protection.drop_the_dead()

    def protection_begins(self, protection: Protection) -> None:
        if names := protection.left_out:
            self.run.gap(f"Could not protect {listed(names)}: {_ONLY_PLAIN}")
        self._take_in(part for part in protection.parts if part.is_alive)
        if protection.parts:
            self.run.events.after_call.add(self._note_exposure)
        if protection.has_modules:
            self.run.events.statement_ends.add(self._after_statement)

    def protection_ends(self, protection: Protection) -> None:
        self._polling.look(None)
        self._find_replaced(None, None)
        self._compare([part for part in protection.parts if part not in self._polled], None)
        self._polled = {part: None for part in self._polled if part.protection is not protection}
        self._polling.set_cost(sum(map(_cost, self._polled)))
        if in_force == [protection]:
            self.run.events.after_call.discard(self._note_exposure)
            self.run.events.statement_ends.discard(self._after_statement)

    def module_converted(self, module: Any) -> None:
        for protection in in_force:
            self._take_in(new for _, new in protection.catch_up(module))

    def state_loaded(self, owner: Any, state: Any) -> None:
        self._find_replaced(None, self.run.frame.position())  # as `assign=True` does

    def _after_statement(self, frame: Frame) -> None:
        for path in frame.statement.stores:
            if path.links and (owners := find(frame, path)[1].owners):
                self._find_replaced(owners[-1], frame.position())

    def _find_replaced(self, module: Any, position: Position | None) -> None:
        """Report the parameters and buffers in whose place a module now has other values."""
        for protection in in_force:
            pairs = protection.catch_up(module)
            self._take_in(new for _, new in pairs if new.digest is None)
            changed = [old for old, new in pairs if old and _differ(old.digest, new.digest)]
            if changed:
                place = position and position.place()
                self._report(changed, position, partial(Write, place, "="))

    def _take_in(self, parts: Iterable[Part]) -> None:
        for part in parts:
            part.digest = part.checksum() if may_wait_for_device() else None
            if part.is_open_to_raw_writes:
                self._poll(part)

    def _poll(self, part: Part) -> None:
        if part not in self._polled:
            self._polled[part] = None
            if not isinstance(part, Protected):
                self._roots.add(id(part.root()))
            self._polling.add_cost(_cost(part))

    def _note_exposure(self, call: Call) -> None:
        if call.op.exposes and call.inputs and (memory := memory_of(call.inputs[0])):
            for part in memory.protections or ():
                if part.is_open_to_raw_writes:
                    self._poll(part)

    def _may_lie_on(self, array: Any) -> bool:
        if id(root_array(array)) in self._roots:
            return True
        if len(self._polled) - len(self._roots) > MAX_SEARCHED:
            return True
        tensors = (part for part in self._polled if isinstance(part, Protected))
        return len(self._polled) > len(self._roots) and any(
            t.memory.holds_array(array) for t in tensors
        )

    @only_if(PROTECTED)
    def before_write(self, call: Call, target: Target) -> None:
        if call.op.sets:
            self._set_anew = reached_by(call, target)

    @only_if(PROTECTED)
    def after_write(self, call: Call, target: Target) -> None:
        reached = self._set_anew if call.op.sets else reached_by(call, target)
        if reached:
            self._report(
                reached, call.position, partial(self.run.describe.write, call, target, False)
            )
        for part in reached:
            part.digest = None  # it is taken anew at the next look
        if call.op.sets:
            moved = list(set_anew(target))
            for part in moved:
                part.follow(target.tensor)
            self._take_in(moved)

    def _compare_polled(self, frame: Frame | None) -> None:
        for part in self._compare(self._polled, frame):
            part.digest = part.checksum()

    def _compare(self, parts: Iterable[Part], frame: Frame | None) -> list[Part]:
        """Report those whose values have changed. Returns each that needs a new digest."""
        changed: list[Part] = []
        unknown: list[Part] = []
        for part in parts:
            if part.digest is None:
                unknown.append(part)
            elif (now := part.checksum()) is not None and not are_equal(part.digest, now):
                changed.append(part)
        if changed:
            position = frame.position() if frame else None
            self._report(changed, position, lambda: Write(position and position.place(), None))
            if position is not None:
                self.run.events.protected_changed.emit(changed[0].name, position)
        return changed + unknown

    def run_ends(self, error: BaseException | None) -> None:
        if may_wait_for_device():
            if not self.run.is_on_paper:  # it takes the new tensors in, and would not tell again
                self._find_replaced(None, None)
            self._compare([part for protection in in_force for part in protection.parts], None)

    def _report(
        self, parts: Sequence[Part], position: Position | None, write: Callable[[], Write]
    ) -> None:
        key = ProtectedWrite, position and position.site.location
        known: Any = self.run.evidence.get(key)
        new = [part for part in parts if known is None or part.name not in known.names]
        names = {part.name: part.protection.module_around(part) for part in new}
        if known is None:
            protection = parts[0].protection
            source = self.run.user_code.source(protection.filename)
            protected = Place(location_in(source, protection.lineno))
            self.run.add(key, ProtectedWrite(write(), protected, names))
        else:
            if names:  # a copy on paper shares the dict
                known.names = known.names | names
            known.count += position is not None and position.clock != self._last_clock
        self._last_clock = position.clock if position else 0


def _differ(one: Checksum | None, other: Checksum | None) -> bool:
    return one is not None and other is not None and not are_equal(one, other)


def _cost(part: Part) -> int:
    return COST_PER_TENSOR + size_of(part)
