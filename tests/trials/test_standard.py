"""Every trial is compared with a run as meant, and what it changes on purpose is listed."""

import json

import pytest
import torch

from inplace_magic.fix import attempts, fixes
from inplace_magic.source.edit import Edit
from inplace_magic.trials.sketch import BUCKETS, sketch

from ..conftest import lines
from .conftest import best

FIX = "--view none --fix"
NEVER_RESET = """
    w, total = torch.ones(2, requires_grad=True), 0
    for _ in range(3):
        w.grad = None
        total += w.square().sum()
        total.backward()
    result = total.detach()
"""


@pytest.fixture
def judged(shell, watched, monkeypatch):
    """Gives the fixes that come of some edits, which stand in for those that `--fix` would propose."""

    def run(cell, old, *replacements):
        def edits(finding, sources):
            (source,) = [source for source in sources.values() if old in source.text]
            start = source.text.index(old)
            for new in replacements:
                yield Edit(f"Write {new}", source, ((start, start + len(old), new),))

        for module in (attempts, fixes):
            monkeypatch.setattr(module, "edits_for", edits)
        return watched(cell, FIX).alarms[0].fixes

    return run


ROWS = "x, table = torch.ones(3, requires_grad=True), torch.zeros(2, 3)\n"
SAVED = "x = torch.ones(3, requires_grad=True)\ny = x.exp()\n{}\ny += 1\ny.sum().backward()\ndel y"
# A cell, a part of it, an edit that only makes the fault go away, and a right one.
TEMPTING = {
    "out=": (
        ROWS + "row = table[0]\ntorch.exp(x, out=row)",
        "torch.exp(x, out=row)",
        "row = torch.exp(x)",
        "row.copy_(x.exp())",
    ),
    "dtype": ("t = torch.arange(3)\nt /= 2", "t /= 2", "t //= 2", "t = t / 2"),
    "a copy": (
        "t = torch.ones(3)\nt[t > 0].mul_(2)\nt",
        "t[t > 0].mul_(2)",
        "t[t > 0].mul(2).sum()",
        "t[t > 0] *= 2",
    ),
    "repeated indices": (
        "t, i = torch.zeros(2), torch.tensor([0, 0])\nt[i] += 1",
        "t[i] += 1",
        "t[0] += 1",
        "t[0] += 2",
    ),
    "a state dict": (
        "net = nn.Linear(1, 1)\nnet.state_dict()['bias'] = torch.ones(1)",
        "net.state_dict()['bias'] = torch.ones(1)",
        "pass",
        "nn.init.ones_(net.bias)",
    ),
    "a data set": (
        SAVED.format("rows = torch.utils.data.TensorDataset(y.detach())"),
        "y = x.exp()\nrows = torch.utils.data.TensorDataset(y.detach())",
        "y = x.exp().clone()\nrows = torch.utils.data.TensorDataset(y.detach().clone())",
        "y = x.exp().clone()\nrows = torch.utils.data.TensorDataset(y.detach())",
    ),
}


@pytest.mark.parametrize("name", TEMPTING)
def test_only_an_edit_whose_write_lands_is_verified(judged, name):
    cell, old, wrong, right = TEMPTING[name]
    (fix,) = judged(cell, old, wrong, right)
    assert (fix.description, fix.verified, fix.differences) == (f"Write {right}", True, [])


def test_an_edit_that_stops_a_parameter_from_training_has_failed(judged):
    cell = """
        adapter, head = nn.Linear(2, 2), nn.Linear(2, 1)
        h = torch.ones(2, requires_grad=True)
        h += adapter(torch.ones(2))
        head(h).backward()
    """
    (fix,) = judged(cell, "h += ", "with torch.no_grad(): h += ")
    assert fix.failed and "`adapter.bias` and `adapter.weight` with no gradient" in fix.reason


def test_no_grad_is_for_an_average_of_weights_and_not_for_a_layers_output(watched):
    layers = "one, other = nn.Linear(3, 3), nn.Linear(3, 3)\nh = one.bias\n"
    average = watched(layers + "h += 0.1 * (other.bias - h)\nh.sum().backward()", FIX)
    assert "no_grad" in best(average).diff and best(average).verified
    output = watched(layers + "h += other(torch.ones(3))\nh.sum().backward()", FIX)
    assert best(output).verified
    assert not any("no_grad" in fix.diff for fix in output.finding.fixes)


def test_an_edit_is_not_verified_together_with_one_that_undoes_it(watched):
    cell = """
        one, other = nn.Linear(2, 2), nn.Linear(2, 2)
        for p, q in zip(one.parameters(), other.parameters()):
            p += 0.1 * (q - p)
    """
    (fix,) = watched(cell, FIX).finding.fixes
    assert fix.verified and "no_grad" in fix.diff


@pytest.mark.parametrize("size", [8, 3 * BUCKETS])
@pytest.mark.parametrize("extreme", [float("nan"), float("inf"), -float("inf"), -1e30])
def test_an_extreme_value_hides_no_other(size, extreme):
    values = torch.ones(size)
    values[: size // 2] = extreme
    nudged, filled = values.clone(), values.clone()
    nudged[-1], filled[0] = 2, 0
    assert sketch(values).matches(sketch(values.clone()))
    assert not sketch(values).matches(sketch(nudged))
    assert not sketch(values).matches(sketch(filled))


def test_another_dtype_is_another_result():
    assert not sketch(torch.ones(2)).matches(sketch(torch.ones(2).double()))


def test_what_an_edit_changes_on_purpose_is_measured(runner, watched):
    run = watched(NEVER_RESET, FIX)
    fix = best(run)
    assert (
        fix.verified and fix.differences[0] == "The loss and the gradients differ from round 2 on."
    )
    assert "`result`" in fix.differences[1] and fix.differences[1] in run.finding.suggestion
    assert "(runs clean, and changes" in str(run.trace) and "(verified" not in str(run.trace)
    (stored,) = json.loads(run.trace.to_json())["findings"]
    assert stored["fixes"][0]["differences"] == fix.differences


def test_an_edit_that_changes_nothing_lists_nothing(fixed):
    run = fixed()
    assert best(run).differences == [] and "(verified. It runs clean" in str(run.trace)


def test_gradients_that_vary_anyway_are_not_called_the_same(watched):
    noise = "total.backward(torch.tensor(1.0 + datetime.datetime.now().microsecond))"
    cell = "    import datetime" + NEVER_RESET.replace("total.backward()", noise)
    assert any("may change the gradients" in text for text in best(watched(cell, FIX)).differences)


def test_the_recorded_form_comes_before_the_straight_through_one(watched):
    cell = "x = torch.ones(2, requires_grad=True)\ny = x.tanh()\ny.data *= 2\ny.sum().backward()"
    assert "straight-through" in watched(cell).finding.suggestion.partition(" Or ")[2]
    recorded, hidden, _ = watched(cell, FIX).finding.fixes
    assert ".data" not in recorded.cell and recorded.verified and not recorded.differences
    assert ".data" in hidden.cell and hidden.differences[0] == "The gradients differ."


def test_a_rounding_write_keeps_its_straight_through_gradient(watched):
    cell = (
        "x = torch.ones(2, requires_grad=True)\ny = x.tanh()\ny.data.round_()\ny.sum().backward()"
    )
    first, _, second = watched(cell).finding.suggestion.partition(" Or ")
    assert "straight-through" in first and "no gradient would get through" in second
    hidden, recorded, _ = watched(cell, FIX).finding.fixes
    assert recorded.differences and not hidden.differences
    assert watched(hidden.cell).ns["x"].grad.all()


def test_each_fault_that_a_repair_cures_has_a_card_with_the_users_line_numbers(watched):
    cell = """
        x = torch.ones(3, requires_grad=True)
        y = x.exp()
        y[0] = 0
        y.sum().backward()
        z = x.tanh()
        z[1] = 0
        z.sum().backward()
    """
    first, second = watched(cell, FIX).trace.findings
    assert (lines(first), lines(second)) == ((3, 4, 5), (6, 7, 8))
    assert second.in_trial and second.write.source == "z[1] = 0"
    assert second.fixes[0] is first.fixes[0]
    assert "before line 7: `z = z.clone()`" in first.suggestion


def test_it_says_what_it_tried_if_nothing_works(judged, shell):
    cell = SAVED.format("")
    assert judged(cell, "y += 1", "y += 2")[0].failed
    said = str(shell.user_ns["trace"])
    assert "verified no repair for line 5" in said and "It tried this: write y += 2." in said
