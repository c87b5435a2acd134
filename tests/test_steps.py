"""What the table says, against PyTorch's own `data_ptr()` and `_version`."""

import pytest
import torch

import inplace_magic


def matches(state, tensor):
    grad_fn = tensor.grad_fn and type(tensor.grad_fn).__name__
    return (
        (state.address, state.object_id, state.version)
        == (tensor.data_ptr(), id(tensor), tensor._version)
        and (state.is_leaf, state.requires_grad) == (tensor.is_leaf, tensor.requires_grad)
        and (state.grad_fn, state.shape) == (grad_fn, tensor.shape)
    )


@pytest.mark.parametrize(
    "line",
    [
        "x.add_(y)",
        "x += y",
        "x *= 3",
        "x[2] = 2",
        "x[:, 3] = 3",
        "x[2] /= 5",
        "x[:, 3] = x[:, 3] / 4",
        "torch.add(x, y, out=x)",
        "F.relu(x, inplace=True)",
        "nn.ReLU(True)(x)",
        "x.detach().zero_()",
        "torch._foreach_add_([x], 1)",
        "torch.ops.aten.mul_.Tensor(x, y)",
        "nn.init.zeros_(x)",
    ],
)
def test_what_counts_as_in_place(shell, watched, line):
    shell.run_cell("x, y = torch.randn(4, 4), torch.randn(4, 4)")
    address = shell.user_ns["x"].data_ptr()
    run = watched(f"x + y\n{line}")
    assert run.changes(2) == {}
    (change,) = run.changes(3).values()
    assert (change.name, change.kind) == ("x", "written")
    assert (change.before.address, change.before.version) == (address, 0)
    assert change.after.address == address and change.after.version > 0
    assert matches(change.after, run.ns["x"])


@pytest.mark.parametrize("dropout", ["nn.Dropout(0.0, True)", "nn.Dropout(0.5, True).eval()"])
def test_a_dropout_that_does_nothing_is_no_write(watched, dropout):
    run = watched(f"x = torch.ones(2)\n{dropout}(x)")
    assert run.changes(3) == {} and run.ns["x"]._version == 0


def test_rebinding_is_not_writing(watched):
    run = watched("x = torch.ones(2)\nother = x\nx += 1\nx = x + 1")
    assert {c.name: c.kind for c in run.changes(4).values()} == {"x": "written", "other": "written"}
    (change,) = run.changes(5).values()
    assert change.kind == "rebound" and change.after.version == 0
    assert matches(change.before, run.ns["other"]) and matches(change.after, run.ns["x"])
    assert (change.before.values, change.after.values) == ((2, 2), (3, 3))


@pytest.mark.parametrize(
    ("copy", "written"), [("x.clone()", "y"), ("x", "xy"), ("x[:2]", "xy"), ("x.detach()", "xy")]
)
def test_only_a_clone_is_separate(watched, copy, written):
    run = watched(f"x = torch.ones(3)\ny = {copy}\ny[0] += 100")
    changes = run.changes(4)
    assert set(changes) == set(written)
    assert all(matches(change.after, run.ns[name]) for name, change in changes.items())
    assert "x" not in changes or changes["x"].via == "y"


def test_autograd_tracks_in_place_ops(watched):
    run = watched("a = torch.ones(2, requires_grad=True)\nc = a.clone()\nc.mul_(2)")
    change = run.changes(4)["c"]
    assert (change.before.grad_fn, change.after.grad_fn) == ("CloneBackward0", "MulBackward0")
    assert change.before.address == change.after.address and matches(change.after, run.ns["c"])


def test_what_a_leaf_is(watched):
    run = watched("p = torch.ones(2) + 1\nq = torch.ones(2, requires_grad=True) + 1")
    p, q = run.changes(2)["p"].after, run.changes(3)["q"].after
    assert (p.is_leaf, q.is_leaf) == (True, False)
    assert matches(p, run.ns["p"]) and matches(q, run.ns["q"])


def test_updating_weights_by_hand(watched):
    run = watched("""
        w = torch.ones(2, requires_grad=True)
        (w * w).sum().backward()
        with torch.no_grad():
            w -= 0.1 * w.grad
            w.grad.zero_()
    """)
    assert run.trace.findings == [] and str(run.trace).startswith(
        "2 in-place writes, no fault found"
    )
    assert [step.location.lineno for step in run.trace.steps] == [2, 3, 4, 5, 6]
    assert run.changes(3)["w.grad"].kind == "created"
    update = run.changes(5)["w"]
    assert (update.before.version, update.after.grad_fn) == (0, None)
    assert matches(update.after, run.ns["w"])
    assert matches(run.changes(6)["w.grad"].after, run.ns["w"].grad)


def test_a_view_reports_the_history_that_autograd_will_give_it(watched):
    run = watched("y = torch.ones(3, requires_grad=True) * 2\nv = y[1:]\nw = y[:1]\nv += 1")
    changes = run.changes(5)
    assert changes["v"].before.grad_fn == "SliceBackward0"
    assert all(matches(changes[name].after, run.ns[name]) for name in "yvw")
    assert changes["y"].written.offset == 1


def test_names_are_the_users(shell, watched):
    shell.run_cell(
        "class Net(nn.Module):\n"
        "    def __init__(self):\n"
        "        super().__init__(); self.fc = nn.Linear(2, 2)\n"
        "    def forward(self, x):\n"
        "        self.cache = self.fc(x)\n"
        "        return self.cache.sum()\n"
    )
    run = watched("""
        net, states = Net(), [torch.zeros(1), torch.zeros(1)]
        opt = torch.optim.SGD(net.parameters(), lr=0.1, momentum=0.9)
        net(torch.ones(2)).backward()
        opt.step()
        opt.zero_grad()
        states.append(torch.zeros(1))
        i = 2; states[i] += 1
        states[0] = None
        del states
    """)
    (inner,) = [s for s in run.trace.steps if s.location.source.startswith("self.cache =")]
    assert "self.cache" in [change.name for change in inner.changes]
    assert {"net.cache", "net.fc.weight.grad"} <= set(run.changes(4))
    assert run.changes(5, -1)["net.fc.weight"].kind == "written"
    assert run.changes(6, -1)["net.fc.bias.grad"].kind == "deleted"
    assert run.changes(7)["states[2]"].kind == "created"
    assert run.changes(8)["states[2]"].kind == "written"
    assert run.changes(9)["states[0]"].kind == "deleted"
    assert set(run.changes(10)) == {"states[1]", "states[2]"}


def test_writes_that_move_no_version(watched):
    run = watched("""
        x = torch.ones(2)
        x.data.mul_(2)
        x.data = torch.zeros(2)
        array = x.numpy()
        array += 5
    """)
    assert [run.changes(n)["x"].after.values for n in (3, 4, 6)] == [(2, 2), (0, 0), (5, 5)]
    assert {run.changes(n)["x"].kind for n in (3, 4, 6)} == {"written"}
    assert run.changes(4)["x"].after.address == run.ns["x"].data_ptr()


def test_finding_names_runs_no_user_code(watched):
    run = watched("""
        calls = []
        class Trap(list):
            __slots__ = ()
            def __getitem__(self, i): calls.append("item")
            def __iter__(self): calls.append("iter")
            def __len__(self): calls.append("len")
        class Holder:
            __slots__ = ("kept", "items")
            @property
            def secret(self): calls.append("property")
            @property
            def __class__(self): calls.append("class")
            def __getattr__(self, name): calls.append("getattr")
            def __repr__(self): calls.append("repr")
        x = torch.ones(1)
        holder = Holder(); holder.kept = x; holder.items = Trap([x])
        x += 1
    """)
    assert run.ns["calls"] == []
    assert set(run.changes(18)) == {"x", "holder.kept", "holder.items[0]"}


def test_one_step_for_each_execution_of_a_statement(watched):
    run = watched("""
        x = torch.stack([
            torch.ones(1) * i
            for i in range(3)
        ])
        for i in range(2):
            for j in range(2):
                x += 1
    """)
    assert [s.location.lineno for s in run.trace.steps if s.changes] == [2, 8, 8, 8, 8]
    inner = [step for step in run.trace.steps if step.location.lineno == 8]
    assert [step.iterations for step in inner] == [(1, 1), (1, 2), (2, 1), (2, 2)]


def test_a_generator_keeps_its_count_and_no_hook(watched):
    run = watched("""
        def ones():
            while True:
                t = torch.ones(1)
                yield t
        source = ones()
        for _ in range(3):
            next(source)
    """)
    made = [step.iterations for step in run.trace.steps if step.location.lineno == 4]
    assert made == [(1, 1), (2, 2), (3, 3)]
    assert run.ns["source"].gi_frame.f_trace is None


def test_the_callers_name_shows_in_both_steps(watched):
    run = watched("def bump(t):\n    t += 1\nx = torch.ones(1)\nbump(x)")
    assert set(run.changes(3)) == {"t", "x"} and set(run.changes(5)) == {"x"}


def test_watch_in_a_function_and_in_code_with_no_source():
    x = torch.ones(2)
    namespace = {"torch": torch}
    with inplace_magic.watch() as trace:
        x += 1
        exec("y = torch.ones(1)\ny += 1", namespace)
    changes = [(c.name, c.kind) for step in trace.steps for c in step.changes]
    assert changes[:3] == [("x", "written"), ("y", "created"), ("y", "written")]
    assert trace.steps[0].location.source == "x += 1"
    assert inplace_magic.last_trace() is trace


def test_two_writes_on_one_line_each_keep_their_name(watched):
    run = watched("t = [torch.zeros(1)] * 2\nt[0] += 1; t[1] += 10")
    assert {name: change.via for name, change in run.changes(3).items()} == {
        "t[0]": None,
        "t[1]": None,
    }


def test_a_lazy_parameter_may_have_a_name_before_it_has_a_shape(watched):
    run = watched(
        "layer = nn.LazyLinear(2)\nw = layer.weight\nlayer(torch.ones(3)).sum().backward()"
    )
    assert run.error is None and run.changes(3)["w"].after.shape is None
    assert run.trace.complete and run.ns["w"].grad.shape == (2, 3)
