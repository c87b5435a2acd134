"""Reads the cells in tests/cases, and runs them plain or watched. Its README has the format."""

import gc
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import pytest
import torch

from .conftest import reset

FOLDER = Path(__file__).parent / "cases"
SEVERITIES = ("error", "warning", "note")
_HEADER = re.compile(r"# (clean|error|warning|note|after|cured|try|fix|card)(?:: (.*))?\n")
_MARKS = re.compile(r" +# ((?:@[\w:-]+ ?)+)$", re.MULTILINE)


@dataclass
class Case:
    path: Path
    header: dict
    marked: list  # the cells with their marks. Only the last is watched

    @property
    def name(self):
        return self.path.stem

    @property
    def cells(self):
        return [_MARKS.sub("", cell) for cell in self.marked]

    @property
    def is_clean(self):
        return "clean" in self.header

    @property
    def twin(self):
        path = self.path.with_suffix(".fixed.py")
        return read(path) if path.exists() else None

    @property
    def marks(self):
        """The (cell, line) pairs that bear each mark, the magic being line 1."""
        marks = {}
        for index, cell in enumerate(self.marked):
            first = 2 if index == len(self.marked) - 1 else 1
            for number, text in enumerate(cell.splitlines(), first):
                if found := _MARKS.search(text):
                    for mark in found[1].split():
                        marks.setdefault(mark[1:], set()).add((index, number))
        return marks


class Said(NamedTuple):
    """A finding, as a case names it."""

    severity: str
    kind: str
    write: tuple | None


@dataclass
class Outcome:
    error: str
    tensors: dict
    trace: object
    labels: list  # of the cells, such as In[3]

    @property
    def alarms(self):
        return [finding for finding in self.trace.findings if finding.severity != "note"]

    @property
    def result(self):
        return self.tensors["result"][0].double()

    def place(self, location):
        if location is None or location.cell not in self.labels:
            return None
        return self.labels.index(location.cell), location.lineno

    def said(self, finding):
        return Said(str(finding.severity), str(finding.kind), self.place(finding.write))

    def main_finding(self, case):
        """The finding that the case's header and marks describe, or None."""
        marks = {role: at for role, at in case.marks.items() if ":" not in role}
        for finding in self.trace.findings:
            if case.header.get(finding.severity) == finding.kind:
                if all(self.place(getattr(finding, role)) in at for role, at in marks.items()):
                    return finding
        return None

    def repaired(self, case, fix):
        return [fix.sources.get(*pair) for pair in zip(self.labels, case.cells, strict=True)]


def read(path):
    text, header = path.read_text(encoding="utf-8"), {}
    while line := _HEADER.match(text):
        header[line[1]], text = line[2], text[line.end() :]
    return Case(path, header, [cell.rstrip("\n") + "\n" for cell in text.split("\n# %%\n")])


CASES = {path.stem: read(path) for path in sorted(FOLDER.glob("*/*.py"))}
TRAINING = (FOLDER / "training.py").read_text(encoding="utf-8")


def each(cases):
    return pytest.mark.parametrize(
        "case", [pytest.param(case, id=f"{case.path.parent.name}/{case.name}") for case in cases]
    )


def tensors(namespace):
    found = {"<rng>": torch.get_rng_state()}
    for name, value in namespace.items():
        if isinstance(value, torch.Tensor) and not name.startswith("_"):
            found[name] = value
        elif isinstance(value, torch.nn.Module):
            found |= {f"{name}.{k}": t for k, t in value.state_dict(keep_vars=True).items()}
    leaves = {n: t for n, t in found.items() if t._base is None and t.is_leaf}
    found |= {f"{n}.grad": leaf.grad for n, leaf in leaves.items() if leaf.grad is not None}
    return {
        name: (tensor.data.to_dense().clone(), tensor.is_inference() or tensor._version)
        for name, tensor in found.items()
    }


def run(shell, case, options=None, cells=None):
    """Run a case, or other `cells` in its place, in an empty namespace.

    With `options`, even empty ones, the last cell is watched.
    """
    with mock.patch.object(gc, "collect"):  # it takes longer than most cells
        reset(shell)
    torch.manual_seed(0)
    if "after" in case.header:
        shell.run_cell(TRAINING, silent=True)
    cells = cells or case.cells
    if options is not None:
        cells = [*cells[:-1], f"%%autograd_watch -o trace --view none {options}\n{cells[-1]}"]
    # So does drawing a traceback, and nothing here reads one.
    with mock.patch.object(shell.InteractiveTB, "structured_traceback", return_value=[]):
        results = [shell.run_cell(cell, store_history=True) for cell in cells]
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
    errors = [e for r in results for e in (r.error_before_exec, r.error_in_exec) if e is not None]
    if errors and isinstance(errors[0], AssertionError):
        raise errors[0]
    return Outcome(
        repr(errors[0]).partition("\\n")[0] if errors else "",
        tensors(shell.user_ns),
        shell.user_ns.get("trace"),
        [f"In[{result.execution_count}]" for result in results],
    )
