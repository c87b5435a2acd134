"""What happens before and after each torch call that the mode sees."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from torch import Tensor

from ..model import GraphNode
from .memory import Memory, memory_of
from .ops import FALSE_COPIES, Args, Kwargs, Op, tensors_in
from .position import Spot
from .saves import LiveNode
from .torch_private import hidden_from_modes, is_protected_view, sequence_nr, version_of

if TYPE_CHECKING:
    from .recorder import Recorder
    from .skimming import Routine
    from .targets import Target


class Call:
    # Class-level defaults keep the common case cheap to make.
    targets: list[Target] | tuple[()] = ()
    needed_grad: tuple[bool, ...] = ()
    versions: list[int | None] | None = None
    result: Any = None
    node: LiveNode | None = None  # the new history of the first output that has one
    shadow_result: Any = None
    must_hide = False
    routine: Routine | None = None  # set while it is being skimmed
    skimmed_write: Memory | None = None
    lesson: tuple[int, int] | None = None  # what `Skimming.learn` needs from before the call
    _inputs: list[Tensor] | None = None

    def __init__(
        self, op: Op, func: Any, args: Args, kwargs: Kwargs, spot: Spot, from_user: bool
    ) -> None:
        self.op = op
        self.func = func
        self.args = args
        self.kwargs = kwargs
        self.spot = spot
        self.from_user = from_user  # the user's line called it, and not a library
        self.first_number: int = sequence_nr()

    @property
    def inputs(self) -> list[Tensor]:
        if self._inputs is None:
            self._inputs = tensors_in((*self.args, *self.kwargs.values()))
        return self._inputs

    @property
    def writes_after_saving(self) -> bool:
        """False for `embedding`, which renormalises its weight first and saves afterwards."""
        return not self.op.name.startswith("embedding")


class Calls:
    """Every method runs with the function modes off."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._nodes = recorder.nodes
        self._graph = recorder.graph
        self._writes = recorder.writes
        self._cuts = recorder.cuts

    def before(self, call: Call) -> None:
        recorder, op = self._recorder, call.op
        if recorder.functions.returning:
            recorder.functions.finish_returning()
        if call.first_number != self._nodes.next_number:
            self._nodes.account_for(call.first_number, call.spot, bool(recorder.backwards.running))
        if not recorder.recording.used_tensors:
            recorder.recording.used_tensors = True
            with hidden_from_modes():
                recorder.names.scan_open_frames()
        if op.sets:
            self.before_setting(call)
        if recorder.shadow is not None:
            recorder.shadow.before(call)
        if (op.rule or call.kwargs) and (written := op.targets(call.args, call.kwargs)):
            call.targets = self._writes.begin(call, written)
        elif op.is_composite:
            call.versions = [version_of(tensor) for tensor in call.inputs]
        if recorder.usage is not None:
            recorder.usage.before(call)
        if recorder.checkpoints.open:
            recorder.checkpoints.before(call)

    def before_setting(self, call: Call) -> None:
        tensor, steps = call.inputs[0], self._recorder.steps
        memory = memory_of(tensor)
        if memory is None:
            return
        if call.op.sets == "grad" and self._graph.detailed:
            steps.before_grad_change(tensor, memory)
        elif call.op.sets == "retains_grad" and self._graph.detailed:
            self._recorder.backwards.retaining.append(memory)
        elif call.op.sets == "requires_grad" and not tensor.requires_grad:
            memory.origin = "requires_grad_", call.spot

    def after(self, call: Call, result: Any) -> None:
        recorder, op = self._recorder, call.op
        call.result = result
        self._nodes.next_number = number = sequence_nr()
        if call.versions is not None:
            for tensor, version in zip(call.inputs, call.versions, strict=True):
                if version is not None and version != tensor._version:
                    call.targets = [*call.targets, self._writes.begin_late(tensor, version)]
        made_nodes = number != call.first_number
        outputs = [result] if type(result) is Tensor else tensors_in((result,))
        if made_nodes:
            for target in call.targets:
                self._read_written(call, target)
        if not (call.targets and result is call.targets[0].tensor):
            for output in outputs:
                self._read_output(call, output, made_nodes)
        if op.exposes and call.inputs and (memory := memory_of(call.inputs[0])):
            recorder.skimming.end()
            recorder.copies.expose(memory)
            if recorder.names.knows(memory):
                recorder.names.exposed[memory.serial] = memory
            if op.may_alias:
                recorder.sharing.copies.append((memory, op.name, None))
        if call.node is not None and self._graph.detailed and call.node.shown:
            self._graph.link_inputs(call.node.shown, call.inputs)
        if self._cuts.active:
            self._cuts.follow(call, outputs)
        for target in call.targets:
            self._writes.finish(call, target)
        if recorder.checkpoints.open:
            recorder.checkpoints.after(call, outputs)
        if recorder.shadow is not None:
            recorder.shadow.after(call)
        if recorder.usage is not None:
            recorder.usage.after(call, outputs)
        if call.lesson is not None:
            recorder.skimming.learn(call, *call.lesson)

    def _read_written(self, call: Call, target: Target) -> None:
        base = target.tensor._base
        node = (target.tensor if base is None else base).grad_fn
        if node is not None:
            live = self._nodes.read(node, call)
            if live.sequence_nr >= call.first_number and live.shown is not None:
                target.node = live
                call.node = call.node or live
                if base is not None and not is_protected_view(target.tensor):
                    self._nodes.read(target.tensor.grad_fn, call)  # the write has just rebuilt it

    def _read_output(self, call: Call, output: Tensor, made_nodes: bool) -> None:
        for argument in call.args if output is call.result and not call.kwargs else call.inputs:
            if argument is output:  # written, or handed back as it is
                if call.op.name in FALSE_COPIES and (memory := memory_of(output)):
                    self._note_alias(call, output, output, memory, None)
                return
        node = output.grad_fn if made_nodes else None
        live = None
        if node is not None:
            live = self._nodes.read(node, call)
            call.node = call.node or live
            if self._graph.detailed and live.shown and not output.is_nested:
                live.shown.shape = tuple(output.shape)
        is_view = output._base is not None
        if live is not None and not is_view and not call.op.may_alias:
            return
        memory = memory_of(output)
        if memory is None:
            return
        if is_view or call.op.may_alias:
            source = next((t for t in call.inputs if memory_of(t) is memory), None)
            if source is not None or is_view:
                self._note_alias(call, output, source, memory, live)
            if source is not None:
                return
        if memory.origin is None:
            memory.origin = call.op.name, call.spot
            if live is None and call.from_user and self._graph.detailed and self._graph.has_room():
                plain = self._graph.add_plain(call.op.name, output, memory, call.spot)
                self._graph.link_inputs(plain, call.inputs)

    def _note_alias(
        self,
        call: Call,
        output: Tensor,
        source: Tensor | None,
        memory: Memory,
        live: LiveNode | None,
    ) -> None:
        name = call.op.name
        alias = memory.add_alias(output, source, name, call.spot)
        shown: GraphNode | None = live.shown if live else None
        if output is not source:
            alias.version, alias.grad_fn, alias.shown = (
                version_of(output),
                live.name if live else None,
                shown,
            )
            if output.requires_grad and is_protected_view(output):
                alias.is_protected = True
        elif earlier := alias.previous:
            alias.version, alias.grad_fn, alias.shown = (
                earlier.version,
                earlier.grad_fn,
                earlier.shown,
            )
        elif output._base is not None:
            assert memory.aliases is not None
            del memory.aliases[id(output)]  # a view whose history we never saw stays unknown
        if name in FALSE_COPIES and source is not None:
            self._recorder.sharing.copies.append(
                (memory, name, None if output is source else alias)
            )
            if name == "data" and source.requires_grad:
                alias.leaves = self._cuts.leaves_behind(source)
