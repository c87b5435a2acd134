"""`--fix` and `--advise` with tensors on a device, where trials run in a spawned worker."""

import subprocess

import pytest
import torch

from inplace_magic.trials.runner import chosen_runner

from ..conftest import dedent
from ..trials.conftest import FIX, best
from .conftest import DEVICE, only_on

ADVISE = "--view none --advise"
X = "x = torch.tensor([1.0, 2.0, 3.0], device=device, requires_grad=True)\n"
fused_dropout = only_on("cuda", "its two forms of dropout draw different masks")


def assert_repaired(run, new_text):
    fix = best(run)
    assert fix.verified, fix.reason
    assert new_text in fix.cell


def test_a_process_that_has_used_the_device_is_not_forked():
    torch.ones(1, device=DEVICE)
    assert chosen_runner("auto") == "spawn"


def test_a_trial_starts_from_what_an_earlier_cell_left_on_the_device(shell, watched):
    earlier = """
        net = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 2)).to(device)
        optimizer = torch.optim.Adam(net.parameters())
        table = torch.randn(8, 4, device=device)
        batch = table[2:6]
        net(batch).square().sum().backward()
        optimizer.step()

        def state():
            weight = net[0].weight
            tensors = weight, weight.grad, optimizer.state[weight]["exp_avg"], net[1].running_mean
            assert all(tensor.device.type == device for tensor in tensors)
            return [tensor.tolist() for tensor in (*tensors, torch.rand(2, device=device))]

        generator_state = torch.get_device_module(device).get_rng_state()
        left = state()
        torch.get_device_module(device).set_rng_state(generator_state)
    """
    shell.run_cell(dedent(earlier), store_history=True).raise_error()
    cell = """
        assert state() == left
        table *= 2
        assert torch.equal(batch, table[2:6])
        y = net(batch).exp()
        y += 1
        y.sum().backward()
        optimizer.step()
    """
    assert_repaired(watched(cell, FIX), "y = y + 1")


def test_a_silent_overwrite_is_repaired(watched):
    run = watched(f"{X}y = x * 2\nz = y * y\ny.data += 1\nz.sum().backward()", FIX)
    assert run.finding.kind == "silent-overwrite"
    assert best(run).verified, best(run).reason
    repaired = watched(best(run).cell)
    assert repaired.trace.findings == [] and repaired.ns["x"].grad.tolist() == [8, 16, 24]


def test_a_lost_write_is_repaired(watched):
    cell = """
        counts = torch.zeros(4, device=device)
        labels = torch.tensor([1, 1, 2], device=device)
        counts[labels] += 1
    """
    run = watched(cell, FIX)
    assert run.finding.kind == "lost-write"
    fix = run.finding.fixes[0]
    assert fix.verified, fix.reason
    assert watched(fix.cell).ns["counts"].tolist() == [0, 2, 1, 0]


@fused_dropout
def test_the_two_forms_of_dropout_draw_different_masks():
    """If they did not, the next tests would show nothing."""
    masks = []
    for inplace in (False, True):
        torch.manual_seed(0)
        masks.append(torch.nn.functional.dropout(torch.ones(64, device=DEVICE), inplace=inplace))
    assert not torch.equal(*masks)


@fused_dropout
@pytest.mark.parametrize("harmless", ["nn.Identity()", "nn.Dropout(inplace=True)"])
def test_a_dropout_is_taken_out_of_place(watched, harmless):
    cell = f"""
        first = nn.Sequential(nn.Linear(16, 16), {harmless}).to(device)
        second = nn.Sequential(nn.Linear(16, 16), nn.Tanh(), nn.Dropout(0.3, inplace=True)).to(device)
        second(first(torch.randn(8, 16, device=device))).sum().backward()
    """
    run = watched(cell, FIX)
    assert_repaired(run, "nn.Dropout(0.3, inplace=False)")
    assert harmless in best(run).cell


def test_advice_is_checked_on_the_device_and_has_a_peak_only_if_one_was_seen(watched):
    cell = """
        w = torch.randn(1024, 256, device=device, requires_grad=True)
        y = F.dropout(w * 2)
        y.sum().backward()
    """
    trace = watched(cell, ADVISE).trace
    (advice,) = trace.advice
    assert advice.recommended and "same results" in trace.comparison.remark
    peak = trace.comparison.as_written.peak_bytes
    if DEVICE == "mps":  # its allocator tells the profiler nothing
        assert peak is None and "peak" not in str(trace)
    else:
        assert peak >= 3 * 2**20 and "peak" in str(trace)


def test_the_devices_cache_is_freed_before_the_worker_starts(watched, monkeypatch):
    events = []

    def refuse_to_start(*args, **kwargs):
        events.append("worker")
        raise OSError

    monkeypatch.setattr(
        torch.get_device_module(DEVICE), "empty_cache", lambda: events.append("free")
    )
    monkeypatch.setattr(subprocess, "Popen", refuse_to_start)
    watched(f"{X}y = x.exp()\ny += 1\ny.sum().backward()", FIX)
    assert events == ["free", "worker"]


def test_a_trial_has_the_default_device(watched):
    cell = """
        y = torch.ones(2, requires_grad=True).exp()
        assert not y.is_cpu
        y += 1
        y.sum().backward()
    """
    with torch.device(DEVICE):
        run = watched(cell, FIX)
    assert_repaired(run, "y = y + 1")
