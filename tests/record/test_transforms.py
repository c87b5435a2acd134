"""`torch.func`, `torch.compile` and `gradcheck`."""

import pytest
import torch

from ..conftest import lines

FUNC = "from torch.func import grad, hessian, jacrev, vjp, vmap\n"
CALLS = [
    "grad(f)(x)",
    "vmap(grad(f))(x)",
    "vmap(grad(grad(f)))(x)",
    "jacrev(f)(x)",
    "hessian(f)(x)",
    "vjp(f, x)[1](torch.ones(()))[0]",
    "torch.autograd.grad(vmap(f)(x.requires_grad_()).sum(), x)[0]",
]


def transformed(write, call):
    return f"""{FUNC}def f(t):
    y = t.exp()
    {write}
    return y.sum()
x = torch.tensor([0.5, 1.0])
result = {call}"""


@pytest.mark.parametrize("call", CALLS)
def test_a_loud_fault_inside_a_transform(watched, call):
    run = watched(transformed("y *= 2", call))
    assert run.finding.kind == "saved-overwritten" and lines(run.finding) == (4, 5, 8)
    assert run.changes(5)["y"].kind == "written"


@pytest.mark.parametrize("call", CALLS)
def test_a_harmless_write_inside_a_transform(shell, watched, call):
    cell = transformed("y = (y + 1).mul_(2)", call)
    run = watched(cell)
    result = run.ns["result"]
    shell.run_cell(cell).raise_error()
    assert result.equal(run.ns["result"]) and run.trace.findings == [] and run.trace.complete


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("call", ["grad(f)(x)", "vmap(grad(f))(x)", "jacrev(f)(x)"])
def test_a_silent_fault_inside_a_transform(watched, call):
    run = watched(transformed("y.data.mul_(2)", call))
    assert run.ns["result"].equal(2 * run.ns["x"].exp())
    assert run.finding.kind == "silent-overwrite" and lines(run.finding)[:2] == (4, 5)


@pytest.mark.parametrize(("write", "is_harmful"), [("x.mul_(2)", True), ("out.mul_(2)", False)])
def test_a_write_between_vjp_and_its_pullback_passes_the_version_check(watched, write, is_harmful):
    run = watched(f"{FUNC}x = torch.ones(2)\nout, pull = vjp(torch.sin, x)\n{write}\npull(out)")
    found = [(finding.kind, *lines(finding)[:2]) for finding in run.alarms]
    assert run.error is None and found == [("silent-overwrite", 4, 5)] * is_harmful


COMPILED = """
    @torch.compile(backend="aot_eager")
    def gate(t):
        y = t.sigmoid()
        y *= 2
        return y * t
    x = torch.ones(2, requires_grad=True)
    out = gate(x)
    out.sum().backward()
"""


@pytest.mark.filterwarnings("ignore:Error detected in")
def test_compiled_code_is_named_by_its_call_and_points_to_eager(watched):
    run = watched(COMPILED)
    assert lines(run.finding) == (8, 8, 8) and not run.trace.complete
    assert "gate" in run.finding.headline and "--eager" in str(run.trace)
    assert "watch the cell" not in run.finding.message


def test_eager_names_the_lines_inside_and_ends_with_the_cell(shell, watched):
    run = watched(COMPILED, "--view none --eager")
    assert lines(run.finding) == (4, 5, 9) and run.trace.complete
    graphs = []
    torch.compile(lambda t: t + 1, backend=lambda graph, _: graphs.append(graph) or graph)(
        torch.ones(1)
    )
    assert len(graphs) == 1


SQUARE = """class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, t):
        ctx.save_for_backward(t)
        return t * t
    @staticmethod
    def backward(ctx, grad):
        return 2 * ctx.saved_tensors[0] * grad
"""


@pytest.mark.parametrize(
    "check",
    [
        "gradcheck(lambda t: (t * 2).add_(1).relu_().sin(), x)",
        "gradcheck(nn.Linear(2, 2).double(), x, check_batched_grad=True, check_forward_ad=True)",
        "gradcheck(Square.apply, x, fast_mode=True)",
        "gradgradcheck(Square.apply, x)",
    ],
)
def test_gradcheck_of_a_correct_function_is_all_clear(watched, check):
    run = watched(
        f"{SQUARE}x = torch.randn(2).double().requires_grad_()\nassert torch.autograd.{check}"
    )
    assert run.error is None and run.trace.findings == [] and run.trace.gaps == []
