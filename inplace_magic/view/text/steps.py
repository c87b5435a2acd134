"""The first steps of a run as text: what each line did to its tensors, and its backward."""

from __future__ import annotations

from ...findings.report import Recording
from ...findings.wording import aligned
from ...model import Change, Location, Step, TensorState
from ..backward.words import is_faulty
from ..summary import plural
from .backward import backward_lines
from .excerpt import excerpt_of
from .sheet import Sheet

MAX_STEPS = 10
MAX_CHANGES = 3
MAX_BACKWARD_ROWS = 24
FIRST_PARTS = 2  # of a longer backward, besides the nodes at fault
_INDENT = " " * 6


def add_steps(sheet: Sheet, recording: Recording, cited: set[int]) -> None:
    """Add each line's first step, up to a limit. Those whose clock is `cited` have priority."""
    # A loop's rounds are alike, so a line comes again only with a fault.
    first: dict[tuple[Location, bool], Step] = {}
    steps = [step for step in recording.steps if step.changes or step.backward]
    for step in steps:
        has_fault = is_faulty(step) if step.backward else step.clock in cited
        first.setdefault((step.location, has_fault), step)
    ranked = sorted(first.values(), key=lambda step: (step.clock not in cited, not step.writes))
    chosen = set(map(id, ranked[:MAX_STEPS]))
    for step in steps:
        if id(step) in chosen:
            _add_step(sheet, step, recording)
    if more := len(steps) - len(chosen):
        sheet.prose(f"and {plural(more, 'more step')}: see trace.steps, or save the trace as .html")


def _add_step(sheet: Sheet, step: Step, recording: Recording) -> None:
    lead = f"{line_label(step.location, recording):>4}  "
    loop = f"   (iteration {'.'.join(map(str, step.iterations))})" if step.iterations else ""
    room = sheet.room_after(lead + loop)
    sheet.whole(lead + excerpt_of(step.location, None, {}, room).code + loop)
    rows = aligned([_change(change) for change in step.changes[:MAX_CHANGES]])
    if (more := len(step.changes) - MAX_CHANGES) > 0:
        rows.append(f"and {plural(more, 'more tensor')}")
    backward = backward_lines(step, recording)
    if len(backward) > MAX_BACKWARD_ROWS:
        backward = backward_lines(step, recording, max_parts=FIRST_PARTS)
    for row in (*rows, *backward):
        sheet.prose(row, _INDENT, hang=len(_INDENT) + 4)


def line_label(location: Location, recording: Recording) -> str:
    """A line's number in the watched cell, or else its whole place."""
    if location.cell is not None and location.filename == recording.main_file:
        return str(location.lineno)
    return recording.naming.place(location)


def _change(change: Change) -> tuple[str, ...]:
    states = [state for state in (change.before, change.after) if state is not None]
    addresses, versions, histories = (
        " -> ".join(dict.fromkeys(map(describe, states)))
        for describe in (_address, lambda state: str(state.version), _history)
    )
    same = " (same)" if len(states) == 2 and "->" not in addresses else ""
    name = f"{change.name} ({change.scope})" if change.scope else change.name
    what = f"written via {change.via}" if change.via else str(change.kind)
    return name, what, addresses + same, f"version {versions}", histories


def _address(state: TensorState) -> str:
    return "-" if state.address is None else hex(state.address)


def _history(state: TensorState) -> str:
    return state.grad_fn or ("leaf: gets a .grad" if state.requires_grad else "no gradient")
