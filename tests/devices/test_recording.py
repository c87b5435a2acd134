"""Recording on a device. `timeline/test_devices.py` takes the same path on the CPU."""

import pytest
import torch

from ..conftest import dedent, lines
from .conftest import only_on

pytestmark = pytest.mark.filterwarnings("ignore:Synchronization debug mode")
refusing_waits = only_on("cuda", "no other device can be told to refuse a wait")

X = "x = torch.tensor([1.0, 2.0, 3.0], device=device, requires_grad=True)\n"
MODEL = """
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(8, 64), nn.ReLU(inplace=True), nn.Dropout(), nn.Linear(64, 2))
    optimizer = torch.optim.SGD(net.to(device).parameters(), lr=0.1, momentum=0.9)
    batch = torch.randn(4, 8, device=device)
"""
TRAIN = """
for _ in range(3):
    optimizer.zero_grad()
    loss = net(batch).square().mean()
    loss.backward()
    optimizer.step()
"""


def test_training_gives_the_same_weights(shell, watched):
    shell.run_cell(dedent(MODEL) + TRAIN).raise_error()
    plain = shell.user_ns["net"].state_dict()
    run = watched(dedent(MODEL) + TRAIN)
    torch.testing.assert_close(run.ns["net"].state_dict(), plain, rtol=0, atol=0)
    assert run.alarms == [] and run.trace.complete


def test_a_convolution_and_its_statistics_are_left_alone(shell, watched):
    cell = """
        torch.manual_seed(0)
        net = nn.Sequential(nn.Conv2d(1, 2, 2), nn.BatchNorm2d(2), nn.ReLU(inplace=True)).to(device)
        net(torch.randn(3, 1, 4, 4, device=device)).square().sum().backward()
    """
    shell.run_cell(dedent(cell)).raise_error()
    plain = shell.user_ns["net"]
    run = watched(cell)
    torch.testing.assert_close(run.ns["net"].state_dict(), plain.state_dict())
    torch.testing.assert_close(run.ns["net"][0].weight.grad, plain[0].weight.grad)
    assert plain[1].running_mean.all() and run.trace.findings == []


def test_a_loud_fault_has_its_lines(watched):
    run = watched(f"{X}y = x.exp()\ny += 1\ny.sum().backward()")
    assert lines(run.finding) == (3, 4, 5) and run.trace.steps[-1].backward[-1].raised


def test_a_silent_fault_has_its_lines_and_the_right_gradient(watched):
    run = watched(f"{X}y = x * 2\nz = y * y\ny.data += 1\nz.sum().backward()")
    assert run.finding.kind == "silent-overwrite" and lines(run.finding)[:2] == (4, 5)
    assert run.trace.steps[-1].backward[1].right[0].values == (2, 4, 6)


def test_a_write_inside_backward_has_its_line(watched):
    run = watched(f"""{X}y = x.exp()
z = y + 1
def hook(grad):
    y.detach().mul_(2)
z.register_hook(hook)
z.sum().backward()""")
    assert lines(run.finding) == (3, 6, 8)


def test_values_and_norms_are_shown(watched):
    run = watched(f"{X}y = x * 2\ny += 1\ny.repeat(100).sum().backward()")
    change, runs = run.changes(4)["y"], run.trace.steps[-1].backward
    assert (change.before.values, change.after.values) == ((2, 4, 6), (3, 5, 7))
    assert runs[0].outgoing[0].norm == pytest.approx(300**0.5)
    assert runs[-1].grad_after.values == (200, 200, 200)


@refusing_waits
def test_a_wait_can_be_refused(watched):
    """If it could not, the next two tests would show nothing."""
    try:
        run = watched(f"{X}torch.cuda.set_sync_debug_mode('error')\nx.sum().item()")
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert "synchronizing" in str(run.error)


@refusing_waits
def test_the_device_is_not_waited_for_while_the_run_goes_on(shell, watched):
    shell.run_cell(dedent(MODEL) + TRAIN).raise_error()
    mode = "torch.cuda.set_sync_debug_mode"
    try:
        run = watched(f"{mode}('error'){TRAIN}{mode}('default')")
    finally:
        torch.cuda.set_sync_debug_mode("default")
    leaves = [node for step in run.trace.steps for node in step.backward if node.leaf]
    assert run.error is None and run.trace.complete
    assert leaves and all(node.grad_after.norm is not None for node in leaves)
    assert run.changes(5)["loss"].after.values is not None


@refusing_waits
def test_a_finding_is_announced_only_once_the_device_may_be_waited_for(shell, watched, monkeypatch):
    shell.user_ns["announced"] = announced = []
    monkeypatch.setattr(
        "inplace_magic.notebook.output.Progress.add_alarm", lambda *args: announced.append(args)
    )
    cell = """
        y = torch.ones(3, device=device, requires_grad=True).exp()
        y += 1
        try:
            y.sum().backward()
        except RuntimeError:
            torch.cuda.set_sync_debug_mode("error")
        during = len(announced)
        torch.cuda.set_sync_debug_mode("default")
        afterwards = len(announced)
    """
    run = watched(cell, "--view text")
    assert (run.ns["during"], run.ns["afterwards"]) == (0, 1)


@refusing_waits
def test_an_update_at_an_index_waits_no_more_than_it_does_unwatched(shell, watched):
    shell.run_cell("counts, ones = torch.zeros(4, device=device), torch.ones(3, device=device)")
    shell.run_cell("labels = torch.tensor([1, 1, 2], device=device)")
    mode = "torch.cuda.set_sync_debug_mode"
    try:
        run = watched(f"{mode}('error')\ncounts[labels] += ones\n{mode}('default')")
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert run.error is None and "lost 1 of its 3 updates" in run.finding.headline
