"""The card names only what would make the rerun wrong, and its cure gives the right result."""

import os
import re
import shutil
import tempfile

import pytest
import torch

from .conftest import FIX, best

pytestmark = pytest.mark.usefixtures("one_repair_is_enough")

BUILD = """
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(4, 1))
    opt = torch.optim.SGD(net.parameters(), lr=0.1)
    data, array, scale = torch.randn(8, 4), np.ones(4, "float32"), torch.ones(4)
    momentum, log, state = torch.zeros(4), torch.zeros(6), torch.zeros(4)
    w = torch.ones(4, requires_grad=True)
"""
FORWARD = "h = net[:3](data * scale + state + torch.tensor(array))\nh += 1\nloss = net[3](h).sum()"


@pytest.fixture(autouse=True)
def _own_temporary_folder(tmp_path_factory, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path_factory.mktemp("kept")))


def follow(shell, fix):
    """Does as the card says, and runs the repaired cell."""
    for statements in re.findall(r"you rerun, run `(.*?)`", fix.reason):
        shell.run_cell(statements).raise_error()
    shell.run_cell(fix.cell).raise_error()


def test_training_that_has_happened_needs_no_remark(runner, earlier, watched):
    earlier(BUILD)
    cell = """
        for step in range(6):
            opt.zero_grad()
            h = net[:3](data + momentum)
            if step == 4:
                h += 1
            (loss := net[3](h).sum()).backward()
            opt.step()
            momentum.mul_(0.9).add_(net[3].weight.grad[0])
            log[step] = loss.item()
    """
    fix = best(watched(cell, FIX))
    assert fix.verified and fix.changed == [] and "rerun" not in fix.reason


@pytest.mark.parametrize(
    ("before", "after", "changed"),
    [
        ("", "opt.step(); opt.zero_grad()", ["net.3.weight.grad", "net.3.bias.grad"]),
        ("opt.zero_grad(); data *= 3; array += 1", "opt.step()", ["data", "array"]),
        ("opt.zero_grad(); data = data[1:]", "opt.step()", ["data"]),
        ("opt.zero_grad(); scale[:] = 3; data.clamp_(0, 1)", "opt.step()", []),
        ("(w * 2).sum().backward(); net.zero_grad()", "opt.step(); w.data -= w.grad", ["w.grad"]),
    ],
)
def test_the_cure_gives_the_result_of_a_first_run(shell, earlier, watched, before, after, changed):
    def weights():
        return [t.detach().clone() for t in (*shell.ev("net").parameters(), shell.ev("w"))]

    earlier(BUILD)
    fix = best(watched(f"{before}\n{FORWARD}\nloss.backward()\n{after}", FIX))
    assert fix.verified and fix.changed == changed and "In[" not in fix.reason, fix.reason
    follow(shell, fix)
    rerun = weights()
    earlier(BUILD)
    earlier(fix.cell)
    torch.testing.assert_close(rerun, weights(), rtol=0, atol=0)


def test_a_spawned_trial_keeps_the_old_values_too(shell, earlier, watched):
    shell.run_line_magic("config", "AutogradWatch.trials = 'spawn'")
    earlier(f"{BUILD}\n    first = data.clone()")
    follow(shell, best(watched(f"opt.zero_grad(); data *= 2\n{FORWARD}\nloss.backward()", FIX)))
    assert shell.ev("torch.equal(data, first * 2)")


def test_a_carried_state_is_detached_and_keeps_its_values(shell, earlier, watched):
    earlier(BUILD)
    cell = """
        for step in range(4):
            opt.zero_grad()
            state = net[0](state + 1).tanh()
            (y := state.exp()).add_(1).sum().backward()
            state = state.detach()
    """
    fix = best(watched(cell, FIX))
    assert "run `state = state.detach()`" in fix.reason and fix.changed == ["state"]
    follow(shell, fix)


def test_a_weight_that_is_no_leaf_any_more_is_made_one_again(shell, earlier, watched):
    earlier(BUILD)
    fix = best(watched("for _ in range(2):\n    w.sum().backward()\n    w = w - w.grad", FIX))
    follow(shell, fix)
    assert fix.changed == ["w"] and shell.ev("w.is_leaf and (w < 0).all()")


def test_the_cure_leaves_out_none_of_many_such_weights(shell, earlier, watched):
    earlier("ws = [torch.ones(1, requires_grad=True) for _ in range(6)]")
    cell = "for _ in range(2):\n    sum(ws).backward()\n    for i in range(6):\n"
    follow(shell, best(watched(f"{cell}        ws[i] = ws[i] - ws[i].grad", FIX)))
    assert shell.ev("all(w.is_leaf and w < 0 for w in ws)")


def test_an_optimizer_that_holds_a_replaced_weight_is_to_be_made_anew(earlier, watched):
    earlier(BUILD)
    cell = """
        for _ in range(3):
            opt.zero_grad()
            net(data).sum().backward()
            opt.step()
            net[3].weight = nn.Parameter(net[3].weight.clamp(-0.1, 0.1))
    """
    fix = best(watched(cell, FIX))
    assert "net.3.weight" in fix.changed and "make `opt` anew" in fix.reason, fix.reason


@pytest.mark.parametrize(
    ("made", "cure"),
    [
        ("y = torch.ones(2, requires_grad=True).exp()", "First rerun {}."),
        ("net = nn.Linear(2, 2)\ny = net.bias.exp()", "as {} does, but do not build `net` again."),
    ],
)
def test_a_cell_is_to_be_rerun_only_if_it_builds_no_model(earlier, watched, made, cure):
    label = earlier(f"%%autograd_watch --view none\n{made}")
    assert best(watched("y += 1\ny.sum().backward()", FIX)).reason.endswith(cure.format(label))


@pytest.mark.parametrize("guard", ["", "if os.path.exists('start.pt'): "])
def test_a_deleted_file_that_the_cell_loads_is_kept(folder, shell, earlier, watched, guard):
    earlier(f"{BUILD}\n    import os; torch.save(scale * 5, 'start.pt'); open('old', 'w').close()")
    cell = f"""opt.zero_grad(); scale = torch.ones(4)
{guard}scale = torch.load("start.pt"); os.remove("start.pt")
open("log", "a").write("started"); os.path.exists("old") and os.remove("old")
{FORWARD}
loss.backward()"""
    fix = best(watched(cell, FIX))
    assert fix.verified and fix.changed == ["start.pt"], fix.reason
    shutil.copy(re.search("copy it back from `(.*?)`", fix.reason)[1], "start.pt")
    follow(shell, fix)
    assert shell.ev("scale").tolist() == [5] * 4


def test_a_folder_that_the_cell_would_make_again_is_named(folder, fixed):
    assert best(fixed("import os\nos.makedirs('logs', exist_ok=True)")).changed == []
    assert best(fixed("os.mkdir('runs')")).changed == ["runs"] and os.path.isdir("runs")


def test_a_checkpoint_that_was_saved_over_needs_no_remark(folder, fixed):
    torch.save(1.0, "last.pt")
    fix = best(fixed("rate = torch.load('last.pt')\ntorch.save(rate / 2, 'last.pt')"))
    assert fix.verified and fix.changed == []
