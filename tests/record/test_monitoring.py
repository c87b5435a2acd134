"""From Python 3.12 on, watching lives beside other tools and switches off what it does not need."""

import copy
import io
import pdb
import sys

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import inplace_magic

from ..conftest import CAN_MONITOR, lines

pytestmark = pytest.mark.skipif(not CAN_MONITOR, reason="needs sys.monitoring")

if CAN_MONITOR:
    from inplace_magic.record.capture.adapters import monitoring, quiet_loops

X = "x = torch.ones(2, requires_grad=True)\n"
BROKEN = f"{X}y = x.exp()\ny += 1\ny.sum().backward()"


def our_tools():
    return [n for n in range(6) if sys.monitoring.get_tool(n) == "inplace_magic"]


def test_a_trace_function_gets_every_line_and_so_do_we(watched):
    seen = []

    def coverage(frame, event, arg):
        if event == "line":
            seen.append(frame.f_lineno)
        return coverage if {"x", "exp"} <= set(frame.f_code.co_names) else None

    before = sys.gettrace()
    sys.settrace(coverage)
    try:
        run = watched(BROKEN)
        assert sys.gettrace() is coverage
    finally:
        sys.settrace(before)
    assert seen[:3] == [2, 3, 4] and lines(run.finding) == (3, 4, 5) and run.trace.complete


def test_the_tool_is_there_only_while_watching():
    others = our_tools()  # a thread that an earlier test has left may still be watched
    with inplace_magic.watch():
        assert len(our_tools()) == 1
    assert our_tools() == others


def test_a_library_function_is_reported_only_once(monkeypatch):
    asked, is_wanted = [], monitoring._Monitor._is_wanted
    monkeypatch.setattr(
        monitoring._Monitor,
        "_is_wanted",
        lambda self, native: asked.append(native.f_code) or is_wanted(self, native),
    )
    with inplace_magic.watch():
        for _ in range(5):
            copy.copy([1])
    assert asked.count(copy.copy.__code__) == 1


def test_a_package_is_followed_once_it_is_included(watched):
    cell = "import copy\nmade = copy.copy([1])"
    files = [
        {step.location.filename for step in watched(cell, options).trace.steps}
        for options in ("--view none", "--view none --include copy")
    ]
    assert copy.__file__ not in files[0] and copy.__file__ in files[1]


@pytest.mark.parametrize(
    ("commands", "is_complete"),
    [("next\nnext\nnext\ncontinue\n", True), ("p y.add_(1)\ncontinue\n", False)],
)
def test_stepping_is_checked_and_what_is_typed_is_not(watched, monkeypatch, commands, is_complete):
    def hook():
        pdb.Pdb(nosigint=True).set_trace(sys._getframe(1))

    monkeypatch.setattr(sys, "stdin", io.StringIO(commands))
    monkeypatch.setattr(sys, "breakpointhook", hook)
    run = watched(f"{X}y = x.exp()\nbreakpoint()\nz = 1\ny += 1\ny.sum().backward()")
    assert run.trace.complete == is_complete and lines(run.finding) == (3, 6, 7)


BODY = [
    "n += 1",
    "word = str(n).upper()",
    "seen.append(n)",
    "if n % 7 == 3:\n    continue",
    "if n % 50 == 49:\n    break",
    "if n % 5:\n    m = n\nelse:\n    m = 0",
    "for j in range(n % 3):\n    m = j",
    "m = (n +\n     1)",
    "m = helper(n) if n > 60 else 0",
    "m = 1 // (n - 77)",
    "targets[n >= when] += 1",
    "if n >= when:\n    y.add_(1)",
]
LOOPS = ["for i in range(30):", "while (n := n + 1) % 31:"]


def outcome(path, program, when, turns_between_looks):
    path.write_text(program)
    x = torch.ones(2, requires_grad=True)
    variables = {"when": when, "seen": [], "x": x}
    code = compile(program, str(path), "exec")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(quiet_loops, "TURNS_BETWEEN_LOOKS", turns_between_looks)
        patch.setattr(monitoring._monitor.quiet, "_until_look", turns_between_looks)
        with inplace_magic.watch(max_steps=3) as trace:
            variables["y"] = y = x.exp()
            variables["targets"] = [0, y]
            try:
                exec(code, variables)
                y.sum().backward()
            except (RuntimeError, ZeroDivisionError):
                pass
    messages = [finding.message for finding in trace.findings]
    return trace._report.recording.statements, messages, variables["seen"]


@settings(max_examples=60)
@given(
    body=st.lists(st.sampled_from(BODY), min_size=1, max_size=5),
    loop=st.sampled_from(LOOPS),
    when=st.integers(1, 120),
)
def test_quiet_loops_change_no_count_and_no_finding(tmp_path_factory, body, loop, when):
    indented = "\n".join(body).replace("\n", "\n        ")
    program = f"""def helper(n):
    return n
def work(n):
    {loop}
        n += 1
        {indented}
    return n
n = 0
for _ in range(4):
    n = work(n)
"""
    path = tmp_path_factory.mktemp("loops") / "program.py"
    assert outcome(path, program, when, 2) == outcome(path, program, when, 10**9)


def test_a_plain_loops_lines_are_switched_off(shell, watched):
    shell.user_ns.update(quiet=monitoring._monitor.quiet, most=0)
    run = watched(f"""{X}y = x.exp()
targets = [0, y]
for turn in range(1, 3001):
    most = max(most, quiet.turns)
    targets[turn == 2999] += 1
y.sum().backward()""")
    assert lines(run.finding) == (3, 7, 8) and "iteration 2,999" in run.finding.message
    assert run.ns["most"] > 2000 and run.trace._report.recording.statements == 4 + 3 * 3000 + 1
