"""What a finding suggests with no trial must be code that runs and cures it."""

import pytest
import torch

from inplace_magic.edits.forms import NO_OUT_OF_PLACE_FORM

X = "x = torch.rand(3, 3, requires_grad=True)\n"
SUGGESTIONS = {
    "`y = y.clone()`": "y = x.exp()\ny.fill_diagonal_(0)",
    "`ys[i - 1] = ys[i - 1] + ys[i]`": "ys, i = [x.exp(), x.exp()], 1\nys[i - 1] += ys[i]",
    "`ys[0] = ys[0].clone()`": "ys = [x.exp()]\nys[0][1] += 1",
    "`y[1] = x @ y[0].clone()`": "y = torch.ones(2, 3)\ny[1] = x @ y[0]",
    "`b = b + 1`": "a, b = torch.meshgrid(x[0] * 1, x[1] * 1, indexing='ij')\nb += 1",
    "`z = z.clone()`": "z = x.tanh()\nz.data.sign_()\nz.sum().backward()",
    "(y[i] for i in range(len(y)))": "y = x * 2\nfor row in y:\n    row += 1",
}


@pytest.mark.parametrize("code", SUGGESTIONS)
def test_the_suggestion_suits_the_code(watched, code):
    assert code in watched(X + SUGGESTIONS[code]).finding.suggestion


def test_no_method_is_suggested_that_torch_lacks():
    methods = [name for name in dir(torch.Tensor) if name.endswith("_") and name[0] != "_"]
    lacking = {name for name in methods if not hasattr(torch.Tensor, name[:-1])}
    assert lacking <= NO_OUT_OF_PLACE_FORM | {"copy_", "fill_", "zero_"}


@pytest.mark.parametrize(
    "cell", ["table = nn.Embedding(3, 2)\ntable.weight[0] = 0", "x.sum().backward()\nx -= x.grad"]
)
def test_a_leaf_that_has_to_stay_one_is_not_rebound(watched, cell):
    suggestion = watched(X + cell).finding.suggestion
    assert "no_grad" in suggestion and " Or " not in suggestion


def test_a_second_name_is_not_called_a_view(watched):
    headline = watched(X + "def shift(t):\n    t += 1\nshift(x)").finding.headline
    assert "`t`, another name for `x`" in headline


def test_a_step_is_not_moved_behind_a_backward_that_would_add_to_its_gradients(watched):
    run = watched(
        """
        actor, critic = nn.Linear(3, 2), nn.Linear(2, 1)
        opt = torch.optim.SGD(critic.parameters(), lr=0.1)
        value = critic(actor(torch.ones(3)))
        critic(torch.ones(2)).backward()
        opt.step()
        value.backward()
        """
    )
    assert run.finding.suggestion.startswith("Run the forward pass again")
