"""Stepping on from `--break` or `breakpoint()`. The oracle is the run with no debugger."""

import bdb
import io
import pdb
import re
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from IPython.core import debugger

import inplace_magic
from inplace_magic.record.capture.mode import AT_PROMPT, DISPLACED
from inplace_magic.record.program.user_code import PACKAGE_DIR

from ..conftest import CAN_MONITOR, lines

X = "x = torch.tensor([1.0, 2.0], requires_grad=True)\n"
# In each, `PAUSE` is a `breakpoint()`, or nothing.
PROGRAMS = {
    "plain": f"{X}y = x.exp(); PAUSE\ny += 1\nz = y * 2\nw = z.sin()\nz += 1\nw.sum().backward()",
    "function": f"""{X}def block(t):
    y = t.exp(); PAUSE
    y.data.mul_(2)
    return y
def double(t):
    return t * 2
total = 0
for _ in range(2):
    total = total + double(block(x)).sum()
total.backward()
total""",
    "optimizer": """torch.manual_seed(0)
net = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)); sgd = torch.optim.SGD(net.parameters())
net(torch.ones(2)).sum().backward()
loss = net(torch.ones(2)).sum(); PAUSE
sgd.step()
again = net(torch.ones(2))
loss.backward()""",
    "numpy": f"""{X}y = x.exp(); PAUSE
array = y.detach().numpy()
array += 1
z = y * 2
z.sum().backward()""",
    "hook": f"""{X}def spoil(gradient):
    PAUSE
    y.data.add_(1)
    return gradient * 1
y = x.exp()
z = y * 2
z.register_hook(spoil)
z.sum().backward()
done = x.grad * 2""",
}
COMMANDS = ["next", "step", "step", "until", "return", "where", "up", "down", "continue"]


class Typist(io.StringIO):
    """Types its commands, and then `continue`. For `stop`, it presses Ctrl-C."""

    def readline(self):
        line = super().readline() or "continue\n"
        if line == "stop\n":
            raise KeyboardInterrupt
        return line


@pytest.fixture
def debugged(shell, watched, monkeypatch, capsys):
    """Runs a cell that stops by `--break`, `breakpoint()` or both. Gives the run and its output."""
    at_first = set(shell.user_ns)

    def run(cell, commands, door="--break"):
        def hook():
            kind = debugger.Pdb if "ipdb" in door else pdb.Pdb
            kind(nosigint=True).set_trace(sys._getframe(1))

        monkeypatch.setattr(sys, "breakpointhook", hook)
        monkeypatch.setattr(sys, "stdin", Typist("".join(f"{each}\n" for each in commands)))
        capsys.readouterr()
        for name in set(shell.user_ns) - at_first:
            del shell.user_ns[name]
        cell = cell.replace("PAUSE", "breakpoint()" if "pdb" in door else "pass")
        result = watched(cell, "--view none" + " --break" * ("--break" in door))
        return result, re.sub(r"\x1b\[[\d;]*m", "", capsys.readouterr().out)

    yield run
    bdb.Breakpoint.clearBreakpoints()


def outcome(run):
    findings = [(each.kind, each.severity, lines(each)) for each in run.trace.findings]
    steps = [
        (step.location.lineno, [(change.name, change.kind) for change in step.changes])
        for step in run.trace.steps
    ]
    return type(run.error), findings, run.trace.gaps, [step for step in steps if step[1]]


def stopped_at(output):
    return [int(line) for line in re.findall(r"> \S+\((\d+)\)[\w<]", output)]


@pytest.mark.parametrize("door", ["--break", "pdb", "ipdb --break"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_no_commands_show_our_frames_or_change_the_trace(debugged, name, door):
    expected = outcome(debugged(PROGRAMS[name], [], door="")[0])
    assert expected[1]

    @settings(max_examples=8, suppress_health_check=list(HealthCheck))
    @given(st.lists(st.sampled_from(COMMANDS), min_size=3, max_size=12))
    def check(commands):
        compare(commands)

    def compare(commands):
        run, output = debugged(PROGRAMS[name], commands, door)
        assert stopped_at(output) and PACKAGE_DIR not in output and "<torch call>" not in output
        assert not re.search(r"(handle_torch_function|_get_overloaded_args)\(\)", output)
        assert outcome(run) == expected and sys.gettrace() is None

    for command in ("next", "step", "return"):
        compare([command] * 40)
    check()


@pytest.mark.parametrize(
    ("commands", "expected"),
    [
        (["next", "next", "next"], [5, 6, 6, 7]),
        (["step"] * 3, [5, 6, 6, 7]),
        (["until"], [5, 6]),
        (["return"], [5, 6]),
        (["up", "until 12"], [5, 11, 12]),
        (["break 12", "continue", "clear 1"], [5, 12]),
    ],
)
def test_the_first_command_means_what_it_does_in_pdb(debugged, commands, expected):
    assert stopped_at(debugged(PROGRAMS["function"], commands)[1]) == expected


def test_continue_at_a_second_write_ends_the_stepping(debugged):
    assert stopped_at(debugged(PROGRAMS["plain"], ["next"] * 4)[1]) == [4, 5, 6, 7, 7]


@pytest.mark.parametrize("leave", ["quit", "stop", "EOF"])
@pytest.mark.parametrize("steps", [0, 1, 2])
def test_each_way_to_quit_ends_the_run_where_it_stands(debugged, steps, leave):
    run, output = debugged(PROGRAMS["plain"], ["next"] * steps + [leave])
    assert isinstance(run.error, KeyboardInterrupt) and len(stopped_at(output)) == steps + 1
    assert run.ns["y"]._version == min(steps, 1) and ("z" in run.ns) == (steps == 2)
    assert ("y" in run.changes(4)) == (steps > 0)
    assert run.trace.complete and PACKAGE_DIR not in output and "db.py" not in output
    interrupted = [*PROGRAMS["plain"].split("\n")[: 2 + steps], "raise KeyboardInterrupt"]
    assert outcome(run) == outcome(debugged("\n".join(interrupted), [], door="")[0])


@pytest.mark.parametrize(("door", "before"), [("--break", []), ("--break", ["next"]), ("pdb", [])])
def test_what_is_typed_is_not_checked_and_nothing_is_made_up(debugged, door, before):
    run, _ = debugged(PROGRAMS["plain"], [*before, "p y, y.shape, y.grad_fn"], door)
    assert run.trace.complete
    run, _ = debugged(PROGRAMS["plain"], [*before, "y = y * 1"], door)
    assert list(run.trace.gaps) == [AT_PROMPT]


@pytest.mark.skipif(CAN_MONITOR, reason="only Python 3.11 needs the trace function")
def test_nodes_made_under_another_tracer_are_not_called_native(watched):
    run = watched(f"""import sys\n{X}sys.settrace(lambda *_: None)
y = x.exp()
sys.settrace(None)
(y * 2).sum().backward()""")
    assert list(run.trace.gaps) == [DISPLACED]


def test_stepping_off_the_end_of_a_cell_under_on_stays_out_of_the_shell(shell, monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdin", Typist("step\n" * 30))
    shell.run_cell("%autograd_watch on --break --view text")
    shell.run_cell(f"{X}y = x.exp()\ny += 1\nz = 1", True)
    output = re.sub(r"\x1b\[[\d;]*m", "", capsys.readouterr().out)
    files = re.findall(r"> (\S+)\(\d+\)[\w<]", output)
    assert len(files) > 2 and len(set(files)) == 1 and "overwrote `y`" in output
    assert sys.gettrace() is None


def test_stepping_goes_on_past_a_watched_block(tmp_path):
    script = tmp_path / "train.py"
    script.write_text(f"""import torch, {inplace_magic.__name__}
{X}with inplace_magic.watch() as trace:
    y = x.exp(); breakpoint()
    y += 1
print("found", trace.findings[0].write.lineno, trace.complete)
done = True""")
    typed = "step\n" * 4 + "continue\n"
    done = subprocess.run([sys.executable, script], input=typed, capture_output=True, text=True)
    assert "found 5 True" in done.stdout and PACKAGE_DIR not in done.stdout
    assert 6 in stopped_at(done.stdout)
