"""Custom autograd Functions. The mode does not see `apply`, but the tracer does."""

from __future__ import annotations

import inspect
from types import FrameType
from typing import TYPE_CHECKING, Any

from torch import Tensor

from ..evidence import Bypass
from .calls import Call
from .memory import memory_of
from .ops import Op, tensors_in
from .position import Moment, Site, Spot
from .saves import LiveNode
from .targets import Target
from .torch_private import (
    CustomNode,
    Node,
    hidden_from_modes,
    sequence_nr,
    sequence_nr_of,
    version_of,
)
from .tracer import Leave

if TYPE_CHECKING:
    from .recorder import Recorder


class Functions:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self.depth = 0
        # Calls whose `forward` has returned. Their node is whole by the time of the next event.
        self.returning: list[tuple[Call, Node, Any]] = []

    def _begin(self, name: str, args: tuple[Any, ...], frame: FrameType, number: int) -> Call:
        recorder = self._recorder
        from_user = frame.f_back is recorder.tracer.stack[-1].frame
        call = Call(Op(name), None, args, {}, recorder.tracer.spot(), from_user)
        call.first_number = number
        recorder.nodes.account_for(number, call.spot)
        recorder.nodes.next_number += 1  # the node is numbered before `forward` runs
        for tensor in call.inputs:
            recorder.nodes.read_history(tensor)
        call.versions = [version_of(tensor) for tensor in call.inputs]
        self.depth += 1
        return call

    def enter_forward(self, frame: FrameType) -> Leave:
        self._recorder.skimming.end()
        arguments = inspect.getargvalues(frame)
        node, *args = (arguments.locals[name] for name in arguments.args)
        args += arguments.locals[arguments.varargs] if arguments.varargs else ()
        is_setup = frame.f_code.co_name == "setup_context"
        name = type(node).__name__.removesuffix("Backward")
        call = self._begin(name, tuple(args[0] if is_setup else args), frame, sequence_nr_of(node))

        def leave(result: Any, error: BaseException | None) -> None:
            self.depth -= 1
            if (outputs := args[1] if is_setup else result) is not None:
                self.returning.append((call, node, outputs))

        return leave

    def finish_returning(self) -> None:
        while self.returning:
            call, node, outputs = self.returning.pop(0)
            with hidden_from_modes():
                self._recorder.nodes.next_number = sequence_nr()
                if any(parent is not None for parent, _ in node.next_functions):
                    call.result = outputs
                    call.node = self._recorder.nodes.read(node, call)
                self._leave(call, outputs, None, node)

    def enter(self, frame: FrameType) -> Leave:
        variables = frame.f_locals
        call = self._begin(variables["cls"].__name__, variables["args"], frame, sequence_nr())

        def leave(result: Any, error: BaseException | None) -> None:
            self.depth -= 1
            with hidden_from_modes():
                self._leave(call, result, error)

        return leave

    def _leave(
        self, call: Call, result: Any, error: BaseException | None, node: Node = None
    ) -> None:
        recorder = self._recorder
        outputs = tensors_in((result,))
        call.targets = self._dirty(call, outputs if error is None else call.inputs)
        call.versions = None
        if error is not None:
            recorder.nodes.next_number = sequence_nr()
            if recorder.explained != id(error):
                recorder.refusals.on_error(call, error)
            return
        recorder.calls.after(call, result)
        if call.node is not None:
            nodes = (node,) if node else (output.grad_fn for output in outputs)
            if custom := next((n for n in nodes if isinstance(n, CustomNode)), None):
                self._watch_attributes(call, custom, call.node)

    def _dirty(self, call: Call, outputs: list[Tensor]) -> list[Target]:
        """`mark_dirty` bumps the version of an input that `forward` returns."""
        targets = []
        for tensor, version in zip(call.inputs, call.versions or (), strict=True):
            returned = any(tensor is output for output in outputs)
            if returned and version is not None and version != tensor._version:
                memory = memory_of(tensor)
                last = memory.recent[-1][3] if memory and memory.recent else None
                since = last if last is not None and version < last < tensor._version else version
                targets.append(self._recorder.writes.begin_late(tensor, since))
        return targets

    def _watch_attributes(self, call: Call, node: Node, live: LiveNode) -> None:
        """`ctx.x = tensor` keeps a tensor for backward with no version check."""
        for attribute, value in list(vars(node).items()):
            for tensor in tensors_in(value.values() if type(value) is dict else (value,)):
                spot = _where_stored(call.spot, attribute)
                slot = f"ctx.{attribute}"
                nodes = self._recorder.nodes
                if save := nodes.unchecked_save(slot, call.op.name, spot, tensor, Bypass.CTX):
                    save.shown = live.shown
                    live.saves += (save,)


def _where_stored(spot: Spot, attribute: str) -> Spot:
    """The line of the user's `forward` or `setup_context` that set the attribute."""
    moment, _ = spot
    for sites in moment.site.children.values():
        for site in sites.values() if isinstance(sites, dict) else ():
            assert isinstance(site, Site)
            if any(path.links and path.links[0][1] == attribute for path in site.statement.stores):
                return Moment(site, moment.turn, site.last_clock), 0
    return spot
