"""Follow the card as a user would, and compare the outcome with PyTorch's."""

import gc
from pathlib import Path

import pytest
import torch

from ..conftest import IMPORTS
from ..example_cells import Case, cases_in, each, run


@pytest.fixture(autouse=True)
def _quick(shell, monkeypatch):
    """Formatting a traceback, and the collection in each reset, take longer than the cells."""
    monkeypatch.setattr(shell.InteractiveTB, "structured_traceback", lambda *args, **kwargs: [])
    monkeypatch.setattr(gc, "collect", lambda: 0)


def listed_in(name):
    found = []
    for block in (Path(__file__).parent / name).read_text(encoding="utf-8").split("## ")[1:]:
        heading, _, text = block.partition("\n")
        title, _, expected = heading.partition(" ")
        cells = [cell.rstrip("\n") + "\n" for cell in (IMPORTS, *text.split("# %%\n"))]
        found.append(pytest.param(Case(Path(title), "any", cells, {}), expected, id=title))
    return pytest.mark.parametrize(("case", "expected"), found)


def followed(shell, case):
    watched = run(shell, case.cells, "")
    finding = watched.matching(case)[0]
    assert finding.proposal, finding.message
    assert finding.suggestion.startswith(finding.proposal.description)
    repaired = run(shell, watched.repaired(case, finding.proposal), "")
    assert not repaired.error and repaired.alarms == [], finding.message
    return finding, repaired


@each([case for case in cases_in(".", "repairs", "measuring") if case.kind != "clean"])
def test_an_example_cell_ends_as_its_twin(shell, case):
    _, repaired = followed(shell, case)
    if "result" in repaired.tensors:
        twin = run(shell, case.twin.cells)
        torch.testing.assert_close(repaired.result, twin.result, rtol=1e-4, atol=1e-6)


@listed_in("same_meaning.txt")
def test_every_value_and_gradient_is_as_if_nothing_saved_were_written(shell, case, expected):
    finding, repaired = followed(shell, case)
    with torch.autograd.graph.saved_tensors_hooks(lambda t: t.detach().clone(), lambda t: t):
        meant = run(shell, case.cells)
    assert not meant.error
    for name, (values, _) in meant.tensors.items():
        actual, right = (torch.tensor(v).double() for v in (repaired.tensors[name][0], values))
        assert torch.allclose(actual, right, atol=1e-5), f"{name}: {finding.suggestion}"


@listed_in("on_purpose.txt")
def test_an_edit_that_must_change_the_computation_is_the_usual_one(shell, case, expected):
    finding, _ = followed(shell, case)
    assert expected in finding.suggestion
