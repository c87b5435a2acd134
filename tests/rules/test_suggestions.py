"""What a finding suggests with no trial must be code that runs and cures it."""

import sys

import pytest
import torch

from inplace_magic.rewrites.out_of_place import NO_OUT_OF_PLACE_FORM

from ..example_cells import CASES
from ..example_cells import run as run_cells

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


@pytest.mark.parametrize("given", ["torch.from_numpy(rows)", "torch.as_tensor(rows[:1]).float()"])
def test_a_reused_array_is_copied_where_it_enters_the_model(watched, given):
    run = watched(
        f"""
        net, total = nn.Sequential(nn.Linear(3, 2), nn.Tanh()), 0
        rows = np.zeros((2, 3), "float32")
        for step in range(2):
            rows[:] = step
            total = total + net({given}).sum()
        total.backward()
        """
    )
    assert f"net({given}.clone())" in run.finding.suggestion


def test_no_method_is_suggested_that_torch_lacks():
    methods = [name for name in dir(torch.Tensor) if name.endswith("_") and name[0] != "_"]
    lacking = {name for name in methods if not hasattr(torch.Tensor, name[:-1])}
    assert lacking <= NO_OUT_OF_PLACE_FORM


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
    assert run.finding.suggestion.startswith("Move the forward pass on line 4 below line 6")


def test_words_are_given_where_every_edit_would_lose_the_write(watched):
    finding = watched(X + "m = x * 2\na = m.unbind()[0]\na *= 2\nm.sum().backward()").finding
    assert finding.proposal is None and "`--fix`" in finding.suggestion


def test_a_card_says_that_another_fault_is_left(watched):
    cell = "y = x.exp()\ny += 1\nm = x * 2\na = m.unbind()[0]\na *= 2\n(m + y).sum().backward()"
    (finding,) = [f for f in watched(X + cell).alarms if f.proposal]
    assert "y = y + 1" in finding.suggestion and "leaves 1 other fault" in finding.suggestion


def test_a_line_that_was_accepted_is_not_edited(watched):
    run = watched(
        X + "a, b = x.exp(), x.tanh()\na.data += 1  # autograd-watch: ignore\nb.data *= 2\n"
        "(a + b).sum().backward()"
    )
    assert "b = b * 2" in run.finding.proposal.diff and "a = a" not in run.finding.proposal.diff


def test_a_backward_hook_is_named_with_the_flag(watched):
    run = watched(
        """
        net = nn.Sequential(nn.Linear(3, 3), nn.ReLU(inplace=True))
        net[0].register_full_backward_hook(lambda *args: None)
        net(torch.ones(3, requires_grad=True))
        """
    )
    assert [(m.role, m.place.location.lineno) for m in run.finding.marks][0] == ("hook", 3)
    assert "nn.ReLU(inplace=False)" in run.finding.suggestion


def test_a_file_gets_the_import_that_its_edit_needs(shell, watched, tmp_path, monkeypatch):
    path = tmp_path / "limited.py"
    path.write_text("from torch import nn\n\ndef limit(p):\n\tp.clamp_(0, 1)\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "limited", raising=False)
    run = watched("from limited import limit\nlimit(nn.Parameter(torch.ones(2)))")
    assert run.finding.proposal.sources == {
        str(path): "import torch\nfrom torch import nn\n\ndef limit(p):\n"
        "\twith torch.no_grad():\n\t\tp.clamp_(0, 1)\n"
    }
    assert "of limited.py" in run.finding.suggestion


WORDS = {
    "compile_gate_rescaled": ["The compiled `gate_features`", "output 0 of Sigmoid", "`--eager`"],
    "compile_prototype_refresh": ["The compiled `refresh`, called from line 19", "`--eager`"],
    "checkpoint_repeats_update": ["updates `self.centre` a second time", "`block(inputs).sum()"],
    "sparse_values_rescaled": ["a sparse tensor shares its values' memory"],
}


@pytest.mark.parametrize("name", WORDS)
def test_the_words_suit_where_the_write_ran(shell, name):
    message = run_cells(shell, CASES[name], "").alarms[0].message
    assert [part for part in WORDS[name] if part not in message] == []
    assert "watch th" not in message


LIBRARY = """
import torch

class Adapted(torch.nn.Linear):
    def merge_adapter(self):
        self.weight.data += 1

    def scale_adapter(self):
        self.weight *= 2

class Trainer:
    def fit(self, model, batches):
        for batch in batches:
            model(batch).tanh().mul_(2).sum().backward()
"""
CALLS = {
    "merge": "loss = model(x).square().sum()\nmodel.merge_adapter()\nloss.backward()",
    "refused": "model.scale_adapter()",
    "fit": "adapters.Trainer().fit(model, [x])",
}


@pytest.mark.parametrize("call", CALLS)
def test_what_is_no_tensor_is_not_cloned(watched, tmp_path, monkeypatch, call):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages" / "adapters.py").write_text(LIBRARY)
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    monkeypatch.delitem(sys.modules, "adapters", raising=False)
    finding = watched(f"import adapters\nmodel = adapters.Adapted(3, 3)\n{X}{CALLS[call]}").finding
    assert (finding.proposal is None) == (call == "refused")
    if finding.proposal:
        repaired = watched(finding.proposal.cell)
        assert repaired.error is None and repaired.alarms == []
