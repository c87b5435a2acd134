"""A gradient is asked for with respect to a tensor that was written on the way to the output.

    y = h.tanh_()
    torch.autograd.grad(y.sum(), h)

A tensor stands for its latest values, so the answer leaves out the write and all before it.

Left alone: a write whose line gives the result no other name, as `h += skip`, if backward succeeds.
"""

from __future__ import annotations

import ast
import types
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

from torch import Tensor

from ...compat.errors import is_about_unused_input
from ...compat.frames import is_top_level
from ...compat.tensors import base_of
from ...facts import Write
from ...findings.evidence import Evidence
from ...findings.wording import Card, Wording, quoted
from ...model import Flag, Kind, Place
from ...record.program.frames import Frame
from ...record.program.position import Position, Site
from ...record.program.user_code import TORCH_DIR
from ...record.state.calls import Backward
from ...record.state.failures import Failure
from ...record.state.memory import PastWrite, memory_of
from ...record.state.names import find
from ...record.state.ops import tensors_in
from ...record.state.saves import LiveNode, ancestors, live_node
from ...rewrites.clone import clone_first, write_to_clone
from ...rewrites.operands import written_name
from ...source.document import Document, Documents
from ...source.edit import Check, Edit, on_purpose
from ...source.expressions import parameters
from ..rule import Rule


@dataclass(eq=False)
class WrittenInput(Evidence):
    kind = Kind.GRADIENT_CUT

    asked: Place

    def card(self, wording: Wording, alike: Sequence[Self]) -> Card:
        write, name = self.write, quoted(self.write.name, "the input")
        wording.about(write.place, self.asked)
        outcome = "finds no way to it" if self.raised else "leaves that step out"
        flag = Flag(write.name or "", "gradient stops here")
        return Card(
            headline=(
                f"{wording.writer(write)} wrote {name}, so the gradient that {wording.line(self.asked)} "
                f"takes with respect to it {outcome}."
            ),
            marks=(
                wording.mark(
                    "written",
                    write.place,
                    "it now stands for the result",
                    node=write.node,
                    flag=flag,
                )
                + wording.mark("needed", self.asked, "asks about the new values, not the old")
            ),
            why=(
                "A tensor stands for its latest values. After a write in place, a gradient with respect to "
                "it stops at the result of that write."
            ),
            in_words=f"Compute out of place, or write a clone of {name}.",
        )

    def edits(self, code: Documents) -> Iterator[Edit]:
        place = self.write.place
        found = (
            [*code.at(place, _copy_written, self.write)] if place and not place.in_library else []
        )
        if place and not self.raised:
            for call in (place, *place.callers):
                found += code.at(call, _copy_passed, self.write.name)
        return on_purpose(
            found, Check.NOTHING, "The gradient is taken at the values before the write."
        )


class WrittenInputRule(Rule):
    """Looks at the last writes to each tensor that a backward was asked about."""

    def explain(self, failure: Failure) -> Iterator[Evidence]:
        backward = failure.backward
        if backward is None or not is_about_unused_input(failure.error):
            return
        used = ancestors([live for root in backward.roots if (live := live_node(root))])
        for tensor in tensors_in(backward.call.inputs):
            for past, live in _recorded_writes(tensor):
                if live not in used and live.parents[0] in used:
                    yield self._evidence(backward, tensor, past, live)
                    break

    def backward_ends(self, backward: Backward) -> None:
        if backward.error is not None or not backward.call.inputs:
            return
        frame = self.run.frame
        for tensor in tensors_in(backward.call.inputs):
            for past, live in _recorded_writes(tensor):
                is_inside = past[0].clock >= backward.position.clock and _calls_torch(frame)
                if is_inside or self._names_of(tensor) & _taken_as_input(past[0], frame):
                    evidence = partial(self._evidence, backward, tensor, past, live)
                    self.run.report(("input", past[0].site.location), evidence)
                    break

    def _names_of(self, tensor: Tensor) -> set[str]:
        """What the running line calls it."""
        mentioned = self.run.names.mentioned(self.run.frame)
        return {str(named.path) for named in mentioned if named.tensor is tensor}

    def _evidence(
        self, backward: Backward, tensor: Tensor, past: PastWrite, live: LiveNode
    ) -> WrittenInput:
        run, names, memory = self.run, self._names_of(tensor), memory_of(tensor)
        assert memory is not None
        write = run.describe.past_write(past, memory, tensor)
        name = min(names & _taken_as_input(past[0], run.frame) or names, default=write.name)
        write = replace(write, name=name, node=run.describe.node_id(live.shown))
        asked = backward.position.place()
        return WrittenInput(write, asked, raised=asked if backward.error else None)


def _recorded_writes(tensor: Tensor) -> list[tuple[PastWrite, LiveNode]]:
    """The writes at the end of a tensor's history, with their nodes, oldest first."""
    node = base_of(tensor).grad_fn
    if node is None or (memory := memory_of(tensor)) is None:
        return []
    live, found = live_node(node), []
    for past in reversed(memory.recent):
        if live and live.position is past[0]:
            found.append((past, live))
            live = live.parents[0]
    return found[::-1]


def _calls_torch(frame: Frame) -> bool:
    """Whether the line calls a function of torch's own, such as `vjp`.

    Another library may hand a layer's output to `grad`, and mean its latest values.
    """
    callees = [find(frame, path)[1].value for path in frame.statement.callees]
    return any(
        type(callee) is types.FunctionType and callee.__code__.co_filename.startswith(TORCH_DIR)
        for callee in callees
    )


def _taken_as_input(write: Position, frame: Frame) -> set[str]:
    """The names that this frame's line handed to the write, if it kept the result under others."""
    site: Site | None = write.site
    is_top = is_top_level(frame.code.code)  # IPython compiles a cell's statements one by one
    while site and not (is_top_level(site.code) if is_top else site.code is frame.code.code):
        site = site.caller and site.caller[0]
    if site is None or not (is_top or write.clock >= frame.first_clock):
        return set()
    statement = site.statement
    if statement.assigns_into or not statement.stores:
        return set()
    read = {str(path) for path in statement.arguments}
    read |= {str(path).rpartition(".")[0] for path in statement.methods}
    return read - {str(path) for path in statement.stores}


def _copy_written(doc: Document, place: Place, write: Write) -> Iterator[Edit]:
    """Edits that make the writing line work on a clone."""
    yield from write_to_clone(doc, place, write)
    target = written_name(doc, place, write)
    if isinstance(target, ast.Name) and target.id in parameters(doc.scope_of(target)):
        yield from clone_first(doc, place, write)


def _copy_passed(doc: Document, place: Place, name: str | None) -> Iterator[Edit]:
    call = doc.operation(place)
    if isinstance(call, ast.Call) and isinstance(doc.statement(place), ast.Assign):
        if len(call.args) == 1 and doc.code(call.args[0]) == name:
            yield doc.edit(f"Pass a copy of `{name}`", doc.call_method(call.args[0]))
