"""What the program does with a watched name, once it has read it. See NOTE [Two owners]."""

from __future__ import annotations

import ast
from collections.abc import Callable
from enum import Enum, auto

from torch import Tensor

from ...record.program.frames import Frame
from ...record.program.paths import Access, Found, Path, is_tensor
from ...record.program.statements import Statement, header_of, path_of
from ...record.state.calls import SPELLINGS, Call, Target
from ...record.state.elements import Elements
from ...record.state.memory import memory_of, region_of
from ...record.state.names import find, holder_of, mentions
from ...record.state.ops import METADATA
from ...record.state.run import Run
from ...record.state.trails import Tag
from .share import Proof, Share

MAX_CALLS = 20_000  # on its memories, after one read
_NOT_READS = METADATA | {"data_ptr", "untyped_storage", "is_set_to", "grad", "grad_fn"}
_NOT_READS |= {"append", "clear", "keys", "zero_", "fill_"}
_COMPARING = frozenset(
    "sub subtract eq ne equal allclose isclose dist copy_ data= mse_loss l1_loss __eq__ __ne__ "
    "cosine_similarity".split()
)


class Seen(Enum):
    READ = auto()
    AS_TWO = auto()  # beside the same elements under another name
    BLENDED = auto()  # into another tensor that lasts
    REPLACED = auto()  # whole, and unread
    NO_MORE = auto()


class UseOfShare(Tag):
    """Hears of the ops on a watched name's tensors, until they are next written under another."""

    def __init__(
        self, run: Run, share: Share, objects: set[int], tell: Callable[[Share, Seen], None]
    ) -> None:
        self._run = run
        self._share = share
        self._objects = objects
        self._tell = tell
        self._calls = 0
        self._shapes: set[object] = set()
        self.read_at = 0  # the clock of the last op that read them

    def on_read(self, call: Call) -> bool:
        self._calls += 1
        if call.op.name in SPELLINGS and call.position.site.statement.updates:
            return False  # the second half of `x.data -= y` or `x[i] += y`
        shared = [tensor for tensor in call.inputs if memory_of(tensor) in self._share.regions]
        own = [tensor for tensor in shared if id(tensor) in self._objects]
        if own and not call.targets and call.outputs and self._only_views(call):
            self._objects.update(map(id, call.outputs))
            self.read_at = call.position.clock
            return False
        if own:
            self.read_at = call.position.clock
            self._shapes.update(tensor.shape for tensor in own)
            if seen := self._use(call, own, shared):
                self._tell(self._share, seen)
        elif self._calls > MAX_CALLS:
            self._tell(self._share, Seen.NO_MORE)
        elif self.read_at == call.position.clock and any(map(self._outlasts, call.targets)):
            self._tell(self._share, Seen.BLENDED)
        return self.read_at == call.position.clock and not call.targets

    def _only_views(self, call: Call) -> bool:
        return all(memory_of(output) in self._share.regions for output in call.outputs)

    def _use(self, call: Call, own: list[Tensor], shared: list[Tensor]) -> Seen | None:
        written = [target for target in call.targets if target.tensor is own[0]]
        is_replaced = len(shared) == 1 and written and not call.reads(written[0])
        if self._share.proof is Proof.GIVER:  # the owners' ops are on the same object
            frame = self._run.frame
            named = (holder_of(*find(frame, path)) for path in mentions(frame.statement))
            is_own = self._share.holder in named
            return Seen.READ if is_own else Seen.NO_MORE
        if self._share.proof is Proof.STATE:
            return self._use_as_state(call, own[0], bool(is_replaced))
        for other in shared:
            is_other = id(other) not in self._objects or (call.op.name in _COMPARING and own[1:])
            if is_other and any(_is_same(tensor, other) for tensor in own):
                return Seen.AS_TWO
        if call.from_user and names_it_twice(self._run.frame, own[0]):
            return Seen.AS_TWO
        if is_replaced and not call.op.is_selective:
            return Seen.REPLACED
        if any(self._outlasts(target) and call.reads(target) for target in call.targets):
            return Seen.BLENDED
        return Seen.READ

    def _use_as_state(self, call: Call, tensor: Tensor, is_refilled: bool) -> Seen | None:
        """Whether an op reads elements that the other owner was the last to write."""
        share, region = self._share, region_of(tensor)
        if is_refilled:
            share.refilled.append(call.written_region(tensor))
            return Seen.REPLACED if share.refilled[-1] == region and tensor._base is None else None
        stale = share.regions.get(memory_of(tensor), ())  # type: ignore[arg-type]
        if not any(Elements(written).reach(region) for written in stale):
            return None
        if sum(Elements(own).count_in(region) for own in share.refilled) >= tensor.numel():
            return None
        share.read_at = call.position
        return Seen.READ

    def _outlasts(self, target: Target) -> bool:
        """Whether a write is to another tensor of the same shape, which is no temporary."""
        memory = target.memory
        if memory is None or memory in self._share.regions or target.node is not None:
            return False
        return target.tensor.shape in self._shapes and self not in self._run.trails.tags_on(memory)


def _is_same(one: Tensor, other: Tensor) -> bool:
    return memory_of(one) is memory_of(other) and region_of(one) == region_of(other)


def is_only_looked_at(found: Found) -> bool:
    """Whether a path goes on to something that takes none of the values, such as `.shape`."""
    return (
        bool(found.rest) and found.rest[0][0] is Access.ATTRIBUTE and found.rest[0][1] in _NOT_READS
    )


def names_it_twice(frame: Frame, tensor: Tensor) -> bool:
    """Whether the running statement uses a tensor's elements under two names."""
    statement, holders = frame.statement, {}
    for path in mentions(statement):
        namespace, found = find(frame, path)
        if not is_tensor(found.value) or is_only_looked_at(found):
            continue
        is_used = found.rest or path in statement.loads or path in statement.updates
        if (is_used or _is_set_back(statement, path)) and _is_same(found.value, tensor):
            holders[holder_of(namespace, found)] = path
    return len(holders) > 1 and any(_uses_both(p, [*holders.values()]) for p in statement.nodes)


def _is_set_back(statement: Statement, stored: Path) -> bool:
    """Whether it is `self.state` in `self.state = self.start`, which it may hold already."""
    paths = stored, *statement.kept
    return len(paths) == 2 and all(p.links and p.links[-1][0] is Access.ATTRIBUTE for p in paths)


def _uses_both(part: ast.AST, paths: list[Path]) -> bool:
    """Whether one of a line's statements has two of the names, and is not asking `a is b`."""
    nodes = [node for expression in header_of(part) for node in ast.walk(expression)]
    for node in nodes:
        if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Is | ast.IsNot):
            if path_of(node.comparators[0]):
                return False
    bound = [n for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]
    own = [path_of(node) for node in nodes if node not in bound or isinstance(part, ast.AugAssign)]
    return sum(path in own for path in paths) > 1
