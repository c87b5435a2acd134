"""Follows one write: the names that it reaches, its place in the graph, the saves that it hits."""

from __future__ import annotations

import dataclasses
import sys
import weakref
from types import FrameType
from typing import TYPE_CHECKING, Any

from torch import Tensor

from ..evidence import Bypass, Write
from ..model import GraphNode, NodeKind, Region, TensorState
from .copies import has_changed
from .memory import Memory, PastWrite, memory_of, region_of
from .names import Named, best_name
from .ops import SHAPE_ONLY_WRITES, tensors_in
from .position import Spot, place_of
from .saves import MAX_WRITES, LiveNode, LoggedWrite, Save
from .states import state_of
from .torch_private import base_of, unobserved, version_of

if TYPE_CHECKING:
    from .calls import Call
    from .recorder import Recorder

_OPERATORS = {"add_": "+=", "sub_": "-=", "mul_": "*=", "div_": "/=", "pow_": "**="}
_SPELLINGS = {"__setitem__": "[...] =", "data=": ".data ="}


class Target:
    """One tensor that a call writes."""

    node: LiveNode | None = None  # set if autograd recorded the write
    shown: GraphNode | None = None
    before: TensorState | None = None
    names: list[Named] | None = None
    name: str | None = None
    evidence: Write | None = None
    is_scratch = False

    def __init__(self, tensor: Tensor, memory: Memory | None, version: int | None) -> None:
        self.tensor = tensor
        self.memory = memory
        self.version = version
        self.saves: list[Save] = []


def is_trainable_leaf(tensor: Tensor) -> bool:
    base = base_of(tensor)
    return base.requires_grad and base.grad_fn is None


def written_region(call: Call, tensor: Tensor) -> Region:
    """Exact for plain indexes and slices. A mask or index tensor counts as the whole target."""
    if call.op.name == "__setitem__":
        index = call.args[1]
        parts = index if type(index) is tuple else (index,)
        if all(_is_basic_index(part) for part in parts):
            try:
                with unobserved():
                    return region_of(tensor.detach()[index])
            except (IndexError, ValueError):  # the write is about to raise the same
                pass
    return region_of(tensor)


def _is_basic_index(part: Any) -> bool:
    if type(part) is slice:
        return all(type(end) is int or end is None for end in (part.start, part.stop, part.step))
    return type(part) is int or part is None or part is Ellipsis


class Writes:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._graph = recorder.graph
        self._names = recorder.names
        self._steps = recorder.steps
        self._copies = recorder.copies
        self.went_stale: list[weakref.ref[Save]] = []
        self.last_clock = 0

    def begin(self, call: Call, tensors: list[Tensor]) -> list[Target]:
        if call.op.sets and _changes_nothing(call):
            return []  # the second half of `t.data -= x`
        self.last_clock = call.spot[0].clock
        targets = []
        for tensor in tensors:
            targets.append(self._begin(call, tensor))
        return targets

    def _begin(self, call: Call, tensor: Tensor) -> Target:
        if tensor.requires_grad:
            self._recorder.nodes.read_history(tensor)
        if tensor._base is not None and not call.needed_grad:
            call.needed_grad = tuple(source.requires_grad for source in call.inputs)
        memory = memory_of(tensor)
        target = Target(tensor, memory, version_of(tensor))
        if memory is None:
            return target
        skimming = self._recorder.skimming
        if skimming.allowed:
            if call.op.bypass or (memory.aliases and _has_own_counter(tensor, memory)):
                skimming.end(call)
            elif call.op.name != "backward" and not _is_repeat(call):
                skimming.catch_up(call)
        if not call.from_user and memory.origin is not None and not memory.saves:
            # A library filling a tensor that it made in this very statement is not news.
            moment, made = call.spot[0], memory.origin[1][0]
            in_place_module = moment.site.modules and moment.site.modules[-1].inplace
            is_fresh = made.clock == moment.clock and not self._names.knows(memory)
            target.is_scratch = is_fresh and not in_place_module
        if self._steps.open and not target.is_scratch:
            self._show_in_steps(call, target, memory)
        if memory.saves and (saves := memory.live_saves()):
            target.saves = saves
            skimming.eventful = True
            target.before = state_of(tensor, self._recorder.limits.max_values)
            self._copy_endangered(call, target, memory)
        return target

    def begin_late(self, tensor: Tensor, version: int) -> Target:
        """For a write that only a moved version counter has given away."""
        memory = memory_of(tensor)
        target = Target(tensor, memory, version)
        if memory is not None:
            target.saves = memory.live_saves()
            for current in self._steps.open:
                current.memories.add(memory.serial)
        return target

    def _show_in_steps(self, call: Call, target: Target, memory: Memory) -> None:
        if self._graph.detailed and (call.from_user or not _runs_in_bookkeeping(call, target)):
            self._names.scan_open_frames()
            target.names = self._names.candidates(memory)
            target.name = self._names.written_name(memory, target.tensor, target.names)
        elif self._steps.wants(memory):
            target.names = self._names.on(memory)
        else:
            return
        names = target.names
        if call.op.bypass is Bypass.REBINDING:
            names = [named for named in names if named.tensor is target.tensor]
        self._steps.before_write(memory, names, target.name, written_region(call, target.tensor))

    def _copy_endangered(self, call: Call, target: Target, memory: Memory) -> None:
        if call.op.name in SHAPE_ONLY_WRITES:
            return
        tensor = target.tensor
        own_counter = _has_own_counter(tensor, memory)
        region = written_region(call, tensor)
        for save in target.saves:
            if save.memory is not memory or save.is_stale:
                continue
            if call.op.bypass is Bypass.REBINDING:
                endangered = save.object_id == id(tensor) and not save.is_result
            else:
                surely_noticed = (
                    save.probe is not None
                    and not (call.op.bypass or own_counter)
                    and save.base_id == id(base_of(tensor))
                    and save.version == target.version
                )
                endangered = not surely_noticed and region.may_overlap(save.region)
            if endangered:
                self._copies.copy(save)

    def finish(self, call: Call, target: Target) -> None:
        recorder, memory = self._recorder, target.memory
        if target.is_scratch and target.node is None:
            return
        # Adding to `.grad` is followed only where it matters, and so cannot be counted.
        is_echo = call.op.name == "backward" or _writes_itself_back(call, target)
        if not is_echo:
            recorder.count_writes(1)
        if memory is None:
            return
        version = version_of(target.tensor)
        memory.note_write((call.spot, call.op.name, target.version, version))
        if target.node is not None or not is_echo:
            self._draw(call, target, memory, version)
        if call.op.sets:
            self._move_saves(target)
        for save in target.saves:
            self._hit(call, target, save)
        if (target.node is None or memory.aliases) and not _runs_in_optimizer(call, memory):
            recorder.cuts.on_write(call, target)
        if memory.keeps or not call.from_user or len(recorder.tracer.stack) > 1:
            recorder.sharing.on_write(call, target)

    def _draw(self, call: Call, target: Target, memory: Memory, version: int | None) -> None:
        graph, tensor = self._graph, target.tensor
        if target.node is not None and not (memory.aliases and _goes_through_detached(target)):
            target.shown = node = target.node.shown
            if node is None or node.write is not None:
                return
            node.write = self._spelling(call)
            if tensor._base is not None and (view := graph.node_of(tensor, memory)):
                if view is not node and view.id not in node.parents:
                    node.unrecorded_parents.add(view.id)
            graph.note_recorded_write(memory)
        elif call.from_user and not graph.detailed:
            target.shown = node = graph.add(NodeKind.WRITE, call.op.name, call.spot)
            node.write = node.write or self._spelling(call)
        elif call.from_user or _runs_in_place_module(call):
            owner = _owner(target)
            node = graph.add_write(call.op.name, tensor, memory, owner, call.spot)
            node.write = self._spelling(call)
            target.shown = node
            if graph.detailed:
                graph.link_inputs(node, [t for t in call.inputs if memory_of(t) is not memory])
                for source in (graph.nodes[number] for number in node.unrecorded_parents):
                    if source.variable is None and not source.name and target.names:
                        source.variable = best_name(target.names, (id(owner),))
                        source.version = target.version if owner is tensor else None
        else:
            offset = int(tensor.storage_offset())
            target.shown = graph.add_grouped_write(self.helper, memory, offset, call.spot)
            return
        if node.version is None:
            owner = _owner(target)
            node.version = version if owner is None else version_of(owner)
            node.shape = tuple(base_of(tensor if owner is None else owner).shape)
            if target.names:
                same = owner is tensor and target.name
                node.variable = same or best_name(target.names, (id(owner),))
                node.via = target.name if target.name != node.variable else None

    def draw_refused(self, call: Call, target: Target, memory: Memory) -> Write:
        node = self._graph.add(NodeKind.WRITE, "refused", call.spot)
        node.write, node.variable = self._spelling(call), target.name
        if source := self._graph.node_of(target.tensor, memory):
            node.unrecorded_parents.add(source.id)
        return dataclasses.replace(self.evidence(call, target), node=node.id)

    def _spelling(self, call: Call) -> str:
        name, site = call.op.name, call.spot[0].site
        operator = _OPERATORS.get(name)
        if operator and call.from_user and operator in site.location.source:
            return operator
        return _SPELLINGS.get(name) or (f"{name}(out=)" if "out" in call.kwargs else name)

    def helper(self) -> str | None:
        """The library function that the user's innermost line is calling."""
        user_frame = self._recorder.tracer.stack[-1].frame
        modules = self._recorder.tracer.spot()[0].site.modules
        if modules and modules[-1].is_optimizer:
            return "step"
        frame: FrameType | None = sys._getframe(1)
        name = None
        while frame is not None and frame is not user_frame:
            called = frame.f_code.co_name
            if not called.startswith(("_", "<")) and called not in _WRAPPERS:
                name = called if frame.f_globals.get("__package__") != __package__ else name
            frame = frame.f_back
        return name

    def _move_saves(self, target: Target) -> None:
        """After `t.data = new`, a node that saved `t` itself will read `new`."""
        tensor, memory = target.tensor, memory_of(target.tensor)
        if memory is not None and memory.aliases is None:
            memory.aliases = {}  # `t` brings its own version counter to this memory
        for save in target.saves if memory is not None else ():
            assert memory is not None
            if save.object_id == id(tensor) and not save.is_result:
                save.point_at(tensor, memory)
            elif save.base_id == id(tensor):
                memory.add_save(save)  # it keeps the old values, but still shares the counter

    def _hit(self, call: Call, target: Target, save: Save) -> None:
        if save.probe is not None and save.is_stale:
            known = save.noticed[-1][0].after if save.noticed else None
            if save.probe._version == (known.version if known else save.version):
                return
            if version_of(target.tensor) != save.probe._version or target.version is None:
                return
            if not save.noticed:
                self.went_stale.append(weakref.ref(save))
            save.noticed += (self._log(call, target, save),)
            save.old = None
            save.listening = len(save.noticed) < MAX_WRITES
        elif save.old is not None and len(save.unnoticed) < MAX_WRITES:
            if not has_changed(save):
                save.unnoticed = ()
                if not save.is_polled and save.old.values.is_cpu:
                    save.old = None
                return
            logged = self._log(call, target, save)
            if not save.unnoticed:
                through_data = any(link.op == "data" for link in logged[0].chain)
                usual = Bypass.DATA if through_data else Bypass.SHARED_STORAGE
                save.slipped_by = save.bypass or call.op.bypass or usual
            save.unnoticed += (logged,)

    def _log(self, call: Call, target: Target, save: Save) -> LoggedWrite:
        write = self.evidence(call, target)
        self._name_save(save, target.names or [])
        return write, target.shown

    def _name_save(self, save: Save, names: list[Named]) -> None:
        if save.name is None:
            statement = save.spot and save.spot[0].site.statement
            save.name = best_name(names, (save.object_id, save.base_id), statement)

    def evidence(self, call: Call, target: Target, search: bool = True) -> Write:
        if target.evidence is not None:
            return target.evidence
        tensor, memory = target.tensor, target.memory
        chain: tuple = ()
        if memory is not None:
            target.names = self._names.candidates(memory, search)
            target.name = self._names.written_name(memory, tensor, target.names)
            if alias := memory.alias_of(tensor):
                chain = tuple(link.evidence() for link in alias.lineage())
        after = state_of(tensor, self._recorder.limits.max_values)
        target.evidence = Write(
            place_of(call.spot),
            self._spelling(call),
            target.name,
            chain,
            target.before or dataclasses.replace(after, version=target.version, values=None),
            after,
            None if call.from_user else self.helper(),
            any(is_trainable_leaf(t) for t in (tensor, *(n.tensor for n in target.names or ()))),
        )
        return target.evidence

    def recall(self, save: Save) -> None:
        """For a node that we meet late: the watched writes that came after it saved."""
        for past in save.memory.writes_since(save.version) if save.is_stale else ():
            save.noticed += ((self.past_evidence(past, save.memory), None),)
        if save.noticed and save.noticed[-1][0].place:
            if save.noticed[-1][0].place.clock >= self._recorder.first_clock:
                self.went_stale.append(weakref.ref(save))

    def past_evidence(self, past: PastWrite, memory: Memory, tensor: Tensor | None = None) -> Write:
        spot, op, *versions = past
        before, after = (TensorState(None, 0, v, None, False, None, None, "", "") for v in versions)
        name = best_name(self._names.candidates(memory, search=True), (id(tensor),))
        spelling = _SPELLINGS.get(op, op)
        return Write(
            place_of(spot),
            spelling,
            name,
            (),
            before,
            after,
            is_parameter=op == "step" or memory.got_gradient,
        )

    def poll(self, spot: Spot | None, likely: bool = False, forced: bool = False) -> None:
        """Look for writes that no op showed. `spot` is the statement that has just run."""
        changed, exact = self._copies.changed(likely, forced)
        for save in changed:
            names = self._names.candidates(save.memory)
            self._name_save(save, names)
            place = place_of(spot) if spot and exact else None
            shown = None
            if spot and exact:
                self._recorder.count_writes(1)
                shown = self._graph.add_grouped_write(
                    lambda: "raw write", save.memory, save.offset, spot
                )
            save.unnoticed = ((Write(place, None, save.name), shown),)
            save.slipped_by = Bypass.RAW


_WRAPPERS = ("wrapper", "inner", "decorate_context", "handle_torch_function")


def _has_own_counter(tensor: Tensor, memory: Memory) -> bool:
    alias = memory.alias_of(tensor)
    links = alias.lineage() if alias else ()
    return any(link.op == "data" or link.op.startswith("unsafe_") for link in links)


def _is_repeat(call: Call) -> bool:
    """Whether this line has written before, here or through the same library call."""
    site, key = call.spot[0].site, ("wrote", call.spot[1])
    is_repeat, site.children[key] = key in site.children, True
    return is_repeat


def _writes_itself_back(call: Call, target: Target) -> bool:
    """The second half of `x[i] += 1`, which bumps the version again and changes no value."""
    value = call.args[-1] if call.op.name == "__setitem__" else None
    if (
        not isinstance(value, Tensor)
        or target.memory is None
        or memory_of(value) is not target.memory
    ):
        return False
    return region_of(value) == written_region(call, target.tensor)


def _changes_nothing(call: Call) -> bool:
    tensors = tensors_in(call.args)
    if len(tensors) != 2 or (memory := memory_of(tensors[0])) is None:
        return False
    return memory is memory_of(tensors[1]) and region_of(tensors[0]) == region_of(tensors[1])


def _runs_in_bookkeeping(call: Call, target: Target) -> bool:
    """An optimizer, or a module that updates its buffers: many writes, none named by a line."""
    modules = call.spot[0].site.modules
    return bool(modules) and (
        modules[-1].is_optimizer or not (target.tensor.requires_grad or modules[-1].inplace)
    )


def _runs_in_optimizer(call: Call, memory: Memory) -> bool:
    """Its sources have no history, and a `foreach` op would make looking at them quadratic."""
    modules = call.spot[0].site.modules
    return bool(modules) and modules[-1].is_optimizer and not memory.cuts


def _runs_in_place_module(call: Call) -> bool:
    modules = call.spot[0].site.modules
    return bool(modules) and modules[-1].inplace


def _goes_through_detached(target: Target) -> bool:
    """`t.data += x` can be recorded, but only on a temporary that no loss will ever see."""
    alias = target.memory and target.memory.alias_of(target.tensor)
    if not alias or any(named.tensor is base_of(target.tensor) for named in target.names or ()):
        return False
    return any(link.op in ("data", "detach") for link in alias.lineage())


def _owner(target: Target) -> Tensor | None:
    """The named tensor that the user thinks of as written: one with history, and not a view."""
    tensors = [named.tensor for named in target.names or ()]
    base = base_of(target.tensor)
    return min(
        tensors,
        key=lambda t: (not t.requires_grad, t._base is not None, t is not base),
        default=None,
    )
