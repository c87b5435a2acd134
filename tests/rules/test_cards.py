"""What the cards show, and faults whose parts lie in different cells."""

import gc
import weakref

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import inplace_magic
from inplace_magic.view.payload import payload

from ..example_cells import CASES, TRAINING

pytestmark = pytest.mark.filterwarnings("ignore")
ACROSS_CELLS = {
    "rebound": (
        "rebound-parameter",
        1,
        ["w.sum().backward()", "with torch.no_grad(): w = w - w.grad", "w.sum().backward()"],
    ),
    "replaced": ("rebound-parameter", 0, ["net[2] = nn.Linear(4, 1)", "x = 1", "fit()"]),
    "growing": (
        "kept-history",
        2,
        ["total = torch.zeros(())"] + ["loss = w.sum(); loss.backward(); total += loss"] * 2,
    ),
    "freed": (
        "kept-history",
        2,
        ["c = torch.zeros(3, 1)"] + ["c[:] = w.exp()\nc.sum().backward()"] * 2,
    ),
    "hooked": (
        "gradient-write",
        1,
        [
            "a, b = X @ w, net(X)",
            "b.register_hook(lambda g: g.mul_(2));",
            "(a + b).square().sum().backward()",
        ],
    ),
    "cached": (
        "stale-cache",
        2,
        [
            "block = torch.autocast('cpu'); block.__enter__()",
            "net(X).sum().backward()",
            "opt.step()",
            "net(X); block.__exit__(None, None, None)",
        ],
    ),
    "input": ("gradient-cut", 1, ["x = X @ w", "y = x.tanh_()", "torch.autograd.grad(y.sum(), x)"]),
}


@pytest.fixture(autouse=True)
def _prelude(shell):
    shell.run_cell(TRAINING, silent=True)


@pytest.mark.parametrize("name", ACROSS_CELLS)
def test_a_fault_spans_cells(shell, name):
    kind, blamed, cells = ACROSS_CELLS[name]
    shell.run_line_magic("autograd_watch", "on")
    labels = [f"In[{shell.run_cell(cell, True).execution_count}]" for cell in cells]
    (finding,) = inplace_magic.last_trace().findings
    shell.run_line_magic("autograd_watch", "off")
    assert (finding.kind, finding.write.cell) == (kind, labels[blamed])


def test_a_replacement_that_was_not_watched_is_told_without_a_line(shell, watched):
    shell.run_cell("net[2] = nn.Linear(4, 1)")
    finding = watched("fit()").finding
    assert (finding.kind, finding.write) == ("rebound-parameter", None)
    assert "`net.2.bias` and `net.2.weight` are never updated" in finding.headline


def test_old_and_new_stand_side_by_side(watched):
    finding = watched(CASES["argument_rebound"].cells[0]).finding
    table = {label: cells for label, *cells in finding.table}
    assert table["held by"] == ["`w`", "only `p`"]
    assert table["values"] == ["[0.5, 0.5, 0.5]", "[0, 0, 0]"]


def test_the_growth_of_the_graph_is_counted(watched):
    run = watched(
        "total = torch.zeros(())\nfor _ in range(9): w.sum().backward(); total += w.sum()"
    )
    rounds, nodes = (map(int, row[1:]) for row in run.finding.table)
    assert dict(zip(rounds, nodes, strict=True)) == {2: 5, 4: 9, 8: 17, 9: 19}


def test_the_other_path_is_measured(watched):
    finding = watched(CASES["hook_on_a_leaf"].cells[0]).finding
    assert "`net.0.weight`" in finding.headline and "off by 200%" in finding.message


@pytest.mark.parametrize(
    "name",
    "rows_then_columns clipping_dropped state_dict_updated two_names_rebound model_built_again "
    "total_never_reset hook_on_a_leaf scored_under_autocast broadcast_grows".split(),
)
def test_the_graph_and_the_table_mark_it(watched, name):
    trace = watched(CASES[name].cells[0]).trace
    assert "faulty" in trace.to_dot()
    data = payload(trace._report, trace._drawing)
    assert any("flag" in row for row in data["steps"][data["start"]]["rows"])


def test_no_tensor_is_kept_alive(shell, watched):
    storages = [weakref.ref(shell.user_ns[name].untyped_storage()) for name in ("w", "t")]
    for name in ("rows_then_columns", "losses_logged_into_a_tensor", "guarded_update"):
        watched(CASES[name].cells[0])
    shell.reset(new_session=False)
    gc.collect()
    assert [storage() for storage in storages] == [None, None]


@settings(max_examples=40)
@given(st.lists(st.tuples(st.integers(-3, 2), st.integers(-2, 1)), min_size=2, max_size=5))
def test_repeated_indices_are_reported_when_pytorch_loses_an_update(pairs):
    first, second = torch.tensor(pairs).T
    table = torch.zeros(3, 2)
    with inplace_magic.watch() as trace:
        table[first, second] += 1
    lost = len(pairs) - int(table.sum())
    assert [f"lost {lost} of" in f.headline for f in trace.findings] == [True] * (lost > 0)


def test_one_edit_mends_the_same_slip_on_two_lines(watched):
    first, _ = watched("t.neg()\nX.abs()\nnet(X @ t[:, 1:]).sum().backward()").trace.findings
    assert first.proposal.cell == "t.neg_()\nX.abs_()\nnet(X @ t[:, 1:]).sum().backward()\n"


OPS = (
    lambda a, b: a + b,
    lambda a, b: a - b.square() / 9,
    lambda a, b: a * b,
    lambda a, b: a.sin(),
    lambda a, b: a.clone(),
    lambda a, b: a.t(),
    lambda a, b: a + b.sum(),
    lambda a, b: torch.cat([a, b])[1:3],
)


def gradients(program, hooked, hook):
    torch.manual_seed(0)
    leaves = [torch.rand(2, 2, requires_grad=True) for _ in range(3)]
    values = list(leaves)
    for op, first, second in program:
        values.append(op(values[-1 - first % len(values)], values[second % len(values)]))
    values[hooked % len(values)].register_hook(hook)
    (values[-1] * torch.rand(2, 2)).sum().backward()
    return torch.stack([torch.zeros(2, 2) if leaf.grad is None else leaf.grad for leaf in leaves])


@settings(max_examples=60)
@given(
    st.lists(
        st.tuples(st.sampled_from(OPS[:1] * 3 + OPS), st.integers(0, 1), st.integers(0, 9)),
        min_size=1,
        max_size=6,
    ),
    st.integers(0, 9),
)
def test_a_hook_is_reported_when_writing_gives_other_gradients_than_copying(program, hooked):
    right = gradients(program, hooked, lambda g: g * 0.5)
    with inplace_magic.watch(max_steps=0) as trace:
        actual = gradients(program, hooked, lambda g: g.mul_(0.5) if g.is_contiguous() else g * 0.5)
    kinds = [finding.kind for finding in trace.findings]
    assert kinds == ["gradient-write"] * (not torch.allclose(actual, right))


@pytest.mark.parametrize("listing", ["named_modules", "named_children"])
def test_a_layer_set_in_a_temporary_dict_gets_advice_that_suits_a_layer(shell, watched, listing):
    shell.run_cell("net = nn.Sequential(nn.Linear(2, 2), nn.ReLU())")
    finding = watched(f"dict(net.{listing}())['1'] = nn.Tanh()").finding
    assert finding.kind == "lost-write" and finding.proposal is None
    assert "set_submodule(name, layer)" in finding.suggestion and "copy_" not in finding.suggestion
    assert "--fix" not in finding.suggestion  # it has no edit to try
    followed = watched("net.set_submodule('1', nn.Tanh())")
    assert followed.alarms == [] and type(followed.ns["net"][1]) is torch.nn.Tanh


@pytest.mark.parametrize(
    "computing", ["prune.identity(fc, 'weight')", "parametrizations.weight_norm(fc)"]
)
@pytest.mark.parametrize(
    ("write", "has_edit"),
    [
        ("[row].fill_(7)", True),
        (".data[row] = 7", True),
        ("[mask] = 7", True),
        ("[mask].fill_(7)", False),
        ("[mask][:, 0] = 7", False),
        (".double().fill_(7)", False),
        ("[0].data = torch.full((2,), 7.0)", False),
    ],
)
def test_a_computed_weight_gets_no_edit_that_is_lost_too(
    shell, watched, computing, write, has_edit
):
    shell.run_cell(
        "from torch.nn.utils import parametrizations, prune\n"
        f"fc, row, mask = nn.Linear(2, 2), 0, torch.tensor([True, False])\n{computing};"
    )
    finding = watched(f"with torch.no_grad():\n    fc.weight{write}\nfc(torch.ones(2));").finding
    assert finding.kind == "lost-write" and (finding.proposal is not None) is has_edit
    if has_edit:
        (edited,) = finding.proposal.texts.values()
        shell.run_cell(edited)
        assert shell.user_ns["fc"].weight[0].tolist() == pytest.approx([7, 7])


@pytest.mark.parametrize("call", ["fc.{}.clamp{}(7, 8)", "fc.{}.data.clamp{}(7, 8)"])
def test_a_dropped_result_on_a_pruned_weight_gets_advice_that_lasts(shell, watched, call):
    shell.run_cell(
        "from torch.nn.utils import prune\nfc = prune.identity(nn.Linear(2, 2), 'weight')"
    )
    cell = "with torch.no_grad():\n    {}\nfc(torch.ones(2));"
    finding = watched(cell.format(call.format("weight", ""))).finding
    assert finding.kind == "lost-write" and finding.proposal is None
    assert "in-place form on the tensors that `fc.weight` is computed from" in finding.suggestion
    followed = watched(cell.format(call.format("weight_orig", "_")))
    assert followed.alarms == [] and followed.ns["fc"].weight.eq(7).all()


@pytest.mark.parametrize(
    "computing", ["prune.identity(fc, 'weight')", "parametrizations.weight_norm(fc)"]
)
def test_the_second_loss_of_a_line_shows_once_the_first_is_mended(shell, watched, computing):
    shell.run_cell(
        "from torch.nn.utils import parametrizations, prune\n"
        f"fc, rows = nn.Linear(2, 2), torch.tensor([0, 0])\n{computing};"
    )
    first = watched("with torch.no_grad():\n    fc.weight[rows] += 1").finding
    shell.run_cell(*first.proposal.texts.values())
    (second,) = shell.user_ns["trace"].findings
    assert first.kind == second.kind == "lost-write"
    assert ("indices repeat" in str(first)) != ("indices repeat" in str(second))


def test_an_update_of_an_element_through_data_has_one_row(watched):
    run = watched("""
        w = torch.ones(2, requires_grad=True)
        loss = (w * w).sum()
        w.data[0] *= 2
        loss.backward()
    """)
    assert [mark.role for mark in run.finding.marks] == ["saved", "written", "needed"]
