"""What one op costs past `max_steps`, in Python calls. Unlike a time, that count is exact."""

from collections import Counter
from functools import partial

import pytest

from inplace_magic.record.program.user_code import PACKAGE_DIR
from inplace_magic.record.state.cross_cell import CrossCellState

from ..conftest import dedent

AT_TOP_LEVEL = """
    for _ in range({turns}):
        h = w * 2
        {line}
"""
IN_A_METHOD = """
    class Block(torch.nn.Module):
        def forward(self, x, w):
            h = w * 2
            {line}
            return h

    block = Block()
    for _ in range({turns}):
        block(x, w)
"""
# The most calls that the line may cost, at the top level and in a method. Python 3.11 needs one fewer.
BUDGETS = {
    "h.shape": (1, 1),
    "[x + 1]": (10, 10),
    "[x @ w]": (21, 21),
    "h += 1": (27, 32),
    "total.add_(1)": (25, 45),
}


SETUP = """
import sys
x, total, w = torch.ones(2, 2), torch.ones(2), torch.ones(2, 2, requires_grad=True)
"""


def our_calls(shell, cell):
    """Python reports none of the calls inside a line's own event to a profiler."""
    calls = []
    count = partial(note_call, calls)
    shell.user_ns["count"] = count
    body = f"sys.setprofile(count)\n{cell}\nsys.setprofile(None)"
    shell.run_cell(f"%%autograd_watch -o trace --view none\n{body}").raise_error()
    assert shell.user_ns["trace"].complete
    return calls


def note_call(calls, frame, event, arg):
    if event == "call" and frame.f_code.co_filename.startswith(PACKAGE_DIR):
        calls.append(frame.f_code.co_filename.removeprefix(PACKAGE_DIR))


def calls_of(shell, template, line):
    def of_ten_turns(line):
        cells = [dedent(template).format(line=line, turns=turns) for turns in (1, 20, 10)]
        _, more, fewer = (len(our_calls(shell, cell)) for cell in cells)  # the first fills caches
        return more - fewer

    return (of_ten_turns(line) - of_ten_turns("pass")) // 10


@pytest.fixture
def counting(shell, monkeypatch):
    # What an earlier test has left alive can make a rule ask to hear of every write.
    monkeypatch.setattr("inplace_magic.recorder._cross_cell", CrossCellState())
    shell.run_line_magic("config", "AutogradWatch.max_steps = 0")
    shell.run_cell(SETUP).raise_error()
    return shell


@pytest.mark.parametrize("line", BUDGETS)
def test_an_op_stays_within_its_budget_of_calls(counting, line):
    found = [calls_of(counting, where, line) for where in (AT_TOP_LEVEL, IN_A_METHOD)]
    assert all(0 < calls <= most for calls, most in zip(found, BUDGETS[line], strict=True)), found


def test_a_write_that_concerns_no_rule_calls_none(counting):
    our_calls(counting, "total.add_(1)\ntotal.add_(1)")  # its first two may be to a temporary
    more, fewer = (our_calls(counting, f"for _ in range({n}):\n    total.add_(1)") for n in (9, 1))
    added = Counter(more) - Counter(fewer)
    assert added and not any(file.startswith("rules") for file in added)
