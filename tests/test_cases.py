"""Every example cell: watching changes nothing, the finding is exact, and the repair works."""

import re
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch

FOLDER = Path(__file__).parent / "cases"
NOTES = ("argument-write", "alias-write")


@dataclass
class Case:
    name: str
    kind: str
    cell: str
    marks: dict


def read(name):
    header, *body = (FOLDER / f"{name}.py").read_text().splitlines()
    roles = [(re.findall(r"@(saved|write|raised)\b", text), n) for n, text in enumerate(body, 2)]
    cell = "\n".join(re.sub(r"\s+# (@\w+ ?)+$", "", text) for text in body) + "\n"
    return Case(name, header.split()[-1], cell, {r: n for found, n in roles for r in found})


CASES = [read(path.stem) for path in sorted(FOLDER.glob("*.py"))]
FAULTY = [case for case in CASES if case.kind != "clean"]


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=[case.name for case in cases])


def tensors(namespace):
    found = {"<rng>": torch.get_rng_state()}
    for name, value in namespace.items():
        if isinstance(value, torch.Tensor) and not name.startswith("_"):
            found[name] = value
        elif isinstance(value, torch.nn.Module):
            found |= {f"{name}.{k}": t for k, t in value.state_dict(keep_vars=True).items()}
    leaves = {n: t for n, t in found.items() if t._base is None and t.is_leaf}
    found |= {f"{n}.grad": leaf.grad for n, leaf in leaves.items() if leaf.grad is not None}
    return {n: (t.data.tolist(), t.is_inference() or t._version) for n, t in found.items()}


def run_plain(shell, cell):
    shell.reset(new_session=False)
    torch.manual_seed(0)
    error = shell.run_cell(cell).error_in_exec
    outcome = repr(error), tensors(shell.user_ns)
    shell.reset(new_session=False)
    torch.manual_seed(0)
    return outcome


def matching(case, run):
    pool = run.trace.findings if case.kind in NOTES else run.alarms
    return [
        finding
        for finding in pool
        if finding.kind == case.kind
        and all(getattr(getattr(finding, r), "lineno", None) == n for r, n in case.marks.items())
    ]


@each(CASES)
@pytest.mark.parametrize("max_steps", [300, 0])
def test_same_result_and_exact_finding(shell, watched, case, max_steps):
    plain = run_plain(shell, case.cell)
    shell.run_line_magic("config", f"AutogradWatch.max_steps = {max_steps}")
    run = watched(case.cell)
    assert (repr(run.error), tensors(run.ns)) == plain
    if case.kind == "clean":
        assert run.alarms == []
        assert not run.trace.findings or case.name == "clean_dead_branch"
    else:
        assert matching(case, run), str(run.trace)
        assert len(run.alarms) <= 1


@each(FAULTY)
def test_every_view_draws(watched, case):
    trace = watched(case.cell).trace
    assert trace.findings[0].headline in str(trace)
    assert "</svg>" in trace.to_html()
    assert case.kind in trace.to_json()


@each(FAULTY)
def test_verified_repairs_work(shell, watched, case):
    plain = run_plain(shell, case.cell)
    run = watched(case.cell, "--view none --fix")
    assert (repr(run.error), tensors(run.ns)) == plain
    fixes = [fix for finding in matching(case, run) for fix in finding.fixes if fix.verified]
    assert fixes, str(run.trace)
    twin = run_plain(shell, read(f"{case.name}.fixed").cell)[1]
    for fix in fixes:
        shell.reset(new_session=False)
        repaired = watched(fix.cell)
        assert repaired.error is None and repaired.alarms == []
        if "result" in twin and fix is fixes[0]:
            torch.testing.assert_close(repaired.ns["result"], torch.tensor(twin["result"][0]))
