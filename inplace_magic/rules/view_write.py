"""`view-write`: PyTorch refused a write to a view that autograd cannot rebase, or to its base.

a, b = (x * 2).chunk(2)
a += 1
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self, cast

from torch import Size

from ..compat.errors import RefusalReason, view_maker
from ..compat.tensors import base_of, is_protected_view, version_of
from ..facts import Write
from ..findings.wording import Card, Wording, quoted
from ..model import Kind, Place
from ..record.state.calls import Call, Target
from ..record.state.memory import memory_of
from ..rewrites.elsewhere import sent_elsewhere
from ..rewrites.no_grad import as_update
from ..rewrites.out_of_place import rows_by_index
from ..rewrites.safety import WriteSafety
from ..rewrites.slices import sliced
from ..source.document import Documents
from ..source.edit import Edit
from .common.refusal import Refusal, RefusalRule, RefusedCall, viewed_by

_MAKERS = {
    "no_grad": "that was made under `no_grad`",
    "inference_mode": "that was made under `inference_mode`",
    "backward hook": "that a full backward hook wraps",
    "custom Function": "that a custom Function returned",
    "several outputs": "that is one of several from one call, as with `chunk` or `unbind`",
}


@dataclass(eq=False)
class ViewWrite(Refusal):
    kind = Kind.VIEW_WRITE
    what = "a view that autograd cannot rewrite"
    made = "{op} returned a view"
    why = (
        "After a write, autograd rebuilds a view's history from its base. It cannot do that for a "
        "view {maker}."
    )
    cure = (
        "If the write must reach the tensor that is viewed, make it by indexing that tensor. "
        "If not, clone the view first."
    )

    maker: str | None = None  # a key of `_MAKERS`
    whole_shape: tuple[int, ...] = ()  # of the tensor that `origin` took the view from

    def card(self, wording: Wording, alike: Sequence[Self]) -> Card:
        card = super().card(wording, alike)
        card.why = card.why.format(maker=_MAKERS.get(self.maker or "", "like this"))
        return card

    def headline(self, wording: Wording) -> str:
        write = self.write
        if self.raised is None or write.place == self.raised:
            return super().headline(wording)
        return (
            f"{wording.writer(write)} wrote {quoted(write.name, 'the base')}, and "
            f"{wording.line(self.raised)} then used its view {quoted(self.subject, 'again')}."
        )

    def add_origin(self, card: Card, wording: Wording) -> None:
        if self.maker != "backward hook":
            super().add_origin(card, wording)
            return
        hooks = self.write.holders.hooks
        owner = self.origin.place.owner if self.origin else None
        path = owner.path if owner else ""
        if path not in hooks and len(hooks) == 1:
            (path,) = hooks
        if path in hooks:
            card.marks += wording.mark(
                "hook", Place(hooks[path]), f"a full backward hook on `{path}`"
            )
        card.why += " A module with such a hook hands on views of its inputs and outputs."
        card.in_words = (
            "Turn `inplace` off, or compute out of place, in and just after that module."
        )

    def edits(self, code: Documents) -> Iterator[Edit]:
        write = self.write
        if write.place and self.origin and self.origin.op == "unbind":
            yield from code.at(self.origin.place, rows_by_index, write)
        elif self.maker == "no_grad" and write.is_parameter:
            yield from code.at(write.place, as_update, write)
        if write.place and write.place != self.raised:  # the view was not meant to change too
            safety = WriteSafety(code, write, write.place)
            yield from safety.sparing_only(
                sent_elsewhere(code, write), lambda h: h.name == self.subject
            )
        yield from super().edits(code)

    def edits_that_keep_sharing(self, code: Documents) -> Iterator[Edit]:
        if self.origin and self.origin.op in ("chunk", "split", "unbind"):
            yield from code.at(self.origin.place, sliced, self.whole_shape)


def _split_from(target: Target) -> tuple[int, ...]:
    """The shape of the tensor that a view was split from."""
    links = target.alias.lineage() if target.alias else []
    whole = next((link.previous for link in links if link.is_protected), None)
    return tuple(cast(Size, whole.shape) if whole else base_of(target.tensor).shape)


class ViewWriteRule(RefusalRule):
    reasons = {RefusalReason.VIEW, RefusalReason.VIEW_BASE}

    def evidence_of(self, refused: RefusedCall) -> ViewWrite:
        if refused.reason is RefusalReason.VIEW_BASE:
            refusal = self._earlier_write(refused.failure.call)
        else:
            refusal = ViewWrite.of(refused)
            if target := refused.target:
                refusal.origin, refusal.whole_shape = viewed_by(target.tensor), _split_from(target)
        refusal.raised, refusal.maker = refused.raised, view_maker(refused.failure.error)
        return refusal

    def _earlier_write(self, call: Call | None) -> ViewWrite:
        """The write to the base of a view that `call` has tried to use."""
        write, names = Write(None, None), self.run.names
        if call:
            for view in call.inputs:
                memory = memory_of(view)
                if memory is None or not is_protected_view(view):
                    continue
                alias = memory.alias_of(view)
                made_at = alias.version if alias else None
                if made_at != version_of(view):
                    if later := memory.writes_since(made_at or 0):
                        write = self.run.describe.with_holders(later[0], memory, base_of(view))
                    return ViewWrite(write, names.describe(view), viewed_by(view))
        return ViewWrite(write)
