"""`--advise`, against setting the flag and running, and against PyTorch's profiler."""

import pytest
import torch
from torch import nn

ADVISE = "--view none --advise"
BEFORE = [
    *("nn.Linear(64, 64)", "nn.BatchNorm1d(64)", "nn.LayerNorm(64)", "nn.Sigmoid()", "nn.Tanh()"),
    *("nn.ReLU()", "nn.LeakyReLU()", "nn.ELU(inplace=True)", "nn.Softmax(1)", "nn.Dropout()"),
    *("nn.GELU()", "nn.Unflatten(1, (8, 8))"),
]
ACTIVATIONS = ["ReLU", "LeakyReLU", "ELU", "SiLU", "Hardswish", "ReLU6", "Mish", "Dropout"]


def step(before, activation, inplace):
    """The gradient, or None if PyTorch refuses; and the bytes that the forward pass allocates."""
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(64, 64), eval(before), getattr(nn, activation)(inplace=inplace))
    x = torch.randn(256, 64)
    with torch.profiler.profile(profile_memory=True) as profile:
        out = net(x)
    events = profile.profiler.kineto_results.events()
    allocated = sum(max(event.nbytes(), 0) for event in events if event.name() == "[memory]")
    try:
        out.square().sum().backward()
    except RuntimeError:
        return None, allocated
    return net[0].weight.grad, allocated


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("before", BEFORE)
def test_advice_agrees_with_setting_the_flag(shell, watched, before):
    shell.run_line_magic("config", "AutogradWatch.trial_seconds = 0.1")  # the verdicts need none
    cell = "x = torch.randn(256, 64)\n" + "\n".join(
        f"{name} = nn.Sequential(nn.Linear(64, 64), {before}, nn.{name}())\n"
        f"{name}(x).square().sum().backward()"
        for name in ACTIVATIONS
    )
    rows = {advice.name: advice for advice in watched(cell, ADVISE).trace.advice}
    for name in ACTIVATIONS:
        (right, out_of_place), (grad, in_place) = (step(before, name, f) for f in (False, True))
        advice = rows[f"{name}.2"]
        assert advice.safe == (grad is not None and torch.allclose(grad, right, atol=1e-4)), name
        if advice.safe:
            assert advice.bytes_saved == pytest.approx(out_of_place - in_place, rel=0.1, abs=64), (
                name
            )


@pytest.mark.parametrize(
    ("cell", "reason"),
    [
        ("y = F.relu(w)", "leaf"),
        ("y = (w * 2).exp()\nz = F.relu(y)\nz.sum().backward()", "exp() on line 3 saved"),
        ("a, b = (w * 2).chunk(2)\ny = F.relu(a)", "protected view"),
        ("def f(t):\n    return F.relu(t)\nh = w * 2\nf(h)", "caller's"),
        ("h = w * 2\nnn.Sequential(nn.ReLU())(h)", "caller's"),
        ("h = w * 2\ny = F.relu(h)\nz = y - h", "read again later, by sub() on line 5"),
        ("y = F.leaky_relu(w * 2)\ny += 1", "add_() on line 4 then overwrites"),
        ("y = F.leaky_relu(w * 2, -1.0)", "own backward"),
        ("h = w * 2\nseen = h.detach().numpy()\ny = F.relu(h)", "memory is kept"),
        ("h = w * 2\nseen = h.detach()\ny = F.relu(h)", "memory is kept"),
        (
            "net, seen = nn.Sequential(nn.Linear(4, 4), nn.ReLU()), []\n"
            "net[0].register_forward_hook(lambda module, given, out: seen.append(out.detach()))\n"
            "net(w).sum().backward()",
            "memory is kept",
        ),
    ],
)
def test_an_unsafe_op_is_given_its_reason(watched, cell, reason):
    run = watched("w = torch.randn(4, requires_grad=True)\n" + cell, ADVISE)
    (advice,) = [advice for advice in run.trace.advice if "relu" in advice.op]
    assert not advice.safe and reason in advice.reason


def test_a_dropout_in_eval_mode_is_not_checked(watched):
    cell = (
        "net = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Dropout()).eval()\nnet(torch.ones(4))"
    )
    trace = watched(cell, ADVISE).trace
    (advice,) = [advice for advice in trace.advice if advice.op == "dropout"]
    assert not (advice.checked or advice.safe or advice.recommended)
    assert "not checked" in str(trace)


def test_an_op_inside_a_larger_module_is_named_after_both(watched):
    cell = "layer, act = nn.TransformerEncoderLayer(4, 1, 4), nn.ReLU6()\n"
    trace = watched(cell + "act(layer(torch.ones(2, 4))).sum().backward()", ADVISE).trace
    assert {"layer: relu", "layer.dropout", "act"} <= {advice.name for advice in trace.advice}


def test_what_an_op_in_place_really_saves(watched):
    cell = """
        w = torch.randn(1000, requires_grad=True)
        h = w.clone()
        h += 1
        h *= w
        h.sigmoid_()
        h.add_(1)
    """
    rows = [(a.location.lineno, a.safe, a.bytes_saved) for a in watched(cell, ADVISE).trace.advice]
    assert rows == [(4, True, 4000), (5, True, 0), (6, True, 4000), (7, False, 0)]


def test_sites_that_are_safe_alone_may_not_be_together(watched):
    cell = "net = nn.Sequential(nn.Linear(4, 4), nn.LeakyReLU(), nn.Dropout())\n"
    trace = watched(cell + "net(torch.ones(2, 4)).sum().backward()", ADVISE).trace
    assert [(a.safe, a.recommended) for a in trace.advice] == [(True, True), (True, False)]
    assert "same results" in trace.comparison.remark


def test_peak_memory_and_time_are_measured(watched):
    cell = """
        x = torch.randn(1024, 256)
        y = F.relu(x)
        total = y.sum()
    """
    trace = watched(cell, ADVISE).trace
    written, changed = trace.comparison.as_written, trace.comparison.in_place
    assert written.peak_bytes == pytest.approx(2 * 2**20, rel=0.01)
    assert changed.peak_bytes == pytest.approx(2**20, rel=0.01)
    assert written.peak_by_line[2] == 2**20 and written.runs == changed.runs == 5
    assert "eager mode" in str(trace) and "±" in str(trace)
