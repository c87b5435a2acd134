"""A trial judges a fixed window around the fault, and what is noise in it is no evidence."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from inplace_magic.fix.verdict import Reference, Standard
from inplace_magic.source.edit import Check
from inplace_magic.trials.incidentals import is_identity, without_incidentals
from inplace_magic.trials.results import Results
from inplace_magic.trials.sketch import sketch
from inplace_magic.trials.stop_after import MAX_PASSES, MIN_PASSES

from .conftest import FIX, best

pytestmark = pytest.mark.usefixtures("one_repair_is_enough")

ENDLESS = """
    def train():
        w, step = torch.ones({size}, requires_grad=True), 0
        while os.getpid() != kernel or step < 45:
            step += 1
            y = w.exp()
            if step == {fault}:
                {write}
            y.square().sum().backward()
            {more}
    train()
"""


@pytest.fixture
def endless(shell, watched):
    """Runs `--fix` on a loop that ends only in the user's own run."""
    shell.run_cell("import os, time; kernel = os.getpid()")

    def run(write="y += 1", fault=2, size=2, more=""):
        return watched(ENDLESS.format(write=write, fault=fault, size=size, more=more), FIX)

    return run


@pytest.mark.parametrize("write", ["y += 1", "y.data += 1"])
def test_a_trial_ends_a_set_number_of_passes_after_a_late_fault(endless, write):
    fix = best(endless(write, fault=40))
    assert fix.verified and f"to backward pass {40 + MAX_PASSES}." in fix.reason, fix.reason


def test_a_busy_machine_gets_the_same_verdict(endless, monkeypatch):
    usual = best(endless())
    clock = iter(range(0, 10**9, 5))
    monkeypatch.setattr("time.monotonic", lambda: next(clock))
    assert best(endless()).reason == usual.reason and usual.verified


@pytest.mark.parametrize(
    "costly",
    [
        {"size": 50_000},
        {"more": "time.sleep(0.002)"},
        {"more": "for _ in range(200): step += 0"},
        {"more": "frozen = nn.Parameter(torch.ones(50_000), requires_grad=False)"},
    ],
)
def test_costly_passes_get_a_short_window(endless, monkeypatch, costly):
    monkeypatch.setattr("inplace_magic.trials.stop_after.MAX_WORK", 10**5)
    fix = best(endless(**costly))
    assert fix.verified and f"to backward pass {2 + MIN_PASSES}." in fix.reason, fix.reason


def test_a_later_error_ends_the_window_and_is_told_in_plain_text(endless):
    fix = best(endless(more="if step == 50: 1 / 0"))
    assert fix.verified and "pass 50" in fix.reason and "line 10 of In[" in fix.reason
    fix = best(endless(more=r"if step == 9: raise OSError('\x1b[1mbold\x1b[0m')"))
    assert fix.verified and "fails with OSError: bold." in fix.reason


def test_such_a_line_is_named_by_its_cell_though_the_real_run_never_got_there(earlier, fixed):
    label = earlier("def upload():\n    1 / 0")
    assert f"line 2 of {label} (`1 / 0`)" in best(fixed(after="upload()")).reason


HOLDER = """
    import os
    def step():
        counts, weights = torch.ones(4), torch.ones(4, requires_grad=True)
        loss = (weights * counts).sum()
        head = counts[:2]
        head += 1
        total = int(head.sum() + counts.sum())
        loss.backward()
        {ending}
    step()
"""


@pytest.mark.parametrize("ending", ["1 / 0", "os.system('true')"])
def test_the_locals_at_such_an_end_are_still_compared(watched, ending):
    fix = best(watched(HOLDER.format(ending=ending), FIX))
    assert fix.verified and "head += 1" in fix.cell and "head.clone()" not in fix.cell


@pytest.mark.parametrize(
    ("ending", "reason"), [("1 / 0", "with or without the edit"), ("os.system('true')", "`true`")]
)
def test_what_comes_before_the_faults_own_backward_blocks_the_verdict(watched, ending, reason):
    cell = f"import os\nx = torch.ones(1, requires_grad=True)\nx += 1\n{ending}\nx.backward()"
    fix = best(watched(cell, FIX))
    assert not (fix.verified or fix.failed) and reason in fix.reason


def test_an_effect_that_only_the_edit_brings_about_blocks_the_verdict(fixed):
    run = fixed("import os", "if y._version == 0: os.system('true')")
    assert not any(fix.verified and "y = y + 1" in fix.cell for fix in run.finding.fixes)


@pytest.mark.parametrize(
    "shortage", ["torch.empty(2**46)", "raise torch.OutOfMemoryError()", "bytes(2**50)"]
)
def test_running_out_of_memory_fails_no_edit(fixed, shortage):
    fix = best(fixed(after=shortage))
    assert not (fix.verified or fix.failed) and "out of memory" in fix.reason


IDENTITIES = """
    meters = {name: nn.Identity() for name in ("acc", "f1")}
    names = {id(meter): name for name, meter in meters.items()}
    marks = [id(x), hash(meters["f1"]), x.data_ptr()]
    first, label, large = id(meters), f"at {id(x)}", torch.ones(2**22).data_ptr()
    by_text, seen = {str(id(x)): 1}, {id(meter) for meter in meters.values()}
"""


def test_a_value_that_differs_only_by_identity_is_no_evidence(runner, fixed):
    fix = best(fixed(after=IDENTITIES))
    assert fix.verified and "y = y + 1" in fix.cell and not fix.differences


@given(st.integers(-(2**20), 2**20) | st.integers(2**34, 2**39))
def test_a_count_is_not_taken_for_an_address(number):
    assert not is_identity(number) and without_incidentals(f"n={number}") == f"n={number}"


def test_the_values_under_such_keys_are_still_compared(watched):
    fix = best(watched(HOLDER.format(ending="return {id(loss): total}"), FIX))
    assert fix.verified and "head += 1" in fix.cell and "head.clone()" not in fix.cell


UNORDERED = """
    import ctypes
    class AddBias(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, bias):
            return x + bias
        @staticmethod
        def backward(ctx, grad):
            seed = ctypes.c_uint32()
            ctypes.CDLL(None).getrandom(ctypes.byref(seed), 4, 0)
            order = torch.randperm(len(grad), generator=torch.Generator().manual_seed(seed.value))
            return grad, grad[order].sum(0)
    linear, norm = nn.Linear(8, 16, bias=False), nn.BatchNorm1d(16)
    bias = torch.zeros(16, requires_grad=True)
    opt = torch.optim.Adam([bias, *linear.parameters(), *norm.parameters()], lr=0.01)
    for step in range(20):
        opt.zero_grad()
        y = norm(AddBias.apply(linear(torch.randn(256, 8)), bias)).sigmoid()
        {write}
        y.square().mean().backward()
        opt.step()
"""


def test_a_gradient_of_pure_rounding_noise_blocks_no_repair(watched):
    fix = best(watched(UNORDERED.format(write="y += 1"), FIX))
    assert fix.verified and "y = y + 1" in fix.cell and not fix.differences, fix.reason


def test_such_noise_does_not_excuse_a_wrong_repair(watched):
    fix = best(watched(UNORDERED.format(write="v = y[:9]\n        v += 1\n        v.sum()"), FIX))
    assert fix.verified and "v += 1" in fix.cell and "v.clone()" not in fix.cell


@given(st.integers(0, 2**16), st.floats(-9, -4), st.sampled_from([0, 0.1, 1, math.nan]))
def test_noise_passes_and_an_error_well_above_it_does_not(seed, exponent, error):
    generator = torch.Generator().manual_seed(seed)
    true = [torch.randn(40, generator=generator, dtype=torch.float64), torch.zeros(40).double()]

    def run(off=0.0):
        noise = [10**exponent * torch.randn(40, generator=generator) for _ in true]
        gradients = [sketch(g * (1 + off) + n) for g, n in zip(true, noise, strict=True)]
        return Results(gradients={1: gradients}, passes=1)

    verdict = Reference(run(), run).verdict(run(error), Standard(Check.EVERYTHING))
    assert (verdict.problem is None) == (error == 0)
