"""What findings say, on mechanisms beyond the example cells."""

import pytest

from .conftest import lines

X = "x = torch.tensor([1.0, 2.0, 3.0], requires_grad=True)\n"


def test_a_function_wrote_its_argument(watched):
    run = watched("def bump(t):\n    t += 1\nmine = torch.ones(2)\nbump(mine)\nprint(mine)")
    assert (run.finding.kind, run.finding.severity) == ("argument-write", "note")
    assert run.finding.write.lineno == 3 and "`mine`" in run.finding.headline


@pytest.mark.parametrize(
    ("argument", "write", "read", "notes"),
    [
        ("boxes", "b[:, 2:] += b[:, :2]", "boxes[:, 2]", 1),
        ("boxes", "b[:, 2:] += b[:, :2]", "boxes[:, 0]", 0),
        ("boxes", "b += 1", "boxes.shape, len(boxes), out.sum()", 0),
        ("batch", "b['x'] -= 1", "batch['x'].sum()", 1),
    ],
)
def test_an_argument_note_needs_a_read_of_what_was_written(watched, argument, write, read, notes):
    setup = "boxes = torch.ones(3, 4); batch = {'x': torch.ones(2)}"
    run = watched(f"def f(b):\n    {write}\n    return b\n{setup}\nout = f({argument})\n{read}")
    assert [finding.kind for finding in run.trace.findings] == ["argument-write"] * notes


def test_a_leaf_write_shows_the_leaf_and_both_cures(watched):
    finding = watched(X + "x += 1").finding
    assert [(m.role, m.place.location.lineno) for m in finding.marks] == [
        ("made", 2),
        ("refused", 3),
    ]
    assert "no_grad" in finding.suggestion and "x = x + 1" in finding.suggestion


@pytest.mark.parametrize(
    ("paste", "kinds"),
    [
        ("y = torch.zeros(4, requires_grad=True); y.data[:3] = part.data", ["gradient-cut"]),
        ("y = torch.zeros(4); y[:3] = part", []),
        ("y = torch.zeros(4, requires_grad=True); y.data.normal_()", []),
    ],
)
def test_a_paste_through_data_cuts_the_gradient(watched, paste, kinds):
    run = watched(f"{X}part = x * 2\n{paste}\ny.square().sum().backward()")
    assert [finding.kind for finding in run.trace.findings] == kinds
    assert not kinds or (run.ns["x"].grad is None and "`x`" in run.finding.headline)


def test_how_far_off_a_silent_gradient_is(watched):
    run = watched(X + "y = x.exp()\ny.data *= 1.5\ny.sum().backward()")
    assert (run.ns["x"].grad / run.ns["x"].exp()).tolist() == pytest.approx([1.5] * 3)
    assert lines(run.finding) == (3, 4, None)
    assert "off by 50%" in run.finding.message and "gradient of `x`" in run.finding.message


def test_each_write_with_its_version(watched):
    run = watched(X + "y = x * 2\ny += 1\nz = y.sin()\ny += 1\ny *= 2\nz.sum().backward()")
    assert "is at version 3; expected version 1" in str(run.error)
    assert lines(run.finding) == (5, 6, 8)
    remarks = [mark.remark for mark in run.finding.marks if mark.role == "written"]
    assert remarks == ["version 1 -> 2", "version 2 -> 3"]


@pytest.mark.parametrize(("use", "fails"), [("a * a", True), ("a + a", False)])
def test_an_element_update_fails_only_if_saved(watched, use, fails):
    run = watched(f"{X}a = x * 2\ne = {use}\na[1] = a[1] + x[0]\n(e + a).sum().backward()")
    assert bool(run.error) == bool(run.alarms) == fails


def test_the_chain_of_aliases(watched):
    run = watched("""
        logits, labels = torch.randn(4, 3, requires_grad=True), torch.tensor([0, 1, 2, 1])
        loss = F.cross_entropy(logits, labels)
        copy = labels.cpu().detach()
        grid = copy.view(2, 2)
        grid[0] = 0
        loss.backward()
    """)
    shared = [mark.remark for mark in run.finding.marks if mark.role == "shared"]
    assert shared == ["cpu(), then detach() made no copy", "view() made no copy"]
    assert "overwrote `labels`" in run.finding.headline


def test_every_distinct_fault_with_the_raised_one_first(watched):
    run = watched(X + "a = x.exp()\na += 1\nb = a.tanh()\nb *= 2\nb.sum().backward()")
    assert "Tanh" in str(run.error)
    assert [lines(finding) for finding in run.alarms] == [(5, 6, 7), (3, 4, None)]


def test_one_optimizer_step_is_one_finding(watched):
    run = watched("""
        net = nn.Sequential(*[nn.Linear(2, 2) for _ in range(40)])
        opt = torch.optim.Adam(net.parameters(), foreach=True)
        for epoch in range(3):
            loss = net(torch.ones(2)).sum()
            loss.backward(retain_graph=True)
            opt.step()
            if epoch == 1:
                loss.backward()
    """)
    assert lines(run.finding) == (5, 7, 9) and run.finding.count == 39
    assert "`opt` (Adam)" in run.finding.headline and "`net.39.weight`" in run.finding.headline
    assert "iteration 2" in run.finding.message


@pytest.mark.parametrize(
    ("ending", "severities"),
    [
        ("", ["warning"]),
        ("del y", []),
        ("(x * 2).sum().backward()", ["note"]),
        ("w = torch.ones(3, requires_grad=True); torch.autograd.grad((y * w).sum(), w)", ["note"]),
        ("z = y * 2; torch.autograd.grad(z.sum(), y)", ["note"]),
        ("y.sum().backward(inputs=(t for t in [x]))", ["error"]),
    ],
)
def test_severity_follows_what_backward_needed(watched, ending, severities):
    run = watched(f"{X}y = x.exp()\ny += 1\n{ending}")
    assert [finding.severity for finding in run.trace.findings] == severities
    assert bool(run.error) == (severities == ["error"])


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("y = x.exp()\nz = y * 2\nz.register_hook(lambda g:\n    y.add_(1) * 0 + g)\nz.sum().backward()", (3, 6, 7)),
        ("y = x * 1\nm = torch.tensor([2.0, 3.0])\ny[1:] *= m\nm += 1\ny.sum().backward()", (5, 6, 7)),
        ("y = x * 1\ni = torch.tensor([0])\ny.view(3)[i] = 0\ni += 1\ny.sum().backward()", (5, 6, 7)),
        ("y = x * 1\ny.view(3).mul_(y)\ny.sum().backward()", (4, 4, 5)),
        ("x.sum().backward()\nz = (x * x.grad).sum()\nx.sum().backward()\nz.backward()", (4, 5, 6)),
        ("y = x * 1\nz = y.sin()\ny.detach().set_(torch.ones(3)); y.set_\nz.sum().backward()", (4, 5, 6)),
        ("from torch.utils.checkpoint import checkpoint\ny = x * 1\n"
         "z = checkpoint(torch.sin, y, use_reentrant=False)\ny += 1\nz.sum().backward()", (5, 6, 7)),
    ],
    ids=["hook", "operand of a view op", "index", "own operand", "grad", "set_", "checkpoint"],
)  # fmt: skip
def test_loud_mechanisms(watched, cell, expected):
    run = watched(X + cell)
    assert "modified by an inplace" in str(run.error)
    assert (run.alarms[0].kind, lines(run.alarms[0])) == ("saved-overwritten", expected)


SQUARE = """
class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, t):
        ctx.save_for_backward(t)
        return t * t
    @staticmethod
    def backward(ctx, grad):
        (t,) = ctx.saved_tensors
        return {}
"""


@pytest.mark.parametrize(
    ("cell", "wrong"),
    [
        ("y = x * 1; z = y * y; y.unsafe_chunk(3)[0].detach().add_(1)", True),
        ("y = x * 1; z = y * y; torch.empty(0).set_(y.untyped_storage()).add_(1)", True),
        ("y = x * 1; z = y * y; torch.from_dlpack(y.detach()).add_(1)", True),
        ("y = x * 1; z = y * y; y.untyped_storage().fill_(0)", True),
        ("y = x * 1; y[1:].exp_(); z = y; y.data[1] = 0", True),
        ("y = x * 1; y[1:].exp_(); z = y; y.data[0] = 0", False),
        ("z = x.relu(); z.data *= 2", False),
        ("y = x * 1; y[0] = 0; z = y * y; y.data[0] = 5", False),
        ("y = x * 1; z = y * y; y.data.mul_(2); y.data.div_(2)", False),
        (SQUARE.format("2 * t * grad") + "z = Square.apply(x); x.data += 1", True),
        (SQUARE.format("grad * t.sign()") + "z = Square.apply(x); x.data += 1", False),
        (SQUARE.format("grad.expand(t.shape)") + "z = Square.apply(x); x.data += 1", False),
        (SQUARE.format("grad * t.sum().item()") + "z = Square.apply(x); x.data += 1", True),
    ],
)
def test_silent_only_if_the_gradient_changes(watched, cell, wrong):
    run = watched(f"{X}{cell}\nz.sum().backward()")
    assert run.error is None
    assert [finding.kind for finding in run.alarms] == ["silent-overwrite"] * wrong


@pytest.mark.parametrize("reentrant", [True, False])
@pytest.mark.parametrize(
    ("changed", "wrong"), [("0.weight", True), ("0.bias", True), ("3.bias", False)]
)
def test_a_checkpointed_block_is_run_with_later_values(watched, reentrant, changed, wrong):
    run = watched(f"""
        from torch.utils.checkpoint import checkpoint
        net = nn.Sequential(nn.Linear(3, 9), nn.ReLU(), nn.Dropout(0.3, inplace={not reentrant}), nn.Linear(9, 1))
        x = torch.randn(4, 3, requires_grad=True)
        out = checkpoint(net, x, use_reentrant={reentrant})
        with torch.no_grad():
            net.get_parameter("{changed}").add_(1)
        out.sum().backward()
    """)
    assert [(f.kind, f.write.lineno) for f in run.alarms] == [("silent-overwrite", 7)] * wrong


def test_measuring_runs_no_hook_twice(watched):
    run = watched(f"""
        {X}        calls = []
        y = x * 2
        y.register_hook(lambda g: calls.append("hook"))
        z = y.exp()
        z.data += 1
        z.sum().backward()
    """)
    assert run.ns["calls"] == ["hook"] and run.finding.kind == "silent-overwrite"


@pytest.mark.parametrize(
    ("cell", "kind", "origin"),
    [
        ("v = x[:2]\nv += 1", "leaf-write", 2),
        ("a, b, c = (x * 2).unbind()\na += 1", "view-write", 3),
        ("e = torch.ones(1).expand(3)\ne += 1", "overlap-write", 3),
        ("t = torch.arange(4.0); head = t[:-1]\nt[1:] += head", "overlap-write", 3),
        ("with torch.inference_mode(): t = torch.ones(1)\nt += 1", "inference-write", 3),
    ],
)
def test_a_refused_write_shows_where_the_tensor_came_from(watched, cell, kind, origin):
    run = watched(X + cell)
    assert run.error and (run.finding.kind, lines(run.finding)) == (kind, (None, 4, 4))
    assert (run.finding.marks[0].role, run.finding.marks[0].place.location.lineno) == (
        "made",
        origin,
    )


def test_across_cells(watched):
    assert watched(X + "y = x.exp()").trace.findings == []
    assert watched("\npass\ny += 1").finding.severity == "warning"
    finding = watched("y.sum().backward()").finding
    places = finding.saved, finding.write, finding.raised
    assert finding.severity == "error" and lines(finding) == (3, 3, 2)
    assert len({place.cell for place in places}) == 3
    assert all(place.cell in finding.message for place in places)


@pytest.mark.parametrize("write", ["y.data += 1", "array += 1"])
def test_silent_across_cells(watched, write):
    watched(X + "y = x.exp()\narray = y.detach().numpy()")
    watched(write)
    run = watched("y.sum().backward()")
    assert run.finding.kind == "silent-overwrite" and run.finding.write.source == write
    assert 'class="edge stale"' in run.trace.to_svg()


def test_an_unwatched_part_is_admitted(shell, watched):
    shell.run_cell(X + "y = x * 2; z = y.sin()")
    watched("y += 1")
    finding = watched("z.sum().backward()").finding
    assert lines(finding) == (None, 2, 2) and "watch the cell that runs the forward" in finding.why
    watched("y = x.exp()")
    shell.run_cell("y += 1")
    finding = watched("y.sum().backward()").finding
    assert lines(finding) == (2, None, 2) and "Could not tell which line wrote" in finding.why


NETS = """
online, target = nn.Linear(3, 2), nn.Linear(3, 2)
opt = torch.optim.SGD(online.parameters(), lr=0.1)
data = torch.randn(5, 3)
for step in range(3):
    opt.zero_grad()
    {before}
    loss = (online(data) - target(data).detach()).square().mean()
    loss.backward()
    opt.step()
    {after}
"""


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("pass", "for t, o in zip(target.parameters(), online.parameters()): t.data.copy_(0.1 * o + 0.9 * t)"),
        ("target.load_state_dict(online.state_dict())", "pass"),
        ("if step == 0: online.weight.data = target.weight.clone()", "pass"),
        ("if step == 0: online.weight.data = target.weight * 0.5", "pass"),
        ("w = online.weight; params = [w, online.bias]", "print(w, params)"),
        ("online = online.to('cpu'); data = data.float()", "nn.utils.clip_grad_norm_(online.parameters(), 1)"),
        ("log = torch.zeros(3)", "log[step] = loss.detach(); log.data[step] = loss.data; print(log)"),
        ("h = nn.ReLU(True)(online(data)); h = F.dropout(h, 0.1)", "del h"),
    ],
)  # fmt: skip
def test_common_idioms_get_no_finding(watched, before, after):
    assert watched(NETS.format(before=before, after=after)).trace.findings == []


@pytest.mark.parametrize(
    ("keep", "read"),
    [
        ("old = online.weight", "(online.weight - old).norm()"),
        ("kept = online.weight.data", "print(kept)"),
        ("kept = [p.detach() for p in online.parameters()]", "print(kept[0])"),
        ("kept = online.weight.detach().numpy()", "np.abs(kept)"),
    ],
)
def test_a_false_snapshot_gets_a_note(watched, keep, read):
    run = watched(NETS.format(before=keep, after=read))
    assert (run.finding.kind, run.finding.write.source) == ("alias-write", "opt.step()")


def test_a_tensor_with_no_name_goes_by_its_numpy_array(watched):
    run = watched(
        """
        w, reading = torch.ones(2, requires_grad=True), np.ones(2, "f")
        loss = w @ torch.from_numpy(reading)
        reading += 1
        loss.backward()
        """
    )
    assert run.finding.headline.startswith("Line 4 changed `reading` after matmul() on line 3")


def test_a_recurrent_layer_needs_its_weight(watched):
    run = watched(
        """
        cell = nn.RNNCell(2, 2)
        state = cell(torch.ones(2), torch.ones(2, requires_grad=True))
        nn.init.zeros_(cell.weight_hh)
        state.sum().backward()
        """
    )
    assert "needs its weight" in run.finding.message


def test_a_rebound_parameter_is_the_target_of_the_cut(watched):
    run = watched(
        """
        maker, layer = nn.Linear(2, 6), nn.Linear(3, 2)
        layer.weight.data = maker(torch.ones(2)).view(2, 3)
        layer(torch.randn(4, 3)).sum().backward()
        """
    )
    assert run.finding.headline.startswith("Line 3 put a computed value into `layer.weight`")
