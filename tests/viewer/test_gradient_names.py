"""A gradient's name is true, and a hook that changes it is named."""

import random

import pytest
import torch

from inplace_magic.view.backward import words

from ..conftest import dedent
from .named_gradients import checked_names, rows_of
from .test_backward import text_of
from .test_drawing import having

X = "x = torch.tensor([1.0, 2.0, 4.0, 8.0], requires_grad=True)\n"  # line 2
TWO_OUTPUTS = """
class Two(torch.autograd.Function):
    @staticmethod
    def forward(ctx, t): return t * 2, t * 3
    backward = staticmethod(lambda ctx, one, other: one * 2 + other * 3)
"""
# A cell, and its gradients' names besides those of `x` and `loss`.
CELLS = {
    "chunk": ("h = x * 2\na, b = h.chunk(2)\nloss = (a * b).sum()", "h; a; b"),
    "split": ("a, b = x.split([1, 3])\nloss = (a * a).sum() + b.sum()", "a; b"),
    "one piece": ("_, b = x.chunk(2)\nloss = (b * b).sum()", "b"),
    "unbind": ("p = x.unbind()\nloss = p[0] * p[3]", "p[0]; p[3]"),
    "std_mean": ("s, m = torch.std_mean(x)\nloss = s * m + m", "s; m"),
    "max": ("top, at = x.max(0)\nloss = top * at", "top"),
    "Function": (f"{TWO_OUTPUTS}a, b = Two.apply(x)\nloss = (a * b).sum()", "a; b"),
    "rows": (
        "loss = 0\nfor row in x.view(2, 2):\n    loss = (loss + row.prod()) * 2",
        "row (line 4, iteration 1); row (line 4, iteration 2); "
        "loss (line 5, iteration 1); loss (line 5, iteration 2)",
    ),
    "rebinding": (
        "h = x * 2\nh = h.sin()\nh = h * h\nloss = h.sum()",
        "h (line 3); h (line 4); h (line 5)",
    ),
    "namesake out of the pass": ("h = x * 2\nh = x * 3\nloss = h.sum()", "h"),
    "rebound leaf": ("x = x * 3\nloss = x.prod()", "x (line 2); x (line 3)"),
    "name moved to another": (
        "a = x * 2\nh = a * a\nloss = h.sum()\nh = a",
        "a; h (line 4)",
    ),
    "loop": (
        "h = x * 1\nfor _ in range(2):\n    h = h * 3\nloss = h.sum()",
        "h (line 3); h (line 5, iteration 1); h (line 5, iteration 2)",
    ),
    "results of a function": (
        "def f(t): return t * 3\nh = f(x)\nh = f(h)\nloss = h.sum()",
        "h (line 4); h (line 5)",
    ),
    "a function's own": (
        "def f(t):\n    h = t * 3\n    return h + 1\nloss = f(f(x)).sum()",
        "h (line 4, 1st); h (line 4, 2nd)",
    ),
    "write": ("h = x * 2\nh *= 3\nloss = h.sum()", "h (v0); h (v1)"),
    "write and rebinding": (
        "h = x * 2\nh *= 3\nh = h * 5\nloss = h.sum()",
        "h (line 3); h (line 4); h (line 5)",
    ),
    "write through a view": (
        "h = x * 2\nv = h[:2]\nv *= 3\nloss = v.sum() + h.sum()",
        "h (v0); h (v1); v",
    ),
    "view of a temporary": ("v = (x * 2)[:2]\nv *= 3\nloss = v.prod()", "v"),
    "view written where it is made": ("v = (x * 2)[:2].mul_(3)\nloss = v.prod()", "v"),
    "view used around a write": (
        "h = x * 2\nv = h[:2]\na = v * 5\nh *= 3\nloss = (a + v).sum()",
        "h (v0); h (v1); v (v0); v (v1); a",
    ),
    "element": ("h = x * 2\nh[0] *= 3\nloss = h.prod()", "h (v0); h (v1); h (v2)"),
    "leaf on another's memory": (
        "h = x * 2\nd = h.detach().requires_grad_()\nloss = (d * d + h).sum()",
        "h; d",
    ),
    "two leaves on one memory": ("d = x.detach().requires_grad_()\nloss = (d * d + x).sum()", "d"),
    "parameter from a tensor": (
        "t = torch.ones(4)\nw = nn.Parameter(t)\nloss = (w * x).sum()",
        "w",
    ),
    "hook": ("h = x * 2\nh.register_hook(lambda g: -g)\nloss = (h * h).sum()", "h"),
}


@pytest.mark.parametrize(("body", "expected"), CELLS.values(), ids=CELLS)
def test_each_named_gradient_is_what_a_hook_on_that_tensor_gets(watched, body, expected):
    cell = f"{X}{body}\nloss.backward()"
    names = checked_names(watched(cell).trace, cell) - {"x", "loss"}
    assert names == set(expected.split("; "))


def test_parts_of_a_sum_are_called_so_where_no_node_adds_them_up(watched):
    cell = f"{X}h = x * 2\nloss = (h * h).sum()\ntorch.autograd.grad(loss, h)"
    trace = watched(cell).trace
    assert [row.name for row in rows_of(trace)][-2:] == ["part of ∂loss/∂h"] * 2


def test_a_second_seed_is_a_part_of_the_sum(watched):
    cell = f"{X}h = x * 2\nloss = h.sum()\ntorch.autograd.backward([loss, h], [None, x.detach()])"
    trace = watched(cell).trace
    assert [row.name for row in rows_of(trace)][:3] == ["∂L/∂loss", "part of ∂L/∂h", "∂L/∂h"]


def test_past_the_limit_no_repeat_gets_the_name_of_another(shell, watched):
    shell.run_line_magic("config", "AutogradWatch.max_steps = 8")
    trace = watched(f"""{X}ws = [torch.ones(4, requires_grad=True) for _ in range(9)]
outs = []
for n in range(9):
    outs.append(x * ws[n] * n)
loss = torch.stack(outs).sum()
loss.backward()""").trace
    rows = rows_of(trace)
    assert {row.name for row in rows if row.name.startswith("part of")} == {"part of ∂loss/∂x"}
    named = [row.name for row in rows if row.role == "in" and "s[" in row.name]
    assert len(named) == len(set(named)) > 9


STATEMENTS = [
    "{new} = {a} * {n}",
    "{new} = {a} + {b} * {n}",
    "{new} = {a}.clone().sin() + {b}",
    "{new} = {a}.view(2, 2).t().reshape(4)",
    "{new} = ({a} * {n}).view(4)",
    "{new} = {a}",
    "{new} = scale({a}, {n})",
    "{new} = scale(scale({a}, 2), {n}) + {b}",
    "p, q = {a}.chunk(2)\n{new} = torch.cat([q * {n}, p, p])[:4]",
    "s, m = torch.std_mean({a} + x)\n{new} = {b} * 2 + s * {n} + m",
    "{a} *= {n}",
    "{a} += {b} * {n}",
    "{a}[:2] *= {n}",
    "v = {a}[1:3]\nv *= {n}\n{new} = {b} + v.sum()",
    "for _ in range(2):\n    {a} = {a} * {n} + {b}",
    "for _ in range(2):\n    {a} *= {n}",
]


def generated(seed):
    choose, lines = random.Random(seed).choice, []
    for _ in range(7):
        a, b, new = (choose("hgk") for _ in range(3))
        lines.append(choose(STATEMENTS).format(a=a, b=b, new=new, n=choose([2, 3, -1, 0.5])))
    scale = "def scale(t, n):\n    u = t * n\n    return u + 1\n"
    start = f"{X}{scale}h = x * 2\ng = x + 1\nk = x * x\n"
    return start + "\n".join(lines) + "\nloss = (h + 2 * g - k).sum()\nloss.backward()"


@pytest.mark.parametrize("seed", range(40))
def test_so_it_is_in_generated_programs(watched, seed):
    run = watched(cell := generated(seed))
    assert run.error is None and len(checked_names(run.trace, cell)) > 3


def test_the_box_of_an_op_with_several_outputs_names_them_all(watched):
    svg = watched(f"{X}a, b = x.split([1, 3])\np = torch.cat([x, x]).unbind()").trace.to_svg()
    labels = having(svg, "node")
    assert "a, b · v0 SplitWithSizesBackward0 line 3" in labels
    assert any(label.startswith("p[0], p[1], …, p[7]") for label in labels)


def test_a_result_with_no_name_is_called_what_it_is(watched):
    trace = watched(f"{X}loss = (x.view(2, 2).t().chunk(2)[1] * 2).sum()\nloss.backward()").trace
    assert [row.name[7:] for row in rows_of(trace) if row.role == "in"] == [
        "loss",
        "(mul result, line 3)",
        "(split result[1], line 3)",
        "(a view, line 3)",
        "(view of x)",
        "x",
    ]


def test_no_rule_speaks_of_in_and_out():
    formulas = [part for rule in words._RULES.values() for part in rule.split("`")[1::2]]
    assert not {"in", "out", "−in"} & {word for formula in formulas for word in formula.split()}


LAYER = "layer = nn.Tanh()\n"
# What comes before `h = layer(x)`, on line 4, and after it. Then the row and what it says.
HOOKS = {
    "tensor": ("", "h.register_hook(lambda g: g * 2)", "in", "the hook on line 6"),
    "leaf": ("x.register_hook(lambda g: g.flip(0))", "", "in", "the hook on line 4"),
    "in place": ("", "h.register_hook(lambda g: g.neg_())", "in", "the hook on line 6"),
    "by torch": ("", "h.register_hook(torch.neg)", "in", "the hook on line 6"),
    "with no op": ("z = -x.detach()", "h.register_hook(lambda g: z)", "in", "the hook on line 6"),
    "named": ("def flip(g): return -g", "h.register_hook(flip)", "in", "the hook flip on line 4"),
    "one of three": (
        "",
        "h.register_hook(lambda g: g.clone())\nh.register_hook(lambda g: -g)\nh.register_hook(id_)",
        "in",
        "the hook on line 7",
    ),
    "two": (
        "",
        "h.register_hook(lambda g: -g)\nh.grad_fn.register_prehook(lambda g: (g[0] * 2,))",
        "in",
        "the hook on line 6, then by the hook on line 7",
    ),
    "node": ("", "h.grad_fn.register_hook(lambda g, _: (-g[0],))", "out", "the hook on line 6"),
    "module": (
        "layer.register_full_backward_hook(lambda m, g, _: (-g[0],))",
        "",
        "out",
        "the hook on line 4",
    ),
    "before a module": (
        "layer.register_full_backward_pre_hook(lambda m, g: (-g[0],))",
        "",
        "out",
        "the hook on line 4",
    ),
    "module, the old way": (
        "layer.register_backward_hook(lambda m, g, _: (-g[0],))",
        "",
        "out",
        "the hook on line 4",
    ),
    "accumulated": (
        "def flip(p): p.grad.neg_()",
        "x.register_post_accumulate_grad_hook(flip)",
        ".grad",
        "the hook flip on line 4",
    ),
}


def hooked_cell(before, after, size):
    return dedent(f"""
x = torch.linspace(0, 1, {size}, requires_grad=True); id_ = lambda g: None
{LAYER}{before}
h = layer(x)
{after}
loss = (h * 2 + h * 3).sum()
loss.backward()""")


@pytest.mark.filterwarnings("ignore:Using a non-full backward hook")
@pytest.mark.parametrize("size", [3, 100])
@pytest.mark.parametrize(("before", "after", "role", "hook"), HOOKS.values(), ids=HOOKS)
def test_a_hook_is_named_where_it_changes_a_gradient(watched, before, after, role, hook, size):
    run, plain = watched(cell := hooked_cell(before, after, size)), {"torch": torch, "nn": torch.nn}
    changed = [(row.role, row.change) for row in rows_of(run.trace) if row.change]
    assert changed == [(role, f"changed by {hook}")]
    assert f"; changed by {hook}" in text_of(run.trace)
    exec(cell, plain)
    assert torch.equal(run.ns["x"].grad, plain["x"].grad)
    for name in "xh":
        assert len(run.ns[name]._backward_hooks or ()) == len(plain[name]._backward_hooks or ())


@pytest.mark.parametrize("result", ["None", "g", "g.clone()", "g * 1"])
@pytest.mark.parametrize("size", [3, 100])
def test_a_hook_that_changes_nothing_is_not_named(watched, result, size):
    cell = hooked_cell("", f"h.register_hook(lambda g: {result})", size)
    trace = watched(cell.replace("h * 3", "h * float('nan')")).trace
    assert not any(row.change for row in rows_of(trace))


def test_a_hook_on_one_piece_is_named_in_its_row(watched):
    trace = watched(f"{X}a, b = x.chunk(2)\nb.register_hook(torch.neg)\n(a * b).sum().backward()")
    (row,) = [row for row in rows_of(trace.trace) if row.change]
    assert (row.name, row.before.values, row.figure.values) == ("∂L/∂b", "1 2", "-1 -2")


def test_a_change_by_a_hook_that_we_never_saw_is_still_said(shell, watched):
    shell.run_cell(f"{X}h = x * 2\nh.register_hook(lambda g: g * 3)")
    trace = watched("(h + h).sum().backward()").trace
    assert [row.change for row in rows_of(trace) if row.change] == ["changed on the way here"]


def test_hooks_keep_their_order_and_may_go_or_raise_during_the_pass(watched):
    run = watched(f"""{X}calls = []
once = x.register_hook(lambda g: calls.append("once") or once.remove())
x.register_hook(lambda g: calls.append("always") or (None if len(calls) < 4 else 1 / 0))
for _ in range(3):
    (x * 2).sum().backward()""")
    assert run.ns["calls"] == ["once", "always", "always", "always"]
    assert type(run.error) is ZeroDivisionError and len(run.ns["x"]._backward_hooks) == 1
