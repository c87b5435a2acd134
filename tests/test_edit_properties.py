"""Following the cards of a generated program leaves the loss as meant, and its true derivative.

The oracle is the program as meant, run with no autograd: there every write goes through, and a
finite difference of its loss is the gradient.
"""

import queue
from textwrap import indent
from typing import NamedTuple

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from inplace_magic.model import Kind

from .test_properties import EXAMPLES, watch_with_source


class Fault(NamedTuple):
    """Lines that compute `t` from the leaves `a` and `b`, and a line that writes it.

    A line `x|y` is `x` in the faulty program, and `y` in the one as meant.
    """

    make: str
    write: str = ""  # empty if the fault is all in `make`
    other: str = "a.cos() * 2"  # a tensor that the same line writes with no harm


SCALED = """\
class Scaled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 3
    @staticmethod
    def backward(ctx, grad):
        return grad.mul_(3)
t = a.sin() + Scaled.apply(a * 2)"""
SHIFTED = """\
def shifted(values):
    values += 1|    values = values + 1
    return values
u = a * 2
t = shifted(u)
t = t * u"""
SNAPSHOT = """\
w = A.clone()
best = w.detach()|best = w.clone()
w -= 0.5
t = a * best * w"""
DESCENT = """\
w = A.clone().requires_grad_()
for _ in range(3):
    w.square().sum().backward()
    with torch.no_grad():
        w = w - 0.1 * w.grad|        w = (w - 0.1 * w.grad).requires_grad_()
t = a * w.detach()"""
SUMMED = """\
w, total = A.clone().requires_grad_(), 0
for _ in range(3):
    w.grad = None|    w.grad, total = None, 0
    total += w.square().sum()
    total.backward()
    w.data -= 0.1 * w.grad
t = a * w.detach() * total.item()"""
CACHED = """\
torch.manual_seed(0)
layer = torch.nn.utils.parametrizations.weight_norm(torch.nn.Linear(4, 4).double())
opt = torch.optim.SGD(layer.parameters(), 0.1)
with torch.nn.utils.parametrize.cached():
    layer(A).square().sum().backward()
    opt.step()
    out = layer(A)|out = layer(A)
t = a * out.detach()"""
WRITES = ("t += a", "t.mul_(0.7)", "t[0] = 0.25", "t = relu(t)", "t = t.sub_(0.3)")
FAULTS = {
    Kind.SAVED_OVERWRITTEN: [Fault("t = a.tanh()", write) for write in WRITES],
    Kind.SILENT_OVERWRITE: [
        Fault("t = a.tanh()", write) for write in ("t.data.mul_(0.7)", "t.data[::2] = 0.25")
    ],
    Kind.LEAF_WRITE: [
        Fault("t = A.new_zeros(4, requires_grad=True)|t = A.new_zeros(4)", "t += a.sin()")
    ],
    Kind.VIEW_WRITE: [
        Fault(f"whole = torch.cat([a, a * 2])\nt, rest = whole.{split}", "t *= 3")
        for split in ("chunk(2)", "split(4)")
    ],
    Kind.OVERLAP_WRITE: [Fault("t = a.sum().expand(4)|t = a.sum().repeat(4)", "t += a")],
    Kind.INFERENCE_WRITE: [Fault("with torch.inference_mode(): t = A + 1|t = A + 1", "t *= 3")],
    Kind.REFUSED_WRITE: [
        Fault("whole = A.repeat(2)\nt = whole[:4]", "torch.sin(a, out=t)"),
        Fault("t = torch.arange(4)|t = torch.arange(4.0)", "t /= 2", "A * 2"),
    ],
    Kind.LOST_WRITE: [
        Fault("t = a * 2", "t[torch.randperm(4)[:2]].add_(3)|t[torch.randperm(4)[:2]] += 3"),
        Fault("t = torch.arange(4)|t = torch.arange(4.0)", "t.float().div_(2)", "A.float()"),
    ],
    Kind.GRADIENT_CUT: [
        Fault("t = a * 2", "t.data += b.sin()"),
        Fault("t = a * 2", "with torch.no_grad():\n    t += c"),
    ],
    Kind.GRADIENT_WRITE: [Fault(SCALED)],
    Kind.ARGUMENT_WRITE: [Fault(SHIFTED)],
    Kind.ALIAS_WRITE: [Fault(SNAPSHOT)],
    Kind.REBOUND_PARAMETER: [Fault(DESCENT)],
    Kind.KEPT_HISTORY: [Fault(SUMMED)],
    Kind.STALE_CACHE: [Fault(CACHED)],
}
REPAIRABLE = [kind for kind in Kind if kind is not Kind.PROTECTED_WRITE]  # only the user knows
# Lines that give `t` another holder, and the expression that reads it there.
HOLDERS = [
    ("", "t"),
    ("kept = t", "kept"),
    ("kept = {'t': [t]}", "kept['t'][0]"),
    ("kept = [*[0] * 300, t, *[0] * 300]", "kept[300]"),
    ("kept = queue.Queue(); kept.put(t)", "kept.get()"),
    ("kept = torch.utils.data.TensorDataset(t)", "kept.tensors[0]"),
    ("kept = (lambda held: lambda: held)(t)", "kept()"),
    (
        "kept, tap = [], torch.nn.Identity()\n"
        "tap.register_forward_hook(lambda module, given, output: kept.append(output))\n"
        "tap(t)",
        "kept[0]",
    ),
]
# Each runs the write on `t`. The last three also run it on `u`, which relies on it.
LAYOUTS = [
    "{make}\n{write}",
    "{make}\ncount = 1; {write}; count += 1\nu = u * count",
    "def step(t):\n{inner_write}\n    return t\nstep(u)\n{make}\nt = step(t)",
    "def step(t):\n{inner_write}\n    return t\n{make}\nt = step(t)\nstep(u)",
    "t = u\nfor turn in range(2):\n{inner_write}\n    if not turn:\n{deep_make}",
]
START = """\
torch.manual_seed(0)
relu, whole, c = torch.nn.ReLU(inplace=True), 0, b.sin()
u = {other}
"""
END = """
loss = ((a + t).sin() + (a + {held}).cos() + (a + u).tanh()).sum() + (a.sum() + whole).sin().sum()
"""
A = torch.tensor([0.3, -0.7, 1.1, 0.4], dtype=torch.float64)
STEP = 1e-6


def program_of(fault, holder, layout, side):
    """The faulty program for `side` 0, and the one as meant for -1."""
    make, write = (
        "\n".join(line.split("|")[side] for line in text.split("\n")) for text in fault[:2]
    )
    make = f"{make}\n{holder[0]}"
    if not write or (write.startswith("with") and ";" in layout):
        layout = LAYOUTS[0]
    body = layout.format(
        make=make,
        write=write,
        inner_write=indent(write, "    "),
        deep_make=indent(make, " " * 8),
    )
    return START.format(other=fault.other) + body + END.format(held=holder[1])


def loss_as_meant(program, a=A, b=A):
    namespace = {"torch": torch, "queue": queue, "A": A.clone(), "a": a.clone(), "b": b.clone()}
    exec(program, namespace)
    return namespace["loss"].item()


def follow_the_cards(program, notes):
    """The kinds that a program first gets, then its variables and text once each card is followed.

    The variables are None if a card gives only words.
    """
    text = f"import queue\nA = torch.tensor({A.tolist()}, dtype=torch.float64)\n"
    text += (
        f"a, b = A.clone().requires_grad_(), A.clone().requires_grad_()\n{program}loss.backward()\n"
    )
    kinds = None
    for _ in range(3):
        namespace, error, findings, name = watch_with_source(text, notes)
        kinds = kinds or {finding.kind for finding in findings}
        if not findings:
            assert error is None, text
            return kinds, namespace, text
        if findings[0].proposal is None:
            return kinds, None, text
        text = findings[0].proposal.sources[name]
    pytest.fail(f"three edits did not cure it:\n{text}")


def check(kind, fault, holder, layout):
    """Whether an edit was offered. If so, it must be right."""
    is_note = kind in (Kind.ARGUMENT_WRITE, Kind.ALIAS_WRITE)
    kinds, repaired, text = follow_the_cards(program_of(fault, holder, layout, 0), is_note)
    assert kind in kinds, text
    if repaired is None:
        return False
    meant = program_of(fault, holder, layout, -1)
    assert repaired["loss"].item() == pytest.approx(loss_as_meant(meant)), text
    for leaf in "ab":
        slopes = []
        for nudge in torch.eye(4).double() * STEP:
            above, below = (loss_as_meant(meant, **{leaf: A + sign * nudge}) for sign in (1, -1))
            slopes.append((above - below) / (2 * STEP))
        found = repaired[leaf].grad
        assert ([0] * 4 if found is None else found.tolist()) == pytest.approx(slopes, abs=1e-6), (
            text
        )
    return True


@pytest.mark.parametrize("kind", REPAIRABLE)
def test_with_no_other_holder_each_kind_gets_a_right_edit(kind):
    assert all(check(kind, fault, HOLDERS[0], LAYOUTS[0]) for fault in FAULTS[kind])


ON_ONE_LINE = [(kind, fault) for kind in REPAIRABLE for fault in FAULTS[kind] if fault.write]


@settings(max_examples=EXAMPLES // 3)
@given(st.sampled_from(ON_ONE_LINE), st.sampled_from(HOLDERS), st.sampled_from(LAYOUTS))
def test_no_holder_and_no_other_run_of_the_line_gets_a_wrong_edit(case, holder, layout):
    check(*case, holder, layout)
