"""Writes that PyTorch refused, and where the tensor that it objected to came from."""

from __future__ import annotations

from torch import Tensor
from torch.nn import Parameter

from ...compat.errors import is_about_earlier_write, refusal_kind, view_maker
from ...compat.tensors import base_of, is_protected_view, version_of
from ...facts import AliasLink, Refusal, Write
from ...model import Kind, Place
from ..program.tracebacks import innermost_user_place
from ..state.calls import Call
from ..state.history import history_of
from ..state.memory import Memory, memory_of, overlaps_itself
from ..state.run import Run

_EXPANDING = ("expand", "expand_as", "broadcast_to", "broadcast_tensors", "as_strided", "meshgrid")


def _is_culprit(kind: Kind, tensor: Tensor) -> bool:
    """Picks among the many targets of a `foreach` op."""
    if kind is Kind.OVERLAP_WRITE:
        return overlaps_itself(tensor)
    return tensor.is_inference() if kind is Kind.INFERENCE_WRITE else tensor.requires_grad


def _origin(kind: Kind, tensor: Tensor, memory: Memory, others: list[Tensor]) -> AliasLink | None:
    if kind in (Kind.LEAF_WRITE, Kind.INFERENCE_WRITE):
        return memory.origin and AliasLink(memory.origin[0], memory.origin[1].place())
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
    def __init__(self, run: Run) -> None:
        self._run = run
        run.events.call_failed.add(self._on_error)
        run.events.run_ends.add(self._conclude)

    def _on_error(self, call: Call, error: BaseException) -> None:
        if (kind := refusal_kind(error)) is None:
            return
        raised = call.position.place()
        if is_about_earlier_write(error):
            refusal = self._stale_view(call, raised)
        elif call.targets and not call.op.compiled:
            refusal = self._refused_target(call, kind, raised)
        else:
            refusal = Refusal(kind, Write(raised, call.op.name, compiled=call.op.compiled), raised)
        self._report(refusal, error)

    def _conclude(self, error: BaseException | None) -> None:
        """PyTorch may have raised where we could not look. Then its message is all that we have."""
        if error is not None and id(error) != self._run.explained and (kind := refusal_kind(error)):
            raised = innermost_user_place(error.__traceback__, self._run.user_code)
            write = Write(None if is_about_earlier_write(error) else raised, None)
            self._report(Refusal(kind, write, raised), error)

    def _report(self, refusal: Refusal, error: BaseException) -> None:
        refusal.view_maker = view_maker(error)
        self._run.report(
            (refusal.kind, refusal.raised and refusal.raised.location), lambda: refusal
        )
        self._run.explained = id(error)

    def _refused_target(self, call: Call, kind: Kind, raised: Place) -> Refusal:
        targets = list(call.targets)
        target = next((t for t in targets if _is_culprit(kind, t.tensor)), targets[0])
        tensor, memory = target.tensor, target.memory
        write = self._run.describe.write(call, target)
        refusal = Refusal(kind, write, raised, write.name)
        refusal.is_view = tensor._base is not None
        refusal.is_parameter = isinstance(base_of(tensor), Parameter)
        if kind is Kind.LEAF_WRITE:
            refusal.subject = self._run.names.describe(base_of(tensor)) or write.name
        if memory is None:
            return refusal
        others = [other for other in call.inputs if other is not tensor]
        refusal.origin = _origin(kind, tensor, memory, others)
        refusal.overlaps_itself = overlaps_itself(tensor)
        if kind is Kind.LEAF_WRITE:
            self._guess_purpose(refusal, base_of(tensor), memory, others)
        return refusal

    def _guess_purpose(
        self, refusal: Refusal, leaf: Tensor, memory: Memory, sources: list[Tensor]
    ) -> None:
        """This only ranks the cures for a write to a leaf."""
        histories = [h for t in sources if t.requires_grad and (h := history_of(t))]
        refusal.brings_history = any(m is not memory for h in histories for m in h.leaves)
        if refusal.is_parameter:
            refusal.is_forward = refusal.brings_history and not all(
                history.only_copies for history in histories
            )
        else:
            is_untrained = leaf.grad is None and not memory.got_gradient
            in_function = bool(refusal.raised and refusal.raised.function)
            refusal.is_forward = refusal.brings_history or (is_untrained and in_function)

    def _stale_view(self, call: Call, raised: Place) -> Refusal:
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
            describe = self._run.describe
            write = describe.past_write(later[0], memory, base_of(view)) if later else None
            return Refusal(
                Kind.VIEW_WRITE,
                write or Write(None, None),
                raised,
                self._run.names.describe(view),
                _origin(Kind.VIEW_WRITE, view, memory, []),
            )
        return Refusal(Kind.VIEW_WRITE, Write(None, None), raised)
