"""The right gradient, and the verdict on it, against the same program without its writes."""

import contextlib
import os

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import inplace_magic
from inplace_magic.record.measure.right_pass import RightPass

from ..conftest import dedent, lines

START = """\
a = torch.tensor([[0.3, -0.7], [1.1, 0.4]], dtype=torch.float64, requires_grad=True)
b = torch.tensor([[-0.2, 0.9], [0.6, -1.3]], dtype=torch.float64, requires_grad=True)
c = torch.tensor([0.8, -0.5], dtype=torch.float64, requires_grad=True)
t0, t1 = a * 1.5, b + 0.1
"""
OPS = [
    *("{0}.tanh()", "{0}.sin()", "{0}.sigmoid()", "{0}.relu()", "{0}.softmax(0)", "{0}.t() + 0.2"),
    *("{0} * {1}", "{0} @ {1}", "{0} + {1}", "{0} * c", "{0} * a", "{0}[:, :1].cos() + {1}"),
    *("torch.stack([{0}, {1}]).prod(0)", "torch.add(*{0}.unbind()) * {1}"),
    "torch.cat([{0}[:1], torch.ones(1, 2)]).cos()",
]
WRITES = ["{0}.data.mul_(1.7)", "{0}.data[0] += 0.4", "{0}.detach().numpy()[1, ...] = -0.6"]
ENDINGS = [
    "loss.backward()\ngrads = dict(a=a.grad, b=b.grad, c=c.grad)",
    "loss.backward(inputs=[a, c])\ngrads = dict(a=a.grad, c=c.grad)",
    "grads = dict(zip('bc', torch.autograd.grad(loss, [b, c], allow_unused=True)))",
]


@st.composite
def programs(draw):
    """The forward pass, its writes and its backward. Each op reads the one before it."""
    names, forward = ["t0", "t1"], []
    for _ in range(draw(st.integers(2, 7))):
        line = draw(st.sampled_from(OPS)).format(names[-1], draw(st.sampled_from(names)))
        names.append(f"t{len(names)}")
        forward.append(f"{names[-1]} = {line}")
    weights = "torch.tensor([[1.0, 2.3], [3.7, 5.9]])"
    forward.append(f"loss = (({names[-1]} + {draw(st.sampled_from(names))}) * {weights}).sum()")
    written = draw(st.lists(st.sampled_from([*names[::-1], "a", "c"]), min_size=2, max_size=5))
    writes = [draw(st.sampled_from(WRITES)).format(name) for name in written]
    return START + "\n".join(forward), "\n".join(writes), draw(st.sampled_from(ENDINGS))


def run(parts, context):
    namespace = {"torch": torch}
    with context as trace:
        exec("\n".join(parts), namespace)
    return namespace["grads"], trace


def outputs_of_nodes(forward, writes, ending):
    """What each node gives in an unwatched run, in the order in which they run."""
    namespace, outputs = {"torch": torch}, []
    exec(f"{forward}\n{writes}", namespace)
    for node in (nodes := [namespace["loss"].grad_fn]):
        if type(node).__name__ != "AccumulateGrad":
            node.register_hook(lambda grads, _: outputs.append([*map(values_of, grads)]))
        nodes += {parent for parent, _ in node.next_functions if parent} - {*nodes}
    exec(ending, namespace)
    return outputs


def values_of(tensor):
    return None if tensor is None else pytest.approx(tensor.flatten().tolist(), 1e-9, 1e-13)


def relative_errors(grads, rights):
    pairs = {name: (grad, rights[name]) for name, grad in grads.items() if grad is not None}
    return {
        name: float((grad - right).norm() / right.norm())
        for name, (grad, right) in pairs.items()
        if (grad - right).norm() > 1e-13
    }


@settings(max_examples=int(os.environ.get("EXAMPLES", 200)))
@given(programs())
def test_each_figure_is_that_of_the_run_without_its_writes(program):
    forward, _, ending = program
    grads, trace = run(program, inplace_magic.watch())
    rights, _ = run([forward, ending], contextlib.nullcontext())
    errors = relative_errors(grads, rights)
    said = {}
    for finding in trace.findings:
        if finding.severity != "note":
            assert (finding.kind, finding.severity) == ("silent-overwrite", "error")
            assert [*finding.off_by.values()] == sorted(finding.off_by.values(), reverse=True)
            said |= finding.off_by
    assert said == pytest.approx(errors, rel=1e-6)

    ran = [node for step in trace.steps for node in step.backward if node.name != "AccumulateGrad"]
    for node, right in zip(ran, outputs_of_nodes(forward, "", ending), strict=True):
        for ours, theirs in zip(node.right or node.outgoing, right, strict=True):
            assert theirs == (ours and ours.values)


def against_the_unwritten(watched, cell, leaves):
    """The watched run, and the true errors. Lines that end in `# write` are the writes."""
    cell = dedent(cell)
    unwritten = "\n".join(line for line in cell.splitlines() if not line.endswith("# write"))
    grads = []
    for text in (unwritten, cell):
        namespace = {"torch": torch, "nn": torch.nn, "F": torch.nn.functional}
        torch.manual_seed(0)
        exec(text, namespace)
        grads.append({name: eval(name, namespace).grad.to_dense().double() for name in leaves})
    torch.manual_seed(0)
    run = watched(cell)
    for name in leaves:
        assert eval(name, run.ns).grad.to_dense().double().equal(grads[1][name])
    return run, relative_errors(grads[1], grads[0])


def test_two_writes_on_one_path_are_undone_together(watched):
    run = watched("""
        x = torch.tensor(1.0, requires_grad=True)
        w1, w2 = torch.tensor(2.0), torch.tensor(3.0)
        loss = x * w1 * w2
        w1.data *= 10
        w2.data *= 10
        loss.backward()""")
    outer, inner, leaf = run.trace.steps[-1].backward
    assert [node.right[0].values for node in (outer, inner)] == [(3,), (6,)]
    assert (leaf.incoming[0].values, leaf.right_incoming[0].values) == ((600,), (6,))
    assert [(s.values_then, s.values) for s in inner.saved if s.is_changed] == [((2,), (20,))]
    assert [finding.off_by for finding in run.alarms] == [{"x": 99}] * 2


def test_writes_that_cancel_leave_no_finding(watched):
    run = watched("""
        x = torch.ones(3, requires_grad=True)
        w1, w2 = torch.full((3,), 2.0), torch.full((3,), 3.0)
        loss = (x * w1 * w2).sum()
        w1.data *= 4
        w2.data /= 4
        loss.backward()""")
    assert run.alarms == [] and run.trace.gaps == []


MODELS = {
    "bfloat16": "nn.Sequential(*[nn.Linear(8, 8) for _ in range(12)]).bfloat16()",
    "norms": "nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.GELU(), nn.Linear(8, 8))",
    "in place": "nn.Sequential(nn.Linear(8, 8), nn.ReLU(True), nn.Dropout(), nn.Linear(8, 8))",
    "attention": "nn.TransformerEncoderLayer(8, 2, 16)",
    "convolution": "nn.Sequential(nn.Conv1d(4, 4, 3), nn.BatchNorm1d(4), nn.MaxPool1d(2))",
    "lstm": "nn.LSTM(8, 8, 2)",
}


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
@pytest.mark.parametrize(
    "call", ["model(x)", "torch.utils.checkpoint.checkpoint(model, x * 1, use_reentrant=False)"]
)
def test_real_layers_are_measured_exactly_or_not_at_all(watched, model, call):
    run, errors = against_the_unwritten(
        watched,
        f"""
        import torch.utils.checkpoint
        model = {model}
        x = torch.randn(2, 4, 8, dtype=next(model.parameters()).dtype, requires_grad=True)
        scale = torch.rand(1, dtype=x.dtype) + 1
        out = {call}[0]
        loss = ((out + torch.randn_like(out)).square() * scale).sum()
        scale.data.mul_(1.25)  # write
        loss.backward()""",
        ["x"],
    )
    (finding,) = run.alarms
    assert finding.off_by["x"] == pytest.approx(errors["x"], rel=1e-4)


def test_errors_under_the_rounding_floor_add_up(watched):
    run, errors = against_the_unwritten(
        watched,
        f"""
        model = {MODELS["bfloat16"]}
        x = torch.randn(4, 8).bfloat16().requires_grad_()
        loss = model(x).float().square().sum()
        for p in model.parameters(): p.data.mul_(0.985)  # write
        loss.backward()""",
        ["x", "model[0].weight"],
    )
    off_by = run.finding.off_by
    assert run.finding.severity == "error" and errors["x"] > 0.1
    assert [off_by["x"], off_by["model.0.weight"]] == pytest.approx([*errors.values()])


def test_a_gradient_that_is_only_noise_is_not_listed(watched):
    run = watched("""
        model = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Linear(8, 1))
        loss = model(torch.randn(16, 8)).square().sum()
        model[2].weight.data.mul_(1.5)
        loss.backward()""")
    assert {*run.finding.off_by} == {"model.0.weight", "model.1.weight", "model.1.bias"}


def test_a_sparse_gradient_is_measured(watched):
    run, errors = against_the_unwritten(
        watched,
        """
        table, ids = nn.Embedding(5, 2, sparse=True), torch.tensor([0, 1, 1])
        loss = table(ids).square().sum()
        ids.data[0] = 4  # write
        loss.backward()""",
        ["table.weight"],
    )
    assert run.finding.off_by == pytest.approx(errors)


def test_a_large_gradient_is_shown_by_the_size_of_its_error(watched):
    run = watched("""
        x, sign = torch.ones(100, requires_grad=True), torch.ones(100)
        loss = (x * sign).sum()
        sign.data.neg_()
        loss.backward()""")
    leaf = run.trace.steps[-1].backward[-1]
    assert (leaf.incoming[0].norm, leaf.right_incoming[0].norm) == (10, 10)
    assert leaf.right_incoming[0].difference == 20
    assert "should be norm 10" not in str(run.trace)


def test_measuring_leaves_a_kept_graph_as_it_was(watched):
    run = watched("""
        x = torch.ones(2, requires_grad=True)
        w = torch.ones(2)
        loss = (x * w).sum()
        w.data += 1
        loss.backward(retain_graph=True)
        w += 1
        loss.backward()""")
    assert "modified by an inplace operation" in str(run.error)
    assert run.ns["x"].grad.tolist() == [2, 2]


def test_each_changed_save_behind_an_error_has_a_card_that_cures_both(watched):
    cell = """
        x = torch.tensor([0.1, 0.5], requires_grad=True)
        scale = torch.ones(2)
        h = x * scale
        scale.data.mul_(0.5)
        y = h.sigmoid()
        y += 1
        y.sum().backward()"""
    loud, silent = watched(cell).alarms
    assert (silent.severity, lines(silent)[:2], silent.off_by) == ("warning", (4, 5), {"x": None})
    assert "may be wrong" in silent.headline
    cured = watched(loud.proposal.cell)
    right = torch.tensor([0.1, 0.5]).sigmoid()
    assert cured.alarms == [] and torch.allclose(cured.ns["x"].grad, right * (1 - right))


def test_a_clean_run_follows_no_node(watched, monkeypatch):
    followed = []
    monkeypatch.setattr(RightPass, "follow_node", lambda *args: followed.append(args))
    cell = """
        model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.ReLU(True), nn.Linear(4, 1))
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for _ in range(3):
            loss = model(torch.randn(5, 4)).sum()
            loss.backward()
            optimizer.step()
            model[0].weight.data.clamp_(-1, 1)"""
    assert watched(cell).alarms == [] and followed == []
    watched(cell.replace("loss.backward()", "model[3].weight.data += 1; loss.backward()"))
    assert followed
