"""What the example cells of `alias-write` cannot show: several watched cells, loaders and properties."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import inplace_magic

NET = "net = nn.Linear(2, 1); opt = torch.optim.SGD(net.parameters(), 0.1)"
STEP = "net(torch.ones(2)).backward()\nopt.step()"


def test_the_keeping_the_write_and_the_read_may_each_have_a_cell(shell, watched):
    watched(f"{NET}\nbest = net.state_dict()")
    assert watched(STEP).trace.findings == []
    run = watched("net.load_state_dict(best)")
    assert [mark.role for mark in run.finding.marks] == ["kept", "written", "read"]
    assert run.finding.write.source == "opt.step()" and "opt.step()" in str(run.trace)
    assert "v.clone()" in run.finding.proposal.diff and "</svg>" in run.trace.to_html()


def test_a_snapshot_that_an_unwatched_cell_has_taken_anew_is_not_stale(shell, watched):
    watched(f"{NET}\nbest = net.state_dict()\n{STEP}")
    shell.run_cell("best = net.state_dict()")
    assert watched("net.load_state_dict(best)").trace.findings == []


@pytest.mark.parametrize("reset", ["w.grad.zero_()", "pass"])
def test_the_line_does_not_depend_on_the_steps_that_are_kept(shell, watched, reset):
    cell = f"""
        w, grads = torch.ones(2, requires_grad=True), []
        for i in range(3):
            (w * i).sum().backward()
            grads.append(w.grad)
            {reset}
        print(torch.stack(grads))
    """
    with_steps = watched(cell).finding
    shell.run_line_magic("config", "AutogradWatch.max_steps = 0")
    without = watched(cell).finding
    assert (without.headline, without.suggestion) == (with_steps.headline, with_steps.suggestion)


LOADER = """
    class Own(torch.utils.data.Dataset):
        def __len__(self):
            return 1
        def __getitem__(self, index):
            return torch.ones(1)
    tensors = torch.utils.data.TensorDataset(torch.ones(1))
    loader = torch.utils.data.DataLoader({arguments}, num_workers=1, multiprocessing_context="fork")
"""


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(
    ("arguments", "is_complete"),
    [
        ("torch.utils.data.Subset(Own(), [0]), persistent_workers=True", False),
        ("tensors, collate_fn=lambda rows: rows, persistent_workers=True", False),
        ("tensors, persistent_workers=True", True),
        ("Own()", True),
    ],
)
def test_persistent_workers_that_run_the_users_code_are_a_gap(watched, arguments, is_complete):
    watched(LOADER.format(arguments=arguments))
    for _ in range(2):  # the second epoch starts no process
        trace = watched("for batch in loader: pass").trace
        assert trace.complete is is_complete
        assert is_complete or "`num_workers=0`" in trace.gaps[0]


INDEXES = st.tuples(*[st.sampled_from([0, 1, slice(None), slice(1, None), [0, 1], [2]])] * 2)


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=80)
@given(st.sampled_from([(1, 3), (3, 1), (1, 1), (3, 3)]), INDEXES)
def test_an_expanded_write_is_a_warning_just_if_a_real_copy_would_differ(shape, index):
    expanded = torch.zeros(shape).expand(3, 3)
    real = expanded.clone()
    real[index] = 1
    try:
        with inplace_magic.watch() as trace:
            expanded[index] = 1
            expanded.sum()
    except RuntimeError:
        assert [finding.kind for finding in trace.findings] == ["overlap-write"]
    else:
        wanted = [] if expanded.equal(real) else [("alias-write", "warning")]
        assert [(finding.kind, finding.severity) for finding in trace.findings] == wanted


@settings(max_examples=60)
@given(st.lists(st.integers(0, 2), min_size=3, max_size=3), st.lists(st.integers(0, 2), max_size=5))
def test_items_get_a_warning_just_if_two_that_are_one_tensor_are_both_updated(which, updated):
    tensors = [torch.zeros(2) for _ in range(3)]
    with inplace_magic.watch() as trace:
        totals = [tensors[number] for number in which]
        for index in updated:
            totals[index] += 1
        torch.stack(totals)
    is_mixed = len({which[index] for index in updated}) < len(set(updated))
    assert any(finding.severity == "warning" for finding in trace.findings) == is_mixed
