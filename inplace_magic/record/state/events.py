"""The one way in. `capture/` emits these, and the timeline and the rules subscribe.

A handler runs under the run's lock, with function modes off and `run.thread` set to the thread
that the event is from. A handler of a frequent event subscribes only while it has a reason to,
and one of writes says which concern it: see `interests.py`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, ParamSpec

from torch import Tensor

from ...facts import Write
from ...model import Severity
from ..program.frames import Frame
from ..program.position import Position
from .calls import Backward, Call, Measured, RawWrite
from .interests import WriteEvent
from .memory import Alias, Memory
from .protections import Protection
from .saves import LiveNode, Save

P = ParamSpec("P")


class Event(list[Callable[P, None]], Generic[P]):
    """Its handlers, in the order that they subscribed."""

    __slots__ = ()

    def add(self, handler: Callable[P, None]) -> None:
        if handler not in self:
            self.append(handler)

    def discard(self, handler: Callable[P, None]) -> None:
        if handler in self:
            self.remove(handler)

    def emit(self, *args: P.args, **_: P.kwargs) -> None:
        for handler in self.copy():
            handler(*args)  # type: ignore[call-arg]


class Events:
    def __init__(self) -> None:
        # For one line, use `Site.listeners`, and for one execution of it, `Frame.at_end`.
        self.site_found: Event[[Frame]] = Event()  # its first statement is about to begin
        self.statement_begins: Event[[Frame]] = Event()
        self.statement_ends: Event[[Frame]] = Event()
        self.heartbeat: Event[[]] = Event()  # now and then, among torch calls or in a loop

        self.before_call: Event[[Call]] = Event()
        self.after_call: Event[[Call]] = Event()  # before its `after_write`s
        self.before_inner_call: Event[[Call]] = Event()  # one that is made during a backward
        self.after_inner_call: Event[[Call]] = Event()
        self.result_dropped: Event[[Call]] = Event()  # by the user's line, and it wrote nothing
        self.gathered: Event[[Call]] = Event()  # an index has given a copy
        self.call_failed: Event[[Call, BaseException]] = Event()
        self.attribute_set: Event[[Tensor, str]] = Event()  # `.grad` and its kin, just before
        self.hook_added: Event[[Call]] = Event()  # `Tensor.register_hook`, just before
        self.node_made: Event[[LiveNode]] = Event()  # or first met; parents first
        self.leaf_made: Event[[LiveNode, Call | None]] = Event()  # the node of a leaf, likewise
        self.alias_made: Event[[Call, Tensor | None, Memory, Alias | None]] = Event()  # None: same

        self.before_write = WriteEvent()
        self.after_write = WriteEvent()
        self.raw_write: Event[[RawWrite]] = Event()

        self.protection_begins: Event[[Protection]] = Event()
        self.protection_ends: Event[[Protection]] = Event()
        self.protected_changed: Event[[str, Position]] = Event()  # its name; no op has shown it

        self.save_met_late: Event[[Save]] = Event()  # we did not see its node being made
        self.save_copied: Event[[Save]] = Event()
        self.save_polled: Event[[Save]] = Event()
        self.recomputed: Event[[Any, Tensor]] = Event()  # checkpoint's holder, and its tensor

        self.before_backward: Event[[]] = Event()
        self.backward_begins: Event[[Backward]] = Event()
        # Its write, the node and input that it waits at, then its values before and after.
        self.gradient_overwritten: Event[[Write, LiveNode, int, Tensor, Tensor]] = Event()
        self.node_measured: Event[[Backward, LiveNode, Measured]] = Event()
        self.backward_returns: Event[[Backward, Any]] = Event()  # or raises; `harms` is filled here
        self.backward_ends: Event[[Backward]] = Event()
        self.optimizer_stepped: Event[[Any]] = Event()
        self.optimizer_met: Event[[Any]] = Event()  # among the variables, before the first write
        self.state_taken: Event[[Any]] = Event()  # by this optimizer's `state_dict()`
        self.state_loaded: Event[[Any, Any]] = (
            Event()
        )  # a module or optimizer, and what it was given
        self.module_converted: Event[[Any]] = Event()  # by `.to()` or one of its kin
        self.evidence_found: Event[[Severity]] = Event()
        # Also, with a `KeyboardInterrupt`, to learn the verdicts of a run that then goes on. So a
        # handler only reports, and changes no state that a later event needs.
        self.run_ends: Event[[BaseException | None]] = Event()

    def clear(self) -> None:
        for event in vars(self).values():
            event.clear()
