"""The path that a device's tensors take, on the CPU: cloned as the run goes, and read at its end."""

import re
from operator import attrgetter

import pytest
import torch

from inplace_magic.record.state import snapshots

CELL = """
    x = torch.tensor([1.0, 2.0], requires_grad=True)
    big = torch.linspace(1e-30, 2e-30, 100, requires_grad=True)
    for turn in range(30):
        y = x * 2
        y.data += 1
        z = y.exp() + (big * big.detach()).sum()
        if turn == 29:
            z = z.tanh()
            z += 1
        z.sum().backward()
"""


def shown(trace):
    states = [state for step in trace.steps for c in step.changes for state in (c.before, c.after)]
    runs = [run for step in trace.steps for run in step.backward]
    gradients = [g for run in runs for g in (*run.incoming, *run.outgoing, run.grad_after) if g]
    saved = [saved for run in runs for saved in run.saved]
    graph = trace._report.recording.graph
    values = [item and item.values for item in (*states, *gradients, *saved, *graph)]
    return values, [gradient.norm for gradient in gradients]


REPEATS = """
    counts = torch.zeros(6)
    for labels in torch.tensor({rounds}):
        counts[labels] += 1
"""


@pytest.mark.parametrize(
    "rounds",
    [[[0, 1, 2], [3, 4, 5]], [[1, 1, 2], [0, 1, 2]], [[0, 1, 2], [4, 4, 4], [0, 1, 2], [5, -1, 0]]],
)
def test_repeated_indices_get_the_same_verdict_at_the_end(watched, monkeypatch, rounds):
    def verdict():
        findings = watched(REPEATS.format(rounds=rounds)).trace.findings
        return [(f.headline, f.count, re.findall(r"iteration \d+", f.message)) for f in findings]

    at_once = verdict()
    assert bool(at_once) == any(len({n % 6 for n in labels}) < 3 for labels in rounds)
    monkeypatch.setattr(snapshots, "is_at_hand", attrgetter("is_cuda"))
    for read in ("__bool__", "item", "unique"):
        monkeypatch.setattr(torch.Tensor, read, lambda *_: pytest.fail("waited for the device"))
    assert verdict() == at_once


def test_values_are_the_same_and_none_is_read_until_the_run_is_over(shell, watched, monkeypatch):
    shell.run_line_magic("config", "AutogradWatch.max_steps = 20")
    values, norms = shown(watched(CELL).trace)
    shell.run_cell("del x, big, y, z, turn")
    turns, flattened = [], snapshots._flattened
    monkeypatch.setattr(snapshots, "is_at_hand", attrgetter("is_cuda"))  # with no frame to trace
    monkeypatch.setattr(
        snapshots, "_flattened", lambda t: turns.append(shell.user_ns["turn"]) or flattened(t)
    )
    late_values, late_norms = shown(watched(CELL).trace)
    assert late_values == values and (3, 5) in values and set(turns) == {29}
    assert late_norms == pytest.approx(norms, rel=1e-5, abs=0)


def test_whether_a_hook_changed_a_gradient_is_read_only_at_the_end(watched, monkeypatch):
    monkeypatch.setattr(snapshots, "is_at_hand", attrgetter("is_cuda"))
    for read in ("__bool__", "item"):
        monkeypatch.setattr(torch.Tensor, read, lambda *_: pytest.fail("waited for the device"))
    trace = watched("""
        x = torch.ones(100, requires_grad=True)
        x.register_hook(lambda g: g.clone())
        x.register_hook(lambda g: -g)
        (x * 2).sum().backward()
    """).trace
    (change,) = trace.steps[-1].backward[-1].hooks
    assert change.locations[0].lineno == 4 and change.before.norm == 20
