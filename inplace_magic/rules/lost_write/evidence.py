"""The card of `lost-write`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple, Self

from ...compat.op_table import CASTS, RESHAPES
from ...facts import AliasLink
from ...findings.evidence import Evidence, TrialTerms
from ...findings.meant import Landing, Meant, aiming
from ...findings.wording import Card, Wording, op_name
from ...model import Flag, Kind, Severity, TensorState
from ...source.document import Documents
from ...source.edit import Check, Edit, on_purpose
from .edits import accumulated, copied_in, result_kept, through_attribute, through_copy


class Loss(Enum):
    """Why a write did not reach the tensor that it names."""

    COPY = auto()
    COMPUTED = auto()  # the attribute is worked out anew
    TEMPORARY_DATA = auto()  # `.data =` on an object that nothing keeps
    FRESH_DICT = auto()
    FRESH_LAYER_DICT = auto()  # its entries are modules, so there is nothing to copy into
    REPEATED_INDEX = auto()
    DROPPED_RESULT = auto()
    DROPPED_ON_COMPUTED = auto()  # keeping the result would not help either


class _LossWords(NamedTuple):
    headline: str
    remark: str
    why: str
    otherwise: str


_PHRASES = {
    Loss.COPY: _LossWords(
        "wrote a temporary copy, so {name} did not change.",
        "goes into the copy, which nothing keeps",
        "{copying}",
        "Assign the result back into {name}.",
    ),
    Loss.COMPUTED: _LossWords(
        "wrote {name}, which is computed anew, so the write is gone.",
        "goes into a result that is not kept",
        "{name} is not stored. It is worked out from other tensors, and those did not change.",
        "Write the tensors that it is computed from.",
    ),
    Loss.TEMPORARY_DATA: _LossWords(
        "set `.data` of a temporary, so {name} did not change.",
        "points the temporary at other memory",
        "`.data = ...` writes no values. It points one tensor object at other memory, and this "
        "object was made on the spot.",
        "Use `.copy_(...)`.",
    ),
    Loss.FRESH_DICT: _LossWords(
        "changed a temporary dict, so {name} did not change.",
        "replaces an entry of a dict that nothing keeps",
        "`{written}` builds a new dict on every call. Its tensors share the model's memory, but "
        "replacing an entry writes no tensor.",
        "Use `.copy_(...)` on the entry, or `load_state_dict`.",
    ),
    Loss.FRESH_LAYER_DICT: _LossWords(
        "changed a temporary dict, so {name} did not change.",
        "replaces an entry of a dict that nothing keeps",
        "The dict was built from `{written}` on the spot. {name} keeps its own list of layers.",
        "Replace the layer with `set_submodule(name, layer)`.",
    ),
    Loss.REPEATED_INDEX: _LossWords(
        "lost {missing:,} of its {updates:,} updates to {name}, because indices repeat.",
        "{updates:,} updates went to {places:,} elements, and each kept one",
        "`x[i] += v` reads `x[i]`, adds, and assigns. Where an index repeats, all read the same "
        "old value, and one assignment wins.",
        "Use `index_put_(..., accumulate=True)` or `index_add_`.",
    ),
    Loss.DROPPED_RESULT: _LossWords(
        "threw away the result of {op}, so {name} did not change.",
        "makes a new tensor, which nothing keeps",
        "Only an op whose name ends in `_`, or that has `inplace=True`, changes its tensor. "
        "{op} returns a new one.",
        "Use the in-place form, or assign the result.",
    ),
    Loss.DROPPED_ON_COMPUTED: _LossWords(
        "threw away the result of {op}, so {name} did not change.",
        "makes a new tensor, which nothing keeps",
        "{op} returns a new tensor. Keeping it in {name} would not last either: that is worked "
        "out from other tensors before each forward pass.",
        "Use the in-place form on the tensors that {name} is computed from.",
    ),
}


_MAY_BE_MEANT = " If the call is only there to be timed or tested, that is fine."


def _copying(op: str) -> str:
    """A sentence on why this op gave a copy."""
    if op == "__getitem__":
        return (
            "Indexing with a mask, a list or a tensor gives a copy, where a slice gives a view. "
            "Only `x[index] = ...`, with one pair of brackets, writes `x` itself."
        )
    if op in RESHAPES or op == "contiguous":
        return f"{op_name(op)} has to copy a tensor whose elements are not in order in memory."
    if op in CASTS:
        return f"{op_name(op)} gives the tensor itself if it has nothing to convert, else a copy."
    return f"{op_name(op)} returns a new tensor."


_REWRITES = {
    Loss.COPY: through_copy,
    Loss.COMPUTED: through_attribute,
    Loss.TEMPORARY_DATA: copied_in,
    Loss.FRESH_DICT: copied_in,
    Loss.REPEATED_INDEX: accumulated,
    Loss.DROPPED_RESULT: result_kept,
}
# A computed attribute has no memory that a write could land in.
_LANDINGS = {
    Loss.COPY: Landing.COPY,
    Loss.TEMPORARY_DATA: Landing.SET_DATA,
    Loss.FRESH_DICT: Landing.SET_ENTRY,
    Loss.REPEATED_INDEX: Landing.ADD_UP,
    Loss.DROPPED_RESULT: Landing.KEEP_RESULT,
}


@dataclass(eq=False)
class LostWrite(Evidence):
    kind = Kind.LOST_WRITE
    is_missed_write = True

    loss: Loss
    subject: str  # what the user meant to change
    state: TensorState | None = None  # of the subject
    copy: AliasLink | None = None
    updates: int = 0  # for repeated indices: how many were asked for, and in how many places
    places: int = 0
    index_shapes: tuple[tuple[int, ...] | None, ...] = ()  # None for a part that is no tensor
    copy_shape: tuple[int, ...] = ()
    would_truncate: bool = False  # the copy has fractions, and the subject has whole numbers
    has_one_name: bool = False  # the subject has no other holder. Known only if it would truncate
    stored_as: str | None = None  # the attribute that a computed one can be changed through
    has_flag: bool = False  # the op takes `inplace=`
    may_be_meant: bool = False  # the run shows no harm, so the call may only be timed or tested
    looks_meant: bool = False  # and it shows a sign of that, so no edit is offered

    @property
    def severity(self) -> Severity:
        return Severity.NOTE if self.may_be_meant else Severity.WARNING

    @property
    def key(self) -> tuple[object, ...]:
        return self.loss, self.write.location

    def edits(self, code: Documents) -> Iterator[Edit]:
        rewrite, place = _REWRITES.get(self.loss), self.write.place
        if self.looks_meant:
            return
        if rewrite and place and (statement := (doc := code.doc(place)).statement(place)):
            edits = rewrite(doc, statement, self)
            yield from edits if self._landing else on_purpose(edits, Check.NOTHING, "")

    def trial_terms(self, edit: Edit) -> TrialTerms:
        place = self.copy.place if self.copy else self.write.place
        return TrialTerms(
            edit.check, meant=aiming(self._landing, place) if self._landing else Meant()
        )

    @property
    def _landing(self) -> Landing | None:
        if self.loss is Loss.FRESH_DICT and not str(self.write.name).endswith("state_dict()"):
            return None  # the user's own `dict(...)` cannot be made to pass an entry on
        return _LANDINGS.get(self.loss)

    def card(self, wording: Wording, alike: Sequence[Self]) -> Card:
        write, copy = self.write, self.copy
        wording.about(copy.place if copy else None, write.place)
        facts = {
            "name": f"`{self.subject}`",
            "written": write.name,
            "op": op_name(write.op or ""),
            "copying": copy and _copying(copy.op),
            "updates": self.updates,
            "places": self.places,
            "missing": self.updates - self.places,
        }
        phrases = _LossWords(*(text.format(**facts) for text in _PHRASES[self.loss]))
        label = "updates lost" if self.loss is Loss.REPEATED_INDEX else "not changed"
        flag = Flag(self.subject, label, self.state)
        copied = f"{op_name(copy.op)} made a copy of `{self.subject}`" if copy else ""
        is_apart = copy is not None and write.place and copy.place.location != write.place.location
        marks = wording.mark("copied", copy.place, copied) if copy and is_apart else []
        remark = phrases.remark if is_apart or not copy else f"{copied}, and the write went there"
        return Card(
            headline=f"{wording.writer(write)} {phrases.headline}",
            marks=marks + wording.mark("lost", write.place, remark, node=write.node, flag=flag),
            why=phrases.why + (_MAY_BE_MEANT if self.may_be_meant else ""),
            in_words=phrases.otherwise,
        )
