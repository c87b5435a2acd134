"""Notes on each memory the second names that statements give it.

best = model.state_dict()
path.append(w.detach())
"""

from __future__ import annotations

from torch import Tensor

from ...compat.modes import hidden_from_modes
from ..program.frames import Frame
from ..program.paths import PLAIN_TYPES, Path, ValueKind, is_container, is_tensor, value_kind
from ..state.calls import Call
from ..state.memory import ANY_KEY, Alias, Keeper, Memory, memory_of
from ..state.names import find, holder_of
from ..state.run import Run

MAX_PENDING = 4096
MAX_KEEPERS = 16  # of one memory


def _keeps_a_tensor(frame: Frame) -> bool:
    for root, links in frame.statement.kept:
        value = frame.value_of(root)
        if id(type(value)) in PLAIN_TYPES:
            continue
        if is_tensor(value) or (links and is_tensor(_value_at(frame, Path(root, links)))):
            return True
    return False


def _value_at(frame: Frame, path: Path) -> object:
    with hidden_from_modes():  # following `.grad` asks the tensor
        return find(frame, path)[1].value


class Keepers:
    def __init__(self, run: Run) -> None:
        self._run = run
        # The running statement's false copies. The alias is None if it is the very same object.
        self._copies: list[tuple[Memory, str | None, Alias | None]] = []
        run.events.site_found.add(self._on_site_found)
        run.events.alias_made.add(self._on_alias)

    def _on_site_found(self, frame: Frame) -> None:
        statement = frame.statement
        if statement.keepers and statement.kept and frame.code.code.co_name != "__init__":
            frame.site.triggers.append((_keeps_a_tensor, self._note_kept_names))

    def _note_kept_names(self, frame: Frame) -> None:
        for path in frame.statement.kept:
            found = find(frame, path)[1]
            if is_tensor(found.value) and not found.rest and (memory := memory_of(found.value)):
                self._note(frame, memory, None, None)

    def _on_alias(
        self, call: Call, source: Tensor | None, memory: Memory, alias: Alias | None
    ) -> None:
        frame = self._run.frame
        while frame.code.is_comprehension and frame.parent is not None:
            frame = frame.parent
        if source is not None and (frame.statement.keepers or frame.statement.returns):
            self._note(frame, memory, call.op.name, alias)

    def _note(self, frame: Frame, memory: Memory, op: str | None, alias: Alias | None) -> None:
        if len(self._copies) < MAX_PENDING:
            self._copies.append((memory, op, alias))
        if self._end_statement not in frame.at_end:
            frame.at_end.append(self._end_statement)

    def _end_statement(self, frame: Frame) -> None:
        if frame.statement.returns and frame.parent is not None:
            if self._end_statement not in frame.parent.at_end:
                frame.parent.at_end.append(self._end_statement)
            return
        kept, self._copies = self._copies, []
        statement = frame.statement
        # What a custom Function keeps is for its backward, where the gradient itself is checked.
        if not kept or self._run.thread.function_depth:
            return
        for path in statement.keepers:
            namespace, found = find(frame, path)
            is_adding = path in statement.methods
            is_replacing = not path.links and any(p.root == path.root for p in statement.loads)
            if is_adding and is_container(found.value):
                holder = id(found.value), ANY_KEY
            elif (
                found.rest
                or is_replacing
                or value_kind(found.value) in (ValueKind.MODULE, ValueKind.ATOM)
            ):
                continue  # `x = x.to(device)` keeps no second name
            else:
                holder = holder_of(namespace, found)
            position = frame.position()
            for memory, _, alias in kept:
                if memory.keepers is None or len(memory.keepers) > MAX_KEEPERS:
                    memory.keepers = {}
                memory.keepers[holder] = Keeper(found.path, position, kept[-1][1], alias)
