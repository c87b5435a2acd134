"""Features of real programs: the same result as unwatched, no false alarm, and honest gaps."""

import gc
import tracemalloc
import weakref

import pytest
import torch

import inplace_magic

from .conftest import dedent, lines

SETUP = """
torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(True), nn.Dropout(), nn.Linear(8, 2))
x = torch.randn(6, 4)
"""
ENDING = "\nout.float().square().sum().backward()\nresult = net[0].weight.grad"
PROGRAMS = {
    "autocast": ("with torch.autocast('cpu'): out = net(x)" + ENDING, None),
    "two forwards": ("out = net(x) + net(x * 2)" + ENDING, None),
    "checkpoint": (
        "from torch.utils.checkpoint import checkpoint_sequential as run\n"
        "out = run(net, 2, x, use_reentrant=False) + run(net, 2, x, use_reentrant=False)" + ENDING,
        None,
    ),
    "offloading": ("with torch.autograd.graph.save_on_cpu(): out = net(x)" + ENDING, None),
    "double backward": (
        "(out,) = torch.autograd.grad(net(x.requires_grad_()).sum(), x, create_graph=True)"
        + ENDING,
        None,
    ),
    "func": ("result = torch.func.jacrev(lambda t: (t * 2).sin_())(x[0])", None),
    "compile": (
        "out = torch.compile(net, backend='aot_eager', fullgraph=True)(x)" + ENDING,
        "compile",
    ),
    "script": ("out = torch.jit.script(net)(x)" + ENDING, "TorchScript"),
    "trace": ("out = torch.jit.trace(net.eval(), x)(x)" + ENDING, "tracing"),
    "workers": (
        "loader = torch.utils.data.DataLoader(x, 3, num_workers=2, multiprocessing_context='fork')\n"
        "out = torch.cat([net(batch) for batch in loader])" + ENDING,
        None,
    ),
    "thread": (
        "from concurrent.futures import ThreadPoolExecutor\n"
        "with ThreadPoolExecutor(1) as pool: out = pool.submit(net, x).result()" + ENDING,
        None,
    ),
    "lazy": ("net[0] = nn.LazyLinear(8)\nout = net(x)" + ENDING, None),
    "subclass": (
        "seen = []\n"
        "class Logged(torch.Tensor):\n"
        "    @classmethod\n"
        "    def __torch_function__(cls, func, types, args=(), kwargs=None):\n"
        "        seen.append(func)\n"
        "        return super().__torch_function__(func, types, args, kwargs)\n"
        "logged = x.as_subclass(Logged); logged += 1\n"
        "x += 1; net(logged).sum().backward()\n"
        "result = torch.tensor(len(seen))",
        None,
    ),
    "wrapper": (
        "from torch.testing._internal.two_tensor import TwoTensor\n"
        "two = TwoTensor(x, x.clone()).requires_grad_()\n"
        "y = two * 2; y += 1; y.sin().sum().backward()\nresult = two.grad.a",
        "wrapper",
    ),
    "modes": (
        "from torch.utils._python_dispatch import TorchDispatchMode\nseen = []\n"
        "class Count(TorchDispatchMode):\n"
        "    def __torch_dispatch__(self, func, types, args=(), kwargs=None):\n"
        "        seen.append(func)\n"
        "        return func(*args, **(kwargs or {}))\n"
        "with Count(), torch.device('cpu'):\n    y = net(x); y[0] *= 2; y.sum().backward()\n"
        "result = torch.tensor(len(seen))",
        None,
    ),
    "sparse": (
        "s = x.to_sparse(); s *= 2\ne = nn.Embedding(6, 4, sparse=True)\n"
        "torch.sparse.mm(s, e(torch.arange(6)).T).sum().backward()\n"
        "torch.optim.SGD(e.parameters(), lr=0.1).step()\nresult = e.weight.detach()",
        None,
    ),
    "nested": (
        "parts = [x[:2].requires_grad_(), x[2:]]\nresult = 0\n"
        "for layout in torch.strided, torch.jagged:\n"
        "    n = torch.nested.as_nested_tensor(parts, layout=layout) * 2\n    n.relu_()\n"
        "    result = result + torch.autograd.grad(n.unbind()[0].sum(), parts[0])[0]",
        "nested",
    ),
    "meta": (
        "out = net.to('meta')(x.to('meta')); out += 1; out.sum().backward()\n"
        "result = torch.tensor(net[0].weight.grad.shape)",
        None,
    ),
    "dtypes": (
        "c = torch.ones(2, dtype=torch.cfloat, requires_grad=True)\nd = (c * 2j).conj(); d += 1\n"
        "q = torch.quantize_per_tensor(x, 0.1, 0, torch.qint8); e = torch.empty(0); e += 1\n"
        "d.abs().sum().backward(); result = c.grad",
        None,
    ),
    "fast path": (
        "layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()\n"
        "with torch.no_grad(): result = layer(torch.randn(2, 5, 8))",
        "fast path",
    ),
    "swap": (
        "a, b = torch.ones(2), torch.zeros(2); a += 1\ntorch.utils.swap_tensors(a, b); result = b",
        None,
    ),
    "pickle": (
        "import copy, io\nfile = io.BytesIO(); net(x); torch.save(copy.deepcopy(net), file)\n"
        "result = torch.tensor(file.tell())",
        None,
    ),
    "recursion": (
        "def f(t, n): return t if n == 0 else f(t.sin(), n - 1) + f(t.cos(), n - 1)\n"
        "out = f(net(x), 7)" + ENDING,
        None,
    ),
    "forward mode": (
        "import torch.autograd.forward_ad as fw\nwith fw.dual_level():\n"
        "    y = net(fw.make_dual(x, torch.ones_like(x))); y[0] += 1\n"
        "    result = fw.unpack_dual(y).tangent.detach()",
        None,
    ),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("max_steps", [300, 0])
def test_same_result(shell, watched, name, max_steps):
    program, gap = PROGRAMS[name]
    shell.run_cell(SETUP + program).raise_error()
    expected = shell.user_ns.pop("result")
    shell.run_line_magic("config", f"AutogradWatch.max_steps = {max_steps}")
    run = watched(SETUP + program)
    assert run.error is None and torch.equal(run.ns["result"], expected)
    assert run.alarms == []
    blind = [text for text in run.trace.gaps if text.startswith("Could not see")]
    assert any(gap in text for text in blind) if gap else blind == []
    assert "</svg>" in run.trace.to_svg()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("wrap", ["torch.compile(f, backend='aot_eager')", "torch.jit.script(f)"])
def test_a_write_after_an_unseen_region_is_named(watched, wrap):
    run = watched(f"""
        def f(t):
            return t.exp()
        g = {wrap}
        y = g(torch.ones(2, requires_grad=True))
        y += 1
        y.sum().backward()
    """)
    assert run.error and lines(run.alarms[0]) == (5, 6, 7)


def test_an_error_inside_an_unseen_region_is_not_guessed_at(watched):
    run = watched("""
        f = torch.jit.CompilationUnit("def f(t):\\n    return t.exp().add_(1).sum()\\n").f
        f(torch.ones(2, requires_grad=True)).backward()
    """)
    assert run.finding.write is None and "Could not tell" in run.finding.why
    assert not run.trace.complete


@pytest.mark.parametrize("call", ["steps[i](hidden)", "step(hidden)", "box.step(hidden)"])
def test_native_code_is_noticed_in_any_round_of_its_line(watched, call):
    run = watched(f"""
        import types
        double = torch.jit.CompilationUnit("def f(t):\\n    return t.mul_(2)\\n").f
        steps = [lambda t: t, double]
        for i, step in enumerate(steps):
            box = types.SimpleNamespace(step=step)
            y = torch.ones(2, requires_grad=True).exp()
            hidden = y.data
            {call}
            y.sum().backward()
    """)
    (gap,) = run.trace.gaps
    assert "TorchScript or C++ code, on line 9" in gap


LOOP = """
w = torch.ones(2, requires_grad=True)
for i in range(1, {count} + 1):
    h = (w * 0.5).tanh()
    loss = h.sum()
    if i == {count}:
        {write}
    loss.backward()
    with torch.no_grad():
        w -= 0.001 * w.grad
"""


@pytest.mark.parametrize("write", ["h += 1", "h.data += 1", "h.detach().numpy()[0] = 3"])
def test_detection_never_stops_and_the_trace_stays_small(watched, write):
    small, large = (watched(LOOP.format(count=n, write=write)) for n in (300, 3000))
    assert lines(large.finding)[:2] == (4, 7) and "iteration 3,000" in large.finding.message
    assert len(large.trace.to_json()) < 1.1 * len(small.trace.to_json())
    late = [step.location.lineno for step in large.trace.steps if step.iterations == (3000,)]
    assert late[:3] == [4, 7, 8] and "more statements" in large.trace.gaps[-1]


def test_a_trace_keeps_no_tensor_or_graph_alive():
    def work():
        x = torch.ones(100, requires_grad=True)
        y = x.exp()
        y[:3] += 1
        stale.append(y)
        return [weakref.ref(t.untyped_storage()) for t in (x, y)]

    stale = []
    gc.disable()
    try:
        with inplace_magic.watch() as trace:
            storages = work()
        stale.clear()
        assert trace.findings and [storage() for storage in storages] == [None, None]
    finally:
        gc.enable()


def test_tensors_are_freed_when_they_would_be_unwatched(watched):
    run = watched("""
        import weakref
        def work():
            x = torch.ones(100, requires_grad=True)
            h = x * 2
            storage = weakref.ref(h.untyped_storage())
            loss = h.sin().sum()
            del h
            held = storage() is not None
            loss.backward()
            return held, storage() is None
        facts = work()
    """)
    assert run.ns["facts"] == (True, True)


def test_cells_in_turn_do_not_pile_up(shell):
    cell = "for _ in range(20):\n    net(x).sum().backward()\n    opt.step()"
    shell.run_cell(dedent(SETUP) + "opt = torch.optim.SGD(net.parameters(), lr=0.001)")
    tracemalloc.start()
    sizes = []
    for _ in range(6):
        shell.run_cell_magic("autograd_watch", "--view none", cell)
        gc.collect()
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[-1] < 1.15 * sizes[2]


def test_a_long_run_shows_progress(watched, capsys, monkeypatch):
    monkeypatch.setattr("inplace_magic.recorder.PROGRESS_AFTER_SECONDS", 0)
    watched("x = torch.ones(1)", "--view text")
    assert "Watched for" in capsys.readouterr().err


@pytest.mark.parametrize(("ending", "severity"), [("h.sum().backward()", "error"), ("", "warning")])
def test_a_routine_write_that_turns_harmful_late_is_named(watched, ending, severity):
    run = watched(f"""
        w = torch.ones(2, requires_grad=True)
        h = w * 1
        for i in range(1, 2001):
            h = h.exp() if i == 1900 else h * 0.5
            h += 1
        {ending}
    """)
    assert (run.finding.severity, lines(run.finding)[:2]) == (severity, (5, 6))
    assert "iteration 1,900" in run.finding.message and "× 2,000" in run.trace.to_svg()
    assert "2,000 in-place writes" in str(run.trace)


def test_a_long_training_loop_is_clean(watched):
    run = watched("""
        net = nn.Sequential(nn.Linear(2, 4), nn.ReLU(True), nn.Linear(4, 1))
        opt = torch.optim.Adam(net.parameters())
        x = torch.randn(8, 2)
        for i in range(400):
            opt.zero_grad()
            loss = F.mse_loss(net(x), x[:, :1])
            loss.backward()
            opt.step()
    """)
    assert run.trace.findings == [] and str(run.trace).startswith("2,000 in-place writes")
