"""Whose code is whose, and the line inside a library."""

import sys

import pytest

from ..conftest import lines

LAYER = """import torch
class Gate(torch.nn.Module):
    def forward(self, t):
        y = t.sigmoid()
        y *= 2
        return y
"""
USE = "x = torch.ones(2, requires_grad=True)\nout = {}.Gate()(x)\nout.sum().backward()"


@pytest.fixture
def package(tmp_path, monkeypatch):
    """Makes a package `gates`, with the record that `pip install --target` leaves, or without."""

    def make(files, is_installed=True):
        for name, text in files.items():
            (tmp_path / "gates").mkdir(exist_ok=True)
            (tmp_path / "gates" / name).write_text(text)
        if is_installed:
            (tmp_path / "gates-1.dist-info").mkdir()
            record = "".join(f"gates/{name},,\n" for name in files)
            (tmp_path / "gates-1.dist-info" / "RECORD").write_text(record)
        monkeypatch.syspath_prepend(tmp_path)
        __import__("gates")

    yield make
    for name in [name for name in sys.modules if name.startswith("gates")]:
        del sys.modules[name]


def test_an_installed_package_shows_its_own_lines_under_the_users(watched, package):
    package({"__init__.py": LAYER})
    run = watched("import gates; " + USE.format("gates"))
    saved, write = run.finding.saved.library, run.finding.write.library
    assert lines(run.finding) == (3, 3, 4)
    assert (saved.lineno, write.lineno, write.source) == (4, 5, "y *= 2")
    assert "gates/__init__.py, line 5: y *= 2" in run.finding.message
    assert "gates/__init__.py:5\n           | y *= 2" in str(run.trace)
    assert {step.location.cell for step in run.trace.steps} == {run.finding.write.cell}
    assert "`--include gates`" in run.finding.suggestion


def test_a_trainer_shows_its_own_line_in_all_three_rows(watched, package):
    package({"__init__.py": LAYER + "def fit(x):\n    Gate()(x).sum().backward()\n"})
    finding = watched("import gates; gates.fit(torch.ones(2, requires_grad=True))").finding
    assert [mark.place.location.library.lineno for mark in finding.marks] == [4, 5, 8]
    assert finding.raised.library.source == "Gate()(x).sum().backward()"


def test_a_torch_layer_inside_a_library_shows_the_line_that_calls_it(watched, package):
    package(
        {
            "__init__.py": """from torch import nn
class Gate(nn.ModuleList):
    def __init__(self):
        super().__init__([nn.Sigmoid(), nn.ReLU(inplace=True)])
    def forward(self, t):
        y = self[0](t)
        return self[1](y)
"""
        }
    )
    finding = watched("import gates; " + USE.format("gates")).finding
    assert (finding.saved.library.lineno, finding.write.library.lineno) == (6, 7)


def test_a_package_that_was_not_installed_is_the_users(watched, package):
    package({"__init__.py": LAYER}, is_installed=False)
    run = watched("import gates; " + USE.format("gates"))
    assert lines(run.finding) == (4, 5, 4) and run.finding.write.library is None


@pytest.mark.parametrize(
    ("name", "found"), [("gates", (4, 5)), ("gates.layer", (4, 5)), ("gates.other", (3, 3))]
)
def test_include_makes_a_package_or_a_submodule_the_users(watched, package, name, found):
    package({"__init__.py": "from .layer import Gate", "layer.py": LAYER, "other.py": ""})
    run = watched("import gates; " + USE.format("gates"), f"--view none --include {name}")
    assert lines(run.finding)[:2] == found


GENERATOR = f"""import importlib.util, pathlib, tempfile
def generate():
    with tempfile.NamedTemporaryFile("w", suffix=".py", dir=pathlib.Path(__file__).parents[1], delete=False) as file:
        file.write({LAYER!r})
    spec = importlib.util.spec_from_file_location("gates_made", file.name)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
"""


def test_code_that_a_library_generates_is_not_the_users(watched, package):
    package({"__init__.py": GENERATOR})
    run = watched("import gates; " + USE.format("gates.generate()"))
    assert lines(run.finding) == (3, 3, 4) and len(run.trace.steps) == 3


def test_a_compiled_template_is_not_the_users(watched):
    pytest.importorskip("jinja2")
    run = watched("""
        import jinja2
        text = jinja2.Template("{% for n in range(9) %}{{ n }}{% endfor %}").render()
    """)
    assert run.ns["text"] == "012345678" and len(run.trace.steps) == 2


def test_torchs_own_lines_show_where_one_line_of_the_users_would_say_it_all(watched):
    run = watched("""
        net = nn.Sequential(nn.Linear(3, 3), nn.Sigmoid(), nn.Dropout(inplace=True))
        net(torch.ones(2, 3)).sum().backward()
    """)
    assert "in torch/nn/modules/dropout.py, line" in run.finding.message
    assert "F.dropout(" in run.finding.write.library.source


def test_the_inside_of_a_plain_layer_or_an_optimizer_is_left_off_the_card(watched):
    run = watched("""
        layer, x = nn.Linear(3, 3), torch.ones(2, 3, requires_grad=True)
        loss = layer(x).sum()
        loss.backward(retain_graph=True)
        torch.optim.SGD(layer.parameters()).step()
        loss.backward()
    """)
    assert "F.linear(" in run.finding.saved.library.source
    assert ".py" not in run.finding.message
    assert not any(mark.place.location.library for mark in run.finding.marks)


def test_restoring_weights_under_a_graph_that_nobody_uses_is_not_remarked_on(watched):
    cell = """
        layer, x = nn.Linear(3, 3), torch.ones(2, 3, requires_grad=True)
        kept = layer(x)
        layer(x).sum().backward()
        layer.load_state_dict(nn.Linear(3, 3).state_dict())
    """
    assert watched(cell).trace.findings == []
    run = watched(cell + "    kept.sum().backward()")
    assert lines(run.finding) == (3, 5, 6) and "param.copy_(" in run.finding.message
