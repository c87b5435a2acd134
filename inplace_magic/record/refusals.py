"""Writes that PyTorch refused, and where the tensor that it objected to came from."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from torch import Tensor
from torch.nn import Parameter

from ..evidence import AliasLink, Refusal, Write
from ..model import Kind, Place
from .memory import Memory, memory_of, overlaps_itself
from .position import place_of
from .torch_private import base_of, is_protected_view, version_of
from .write_nodes import draw_refused

if TYPE_CHECKING:
    from .calls import Call
    from .recorder import Recorder

_BASE_WAS_WRITTEN = "or another view of its base has been modified inplace"
_MESSAGES = {
    "leaf Variable that requires grad is being used in an in-place": Kind.LEAF_WRITE,
    "leaf Variable that requires grad has been used in an in-place": Kind.LEAF_WRITE,
    "is being modified inplace": Kind.VIEW_WRITE,
    _BASE_WAS_WRITTEN: Kind.VIEW_WRITE,
    "written-to tensor refer": Kind.OVERLAP_WRITE,
    "Inplace update to inference tensor": Kind.INFERENCE_WRITE,
}
_EXPANDING = ("expand", "expand_as", "broadcast_to", "broadcast_tensors", "as_strided", "meshgrid")


def refusal_kind(error: BaseException) -> Kind | None:
    if not isinstance(error, RuntimeError):
        return None
    return next((kind for text, kind in _MESSAGES.items() if text in str(error)), None)


def _is_culprit(kind: Kind, tensor: Tensor) -> bool:
    """Picks among the many targets of a `foreach` op."""
    if kind is Kind.OVERLAP_WRITE:
        return overlaps_itself(tensor)
    return tensor.is_inference() if kind is Kind.INFERENCE_WRITE else tensor.requires_grad


def _origin(kind: Kind, tensor: Tensor, memory: Memory, others: list[Tensor]) -> AliasLink | None:
    if kind in (Kind.LEAF_WRITE, Kind.INFERENCE_WRITE):
        return memory.origin and AliasLink(memory.origin[0], place_of(memory.origin[1]))
    if kind is Kind.OVERLAP_WRITE and overlaps_itself(tensor):
        known = [link for alias in (memory.aliases or {}).values() for link in alias.lineage()]
        own = memory.alias_of(tensor)
        links = [link for link in (own.lineage() if own else []) + known if link.op in _EXPANDING]
        return links[0].evidence() if links else None
    for view in [*others, tensor] if kind is Kind.OVERLAP_WRITE else [tensor]:
        if memory_of(view) is memory and (alias := memory.alias_of(view)):
            links = alias.lineage()
            return next((link for link in links if link.is_protected), links[0]).evidence()
    return None


class Refusals:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def on_error(self, call: Call, error: BaseException) -> None:
        recorder = self._recorder
        for target in call.targets:
            recorder.steps.cancel_write(target.memory)
        kind = refusal_kind(error)
        if kind is None:
            return
        raised = place_of(call.spot)
        if _BASE_WAS_WRITTEN in str(error):
            refusal = self._stale_view(call, str(error), raised)
        elif call.targets:
            refusal = self._refused_target(call, kind, str(error), raised)
        else:
            refusal = Refusal(kind, str(error), Write(raised, call.op.name), raised)
        recorder.report((kind, raised.location), lambda: refusal)
        recorder.explained = id(error)

    def _refused_target(self, call: Call, kind: Kind, error: str, raised: Place) -> Refusal:
        recorder = self._recorder
        targets = list(call.targets)
        target = next((t for t in targets if _is_culprit(kind, t.tensor)), targets[0])
        tensor, memory = target.tensor, target.memory
        write = recorder.hits.evidence(call, target)
        refusal = Refusal(kind, error, write, raised, write.name)
        refusal.is_view = tensor._base is not None
        refusal.is_parameter = isinstance(base_of(tensor), Parameter)
        if kind is Kind.LEAF_WRITE:
            refusal.subject = recorder.names.describe(base_of(tensor)) or write.name
        if memory is None:
            return refusal
        others = [other for other in call.inputs if other is not tensor]
        refusal.origin = _origin(kind, tensor, memory, others)
        refusal.overlaps_itself = overlaps_itself(tensor)
        refusal.write = replace(write, node=draw_refused(recorder.graph, call, target, memory).id)
        if kind is Kind.LEAF_WRITE:
            self._guess_purpose(refusal, base_of(tensor), memory, others)
        return refusal

    def _guess_purpose(
        self, refusal: Refusal, leaf: Tensor, memory: Memory, sources: list[Tensor]
    ) -> None:
        """This only ranks the cures for a write to a leaf."""
        leaves_behind = self._recorder.cuts.leaves_behind
        histories = [h for t in sources if t.requires_grad for h in leaves_behind(t)]
        refusal.brings_history = any(m is not memory for h in histories for m in h.leaves)
        if refusal.is_parameter:
            refusal.is_forward = refusal.brings_history and not all(
                history.only_copies for history in histories
            )
        else:
            is_untrained = leaf.grad is None and not memory.got_gradient
            in_function = bool(refusal.raised and refusal.raised.function)
            refusal.is_forward = refusal.brings_history or (is_untrained and in_function)

    def _stale_view(self, call: Call, error: str, raised: Place) -> Refusal:
        """The write went through; PyTorch objects only now that the view is used again."""
        for view in call.inputs:
            memory = memory_of(view)
            if memory is None or not is_protected_view(view):
                continue
            alias = memory.alias_of(view)
            made_at = alias.version if alias else None
            if made_at == version_of(view):
                continue
            later = memory.writes_since(made_at or 0)
            hits = self._recorder.hits
            write = hits.past_evidence(later[0], memory, base_of(view)) if later else None
            return Refusal(
                Kind.VIEW_WRITE,
                error,
                write or Write(None, None),
                raised,
                self._recorder.names.describe(view),
                _origin(Kind.VIEW_WRITE, view, memory, []),
            )
        return Refusal(Kind.VIEW_WRITE, error, Write(None, None), raised)
