"""The limits in `pyproject.toml`."""

import pytest
import torch

import inplace_magic


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda text: (tmp_path / "pyproject.toml").write_text(f"[tool.inplace_magic]\n{text}")


def steps_of_a_loop(**limits):
    with inplace_magic.watch(**limits) as trace:
        for _ in range(500):
            torch.ones(1)
    return len(trace.steps)


def test_an_argument_wins_over_the_project_and_that_over_the_default(project):
    usual, few = steps_of_a_loop(), steps_of_a_loop(max_steps=10)
    project("max-steps = 10")
    assert steps_of_a_loop() == few < usual == steps_of_a_loop(max_steps=300)


def test_config_wins_over_the_project_even_with_the_default(project, watched, shell):
    cell = "for _ in range(500):\n    torch.ones(1)"
    usual = len(watched(cell).trace.steps)
    project("max_steps = 10")
    assert len(watched(cell).trace.steps) < 20
    shell.run_line_magic("config", "AutogradWatch.max_steps = 300")
    assert len(watched(cell).trace.steps) == usual


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("max-steps = -1", "0 or more"),
        ("max-steps = 1.5", "whole number"),
        ("stop-after = true", "whole number"),
        ("stop-after = 0", "1 or more"),
        ("copy-budget-mb = nan", "0 or more"),
        ("trial-seconds = inf", "or less"),
        ("trials = 'thread'", "auto, fork, spawn"),
        ("max-step = 3", "unknown key 'max-step'"),
    ],
)
def test_a_bad_value_is_refused_with_its_file_and_its_cause(project, line, cause):
    project(line)
    with pytest.raises(ValueError, match=f"pyproject.toml.*{cause}"):
        inplace_magic.watch()
