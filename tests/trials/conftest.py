import os
import sys
import textwrap

import pytest

FIX = "--view none --fix"
FAULT = """
x = torch.ones(3, requires_grad=True)
y = x.exp()
y += 1
y.sum().backward()
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(params=["fork", "spawn"])
def runner(request, shell):
    shell.run_line_magic("config", f"AutogradWatch.trials = {request.param!r}")
    return request.param


@pytest.fixture
def earlier(shell):
    """Runs a cell that prepares the watched one, and gives its label."""

    def run(cell):
        result = shell.run_cell(textwrap.dedent(cell), store_history=True)
        result.raise_error()
        return f"In[{result.execution_count}]"

    return run


@pytest.fixture
def fixed(watched):
    """Runs `--fix` on a fault between two pieces of code. Only trials reach the second."""

    def run(before="", after=""):
        cell = textwrap.dedent(before).strip("\n") + FAULT + textwrap.dedent(after).strip("\n")
        return watched(cell, FIX)

    return run


@pytest.fixture
def one_repair_is_enough(monkeypatch):
    monkeypatch.setattr("inplace_magic.fix.fixes.MAX_VERIFIED", 1)


def best(run):
    return run.alarms[0].fixes[0]


def contents(folder):
    """Every file with its bytes and time, and every folder."""
    return {
        str(path.relative_to(folder)): path.is_file()
        and (path.read_bytes(), os.stat(path).st_mtime_ns, os.stat(path).st_mode)
        for path in folder.rglob("*")
    }


MODEL = """\
import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(2, 2)

    def forward(self, t):
        größe = self.linear(t).exp()
        größe += 1  # keep it above one
        return größe
"""
REPAIRED = MODEL.replace("größe += 1", "größe = größe + 1")
TRAIN = "net(torch.ones(2)).sum().backward()"


@pytest.fixture
def module(folder, monkeypatch):
    """The path of `my_model.py`, which can be imported once it is written."""
    monkeypatch.syspath_prepend(folder)
    yield folder / "my_model.py"
    sys.modules.pop("my_model", None)
