"""A write that reached nothing that is kept, or of which only a part did."""

from __future__ import annotations

from typing import NamedTuple

from ...compat.op_table import CASTS, RESHAPES
from ...facts import Loss, LostWrite
from ...findings.wording import Wording, op_name
from ...model import Finding, Flag, Kind, Severity


class Phrases(NamedTuple):
    headline: str
    remark: str
    why: str
    otherwise: str


_PHRASES = {
    Loss.COPY: Phrases(
        "wrote a temporary copy, so {name} did not change.",
        "goes into the copy, which nothing keeps",
        "{copying}",
        "Assign the result back into {name}.",
    ),
    Loss.COMPUTED: Phrases(
        "wrote {name}, which is computed anew, so the write is gone.",
        "goes into a result that is not kept",
        "{name} is not stored. It is worked out from other tensors, and those did not change.",
        "Write the tensors that it is computed from.",
    ),
    Loss.TEMPORARY_DATA: Phrases(
        "set `.data` of a temporary, so {name} did not change.",
        "points the temporary at other memory",
        "`.data = ...` writes no values. It points one tensor object at other memory, and this "
        "object was made on the spot.",
        "Use `.copy_(...)`.",
    ),
    Loss.FRESH_DICT: Phrases(
        "changed a temporary dict, so {name} did not change.",
        "replaces an entry of a dict that nothing keeps",
        "`{written}` builds a new dict on every call. Its tensors share the model's memory, but "
        "replacing an entry writes no tensor.",
        "Use `.copy_(...)` on the entry, or `load_state_dict`.",
    ),
    Loss.FRESH_LAYER_DICT: Phrases(
        "changed a temporary dict, so {name} did not change.",
        "replaces an entry of a dict that nothing keeps",
        "The dict was built from `{written}` on the spot. {name} keeps its own list of layers.",
        "Replace the layer with `set_submodule(name, layer)`.",
    ),
    Loss.REPEATED_INDEX: Phrases(
        "lost {missing:,} of its {updates:,} updates to {name}, because indices repeat.",
        "{updates:,} updates went to {places:,} elements, and each kept one",
        "`x[i] += v` reads `x[i]`, adds, and assigns. Where an index repeats, all read the same "
        "old value, and one assignment wins.",
        "Use `index_put_(..., accumulate=True)` or `index_add_`.",
    ),
    Loss.DROPPED_RESULT: Phrases(
        "threw away the result of {op}, so {name} did not change.",
        "makes a new tensor, which nothing keeps",
        "Only an op whose name ends in `_`, or that has `inplace=True`, changes its tensor. "
        "{op} returns a new one.",
        "Use the in-place form, or assign the result.",
    ),
    Loss.DROPPED_ON_COMPUTED: Phrases(
        "threw away the result of {op}, so {name} did not change.",
        "makes a new tensor, which nothing keeps",
        "{op} returns a new tensor. Keeping it in {name} would not last either: that is worked "
        "out from other tensors before each forward pass.",
        "Use the in-place form on the tensors that {name} is computed from.",
    ),
}


def _copying(op: str) -> str:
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


def finding(lost: LostWrite, wording: Wording) -> Finding:
    write, copy = lost.write, lost.copy
    wording.about(copy.place if copy else None, write.place)
    facts = {
        "name": f"`{lost.subject}`",
        "written": write.name,
        "op": op_name(write.op or ""),
        "copying": copy and _copying(copy.op),
        "updates": lost.updates,
        "places": lost.places,
        "missing": lost.updates - lost.places,
    }
    phrases = Phrases(*(text.format(**facts) for text in _PHRASES[lost.loss]))
    label = "updates lost" if lost.loss is Loss.REPEATED_INDEX else "not changed"
    flag = Flag(lost.subject, label, lost.state)
    copied = f"{op_name(copy.op)} made a copy of `{lost.subject}`" if copy else ""
    is_apart = copy is not None and write.place and copy.place.location != write.place.location
    marks = wording.mark("copied", copy.place, copied) if copy and is_apart else []
    remark = phrases.remark if is_apart or not copy else f"{copied}, and the write went there"
    return wording.finding(
        Kind.LOST_WRITE,
        Severity.WARNING,
        lost,
        f"{wording.writer(write)} {phrases.headline}",
        marks + wording.mark("lost", write.place, remark, node=write.node, flag=flag),
        phrases.why,
        phrases.otherwise,
        write=write.place,
        count=lost.count,
    )
