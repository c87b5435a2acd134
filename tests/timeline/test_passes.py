"""`Step.backward` is what PyTorch did, and recording it changes nothing."""

import gc
import math

import pytest
import torch

from inplace_magic import last_trace
from inplace_magic.timeline import gradients, passes
from inplace_magic.view.text.backward import backward_lines

from ..conftest import IMPORTS, dedent

X = "x = torch.tensor([1.0, 2.0, 3.0], requires_grad=True)\n"


def runs(run):
    return [step.backward for step in run.trace.steps if step.backward][-1]


def names(run):
    return [node.name for node in runs(run)]


def text(run):
    step = [step for step in run.trace.steps if step.backward][-1]
    return "\n".join(backward_lines(step, run.trace._report.recording))


def unwatched(cell):
    namespace = {}
    exec(f"{IMPORTS}; torch.manual_seed(0)\n{dedent(cell)}", namespace)
    return namespace


SAME_RESULT = {
    "moved into grad": """
        x = torch.ones(100, requires_grad=True); sent = []
        y = x * 2
        y.grad_fn.register_hook(lambda out, _: sent.append(out[0].data_ptr()))
        y.sum().backward()
        result = x.grad.data_ptr() == sent[0], x.grad._version
    """,
    "shared by two leaves": """
        x, w = torch.ones(3, requires_grad=True), torch.ones(3, requires_grad=True)
        seed = torch.ones(3)
        (x + w).backward(seed)
        (x + w).mul(2).backward(seed)
        result = len({t.data_ptr() for t in (x.grad, w.grad, seed)}), x.grad._version, w.grad
    """,
    "sparse": """
        table = nn.Embedding(50, 2, sparse=True); x = table.weight; sent = []
        y = table(torch.tensor([1, 1, 4]))
        y.grad_fn.register_hook(lambda out, _: sent.append(out[0]._values().data_ptr()))
        y.sum().backward()
        result = x.grad._values().data_ptr() == sent[0], x.grad.is_coalesced(), x.grad._nnz()
    """,
    "complex": """
        x = torch.randn(40, dtype=torch.cfloat, requires_grad=True)
        (x.conj() * x.exp()).abs().sum().backward()
        result = x.grad
    """,
    "bfloat16": """
        x = torch.randn(8, 8, dtype=torch.bfloat16, requires_grad=True)
        (x @ x).sum().backward()
        result = x.grad
    """,
    "create_graph": """
        x = torch.randn(3, requires_grad=True)
        (slope,) = torch.autograd.grad(x.pow(3).sum(), x, create_graph=True)
        slope.square().sum().backward()
        result = x.grad, type(slope.grad_fn).__name__
    """,
    "checkpoint": """
        from torch.utils.checkpoint import checkpoint
        x = torch.randn(40, requires_grad=True); calls = []
        def block(t):
            calls.append(1)
            return F.dropout(t.sin() * x)
        h = checkpoint(block, x * 2, use_reentrant=False)
        checkpoint(block, h, use_reentrant=True).sum().backward()
        result = x.grad, len(calls), torch.rand(1)
    """,
    "hook that writes unseen": """
        x = torch.ones(40, requires_grad=True); calls = []
        def hook(grad):
            calls.append(1)
            grad.data.mul_(5)
        x.register_hook(hook)
        (x * 2).sum().backward()
        result = x.grad, len(calls)
    """,
    "threads": """
        import threading
        x = torch.ones(3, requires_grad=True)
        def work():
            (x * 2).sum().backward()
        threads = [threading.Thread(target=work) for _ in range(3)]
        for thread in threads: thread.start()
        for thread in threads: thread.join()
        work()
        result = x.grad
    """,
}


@pytest.mark.parametrize("cell", SAME_RESULT.values(), ids=SAME_RESULT)
def test_the_result_is_unchanged_and_the_last_run_shows_the_leafs_gradient(watched, cell):
    run, plain = watched(cell), unwatched(cell)
    assert run.error is None
    torch.testing.assert_close(
        *(_comparable(ns["result"]) for ns in (run.ns, plain)), rtol=0, atol=0
    )
    all_runs = [node for step in run.trace.steps for node in step.backward]
    norms = [node.grad_after.norm for node in all_runs if node.leaf in ("x", "table.weight")]
    assert (
        pytest.approx(plain["x"].grad.to_dense().abs().double().norm().item(), 1e-2) in norms[-2:]
    )


def _comparable(result):
    return [hash(item) if type(item) is str else item for item in result]


def test_what_the_users_hooks_return_is_what_is_shown(watched):
    run = watched(f"""{X}y = x * 2
y.register_hook(lambda grad: grad * 10)
y.grad_fn.register_hook(lambda out, _: (out[0] + 1, None))
y.sum().backward()""")
    total, product, leaf = runs(run)
    assert total.outgoing[0].values == (1, 1, 1) and product.incoming[0].values == (10, 10, 10)
    assert product.outgoing[0].values == leaf.grad_after.values == (21, 21, 21)


def test_an_inner_pass_is_listed_once_where_it_ran(watched):
    run = watched(f"""{X}from torch.utils.checkpoint import checkpoint
checkpoint(torch.sin, x, use_reentrant=True).sum().backward()""")
    inner = ["SinBackward0", "AccumulateGrad"]
    assert names(run) == ["SumBackward0", "CheckpointFunctionBackward", *inner, "AccumulateGrad"]
    assert runs(run)[1].outgoing[0].values == tuple(run.ns["x"].grad.tolist())


def test_autograd_grad_runs_only_the_nodes_that_it_needs(watched):
    run = watched(f"{X}y = x.exp()\ntorch.autograd.grad((y * 3).sum(), y)")
    assert names(run) == ["SumBackward0", "MulBackward0"]


@pytest.mark.parametrize("call", ["grad(f)(x)", "vmap(grad(f))(x)", "jacrev(torch.sin)(x)"])
def test_a_transforms_pass_ends_in_its_result(watched, call):
    run = watched(f"""
        from torch.func import grad, jacrev, vmap
        def f(t): return t.sin().sum()
        x = torch.tensor([1.0, 2.0])
        result = {call}
    """)
    assert runs(run)[-1].outgoing[0].values == tuple(run.ns["result"].flatten().tolist())


def test_a_gradient_with_no_values_has_no_norm(watched):
    run = watched("x = torch.ones(3, device='meta', requires_grad=True)\nx.exp().sum().backward()")
    assert runs(run)[-1].grad_after.norm is None and "norm unknown" in text(run)


@pytest.mark.parametrize("size", [2, 100])
@pytest.mark.parametrize(
    ("value", "dtype"),
    [(1e-30, torch.float), (1e30, torch.float), (6e4, torch.half), (1e-200, torch.double)],
)
def test_a_norm_neither_vanishes_nor_overflows(monkeypatch, value, dtype, size):
    monkeypatch.setattr(gradients, "CHUNK", 30)
    norm = gradients.read(torch.full((size,), value, dtype=dtype), 32).finished().norm
    assert norm == pytest.approx(value * math.sqrt(size), rel=1e-5, abs=0)


@pytest.mark.parametrize("odd", [(0.0, 0.0), (1.0, math.inf), (math.inf, math.nan)])
def test_a_large_gradients_norm_tells_zeros_infinity_and_nan(odd):
    assert str(gradients.read(torch.tensor(odd * 50), 32).finished().norm) == str(odd[1])


def test_a_custom_node_that_raises_ends_the_pass(watched):
    run = watched(f"""{X}class Broken(torch.autograd.Function):
    forward = staticmethod(lambda ctx, t: t * 2)
    backward = staticmethod(lambda ctx, grad: 1 / 0)
Broken.apply(x).sum().backward()""")
    assert [node.raised for node in runs(run)] == [False, True]
    assert runs(run)[-1].outgoing == [] and runs(run)[-1].parents != [None]


def test_only_what_the_error_reaches_is_tainted(watched):
    run = watched(f"""{X}w = torch.tensor([2.0], requires_grad=True)
y = x + 0
z = y * w
y.data.mul_(1e9)
z.sum().backward()""")
    (wrong,) = [node for node in runs(run) if node.right]
    assert [gradient.values for gradient in wrong.right] == [(2, 2, 2), (6,)]
    assert [node.leaf for node in runs(run) if node.is_tainted] == ["w"]
    assert text(run).count("should be") == 3  # what the product gives, and `w` gets and keeps


def test_an_error_that_was_not_measured_is_not_given_a_number(watched):
    run = watched(f"""{X}y = x * 2
with torch.autograd.graph.saved_tensors_hooks(lambda t: t, lambda t: t):
    z = y**2
y.data += 1
z.sum().backward()""")
    assert runs(run)[1].right == [None] and runs(run)[-1].is_tainted
    assert "could not be measured" in text(run)


@pytest.mark.parametrize("write", ["y += 1", "y.data += 1"])
def test_a_faulty_pass_in_a_late_round_is_kept(shell, watched, write):
    cell = f"""{X}for turn in range(1, 60):
    y = x.exp()
    if turn >= 54:
        {write}
    y.sum().backward()"""
    shell.run_line_magic("config", "AutogradWatch.max_steps = 10")
    run = watched(cell)
    late = [step for step in run.trace.steps if step.backward and step.iterations > (3,)]
    assert [step.iterations for step in late] == [(54,)]
    assert [node.name for node in runs(run) if node.raised or node.right] == ["ExpBackward0"]


def test_past_the_limit_the_first_nodes_and_the_one_at_fault_are_kept(watched, monkeypatch):
    monkeypatch.setattr(passes, "MAX_NODES_OF_PASS", 4)
    run = watched(f"""{X}y = x.exp()
y += 1
for _ in range(9): y = y.neg()
y.sum().backward()""")
    assert names(run) == ["SumBackward0", *["NegBackward0"] * 3, "ExpBackward0"]
    assert "more, past the limit on recorded nodes" in text(run)


def test_no_tensor_stays_alive(watched):
    gc.disable()
    try:
        run = watched("""
            import weakref
            x = torch.ones(99, requires_grad=True); y = x.exp(); left = []
            y.register_hook(lambda grad: left.append(weakref.ref(grad.untyped_storage())))
            (y * y).sum().backward(retain_graph=True)
            left += [weakref.ref(t.untyped_storage()) for t in (x, y, x.grad)]
            del x, y
            alive = [ref() is not None for ref in left]
        """)
    finally:
        gc.enable()
    assert run.ns["alive"] == [False] * 4 and len(runs(run)) == 4


def test_a_statement_that_trains_keeps_its_first_passes_and_counts_the_rest(watched):
    run = watched("""
        net = nn.Sequential(*[nn.Linear(2, 2) for _ in range(20)])
        losses = [net(torch.ones(1, 2)).sum() for _ in range(30)]
        list(map(torch.Tensor.backward, losses))
    """)
    step, nodes_of_pass = run.trace.steps[-1], 20 * 4 + 1
    assert len(step.backward) == 8 * nodes_of_pass and step.omitted_nodes == 22 * nodes_of_pass
    assert run.changes(4)["net.0.bias.grad"].after.values == tuple(run.ns["net"][0].bias.grad)


def test_under_on_only_a_pass_with_a_changed_save_is_kept(shell):
    shell.run_cell("%autograd_watch on")
    shell.run_cell("""x = torch.ones(2, requires_grad=True)
x.exp().sum().backward()
y = x.exp()
y.data += 1
y.sum().backward()""")
    clean, spoilt = (step for step in last_trace().steps if "backward" in step.location.source)
    assert (clean.backward, clean.omitted_nodes) == ([], 3)
    assert [node.is_at_fault for node in spoilt.backward] == [False, True, False]
