"""An edit that had no trial suits every run of its line, and every holder of its tensor."""

import pytest
import torch

from ..conftest import dedent

X = "x = torch.linspace(-1, 1, 4).requires_grad_()\n"
# Rebinding the written name, or turning the flag off, would change `result`.
RELIED_ON = {
    "the first round": """
        h = state = torch.zeros(4)
        for _ in range(3):
            h += x
            h = h.tanh()
        h.sum().backward()
        result = state
    """,
    "a late round": """
        kept = []
        for turn in range(40):
            h = x.tanh() if turn == 39 else x * 1
            kept += [h] * (turn == 30)
            h *= 2
        h.sum().backward()
        result = kept[0]
    """,
    "a shared flag": """
        act, result = nn.ReLU(inplace=True), x * 2
        act(result)
        act(x.sigmoid()).sum().backward()
    """,
    "a call that the error kept from running": """
        def scale(t):
            t *= 2
            return t
        scale(x.tanh()).sum().backward()
        result = x * 1
        scale(result)
    """,
    "a queue": """
        import queue
        waiting, y = queue.Queue(), x.exp()
        waiting.put(y)
        y *= 2
        y.sum().backward()
        result = waiting.get()
    """,
    "an index that is popped": """
        ys, todo = [x.exp(), x.tanh()], [0, 1]
        ys[todo.pop()] += 1
        sum(ys).sum().backward()
        result = torch.cat([*ys, torch.tensor(todo)])
    """,
    "the dtype": """
        result = x.half().exp()
        result += torch.ones(4)
        result.sum().backward()
    """,
    "the rest of the line": """
        y, result = x.exp(), torch.zeros(1)
        result += 1; y += 1; result += 2
        y.sum().backward()
    """,
}


@pytest.mark.parametrize("name", RELIED_ON)
def test_the_edit_keeps_what_another_run_or_holder_relies_on(watched, name):
    cell, meant = X + dedent(RELIED_ON[name]), {"torch": torch, "nn": torch.nn}
    with torch.autograd.graph.saved_tensors_hooks(lambda t: t.detach().clone(), lambda t: t):
        exec(cell, meant)
    repaired = watched(watched(cell).alarms[0].proposal.cell)
    assert repaired.error is None and not repaired.alarms
    torch.testing.assert_close(repaired.ns["result"], meant["result"])
    torch.testing.assert_close(repaired.ns["x"].grad, meant["x"].grad)


def test_the_natural_edit_stays_where_no_run_had_another_holder(watched):
    cell = """
        def block(t):
            h = t.tanh()
            h += t
            return h
        with torch.no_grad():
            block(x)
        for _ in range(30):
            x = block(x)
        x.sum().backward()
    """
    assert "`h = h + t`" in watched(X + dedent(cell)).finding.suggestion


NEVER_RESET = {
    "an item": """
        sums = {"loss": torch.zeros(()), "log": []}
        for _ in range(3):
            sums["loss"] += x.exp().sum()
            sums["loss"].backward()
            sums["log"].append(1)
        assert len(sums["log"]) == 3
    """,
    "an attribute": """
        class Trainer:
            loss = 0
            def step(self):
                self.loss += x.exp().sum()
                self.loss.backward()
        trainer = Trainer()
        for _ in range(3):
            trainer.step()
    """,
    "backward in a helper": """
        def update(loss):
            loss.backward()
        total = 0
        for _ in range(3):
            total += x.exp().sum()
            update(total)
    """,
    "several turns to a round": """
        total = 0
        for turn in range(6):
            total += x.exp().sum() / 2
            if turn % 2:
                total.backward()
    """,
}


@pytest.mark.parametrize("name", NEVER_RESET)
def test_the_loss_that_is_trained_is_reset_and_never_detached(watched, name):
    finding = watched(X + dedent(NEVER_RESET[name])).finding
    assert finding.suggestion.startswith("Reset") and "detach(" not in finding.suggestion
    repaired = watched(finding.proposal.cell)
    x = repaired.ns["x"]
    assert repaired.error is None and torch.allclose(x.grad, 3 * x.exp())


def test_a_forward_pass_moves_once_below_the_last_of_two_steps(watched):
    cell = """
        q1, q2, actor = (nn.Linear(2, 2) for _ in range(3))
        opt, s = torch.optim.Adam([*q1.parameters(), *q2.parameters()]), torch.randn(4, 2)
        loss1, loss2 = q1(s).square().mean(), q2(s).square().mean()
        gain = torch.min(q1(actor(s)), q2(actor(s))).mean()
        opt.zero_grad()
        loss1.backward()
        opt.step()
        opt.zero_grad()
        loss2.backward()
        opt.step()
        gain.backward()
    """
    before = dedent(cell).splitlines()
    moved = [*before[:3], *before[4:10], before[3], before[10]]
    first, second = watched(cell).alarms
    assert first.proposal.cell.splitlines() == second.proposal.cell.splitlines() == moved
    assert "other fault" not in first.suggestion


def test_several_edits_are_a_list_with_each_phrase_beside_its_own_code(watched):
    cell = "y, z = x.exp(), x.tanh()\ny += 1\nz[0] = 0\n(y + z).sum().backward()"
    assert set(watched(X + cell).alarms[0].suggestion.splitlines()[:3]) == {
        "Make these 2 changes:",
        "- Compute it out of place, on line 4: `y = y + 1`",
        "- Write into a copy of `z`, before line 5: `z = z.clone()`",
    }
