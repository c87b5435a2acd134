"""Turns each torch call into events: its writes, its new nodes and its aliases."""

from __future__ import annotations

from typing import Any

from torch import Tensor, strided

from ...compat.modes import in_transform
from ...compat.nodes import sequence_nr
from ...compat.op_table import FALSE_COPIES
from ...compat.tensors import is_protected_view, layers, unbatched, version_of
from ..state.calls import Call, Target
from ..state.failures import Failure
from ..state.memory import Memory, may_overlap_itself, memory_of, region_of
from ..state.ops import may_name_a_target, substitute, tensors_in
from ..state.run import Run
from ..state.saves import LiveNode
from .captured import Captured
from .nodes import Nodes
from .writes import Writes

CALLS_PER_HEARTBEAT = 8


def _without_batching(value: Any) -> Any:
    values = value.values() if type(value) is dict else (value,)
    nested = [part for item in values for part in (item if type(item) is tuple else (item,))]
    return substitute(value, {id(tensor): unbatched(tensor) for tensor in tensors_in(nested)})


class Calls:
    def __init__(self, run: Run, nodes: Nodes, writes: Writes) -> None:
        self._run = run
        self._events = run.events
        self._recording = run.recording
        self._nodes = nodes
        self._writes = writes
        self._count = 0
        self.captured = Captured(run, nodes)

    def before(self, call: Call) -> None:
        """The mode leaves this out for a call that it would do nothing for."""
        op, kwargs, thread = call.op, call.kwargs, self._run.thread
        if thread.waiting:
            thread.catch_up()
        if op.may_write or (kwargs and may_name_a_target(kwargs)):
            is_usual = call.first_number == thread.next_number and self._recording.used_tensors
            if not is_usual or in_transform():
                self._prepare(call)
            if op.sets:
                self._before_setting(call, call.args[0], op.sets)
            if written := op.targets(call.args, call.kwargs):
                self._writes.begin(call, written)
            elif op.is_composite:
                call.versions = [version_of(tensor) for tensor in call.inputs]
        if self._events.before_call:
            self._events.before_call.emit(call)
        if thread.backwards:
            self._events.before_inner_call.emit(call)

    def _prepare(self, call: Call) -> None:
        if call.first_number > self._run.thread.next_number:
            self._nodes.account_for(call.first_number, call.position)
        if not self._recording.used_tensors:
            self._recording.used_tensors = True
            self._run.names.scan_open_frames()
        if in_transform():
            call.args, call.kwargs = _without_batching(call.args), _without_batching(call.kwargs)

    def _before_setting(self, call: Call, tensor: Tensor, attribute: str) -> None:
        if attribute == "requires_grad" and not tensor.requires_grad:
            if memory := memory_of(tensor):
                memory.origin = "requires_grad_", call.position
        if attribute == "hooks":
            self._events.hook_added.emit(call)
        self._events.attribute_set.emit(tensor, attribute)

    def failed(self, call: Call, error: BaseException) -> None:
        self._prepare(call)
        self._nodes.read_histories(call.inputs)
        self._events.call_failed.emit(call, error)
        self._run.explain(Failure(error, call))

    def after(self, call: Call, result: Any) -> None:
        thread, op = self._run.thread, call.op
        is_transformed = in_transform()
        is_usual = call.first_number == thread.next_number and self._recording.used_tensors
        if is_transformed or not is_usual:
            self._prepare(call)
            result = _without_batching(result) if is_transformed else result
        thread.next_number = number = sequence_nr()
        thread.last_clock = call.position.clock
        made_nodes = number != call.first_number
        call.result = result
        call.outputs = outputs = [result] if type(result) is Tensor else tensors_in((result,))
        if call.versions is not None:
            self._writes.add_moved(call, zip(call.inputs, call.versions, strict=True))
        if targets := call.targets:
            if made_nodes:
                for target in targets:
                    self._read_written(call, target)
            if result is targets[0].tensor:
                outputs = []
        for output in outputs:
            self._read_output(call, output, made_nodes)
        if is_transformed and made_nodes:
            self._read_outer_levels(call)
        if op.exposes and call.inputs and (memory := memory_of(call.inputs[0])):
            self._expose(call, memory)
        if op.sets == "hooks":
            self.captured.by_hook(call)
        events = self._events
        if events.heartbeat:
            self._count += 1
            if not self._count % CALLS_PER_HEARTBEAT:
                events.heartbeat.emit()
        if events.after_call:
            events.after_call.emit(call)
        if thread.backwards:
            events.after_inner_call.emit(call)
        if targets:
            self._writes.finish(call)
        elif call.is_dropped:
            events.result_dropped.emit(call)
        elif op.name == "__getitem__" and len(outputs) == 1 and outputs[0]._base is None:
            events.gathered.emit(call)

    def _expose(self, call: Call, memory: Memory) -> None:
        self._run.copies.expose(memory)
        if self._run.names.knows(memory):
            self._run.names.exposed[memory.serial] = memory
        if call.op.may_alias:
            self._events.alias_made.emit(call, call.inputs[0], memory, None)

    def _read_outer_levels(self, call: Call) -> None:
        for tensor in call.results:
            for layer in layers(tensor)[1:]:
                base = layer._base
                if (node := (layer if base is None else base).grad_fn) is not None:
                    self._nodes.read(node, call)
                if base is not None and node is not None and not is_protected_view(layer):
                    self._nodes.read(layer.grad_fn, call)

    def _read_written(self, call: Call, target: Target) -> None:
        base = target.tensor._base
        node = (target.tensor if base is None else base).grad_fn
        if node is not None:
            live = self._nodes.read(node, call)
            if live.position is call.position:
                target.node = live
                call.node = call.node or live
                if base is not None and not is_protected_view(target.tensor):
                    self._nodes.read(target.tensor.grad_fn, call)  # the write has just rebuilt it

    def _read_output(self, call: Call, output: Tensor, made_nodes: bool) -> None:
        for argument in call.args if output is call.result and not call.kwargs else call.inputs:
            if argument is output:  # written, or handed back as it is
                if call.op.name in FALSE_COPIES and (memory := memory_of(output)):
                    self._note_same(call, output, memory)
                return
        live = None
        if made_nodes and (node := output.grad_fn) is not None:
            live = self._nodes.read(node, call)
            call.node = call.node or live
        base = output._base
        may_share = base is not None or call.op.may_alias
        if (live is not None and not may_share) or (memory := memory_of(output)) is None:
            return
        if may_share:
            for source in call.inputs:
                if source is base or memory_of(source) is memory:
                    self._note_alias(call, output, source, memory, live)
                    return
            if base is not None:
                self._note_alias(call, output, None, memory, live)
        if memory.origin is None:
            memory.origin = call.op.name, call.position

    def _note_same(self, call: Call, tensor: Tensor, memory: Memory) -> None:
        earlier = memory.alias_of(tensor)
        if earlier is not None or tensor._base is None:  # an unknown view's history stays so
            alias = memory.add_alias(tensor, tensor, call.op.name, call.position)
            if earlier is not None:
                alias.version, alias.grad_fn = earlier.version, earlier.grad_fn
                alias.shown = earlier.shown
        self._events.alias_made.emit(call, tensor, memory, None)

    def _note_alias(
        self,
        call: Call,
        output: Tensor,
        source: Tensor | None,
        memory: Memory,
        live: LiveNode | None,
    ) -> None:
        alias = memory.add_alias(output, source, call.op.name, call.position)
        alias.version = version_of(output, memory.is_wrapped)
        if alias.whole is None and source is not None and not memory.is_wrapped:
            has_strides = source.layout is strided and not source.is_nested
            is_suspect = has_strides and (alias.previous or 0 in source.stride())
            if is_suspect and may_overlap_itself(source, alias.previous):
                alias.whole = region_of(source)
        if live is not None:
            alias.grad_fn, alias.shown = live.name, live.shown
        if output.requires_grad:
            alias.is_protected = is_protected_view(output)
        elif source is not None and source.requires_grad:
            self._nodes.read_history(source)
        if call.op.name in FALSE_COPIES:
            self._events.alias_made.emit(call, source, memory, alias)
