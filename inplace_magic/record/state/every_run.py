"""Notes who holds the tensor in every run of a line that writes, harmful or not.

    scale(a)                # the caller relies on this write
    b = scale(x.tanh())     # this one spoils a saved tensor

Each write has reference counts, which cost next to nothing. Only when they are new at its site are
the running frames' variables looked through. What those do not account for is the run's *surplus*:
the references of the call itself, and any other holder. See NOTE [Holders].
"""

from __future__ import annotations

from collections import Counter

from torch import Tensor

from ...compat.tensors import base_of, counts_beyond_own
from ...facts import UNSEEN, Counts, EveryRun, Holder, are_apart
from ..program.paths import is_tensor
from ..program.position import Position, Site
from .calls import Call
from .memory import Memory, memory_of
from .names import Names, is_users_name
from .saves import live_saves

MAX_LOOKS = 16  # at one site, whose counts may grow for ever


class EveryRuns:
    """The `EveryRun` of each line that has written."""

    def __init__(self, names: Names) -> None:
        self._names = names
        # By site, offset and counts. The hot path reads this, and calls `look` for a new key.
        self.surpluses: dict[tuple[object, ...], Counts | None] = {}
        self._lines: dict[object, EveryRun] = {}
        self._looks: Counter[tuple[Site, int]] = Counter()

    def of(self, position: Position) -> EveryRun | None:
        return self._lines.get(_edited_together(position))

    def look(self, call: Call, tensor: Tensor, memory: Memory, counts: Counts) -> Counts | None:
        """Add this run to those of its line, and give its surplus."""
        position = call.position
        line = self._lines.setdefault(_edited_together(position), EveryRun())
        self._looks[position.site, position.offset] += 1
        if self._looks[position.site, position.offset] > MAX_LOOKS:
            line.add(UNSEEN)
            return None
        found = self._add_variables(line, tensor, memory)
        base = tensor._base
        of_tensor, of_base, others = counts_beyond_own(tensor, counts)
        others -= len({id(t) for t in found if t is not tensor and t is not base})
        surplus = (
            of_tensor - sum(t is tensor for t in found),
            of_base - sum(t is base for t in found),
            max(others - len(live_saves(memory)), 0),
        )
        line.most = tuple(map(max, line.most, surplus))
        line.promotes |= call.promotes(tensor)
        line.was_recorded |= base_of(tensor).grad_fn is not None
        self.surpluses[position.site, position.offset, counts] = surplus
        return surplus

    def _add_variables(self, line: EveryRun, tensor: Tensor, memory: Memory) -> list[Tensor]:
        """Note the variables on this memory, and give the value of each."""
        found, part = [], memory.part_of(tensor)
        for namespace, frame in self._names.scopes().items():
            for name, value in list(namespace.variables().items()):
                if is_tensor(value) and memory_of(value) is memory:
                    found.append(value)
                    if is_users_name(name) and not are_apart(part, memory.part_of(value)):
                        place = frame.position().place() if frame else None
                        line.add(Holder(name, place, (namespace.token, name)))
        return found


def _edited_together(position: Position) -> object:
    """A key for all the writes that one edit would change.

    A module's flag is set where it is built. If that was not seen, it may be any of its class.
    """
    site = position.site
    if site.in_library and (owner := site.modules[-1]).inplace:
        return owner.class_name, owner.built and (owner.built.location, owner.built.span)
    return site.code, position.offset
