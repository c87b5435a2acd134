"""The user has edited a class and run its cell again, and the model still runs the old one."""

import importlib
import os
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from inplace_magic.model import Source
from inplace_magic.source.definitions import do_the_same

from .test_left_over_graphs import block_of

NET = """\
class Net(nn.Module):
    def __init__(self, width=2):
        super().__init__()
        self.linear = nn.Linear(2, width)

    def forward(self, t):
        h = self.linear(t).exp()
        h += 1
        return h
"""
BLOCKS = """\
class Block(nn.Linear):
    def forward(self, t):
        h = super().forward(t).tanh()
        h += 1
        return h
"""
FUNCTION = "def lift(t):\n    h = t.exp()\n    h += 1\n    return h\n"
HOLDER = """\
class Holder(nn.Linear):
    def forward(self, t):
        return {call}(super().forward(t))
model = Holder(2, 2)
model.act = {held}
"""
FLAG = """\
class Net({base}):
    def __init__(self, width):
        super().__init__()
        self.linear, self.squash = nn.Linear(2, width), nn.Sigmoid()
        self.relu = {relu}
"""
FORWARD = "    def forward(self, t):\n        return self.relu(self.squash(self.linear(t)))\n"
RELU = "nn.ReLU(inplace=True)"
TRAIN = "model.zero_grad()\nmodel(torch.ones(2)).sum().backward()"


def mended(text):
    return text.replace("h += 1", "h = h + 1").replace("inplace=True", "")


@pytest.fixture
def cell(shell):
    """Runs a cell, and gives its label."""

    def run(text):
        result = shell.run_cell(text, store_history=True)
        result.raise_error()
        return f"In[{result.execution_count}]"

    return run


def check_cured(shell, cell, watched, built):
    """The watched run is clean, with the gradients of a new model that has the same weights."""
    run = watched(TRAIN)
    assert run.error is None and run.trace.findings == []
    model = shell.user_ns["model"]
    cell(built)
    fresh = shell.user_ns["model"]
    fresh.load_state_dict(model.state_dict())
    cell(TRAIN)
    for own, right in zip(model.parameters(), fresh.parameters(), strict=True):
        assert torch.equal(own.grad, right.grad)


def stack(count):
    return f"model = nn.Sequential(*[Block(2, 2) for _ in range({count})])"


SWAPS = {
    "the model": (NET, "model = Net()", "`model` was built from an older `Net`"),
    "under another name too": (
        NET,
        "model = Net()\nlayer = model.linear\nteacher = Net()",
        "`model` was",
    ),
    "two submodules": (BLOCKS, stack(2), "`model[0]` and `model[1]` were built from"),
    "many submodules": (BLOCKS, "part = 1\n" + stack(9), "and 6 more were built from"),
    "a base": (NET, "class Child(Net):\n    pass\nmodel = Child()", "an older `Net`"),
    "one of two bases": (
        NET,
        "class Mix: pass\nclass Child(Mix, Net):\n"
        "    def forward(self, t):\n        return super().forward(t) * 2\nmodel = Child()",
        "an older `Net`",
    ),
    "a function": (
        FUNCTION,
        HOLDER.format(call="self.act", held="lift"),
        "`model.act` still holds",
    ),
    "a decorated function": (
        "@torch.enable_grad()\n" + FUNCTION,
        HOLDER.format(call="self.act", held="lift"),
        "an older `lift`",
    ),
    "a function in a tuple": (
        FUNCTION,
        HOLDER.format(call="self.act[0]", held="(lift,)"),
        "`lift`",
    ),
    "a partial": (
        FUNCTION,
        "from functools import partial\n" + HOLDER.format(call="self.act", held="partial(lift)"),
        "`model.act.func` still holds",
    ),
    "a hook": (
        FUNCTION.replace("(t)", "(module, inputs, t)"),
        "model = nn.Linear(2, 2)\nmodel.register_forward_hook(lift)",
        "still holds an older `lift`",
    ),
    "an object that is no module": (
        "class Lift:\n    def __call__(self, t):\n        h = t.exp()\n        h += 1\n        return h",
        HOLDER.format(call="self.act", held="Lift()"),
        "`model.act` was built from an older `Lift`",
    ),
    "a custom Function": (
        "class Shift(torch.autograd.Function):\n"
        "    @staticmethod\n    def forward(ctx, h):\n        h += 1\n        return h * 1\n"
        "    @staticmethod\n    def backward(ctx, grad):\n        return grad",
        HOLDER.format(call="(lambda t: self.act(t.tanh()))", held="Shift.apply"),
        "`model.act` still holds an older `Shift`",
    ),
}


@pytest.mark.parametrize("name", SWAPS)
def test_the_new_code_cures_it_and_the_parameters_stay(shell, cell, watched, name):
    definition, built, said = SWAPS[name]
    old = cell(definition)
    cell(built)
    new = cell(mended(definition))
    parameters = list(shell.user_ns["model"].parameters())
    finding = watched(TRAIN).alarms[0]
    assert said in finding.suggestion and finding.proposal is None
    assert f"that of {old}, and not that of {new}" in finding.suggestion
    assert "h + 1" not in finding.suggestion and "teacher" not in finding.suggestion
    cell(block_of(finding))
    assert shell.user_ns.get("part", 1) == 1
    assert list(map(id, shell.user_ns["model"].parameters())) == list(map(id, parameters))
    check_cured(shell, cell, watched, built)


REBUILDS = {
    "a flag": FLAG.format(base="nn.Module", relu=RELU) + FORWARD,
    "a Sequential": FLAG.format(base="nn.Sequential", relu=RELU),
    "a method that builds": FLAG.format(base="nn.Module", relu="self.make()")
    + f"{FORWARD}    def make(self):\n        return {RELU}",
    "a function that builds": f"def make():\n    return {RELU}\n"
    + FLAG.format(base="nn.Module", relu="make()")
    + FORWARD,
}


@pytest.mark.parametrize("name", REBUILDS)
def test_a_change_to_how_it_is_built_needs_a_new_model(shell, cell, watched, name):
    cell(REBUILDS[name])
    cell(built := "model = Net(3).float()")
    cell(mended(REBUILDS[name]))
    weight = shell.user_ns["model"].linear.weight
    finding = watched(TRAIN).finding
    assert "__class__" not in finding.suggestion and "new optimizer" in finding.suggestion
    assert finding.proposal is None
    cell(block_of(finding))
    assert torch.equal(shell.user_ns["model"].linear.weight, weight)
    check_cured(shell, cell, watched, built)


def test_a_part_that_was_built_on_its_own_line_is_built_again_too(shell, cell, watched):
    cell(REBUILDS["a flag"])
    cell(built := "encoder = Net(3)\nmodel = nn.Sequential(encoder, nn.Linear(3, 1))")
    cell(mended(REBUILDS["a flag"]))
    weight = shell.user_ns["encoder"].linear.weight
    cell(block_of(watched(TRAIN).finding))
    assert torch.equal(shell.user_ns["encoder"].linear.weight, weight)
    check_cured(shell, cell, watched, built)


@given(st.lists(st.tuples(st.integers(0, 9), st.sampled_from(["", "# h += 1"])), max_size=5))
def test_comments_and_blank_lines_change_no_definition(insertions):
    lines = NET.splitlines()
    for index, line in insertions:
        lines.insert(index, line)
    old, new = Source("old", None, tuple(NET.splitlines())), Source("new", None, tuple(lines))
    edited = Source("edited", None, tuple(map(mended, lines)))
    assert do_the_same(old, new, "Net", ["__init__", "forward"])
    assert do_the_same(old, edited, "Net", ["__init__"])
    assert not do_the_same(old, edited, "Net", ["forward"])


def test_a_text_that_still_has_the_fault_gets_the_edit_too(shell, cell, watched):
    cell(NET + "model = Net()")
    new = cell("# two lines\n# further down\n" + NET)
    finding = watched(TRAIN).finding
    assert f"line 10 of {new}: `h = h + 1`" in finding.suggestion
    assert "older `Net`" in finding.suggestion and finding.proposal is None
    cell(mended(NET))
    cell(block_of(finding))
    check_cured(shell, cell, watched, "model = Net()")


def test_a_line_that_stays_in_a_changed_method_is_not_said_to_be_at_fault(cell, watched):
    cell(NET + "model = Net()")
    new = cell(NET.replace(".exp()", ".exp().clone()"))
    said = watched(TRAIN).finding.suggestion
    assert f"{new} still has `h += 1`" in said and "h = h + 1" not in said


def test_the_same_cell_under_the_same_name_keeps_its_edit(shell, cell, watched, monkeypatch):
    name_of = shell.compile.get_code_name  # Jupyter's names a cell by its text alone
    monkeypatch.setattr(shell.compile, "get_code_name", lambda raw, code, _: name_of(raw, code, 0))
    for text in (NET, "model = Net()", NET):
        cell(text)
    finding = watched(TRAIN).finding
    assert "h = h + 1" in finding.proposal.diff and "model.__class__ = Net" in finding.suggestion


def test_fix_tries_no_edit_to_the_older_text(cell, watched):
    cell(NET + "model = Net()")
    cell(mended(NET))
    run = watched(TRAIN, "--view none --fix")
    assert run.finding.fixes == [] and "model.__class__ = Net" in run.finding.suggestion
    assert "--fix tried no edit" in str(run.trace)


def test_a_fault_in_the_watched_cell_keeps_its_edit(cell, watched):
    cell(NET.replace("h += 1", "pass") + "model = Net()")
    cell(NET.replace("h += 1", "print"))
    finding = watched("out = model(torch.ones(2))\nout += 1\nout.sum().backward()").finding
    assert "out = out + 1" in finding.proposal.diff and "older `Net`" in finding.suggestion


def test_a_note_gets_the_same_advice(cell, watched):
    text = "class Shift:\n    def by_one(self, h):\n        h += 1\n        return h\n"
    cell(text + "shift = Shift()")
    cell(mended(text))
    use = "a = torch.ones(2)\nb = shift.by_one(a) - 1\nc = a * 2"
    finding = watched(use).finding
    assert finding.kind == "argument-write"
    cell(block_of(finding))
    assert watched(use).trace.findings == []


@pytest.mark.parametrize(
    "later",
    [
        "class Net(Net):\n    def more(self): pass",
        "Net = 3",
        "class Other(nn.Module):\n    def forward(self, t): pass\nNet = Other",
        "del Net",
    ],
)
def test_a_name_that_stands_for_something_else_is_no_newer_definition(cell, watched, later):
    cell(NET + "model = Net()")
    cell(later)
    finding = watched(TRAIN).finding
    assert "older" not in finding.message and finding.proposal is not None


@pytest.fixture
def edit_file(cell, tmp_path, monkeypatch):
    """Builds `model` from a file, and gives the way to change that file."""
    path = tmp_path / "older_model.py"
    monkeypatch.syspath_prepend(tmp_path)
    path.write_text("from torch import nn\n" + NET)
    cell("from older_model import Net")
    cell("model = Net()")

    def edit(text):
        path.write_text("from torch import nn\n" + text)
        os.utime(path, (0, path.stat().st_mtime + 5))

    yield edit
    del sys.modules["older_model"]


def test_a_file_that_was_reloaded(shell, cell, watched, edit_file):
    edit_file(mended(NET))
    importlib.reload(sys.modules["older_model"])
    finding = watched(TRAIN).finding
    assert "from before older_model.py was reloaded" in finding.suggestion
    cell(block_of(finding))
    check_cured(shell, cell, watched, "model = Net()")


@pytest.mark.parametrize("mode", ["2", "2 --full"])
def test_autoreload_leaves_nothing_older(shell, watched, edit_file, mode):
    autoreload = pytest.importorskip("IPython.extensions.autoreload")
    shell.register_magics(magics := autoreload.AutoreloadMagics(shell))
    try:
        if "--full" in mode and not hasattr(magics._reloader, "deduper_reloader"):
            mode = "2"
        shell.run_line_magic("autoreload", mode)
        edit_file(NET.replace("+= 1", "+= 2"))
        magics._reloader.check(check_all=True)
        finding = watched(TRAIN).finding
    finally:
        del shell.magics_manager.registry["AutoreloadMagics"]
    assert finding.write.source == "h += 2" and "an older" not in finding.message
