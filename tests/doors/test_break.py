"""`--break` and `breakpoint()`, from the typed commands to the findings."""

import io
import pdb
import subprocess
import sys

import pytest

from inplace_magic.record.limits import Limits
from inplace_magic.recorder import Recorder

from ..conftest import IMPORTS, dedent, lines

X = "x = torch.tensor([1.0, 2.0], requires_grad=True)\n"
LATE = f"""{X}for turn in range(1, 700):
    y = x.exp()
    if turn == 654:
        y += 1
    y.sum().backward()
"""
SGD = "net = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)); sgd = torch.optim.SGD(net.parameters())\n"


@pytest.fixture
def typed(monkeypatch):
    return lambda commands: monkeypatch.setattr(sys, "stdin", io.StringIO(commands))


def stops(cell):
    """The line and the sentence of each stop."""
    found, namespace = [], {}
    exec(IMPORTS, namespace)
    limits = Limits(on_harmful_write=lambda at, text, host: found.append((at.f_lineno, text)))
    recorder = Recorder(limits)
    code = compile(dedent(cell), "cell.py", "exec")
    recorder.start()
    try:
        exec(code, namespace)
    finally:
        assert recorder.stop(None).faults == []
    return found


@pytest.mark.parametrize(
    "write",
    ["y += 1", "y.data.mul_(2)", "y.detach()[:1].zero_()", "y.data = y * 2", "y.unsqueeze_(0)"],
)
def test_each_kind_of_write_stops_once(write):
    ((line, sentence),) = stops(f"{X}y = x * 2\nz = y.sin()\n{write}")
    assert line == 4
    assert sentence == "Line 4 is about to write `y`, which `sin` saved for backward on line 3."


def test_another_part_of_the_tensor_stops_only_if_the_version_moves():
    cell = f"{X}y = x * 2\nz = y[0].sin()\ny.data[1] = 0\ny[1] = 0"
    assert [line for line, _ in stops(cell)] == [5]


def test_a_protected_tensor_stops_each_line_once():
    cell = """
        import inplace_magic
        t = torch.zeros(4)
        with inplace_magic.protect(t[:2]):
            for _ in range(2):
                t[2:] += 1
                t.data[0] = 1
            array = t.numpy()
            array += 1
        t += 1
    """
    before, after = stops(cell)
    assert before == (6, "Line 6 is about to write `Tensor`, which is protected.")
    assert after[1].startswith("Line 8 has just written `Tensor`, which is protected.")


def test_a_write_through_numpy_stops_just_after():
    ((_, sentence),) = stops(f"{X}y = x.exp()\narray = y.detach().numpy()\narray += 1\ndone = 1")
    assert sentence.startswith("Line 4 has just written `y`, which `exp` saved")


def test_healthy_training_never_stops():
    assert not stops("""
        net = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2), nn.ReLU(True), nn.Linear(2, 2))
        adam = torch.optim.Adam(net.parameters())
        for _ in range(3):
            (net(torch.randn(4, 2)) + net(torch.randn(4, 2))).sum().backward()
            adam.step()
        for p in net.parameters():
            p.register_post_accumulate_grad_hook(lambda p: (p.data.sub_(p.grad), None)[1])
        net(torch.randn(4, 2)).sum().backward()
    """)


def test_a_step_under_a_retained_graph_stops_in_the_first_round_only():
    ((line, sentence),) = stops(f"""{SGD}for _ in range(3):
    loss = net(torch.ones(1, 2, requires_grad=True)).sum()
    loss.backward(retain_graph=True)
    sgd.step()""")
    assert line == 5 and "kept the graph" in sentence


def test_the_magic_stops_in_round_654_and_goes_on_watched(watched, typed, capsys):
    typed("p ('seen', turn, y._version)\ncontinue\n")
    run = watched(LATE, "--view none --break")
    output = capsys.readouterr().out
    assert "Line 6, in iteration 654, is about to write `y`, which `exp` saved" in output
    assert "('seen', 654, 0)" in output
    assert lines(run.finding) == (4, 6, 7) and run.trace.complete


@pytest.mark.parametrize("write", ["net[1].weight.data += 1", "sgd.step()"])
@pytest.mark.parametrize("commands", ["quit\n", "next\ncontinue\n"])
def test_quit_leaves_the_tensor_alone_and_next_goes_on(watched, typed, write, commands):
    typed(commands)
    cell = f"""{SGD}net(torch.ones(2)).sum().backward()
loss, old = net(torch.ones(2)).sum(), net[1].weight.clone()
{write}
done = True
loss.backward()"""
    run = watched(cell, "--view none --break")
    has_quit = commands == "quit\n"
    assert isinstance(run.error, KeyboardInterrupt) == has_quit
    assert run.ns["net"][1].weight.equal(run.ns["old"]) == has_quit
    assert [lines(finding)[:2] for finding in run.alarms] == ([] if has_quit else [(4, 5)])


@pytest.mark.parametrize("commands", ["continue\n", "next\ncontinue\n", "p t, t.grad\ncontinue\n"])
def test_the_watch_goes_on_after_the_users_own_breakpoint(watched, typed, commands, monkeypatch):
    monkeypatch.setattr(
        sys, "breakpointhook", lambda: pdb.Pdb(nosigint=True).set_trace(sys._getframe(1))
    )
    typed(commands)
    run = watched(f"""{X}def f(t):
    breakpoint()
    scale = 2
    shift = 1
    y = t.exp()
    return y
y = f(x)
y += 1
y.sum().backward()""")
    assert lines(run.finding) == (7, 10, 11) and run.trace.complete
    assert "y" in run.changes(7) and "y" in run.changes(10)


def test_the_command_line_stops_and_still_reports_after_a_breakpoint(tmp_path):
    script = tmp_path / "train.py"
    script.write_text(f"import torch\nbreakpoint()\n{LATE}")
    done = subprocess.run(
        [sys.executable, "-m", "inplace_magic", "--break", script],
        input="continue\np ('seen', turn, y._version)\ncontinue\n",
        capture_output=True,
        text=True,
    )
    assert "which `exp` saved for backward on line 5" in done.stdout
    assert "('seen', 654, 0)" in done.stdout
    assert "y += 1" in done.stderr and done.returncode != 0
