"""`Fix.apply()`: files keep their form, live objects get the new code, and a refusal costs nothing."""

import ast
import importlib
import os
import re
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from inplace_magic.fix.apply.files import rewrite
from inplace_magic.fix.apply.update import Update
from inplace_magic.model import Source
from inplace_magic.source.document import document
from inplace_magic.source.edit import Edit, FlagBuiltOff
from inplace_magic.source.edited import EditedSource

from .conftest import MODEL, REPAIRED, TRAIN, contents


@pytest.fixture
def imported(module, earlier, watched):
    """Gives the proposal for a model whose file holds these bytes."""

    def run(data=None):
        module.write_bytes(data or MODEL.encode())
        earlier("from my_model import Net\nnet = Net()")
        return watched(TRAIN).finding.proposal

    return run


SAVED_AS = {
    "plain": lambda text: text.encode(),
    "crlf and bom": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "tabs, no last newline": lambda text: text.replace("    ", "\t").rstrip().encode(),
    "latin-1": lambda text: f"# coding: latin-1\n{text}".encode("latin-1"),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_the_file_keeps_its_form_and_the_model_its_weights(shell, module, imported, watched, form):
    fix = imported(SAVED_AS[form](MODEL))
    module.chmod(0o751)
    net = shell.user_ns["net"]
    weight, values = net.linear.weight, net.linear.weight.detach().clone()
    fix.apply()
    assert (
        module.read_bytes() == SAVED_AS[form](REPAIRED) and module.stat().st_mode & 0o777 == 0o751
    )
    assert [path.name for path in module.parent.iterdir() if path.is_file()] == [module.name]
    run = watched(TRAIN)
    assert run.error is None and run.trace.complete and run.trace.findings == []
    assert net.linear.weight is weight and torch.equal(weight, values)
    assert any(step.location.source.startswith("größe = größe + 1") for step in run.trace.steps)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path, fix: path.write_text(MODEL + "# mine\n", "utf-8"), "changed since the run"),
        (lambda path, fix: path.chmod(0o444), "read-only"),
        (lambda path, fix: path.unlink(), "No such file"),
    ],
)
def test_a_refusal_changes_neither_file_nor_model(shell, module, imported, spoil, cause):
    fix = imported()
    spoil(module, fix)
    before, code = contents(module.parent), shell.user_ns["Net"].forward.__code__
    with pytest.raises(RuntimeError, match=cause):
        fix.apply()
    assert contents(module.parent) == before and shell.user_ns["Net"].forward.__code__ is code


def test_several_files_are_written_all_or_none_and_through_links(tmp_path, monkeypatch):
    (tmp_path / "real.py").write_text("a = 1\n")
    (tmp_path / "a.py").symlink_to("real.py")
    (tmp_path / "b.py").write_text("a = 1\n")
    sources = [Source(str(tmp_path / name), None, ("a = 1",)) for name in ("a.py", "b.py")]
    texts = [EditedSource.by(Edit("", source, ((4, 5, "2"),))) for source in sources]
    replace = os.replace

    def fail_on_the_second(old, new):
        if new.name == "b.py":
            raise OSError(28, "No space left on device")
        replace(old, new)

    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="No space left"):
        patch.setattr(os, "replace", fail_on_the_second)
        rewrite(texts)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["a = 1\n"] * 3
    rewrite(texts)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["a = 2\n"] * 3
    assert (tmp_path / "a.py").is_symlink()
    with pytest.raises(RuntimeError, match="holds this repair already"):
        rewrite(texts)


@given(st.lists(st.sampled_from(["\n", "\r\n"]), min_size=1, max_size=6), st.data())
def test_untouched_lines_keep_their_own_ends(tmp_path_factory, ends, data):
    path = tmp_path_factory.getbasetemp() / "mixed.py"
    old = [f"a{number} = 1" for number in range(len(ends))]
    saved = [line + end for line, end in zip(old, ends, strict=True)]
    path.write_bytes("".join(saved).encode())
    first = data.draw(st.integers(0, len(old)))
    last = data.draw(st.integers(first, len(old)))
    new = [*old[:first], *["b = 2"] * data.draw(st.integers(1, 3)), *old[last:]]
    added = "b = 2\n" * (len(new) - len(old) + last - first)
    change = first * len("a0 = 1\n"), last * len("a0 = 1\n"), added
    rewrite([EditedSource.by(Edit("", Source(str(path), None, tuple(old)), (change,)))])
    written = path.read_bytes().decode().splitlines(keepends=True)
    assert [line.rstrip() for line in written] == new
    assert [line for line in written if line[0] == "a"] == saved[:first] + saved[last:]


def test_an_earlier_cell_is_handed_over_and_quoted_anew(earlier, watched, capsys):
    second = "        größe.tanh_().data.mul_(t.numel() - 1)\n        return"
    label = earlier("\n\n" + MODEL.replace("        return", second) + "net = Net()")
    fix = watched(TRAIN).finding.proposal
    fix.apply()
    said = capsys.readouterr().out
    assert f"Make this change in {label}:\n\n{fix.diff}" in said and fix.sources[label] in said
    assert watched(TRAIN).error is None
    write = watched("net(torch.ones(2, 2)).sum().backward()").alarms[0].write
    assert write.cell == label
    assert fix.sources[label].split("\n")[write.lineno - 1].strip() == write.source
    with pytest.raises(RuntimeError, match="has been repaired"):
        fix.apply()


def test_the_old_text_of_a_class_that_was_defined_again_is_not_handed_over(
    earlier, watched, capsys
):
    earlier(MODEL + "net = Net()")
    fix = watched(TRAIN).finding.proposal
    newer = earlier(MODEL.replace("Linear(2, 2)", "Linear(2, 5)"))
    fix.apply()
    said = capsys.readouterr().out
    assert f"Make this change in {newer}" in said and "Linear(2, 2)" not in said


def test_a_decorator_from_another_cell_is_no_newer_version(earlier, watched, capsys):
    earlier("def logged(f):\n    return lambda *args: f(*args)")
    label = earlier(
        MODEL.replace("    def forward", "    @logged\n    def forward") + "net = Net()"
    )
    watched(TRAIN).finding.proposal.apply()
    said = capsys.readouterr().out
    assert f"Make this change in {label}:" in said and "newer version" not in said


@pytest.mark.parametrize("top", ["from torch import nn\n", '"""No import."""\n'])
def test_an_import_that_an_edit_adds_reaches_the_live_code(module, earlier, watched, top):
    module.write_text(f"{top}@(lambda f: f)\ndef step(w):\n    w -= 0.5 * w.grad\n")
    earlier("from my_model import step\nw = torch.ones(1, requires_grad=True)")
    cell = "w.grad = None\nw.sum().backward()\nstep(w)"
    fix = watched(cell, "--view none --fix").finding.fixes[0]
    assert fix.verified and "+import torch" in fix.diff, fix.reason
    fix.apply()
    run = watched(cell)
    assert run.error is None and run.ns["w"].item() == 0.5


def update_of(shell, earlier, cell, pattern, new):
    """Runs a cell, and gives the update for an edit of each match. `False` is a flag's edit."""
    earlier(cell + "\ndef marker(): pass")
    cells = shell.magics_manager.registry["AutogradWatch"].sources.with_functions()
    doc = document(cells[shell.user_ns["marker"].__code__.co_filename])
    changes = [(*match.span(), new) for match in re.finditer(pattern, doc.text)]
    live = None
    if new == "False":
        calls = [doc.range(node) for node in doc.parent if isinstance(node, ast.Call)]
        live = FlagBuiltOff(max(span for span in calls if span[0] < changes[0][0] < span[1]))
    return Update(EditedSource.by(Edit("", doc.source, tuple(changes), live=live)), cells)


def test_closures_decorated_functions_and_lambdas_get_their_new_code(shell, earlier):
    cell = (
        "def make(k):\n    return lambda: k + ONE\n"
        "class A:\n    @property\n    @torch.no_grad()\n    def p(self): return ONE\n"
        "    @staticmethod\n    def s(): return [ONE for _ in 'a'][0]\n"
        "f, pair, a = make(0), (lambda: ONE, lambda: 5), A()"
    )
    update = update_of(shell, earlier, cell.replace("ONE", "1"), "1", "2")
    update.make()
    assert update.past_line is None
    assert shell.ev("f(), a.p, a.s(), pair[0](), pair[1]()") == (2, 2, 2, 2, 5)


OWN = "class Net(nn.Module):\n    def __init__(self):\n        super().__init__()\n"
FLAGS = {  # ON is edited, and `nn.ReLU(True)` is not
    f"{OWN}        self.a, self.b = nn.ReLU(ON), nn.ReLU(True)\nnet = Net()": "a",
    f"{OWN}        self.s = nn.Sequential(nn.ReLU(True), nn.ReLU(ON))\nnet = Net()": "s.1",
    f"{OWN}        self.s = nn.ModuleList([nn.ReLU(ON), nn.ReLU(True)])\nnet = Net()": "s.0",
    f"{OWN}        self.b, layers = nn.ReLU(True), []\n        layers.append(nn.ReLU(ON))\n"
    "        self.s = nn.Sequential(*layers, nn.ELU(inplace=True))\nnet = Net()": "s.0",
    f"{OWN}        self.a = nn.ReLU(ON)\nnet = nn.Sequential(Net(), nn.ReLU(True), Net())": "0.a 2.a",
    "net = nn.Sequential(nn.ReLU(True), nn.Sequential(nn.ReLU(ON)))": "1.0",
    "def block(): return nn.Sequential(nn.Tanh(), nn.ReLU(ON))\n"
    "net = nn.Sequential(block(), nn.ReLU(True), nn.Tanh())": "0.1",
}


@pytest.mark.parametrize("cell", FLAGS, ids=range(len(FLAGS)))
def test_the_live_flags_become_those_of_a_model_built_anew(shell, earlier, cell):
    def flags():
        return {n: m.inplace for n, m in shell.ev("net").named_modules() if hasattr(m, "inplace")}

    edited = cell.replace("ON", "inplace=False")
    update = update_of(
        shell, earlier, cell.replace("ON", "inplace=True"), "(?<=ReLU.inplace=)True", "False"
    )
    before = flags()
    update.make()
    live = flags()
    assert [name for name in live if live[name] != before[name]] == FLAGS[cell].split()
    assert (update.past_line, update.built_line) == (None, None)
    earlier(edited)
    assert flags() == live


def test_a_library_layer_gets_its_flag_at_once(earlier, watched):
    earlier("""
        layer = nn.TransformerEncoderLayer(4, 1, 4)
        layer.dropout.inplace = True
        net = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
    """)
    for name in ("layer", "net"):
        cell = f"for _ in range(2):\n    {name}(torch.ones(1, 1, 4)).sum().backward()"
        watched(cell).alarms[0].proposal.apply()
        assert watched(cell).error is None


def test_an_expanded_buffer_of_a_live_model_gets_memory_of_its_own(earlier, watched):
    earlier("""
        class Mean(nn.Module):
            def __init__(self):
                super().__init__()
                self.register_buffer("mean", torch.ones(1).expand(3))
            def forward(self, t):
                self.mean += t
        net = Mean()
    """)
    cell = "net(torch.arange(3.0))"
    watched(cell).finding.proposal.apply()
    run = watched(cell)
    assert run.error is None and run.ns["net"].mean.tolist() == [1, 2, 3]


def test_flags_that_cannot_be_told_apart_are_left_alone(shell, earlier):
    cell = f"{OWN}        self.s = nn.Sequential(*[nn.ReLU(ON)] * 2, *[nn.ReLU(True)] * 2)\nnet = Net()"
    update = update_of(
        shell, earlier, cell.replace("ON", "inplace=True"), "(?<=inplace=)True", "False"
    )
    assert update.modules == [] and update.built_line == 4


def test_a_file_that_was_edited_since_its_import_is_not_quoted(shell, module, imported, watched):
    imported()
    module.write_text("# a new first line\n" + MODEL.replace("+= 1", "*= 3"), "utf-8")
    run = watched(TRAIN)
    assert run.finding.write.source == "" and run.finding.proposal is None
    assert "my_model.py has changed" in run.trace.gaps[0] and "*= 3" not in run.trace.to_html()

    shell.user_ns["net"] = importlib.reload(sys.modules["my_model"]).Net()
    run = watched(TRAIN)
    assert run.finding.write.source.startswith("größe *= 3") and run.trace.complete


def test_lines_are_right_after_autoreload_has_patched_a_function(shell, module, imported, watched):
    autoreload = pytest.importorskip("IPython.extensions.autoreload")  # IPython 7's needs `imp`

    imported()
    shell.register_magics(magics := autoreload.AutoreloadMagics(shell))
    try:
        shell.run_line_magic("autoreload", "")
        module.write_text(
            "# a new first line\n" + MODEL.replace("+= 1", "*= torch.ones(2)"), "utf-8"
        )
        os.utime(module, (0, module.stat().st_mtime + 5))
        magics._reloader.check(check_all=True)
        run = watched("net = Net()\n" + TRAIN)
    finally:
        del shell.magics_manager.registry["AutoreloadMagics"]
    assert run.trace.complete and run.finding.write.lineno == 13
    assert run.finding.write.source.startswith("größe *= torch.ones(2)")
