"""What is called verified or safe is so, and what is right is not held back by noise."""

import os

import pytest
import torch

from inplace_magic.trials.reference import Meant, as_reference

from .conftest import FIX, best

STEP = """
def step():
    counts, weights = torch.ones(4), torch.ones(4, requires_grad=True)
    loss = (weights * counts).sum()
    head = counts[:2]
    head += 1
    loss.backward()
    {use}
    {keep}
"""
KEPT_AS = {
    "an integer": ("return int(counts.sum())", "n = step()"),
    "a boolean": ("return bool(counts.sum() > 5)", "n = step()"),
    "a string": ("return f'{counts.sum()} events'", "n = step()"),
    "a closure": ("return lambda: counts", "n = step()"),
    "an object": ("Stats.total = int(counts.sum())", "class Stats: pass\nstep()"),
    "printed text": ("print(counts)", "step()"),
    "the cell's value": ("return int(counts.sum())", "step()"),
}


def verified_cells(run):
    return [fix.cell for fix in run.alarms[0].fixes if fix.verified]


def assert_the_write_is_kept(run):
    cells = verified_cells(run)
    assert cells and all("head += 1" in cell and "head.clone()" not in cell for cell in cells)


@pytest.mark.parametrize("kept", KEPT_AS)
def test_a_repair_may_not_change_any_kept_value(watched, kept):
    keep, call = KEPT_AS[kept]
    assert_the_write_is_kept(watched(STEP.format(use="head.sum()", keep=keep) + call, FIX))


def test_a_spawned_trial_compares_a_closure_from_an_earlier_cell(shell, earlier, watched):
    shell.run_line_magic("config", "AutogradWatch.trials = 'spawn'")
    label = earlier(STEP.format(use="head.sum()", keep="return lambda: counts"))
    fixes = [fix for fix in watched("n = step()", FIX).finding.fixes if fix.verified]
    assert fixes and all("head += 1" in fix.sources[label] for fix in fixes)


def test_an_edit_that_makes_a_write_reach_nothing_is_not_verified(runner, watched):
    assert_the_write_is_kept(watched(STEP.format(use="", keep="print(counts)") + "step()", FIX))


def test_a_fault_that_trials_do_not_show_has_no_verified_repair(runner, watched):
    cell = f"""
        import os
        y = torch.ones(3, requires_grad=True).exp()
        if os.getpid() == {os.getpid()}:
            y += 1
        y.sum().backward()
    """
    run = watched(cell, FIX)
    assert not verified_cells(run) and "does not show this fault" in best(run).reason


def test_a_fault_that_needs_compiled_code_shows_in_a_trial_too(runner, watched):
    cell = """
        @torch.compile(backend="aot_eager")
        def double(t):
            return t * 2
        h = double(torch.ones(1, requires_grad=True))
        y = h.exp()
        if "Compiled" in h.grad_fn.name():
            y += 0
        y.sum().backward()
    """
    assert best(watched(cell, FIX)).verified


NOISY = """
    import datetime, os, random, time
    started, stamp, pid = time.time(), str(datetime.datetime.now()), os.getpid()
    noise = torch.tensor(np.random.default_rng().normal(size=3) + random.Random().random())
    x = torch.ones(3, requires_grad=True)
    y = F.relu(x * noise).exp()
    {write}
    y.sum().backward()
    elapsed = round(time.time() - started, 2)
"""


def test_timers_and_unseeded_generators_are_no_evidence(runner, watched):
    assert "y = y + 1" in verified_cells(watched(NOISY.format(write="y += 1"), FIX))[0]
    trace = watched(NOISY.format(write=""), "--view none --advise").trace
    assert [advice.recommended for advice in trace.advice if advice.op == "relu"] == [True]
    assert trace.comparison.in_place.runs == 5


def test_gradients_that_differ_from_run_to_run_prove_nothing(fixed):
    fix = best(
        fixed("import datetime", "(x * datetime.datetime.now().microsecond).sum().backward()")
    )
    assert not fix.verified and "two runs of the same code differ" in fix.reason


def test_a_module_is_safe_only_if_all_its_uses_are(watched):
    cell = """
        class Block(nn.Module):
            def __init__(self):
                super().__init__()
                self.c2, self.relu = nn.Linear(4, 4), nn.ReLU()
            def forward(self, x):
                h = self.c2(self.relu(x))
                return self.relu(h + x)
        net = nn.Sequential(nn.Linear(4, 4), Block())
        net(torch.randn(8, 4)).sum().backward()
    """
    rows = [row for row in watched(cell, "--view none --advise").trace.advice if row.op == "relu"]
    assert [(row.safe, row.recommended) for row in rows] == [(False, False)] * 2
    assert "Split it" in rows[1].reason and "line 7" in rows[1].reason


def test_the_run_as_meant_is_right_under_transforms_or_says_that_it_cannot_be():
    rows, weights = torch.randn(4, 3), torch.randn(3, 3, requires_grad=True)

    def score(row):
        return ((row @ weights).softmax(-1).exp() * row.sin()).sum()

    def gradients():
        each = torch.func.vmap(torch.func.grad(score))(rows)
        return each, torch.autograd.grad(each.square().sum(), weights)

    plain = gradients()
    with as_reference(Meant()):
        meant = gradients()
        with pytest.raises(RuntimeError, match="nested derivatives"):
            torch.func.hessian(score)(rows[0])
    torch.testing.assert_close(meant, plain)
