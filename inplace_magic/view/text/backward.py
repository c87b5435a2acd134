"""A backward pass as plain text."""

from __future__ import annotations

from ...findings.report import Recording
from ...model import NodeRun, Owner, Step
from ..backward.story import Entry, Figure, Pass
from ..backward.words import is_at_fault, verdict

MAX_PARTS = 16  # nodes or modules, besides those at fault
MAX_VALUES = 4

Part = tuple[Owner | None, list[int]]  # a module and its runs, or one run alone


def backward_lines(step: Step, recording: Recording, max_parts: int = MAX_PARTS) -> list[str]:
    """The lines of text for a step's backward.

    Node by node. A long pass gives each module's totals, but always the nodes at fault.
    """
    if not step.backward:
        return []
    story = Pass(step, recording.graph)
    lines, skipped = [], 0
    for number, (module, members) in enumerate(_parts(story)):
        run = story.runs[members[0]]
        if number >= max_parts and not is_at_fault(run):
            skipped += len(members)
            continue
        lines += _left_out(skipped)
        skipped = 0
        if module is None or len(members) == 1:
            lines.append(f"backward {members[0] + 1}: {_title(run, recording)}")
            lines += map(_entry, story.entries(members[0]))
            if words := verdict(run):
                lines.append(f"  {words}")
        else:
            title = f"{module.path} ({module.class_name}), {len(members):,} nodes"
            lines.append(f"backward {members[0] + 1}: {title}")
            lines += map(_entry, story.totals(members))
    lines += _left_out(skipped)
    if story.omitted:
        lines.append(f"and {story.omitted:,} more, past the limit on recorded nodes")
    return lines


def _left_out(count: int) -> list[str]:
    return [f"and {count:,} more: see step.backward"] if count else []


def _parts(story: Pass) -> list[Part]:
    """The parts of a pass that get a line each.

    Folds the innermost modules first, until the pass is short enough.
    """
    owners: list[tuple[Owner, ...]] = []
    for run, senders in zip(story.runs, story.senders, strict=True):
        node = story.node(run.node)
        own = node.modules if node else ()
        if run.leaf is not None:  # a parameter goes with the module that used it
            users = owners[senders[-1]] if senders else ()
            own = users if any(run.leaf.startswith(f"{user.path}.") for user in users) else ()
        owners.append(own)
    modules = [() if is_at_fault(r) else own for r, own in zip(story.runs, owners, strict=True)]
    parts: list[Part] = [(None, [index]) for index in range(len(modules))]
    depth = max(map(len, modules))
    while depth and len(parts) > MAX_PARTS:
        parts = _grouped(story.runs, [path[:depth] for path in modules])
        depth = depth - 1 if depth > 2 else 0  # the whole model as one part would say nothing
    return parts


def _grouped(runs: list[NodeRun], paths: list[tuple[Owner, ...]]) -> list[Part]:
    parts: list[Part] = []
    current: tuple[Owner, ...] = ()
    members: list[int] = []
    for index, (run, path) in enumerate(zip(runs, paths, strict=True)):
        if path and path == current:
            members.append(index)
        elif not path and run.leaf is not None:  # an input's leaf runs amid its user's nodes
            parts.append((None, [index]))
        else:
            current, members = path, [index]
            parts.append((path[-1] if path else None, members))
    return parts


def _title(run: NodeRun, recording: Recording) -> str:
    if (location := run.location) is None:
        return run.name
    is_here = location.cell is not None and location.filename == recording.main_file
    line = f"line {location.lineno}" if is_here else recording.naming.place(location)
    return f"{run.name}, from {line}: {location.source}"


def _figure(figure: Figure) -> str:
    if figure.values is not None:
        values = figure.values.split()
        shown = ", ".join(values[:MAX_VALUES])
        if len(values) > MAX_VALUES:
            shown += ", ..."
        text = f"[{shown}]" if figure.shape else shown
    else:
        shape = None if figure.shape is None else f"shape {list(figure.shape)}"
        text = ", ".join(filter(None, (shape, figure.norm and f"norm {figure.norm}")))
    return f"{text} ({figure.flag})" if figure.flag else text


def _entry(entry: Entry) -> str:
    figure = _figure(entry.figure)
    if entry.before:
        figure = f"{_figure(entry.before)} -> {figure}"
    if entry.right:
        figure += f", should be {_figure(entry.right)}"
    elif entry.is_wrong and entry.role != "saved":
        figure += " (wrong too)"
    if entry.difference:
        figure += f"; {entry.difference}"
    said = entry.note if entry.role == "saved" else entry.change
    note = f"; {said}" if said else ""
    # Not every console can print the partial sign.
    return f"  {entry.role:<6} {entry.name.replace('∂', 'd')}  {figure}{note}".rstrip()
