"""`--fix`: a repair is verified only by running it, and trials leave the kernel alone."""

import random

import pytest
import torch

from .conftest import lines
from .example_cells import CASES

FIX = "--view none --fix"
X = "x = torch.tensor([1.0, 2.0, 3.0], requires_grad=True)\n"


def verified(finding):
    return [fix for fix in finding.fixes if fix.verified]


def test_making_the_error_vanish_is_not_enough(watched):
    run = watched(X + "y = x.exp()  # grow\nv = y[1:]\nv += 1\ny.sum().backward()", FIX)
    (fix,) = verified(run.finding)
    assert "y = x.exp().clone()  # grow\n" in fix.cell and not fix.cell.startswith("%%")
    assert "-y = x.exp()  # grow\n+y = x.exp().clone()  # grow\n" in fix.diff


def test_the_diff_moves_the_line_that_the_description_names(watched):
    fix = watched(X + "y = x.square().sum()\nx.data *= 2\ny.backward()", FIX).finding.fixes[0]
    assert fix.description == "Move line 4 after the backward on line 5"
    assert "-x.data *= 2\n" in fix.diff and "+x.data *= 2\n" in fix.diff


def test_an_index_assignment_gets_a_one_call_form(watched):
    run = watched(X + "a = x * 2\ne = a * a\na[1] = a[1] + x[0]\n(e + a).sum().backward()", FIX)
    cells = "".join(fix.cell for fix in verified(run.finding))
    assert "a = a.clone()" in cells and "a = a.select_scatter(a[1] + x[0], 0, 1)" in cells


def test_several_faults_get_one_repair(watched):
    run = watched(X + "a = x.exp()\na += 1\nb = a.tanh()\nb *= 2\nb.sum().backward()", FIX)
    first, second = (finding.fixes[0] for finding in run.alarms)
    assert first is second and first.verified
    assert "a = a + 1" in first.cell and "b = b * 2" in first.cell


def test_an_edit_that_changes_a_result_on_purpose_does_not_excuse_another(watched):
    cell = "y = x.exp()\nv = y[1:]\nv += 1\nh = y.clone()\nh.data += u\n(h * z).sum().backward()"
    run = watched(f"{X}z, u = (torch.ones(3, requires_grad=True) for _ in range(2))\n{cell}", FIX)
    assert verified(run.alarms[0])
    assert not any("v = v" in fix.cell for fix in verified(run.alarms[0]))


def test_a_write_that_spoils_two_saves_gets_a_copy_at_each(watched):
    cell = "d = torch.ones(3)\na = x * d\nb = x / d\ndef grow(t): t += 1\ngrow(d)\n(a + b + d).sum().backward()"
    cells = [fix.cell for fix in verified(watched(X + cell, FIX).alarms[0])]
    assert any("x * d.clone()" in cell and "x / d.clone()" in cell for cell in cells)


@pytest.mark.parametrize(
    "name",
    [
        "history_running_mean",
        "vmap_fills_plain_buffer",
        "lost_dropped_clamp",
        "thread_expert_outputs",
        "func_grad_masks_probabilities",
    ],
)
def test_repairs_of_values_graphs_threads_and_transforms_are_verified(watched, name):
    (cell,) = CASES[name].cells
    assert watched(cell, FIX).trace.findings[0].proposal.verified


def test_a_fault_behind_a_refused_write_is_repaired_too(watched):
    run = watched(X + "x += 1\ny = x.exp()\ny += 1\ny *= 2\ny.sum().backward()", FIX)
    refused, later = run.trace.findings
    assert (refused.in_trial, later.in_trial) == (False, True)
    assert lines(later) == (4, 5, 7) and later.headline.startswith("Line 5 overwrote `y`")
    repaired = watched(verified(refused)[0].cell)
    assert repaired.error is None
    assert repaired.ns["x"].grad.tolist() == pytest.approx(
        (2 * torch.tensor([2.0, 3, 4]).exp()).tolist()
    )


def test_a_repair_that_changes_the_computation_says_so(watched):
    run = watched(
        """
        lstm, state = nn.LSTM(2, 2), None
        opt = torch.optim.SGD(lstm.parameters(), lr=0.1)
        for chunk in torch.randn(3, 4, 2):
            out, state = lstm(chunk, state)
            out.sum().backward(retain_graph=True)
            opt.step()
        """,
        FIX,
    )
    fix = verified(run.finding)[0]
    assert "part.detach() for part in state" in fix.cell and "earlier iterations" in fix.reason


BEST_REPAIRS = {
    "q = q * 0.5": """
        q, k, v = nn.Linear(3, 6)(torch.randn(2, 3)).split(2, dim=1)
        q *= 0.5
        (q @ k.T @ v).sum().backward()
        """,
    "for row in (m[i] for i in range(len(m))):": """
        m = nn.Linear(3, 3)(torch.randn(2, 3))
        for row in m:
            row /= row.detach().norm()
        m.sum().backward()
        """,
    "columns = columns + 0.5": """
        rows, columns = torch.meshgrid(torch.arange(3.0), torch.arange(3.0), indexing="ij")
        columns += 0.5
        """,
    "z = z.clone()": """
        z = torch.randn(3, dtype=torch.cfloat, requires_grad=True).exp()
        z.real *= 2
        z.abs().sum().backward()
        """,
    "old = old.detach()\nfor": """
        policy = nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 2))
        opt, states = torch.optim.SGD(policy.parameters(), lr=0.1), torch.randn(5, 3)
        old = policy(states).log_softmax(1)
        for epoch in range(2):
            (policy(states).log_softmax(1) - old).exp().mean().backward(retain_graph=True)
            opt.step()
        """,
    "del layer.weight\nlayer.weight = maker(": """
        maker, layer = nn.Linear(2, 6), nn.Linear(3, 2)
        layer.weight.data = maker(torch.ones(2)).view(2, 3)
        layer(torch.randn(4, 3)).sum().backward()
        """,
    "    with torch.no_grad():\n        x += g.sign()\n        x.clamp_(0, 1)\n": """
        x = torch.rand(3, requires_grad=True)
        for _ in range(2):
            (g,) = torch.autograd.grad(x.square().sum(), x)
            x += g.sign()
            x.clamp_(0, 1)
        """,
    "image = image - 0.5": """
        def centred(image):
            image -= 0.5
            return image
        centred(torch.rand(3, requires_grad=True)).square().sum().backward()
        """,
}


@pytest.mark.parametrize("repair", BEST_REPAIRS)
def test_the_best_repair_comes_first(watched, repair):
    fix = watched(BEST_REPAIRS[repair], FIX).finding.fixes[0]
    assert fix.verified and repair in fix.cell


def test_no_grad_is_not_the_cure_where_it_would_cut_a_gradient(watched):
    cell = X + "out = torch.zeros(3, requires_grad=True)\nout[0] = x[0] * 2\nout.sum().backward()"
    first, *others = verified(watched(cell, FIX).finding)
    assert watched(first.cell).ns["x"].grad.tolist() == [2, 0, 0]
    assert all("No gradient flows" in fix.reason for fix in others if "no_grad" in fix.cell)


def test_trials_start_from_the_state_before_and_change_nothing(shell, watched):
    shell.run_cell(
        "import random; random.seed(1); net = nn.Linear(2, 2); h = net(torch.ones(2))\n"
        "numbers = (n for n in range(1, 9)); runs = []"
    )
    run = watched(
        """
        runs.append(1)
        assert next(numbers) == 1 and random.random() == random.Random(1).random()
        y = (h * torch.rand(2)).exp()
        y += 1
        %time y.sum().backward()
        """,
        FIX,
    )
    assert verified(run.finding) and run.ns["runs"] == [1] and run.ns["net"].bias.grad is None
    assert next(run.ns["numbers"]) == 2
    expected = random.Random(1)
    assert [expected.random(), expected.random()][1] == random.random()


@pytest.mark.parametrize(
    ("in_trial", "reason"),
    [("time.sleep(60)", "trial_seconds"), ("os._exit(1)", "died"), ("1 / 0", "ZeroDivisionError")],
)
def test_a_trial_that_cannot_finish_gives_its_reason(shell, watched, in_trial, reason):
    shell.run_cell("import os, time; kernel = os.getpid()")
    shell.run_line_magic(
        "config", f"AutogradWatch.trial_seconds = {1 if 'sleep' in in_trial else 60}"
    )
    run = watched(f"{X}if os.getpid() != kernel: {in_trial}\ny = x.exp()\ny += 1", FIX)
    assert not verified(run.finding) and reason in run.finding.fixes[0].reason


@pytest.mark.parametrize("magic", ["%%time", "%who \\\n  int"])
def test_other_magics_in_the_cell_do_not_stop_a_repair(watched, magic):
    cell = f"{magic}\n{X}y = x.exp()\ny += 1\ny.sum().backward()"
    assert "y = y + 1" in verified(watched(cell, FIX).finding)[0].cell


def test_no_trial_runs_unless_asked(watched, tmp_path):
    log = tmp_path / "log"
    run = watched(f"{X}with open({str(log)!r}, 'a') as file: file.write('.')\ny = x.exp()\ny += 1")
    assert log.read_text() == "." and run.finding.fixes == []
