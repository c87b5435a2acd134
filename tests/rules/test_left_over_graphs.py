"""A loop that has failed leaves its graph in a variable. The card names it, and its reset works."""

import textwrap

import pytest

SET_UP = """
cell, head = nn.RNNCell(2, 3), nn.Linear(3, 1)
lstm = nn.LSTM(2, 3)
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.hidden = nn.RNNCell(2, 3), torch.zeros(1, 3)
    def forward(self, x):
        self.hidden = self.cell(x, self.hidden)
        self.last = self.hidden * 2
        return self.last
model = Net()
opt = torch.optim.SGD(nn.ModuleList([cell, head, lstm, model]).parameters(), lr=0.1)
x, h, total, losses = torch.ones(1, 2), torch.zeros(1, 3), 0, []
state = (torch.zeros(1, 3), torch.zeros(1, 3))
def step(inputs, before):
    return cell(inputs, before)
"""
LOOP = """
for _ in range(3):
    opt.zero_grad()
    {forward}
    losses.append(loss)
    loss.backward(retain_graph={retain})
    opt.step()
"""
FORWARDS = [
    ("h", "h = cell(x, h); loss = head(h).sum()"),
    ("h", "h = step(x, h)\n    loss = head(h).sum()"),
    ("h", "h = cell(x, h.view(1, 3)).view(3)\n    loss = head(h).sum()"),
    ("state", "out, state = lstm(x, state)\n    loss = head(out).sum()"),
    ("model.hidden", "out = model(x)\n    loss = head(out).sum()"),
    ("total", "total += head(cell(x)).sum()\n    loss = total * 2"),
    ("total", "total = total + head(cell(x)).sum()\n    loss = total * 2"),
]


def block_of(finding):
    lines = finding.suggestion.split("\n")
    return textwrap.dedent("\n".join(line for line in lines if line.startswith("    ")))


@pytest.mark.parametrize("first_is_watched", [False, True])
@pytest.mark.parametrize("retain", [False, True])
@pytest.mark.parametrize(("name", "forward"), FORWARDS)
def test_the_reset_leads_to_the_diagnosis(shell, watched, name, forward, retain, first_is_watched):
    loop = LOOP.format(forward=forward, retain=retain)
    shell.run_cell(SET_UP).raise_error()
    error = watched(loop).error if first_is_watched else shell.run_cell(loop).error_in_exec
    assert ("modified by an inplace" if retain else "a second time") in str(error)
    run = watched(loop)
    (finding,) = run.alarms
    assert finding.headline.startswith(f"`{name}` still holds a graph from before this run")
    assert "forward pass too" not in str(run.trace) and finding.proposal is None
    shell.run_cell(block_of(finding)).raise_error()
    real = watched(loop).alarms[0]
    assert real.kind == ("saved-overwritten" if retain else "kept-history")
    assert real.write is not None and "before this run" not in real.message
    assert name.rpartition(".")[2] in real.suggestion


@pytest.mark.parametrize("retain", [False, True])
def test_a_value_from_an_earlier_cell_is_to_be_computed_anew(shell, watched, retain):
    made, loop = (
        "features = cell(x)",
        LOOP.format(forward="loss = head(features).sum()", retain=retain),
    )
    shell.run_cell(SET_UP + "x = x.requires_grad_()\n" + made).raise_error()
    assert shell.run_cell(loop).error_in_exec
    (finding,) = watched(loop).alarms
    assert finding.suggestion.startswith("Compute `features` anew")
    real = watched(made + loop).alarms[0]
    assert real.write is not None and "before this run" not in real.message


def test_a_loss_that_is_only_added_to_is_never_to_be_detached(shell, watched):
    shell.run_cell("w = torch.ones(2, requires_grad=True)\ny = w.exp()\nloss = y.sum()\ny += 1")
    finding = watched("loss = loss + w.norm()\nloss.backward()").finding
    assert "`loss`" in finding.headline and "detach" not in finding.suggestion
    assert "watch that forward pass too" in finding.suggestion


def test_a_write_of_this_run_is_still_the_one_to_blame(shell, watched):
    shell.run_cell("y = torch.ones(2, requires_grad=True).exp()")
    finding = watched("y += 1\ny.sum().backward()").finding
    assert finding.write.source == "y += 1" and "before this run" not in finding.message


def test_an_error_that_is_caught_is_no_finding(shell, watched):
    shell.run_cell("loss = torch.ones(2, requires_grad=True).exp().sum()\nloss.backward()")
    assert watched("try:\n    loss.backward()\nexcept RuntimeError:\n    pass").alarms == []
