"""Sparse tensors, saves that a write to a view hides, and differences that are only rounding."""

import pytest

from ..conftest import lines

pytestmark = pytest.mark.filterwarnings("ignore:Sparse CS. tensor support")


def product(layout, write):
    return f"""s = torch.eye(3).to_sparse(layout=torch.sparse_{layout})
x = torch.ones(3, 2, requires_grad=True)
loss = (s @ x).sum()
{write}
loss.backward()"""


@pytest.mark.parametrize(
    ("layout", "write", "kind"),
    [
        ("coo", "s.mul_(2)", "saved-overwritten"),
        ("coo", "s._values().mul_(2)", "saved-overwritten"),
        ("coo", "s._values().data.mul_(2)", "silent-overwrite"),
        ("coo", "s._values().numpy()[0] = 5", "silent-overwrite"),
        ("csr", "s.values().mul_(2)", "saved-overwritten"),
        ("csr", "s.values().data.mul_(2)", "silent-overwrite"),
        ("csr", "s.col_indices().data.zero_()", "silent-overwrite"),
    ],
)
def test_a_write_to_a_saved_sparse_tensor(watched, layout, write, kind):
    run = watched(product(layout, write))
    assert run.finding.kind == kind and lines(run.finding)[:2] == (4, 5)
    assert (run.error is not None) == (kind == "saved-overwritten")


@pytest.mark.parametrize(("layout", "part"), [("coo", ""), ("coo", "._values()"), ("csr", "")])
def test_a_sparse_tensor_that_is_written_after_backward_is_all_clear(watched, layout, part):
    run = watched(product(layout, "pass") + f"\ns{part}.mul_(2)")
    assert run.error is None and run.trace.findings == [] and run.trace.complete


def test_what_cannot_be_checked_of_a_sparse_tensor_is_said(watched):
    run = watched(product("coo", "s.data = s * 2"))
    assert not run.trace.complete and "a saved sparse tensor, on line 5" in str(run.trace)


@pytest.mark.parametrize(("weights", "is_wrong"), [("1", False), ("torch.arange(50.0)", True)])
def test_a_gradient_that_is_zero_either_way_is_not_called_wrong(watched, weights, is_wrong):
    run = watched(f"""
        x = torch.randn(64, 50, requires_grad=True)
        p = (x * 3).softmax(1)
        loss = (p * {weights}).sum() + x.square().sum()
        p.data.copy_(p.data.roll(1, 1))
        loss.backward()
    """)
    assert [finding.kind for finding in run.alarms] == ["silent-overwrite"] * is_wrong


SCALE = """
class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, k):
        ctx.mark_dirty(x)
        ctx.save_for_backward(k)
        return x.mul_(k)

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.saved_tensors[0], None
"""
HOOKS = "with torch.autograd.graph.saved_tensors_hooks(lambda t: t, lambda t: t): "


def scaled_view(write):
    return f"""w, k = torch.ones(4, requires_grad=True), torch.full((2,), 3.0)
h = w * 1
{write}
k.data += 1
h.sum().backward()"""


@pytest.mark.parametrize(
    "write",
    [
        "Scale.apply(h[:2], k)",
        HOOKS + "h[:2].mul_(k)",
        "torch._foreach_mul_([(w * 1)[:2], h[:2]], [k + 0, k])",
    ],
)
def test_a_save_that_a_write_to_a_view_hides_gets_no_tick(shell, watched, write):
    shell.run_cell(SCALE)
    run = watched(scaled_view(write))
    assert run.ns["w"].grad.tolist() == [4, 4, 1, 1]  # the forward pass used 3
    assert not run.trace.complete and "saved as it wrote a view, on line 4" in str(run.trace)


def test_the_remedy_for_a_hidden_save_has_it_checked(shell, watched):
    shell.run_cell(SCALE)
    run = watched(scaled_view("h[:2] = Scale.apply(h[:2].clone(), k)"))
    assert run.trace.complete and run.finding.kind == "silent-overwrite"


def test_the_remedy_for_a_hidden_save_keeps_the_gradient_of_the_other_factor(watched):
    cell = (
        "k = torch.full((2,), 3.0, requires_grad=True)\n"
        "h = torch.ones(4, requires_grad=True) * 1\n{}\nh.sum().backward()"
    )
    assert "`.clone()` of the view" in str(watched(cell.format(HOOKS + "h[:2].mul_(k)")).trace)
    run = watched(cell.format(HOOKS + "h[:2] = h[:2].clone().mul_(k)"))
    assert run.trace.complete and run.trace.findings == [] and run.ns["k"].grad.tolist() == [1, 1]


def test_a_write_to_a_view_that_saves_nothing_is_all_clear_under_hooks(watched):
    run = watched(scaled_view(HOOKS + "h[:2].add_(k)"))
    assert run.trace.complete and run.trace.findings == []
