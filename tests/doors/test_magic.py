"""A watched cell behaves as a plain one, and bad input gets a clear error."""

import asyncio
import json
import re
import sys
import traceback
import warnings

import pytest
import torch
from IPython.core.error import UsageError

import inplace_magic
from inplace_magic.notebook.output import Progress
from inplace_magic.record.capture import calls
from inplace_magic.timeline import steps
from inplace_magic.trace import STRICT_VARIABLE

from ..conftest import CAN_MONITOR, dedent, lines

BROKEN = "x = torch.ones(2, requires_grad=True)\ny = x.exp()\ny += 1\ny.sum().backward()\n"
WATCH = "%%autograd_watch --view none\n"


@pytest.mark.parametrize(
    "cell",
    [
        "print('a')\n1 + 1",
        "1 + 1;",
        "'é' + '#';  # quiet",
        "text = '''a\n  b'''\ntext",
        "%pwd",
        "name = 'x'\n!echo {name}\nname",
        "'{x} $y'",
        "# nothing but a comment",
        "class A:\n    n = 1\n[A.n + i for i in range(2)]",
        "def f(a):\n    seen = locals()\n    b = 2\n    return seen\nf(1)",
        "def f():\n    n = 0\n    def g():\n        nonlocal n\n        n += 1\n    g()\n    return n\nf()",
    ],
)
def test_same_value_and_output(shell, capfd, cell):
    plain = shell.run_cell(cell, store_history=True), capfd.readouterr().out
    watched = shell.run_cell(WATCH + cell, store_history=True), capfd.readouterr().out
    assert watched[0].success and watched[0].result == plain[0].result
    assert re.sub(r"\[\d+\]", "", watched[1]) == re.sub(r"\[\d+\]", "", plain[1])


@pytest.mark.parametrize(
    "cell",
    [
        BROKEN,
        "def f(t):\n    return F.linear(t, torch.ones(5, 5))\nf(torch.ones(2))",
        "try:\n    F.softmax(torch.ones(2), 7)\nexcept IndexError:\n    1 / 0",
        "x = (1,\ny = 2 +",
        "if True:\nx = 1",
        "return 1",
    ],
)
def test_same_traceback(shell, capsys, cell):
    def shown(text):
        result = shell.run_cell(text, store_history=True)
        error = result.error_before_exec or result.error_in_exec
        output = re.sub(
            r"In ?\[\d+\]|<(ipython-input-|cell line|module)[^>]*>(\(\))?",
            "",
            capsys.readouterr().out,
        )
        frames = traceback.extract_tb(error.__traceback__)
        assert not result.success and all("inplace_magic/" not in f.filename for f in frames)
        return type(error), output

    assert shown(WATCH + cell) == shown("#" + WATCH + cell)
    assert "showtraceback" not in vars(shell)


def test_warnings_point_at_the_users_line(watched):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        run = watched(
            "x = torch.ones(2)\nF.mse_loss(x[:, None], x)\nfrom_c = (x.requires_grad_() * 2).grad"
        )
    cell = run.trace.steps[0].location.filename
    assert [(w.filename, w.lineno) for w in caught] == [(cell, 3), (cell, 4)]


@pytest.mark.parametrize(
    "options",
    [
        "--nope",
        "--view big",
        "-o 1x",
        "--save a.png",
        "--save /no/such/a.svg",
        "'",
        "--ignore typo",
        "--include no_such_package",
    ],
)
def test_a_bad_option_stops_the_cell_from_running(shell, options):
    result = shell.run_cell(f"%%autograd_watch {options}\nran = True")
    assert isinstance(result.error_in_exec, UsageError) and "ran" not in shell.user_ns


@pytest.mark.parametrize(
    "saved_as",
    [
        lambda cell: cell.replace("\n", "\r\n"),
        lambda cell: "\ufeff" + cell,
        lambda cell: cell.replace("    ", "\t"),
        lambda cell: cell.replace("y", "größe"),
        lambda cell: cell.rstrip(),
    ],
)
def test_cells_as_people_save_them(shell, saved_as):
    cell = "x = torch.ones(2, requires_grad=True)\ny = x.exp()\nif True:\n    y += 1\ny.sum().backward()\n"
    with pytest.raises(RuntimeError, match="inplace operation"):
        shell.run_cell_magic("autograd_watch", "--view none --fix", saved_as(cell))
    vars(shell).pop("showtraceback", None)
    (finding,) = inplace_magic.last_trace().findings
    assert lines(finding) == (3, 5, 6) and finding.fixes[0].verified
    assert re.search(r"\n\s+(y|größe) = \1 \+ 1\n", finding.fixes[0].cell)


def test_leading_blank_lines_count(shell):
    shell.run_cell(WATCH + "\n\n" + BROKEN)
    assert lines(inplace_magic.last_trace().findings[0]) == (5, 6, 7)


def test_nested_magics_are_steps(watched):
    run = watched("x = torch.ones(1)\n%time y = x.add_(1) + 1")
    assert {c.name: c.kind for c in run.changes(3).values()} == {"x": "written", "y": "created"}
    assert run.trace.steps[1].location.source.startswith("%time")


def test_top_level_await_says_what_to_do(watched):
    run = watched("import asyncio\nawait asyncio.sleep(0)")
    assert isinstance(run.error, UsageError) and "%autograd_watch on" in str(run.error)


def test_a_cell_with_no_tensors_says_so(watched, capsys):
    watched("n = 1", "--view auto")
    assert capsys.readouterr().out == "No tensors were used.\n"


def test_the_view_appears_when_the_cell_is_interrupted(watched, capsys):
    run = watched("x = torch.ones(1)\nx += 1\nraise KeyboardInterrupt", "--view text")
    assert isinstance(run.error, KeyboardInterrupt) and run.changes(3)["x"].kind == "written"
    assert "ended with KeyboardInterrupt" in capsys.readouterr().out


def test_a_real_interrupt_gives_the_trace_so_far(watched):
    run = watched("""
        import signal, threading
        x = torch.zeros(1)
        threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
        while True:
            x += 1
    """)
    assert isinstance(run.error, KeyboardInterrupt) and run.changes(6)["x"].kind == "written"


@pytest.mark.parametrize(
    ("owner", "method"), [(calls.Calls, "before"), (calls.Calls, "after"), (steps.StepLog, "_end")]
)
def test_our_own_fault_leaves_the_run_alone(watched, monkeypatch, owner, method):
    monkeypatch.setattr(owner, method, lambda *args: 1 / 0)
    with pytest.raises(AssertionError, match="ZeroDivisionError"):
        watched("x = torch.ones(2).neg_()")
    monkeypatch.delenv(STRICT_VARIABLE)
    run = watched("x = torch.ones(2)\nx += 1")
    assert run.error is None and run.ns["x"].tolist() == [2, 2]
    assert "incomplete" in str(run.trace)


@pytest.mark.skipif(CAN_MONITOR, reason="only Python 3.11 needs the trace function")
def test_another_trace_function_comes_back(watched):
    def debugger(frame, event, arg):
        return None

    before = sys.gettrace()
    sys.settrace(debugger)
    try:
        watched(BROKEN)
        assert sys.gettrace() is debugger
        run = watched("import sys\nsys.settrace(None)\nx = torch.ones(1)\nx += 1")
        assert run.changes(5)["x"].kind == "written" and sys.gettrace() is debugger
        run = watched("import sys\nsys.settrace(lambda *_: None)\nx = torch.ones(1)\nx += 1")
        assert not run.trace.complete
        assert sys.gettrace() is debugger and "debugger" in run.trace.gaps[0]
    finally:
        sys.settrace(before)


def test_a_mode_that_the_cell_leaves_on_stays_on(watched):
    run = watched("meta = torch.device('meta'); meta.__enter__()")
    try:
        assert torch.ones(1).is_meta and torch._C._len_torch_function_stack() == 1
    finally:
        run.ns["meta"].__exit__(None, None, None)


@pytest.mark.parametrize("suffix", ["html", "svg", "dot", "json"])
def test_save(watched, tmp_path, suffix):
    path = tmp_path / f"my trace.{suffix}"
    watched(BROKEN, f"--view none --save '{path}'")
    text = path.read_text(encoding="utf-8")
    assert text.startswith(
        {"html": "<!doctype", "svg": "<svg", "dot": "digraph", "json": "{"}[suffix]
    )
    assert suffix != "json" or json.loads(text)["findings"][0]["write"]["lineno"] == 4


def test_help_config_reload_and_unload(shell, watched):
    help_text = shell.find_cell_magic("autograd_watch").__doc__
    assert "--advise" in help_text and "sealed process" in " ".join(help_text.split())
    shell.run_line_magic("autograd_watch", "on")
    shell.run_line_magic("reload_ext", "inplace_magic")
    shell.run_line_magic("config", "AutogradWatch.max_values = 0")
    assert watched("x = torch.ones(1)").changes(2)["x"].after.values is None
    shell.run_line_magic("unload_ext", "inplace_magic")
    assert shell.find_cell_magic("autograd_watch") is None
    assert not any("AutogradWatch" in repr(c) for c in shell.events.callbacks["pre_run_cell"])


def test_on_speaks_only_of_errors_and_warnings(shell, capsys):
    shell.run_cell("%autograd_watch on  # until further notice")
    assert "Watching every cell" in capsys.readouterr().out
    shell.run_cell("import asyncio\nx = torch.ones(2, requires_grad=True)\ny = x.exp()", True)
    assert capsys.readouterr().out == ""
    shell.run_cell("\nawait asyncio.sleep(0)\ny += 1", True)
    assert re.search(r"warning.*Line 3 of In\[\d+\] overwrote `y`", capsys.readouterr().out)
    for answer in ("Stopped watching every cell.\n", "Watching every cell was not on.\n"):
        shell.run_cell("%autograd_watch off")
        assert capsys.readouterr().out == answer
    shell.run_cell("z = x.exp(); z += 1")
    assert capsys.readouterr().out == ""
    asyncio.set_event_loop(None)


def test_an_exception_that_leaves_watch_carries_the_diagnosis():
    x = torch.ones(2, requires_grad=True)
    with pytest.raises(RuntimeError) as caught, inplace_magic.watch() as trace:
        y = x.exp()
        y += 1
        y.sum().backward()
    assert "overwrote `y`" in caught.value.__notes__[0]
    assert all("inplace_magic/" not in f.filename for f in traceback.extract_tb(caught.tb))
    with pytest.raises(AssertionError, match="y [+]= 1"):
        trace.check()


def test_watch_nests(watched):
    run = watched(
        dedent("""
        import inplace_magic
        x = torch.ones(1)
        with inplace_magic.watch() as inner:
            x += 1
        x += 2
    """)
    )
    assert [step.location.lineno for step in run.ns["inner"].steps if step.changes] == [5]
    assert run.changes(6)["x"].after.values == (4,) and run.ns["inner"].complete
    with pytest.warns(RuntimeWarning, match="incomplete.*another watch"):
        run.trace.check()


def test_on_takes_options_and_outlives_a_reload(shell, capsys):
    shell.run_cell("%autograd_watch on --ignore leaf-write")
    shell.run_cell("%reload_ext inplace_magic")
    shell.run_cell("torch.ones(1, requires_grad=True).add_(1)")
    assert inplace_magic.last_trace().ignored
    shell.run_cell(BROKEN)
    assert "overwrote `y`" in capsys.readouterr().out
    for line in ("%unload_ext inplace_magic", "%load_ext inplace_magic", BROKEN):
        shell.run_cell(line)
    assert "overwrote `y`" not in capsys.readouterr().out


@pytest.mark.parametrize("line", ["", "maybe", "off now", "on --fix", "on --ignore typo"])
def test_a_bad_switch_is_refused(shell, line):
    with pytest.raises(UsageError):
        shell.run_line_magic("autograd_watch", line)


@pytest.mark.parametrize("cell", ["%autograd_watch --help", "%%autograd_watch -h\nran = True"])
def test_help_is_no_error(shell, capsys, cell):
    assert shell.run_cell(cell).success and "ran" not in shell.user_ns
    assert "--include PACKAGE" in capsys.readouterr().out


def test_progress_stays_out_of_captured_output_and_is_taken_back(shell, monkeypatch):
    shown = []
    monkeypatch.setattr(shell, "kernel", object(), raising=False)
    monkeypatch.setattr(shell.display_pub, "publish", lambda data, **kw: shown.append((data, kw)))
    shell.user_ns["progress"] = progress = Progress(shell, enabled=True)
    shell.run_cell("%%capture out\nprogress.show('<b>')")
    progress.clear()
    assert shell.user_ns["out"].outputs == []
    (line, first), (empty, last) = shown
    assert "&lt;b&gt;" in line["text/html"] and not any(empty.values())
    assert last == {**first, "update": True} != first
