"""Follows values from op to op, for a rule that needs to know what becomes of them."""

from __future__ import annotations

from collections.abc import Set

from .calls import Backward, Call
from .events import Events
from .memory import Memory, memory_of
from .slots import Slot


class Tag:
    """A rule's mark on a memory. It hears of each call that reads that memory."""

    def on_read(self, call: Call) -> bool:
        """Whether the call's results get this tag too."""
        raise NotImplementedError


class GraphTag(Tag):
    """A tag that goes with the values until autograd records a call on them, and stays on that node."""

    def on_read(self, call: Call) -> bool:
        if call.node is not None:
            _FED_BY.set(call.node, (_FED_BY.get(call.node) or frozenset()) | {self})
            return False
        return call.op.carries_values and any(result.is_floating_point() for result in call.results)


_FED_BY: Slot[frozenset[GraphTag]] = Slot()


def tags_behind(backward: Backward) -> set[GraphTag]:
    """The tags of the values that went into a backward's loss."""
    return {tag for live in backward.executed if live.slots for tag in _FED_BY.get(live) or ()}


class Trails:
    """The tags of one run. With none, it does not hear of calls."""

    def __init__(self, events: Events) -> None:
        self._after_call = events.after_call
        self._tags: dict[Memory, dict[Tag, None]] = {}  # in order, so that runs repeat
        self._memories: dict[Tag, set[Memory]] = {}
        self._tidy_at = 64

    def __bool__(self) -> bool:
        return bool(self._tags)

    def follow(self, memory: Memory, tag: Tag) -> None:
        if len(self._tags) > self._tidy_at:  # at each doubling, so that it is amortised
            self._forget_the_dead()
        self._tags.setdefault(memory, {})[tag] = None
        self._memories.setdefault(tag, set()).add(memory)
        self._after_call.add(self._pass_on)

    def unfollow(self, tag: Tag) -> None:
        for memory in self._memories.pop(tag, ()):
            del self._tags[memory][tag]
            if not self._tags[memory]:
                del self._tags[memory]
        if not self._tags:
            self._after_call.discard(self._pass_on)

    def clear(self) -> None:
        self._tags.clear()
        self._memories.clear()

    def tags_on(self, memory: Memory | None) -> Set[Tag]:
        return self._tags[memory].keys() if memory in self._tags else frozenset()

    def _forget_the_dead(self) -> None:
        for memory in [memory for memory in self._tags if memory.storage() is None]:
            for tag in self._tags.pop(memory):
                self._memories[tag].remove(memory)
                if not self._memories[tag]:
                    del self._memories[tag]
        self._tidy_at = 2 * len(self._tags) + 64

    def _pass_on(self, call: Call) -> None:
        tags = {tag: None for tensor in call.inputs for tag in self.tags_on(memory_of(tensor))}
        for tag in tags:
            if tag.on_read(call):
                for result in call.results:
                    if memory := memory_of(result):
                        self.follow(memory, tag)
