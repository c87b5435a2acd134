"""The prompt that `--break` opens."""

import io
import pdb
import sys
from types import SimpleNamespace

import pytest
from IPython.core import debugger

from inplace_magic.compat.debugger import stop_before_write
from inplace_magic.compat.other_tracers import _builtin_settrace

NO_HOST = SimpleNamespace(
    adopt=lambda debugger: None, share_events=lambda debugger: None, is_in_program=bool
)


@pytest.fixture(params=[pdb.Pdb, debugger.Pdb])
def session(request, shell, monkeypatch, capsys):
    def run(commands):
        monkeypatch.setattr(sys, "stdin", io.StringIO(commands))
        values = [1]
        stop_before_write(sys._getframe(), "About to write.", NO_HOST, request.param)
        values[0] = 2
        return capsys.readouterr().out

    before = sys.gettrace()
    yield run
    sys.settrace(before)


def test_continue_keeps_the_trace_function(session):
    lines = []

    def tracer(frame, event, arg):
        if frame.f_code is session.__code__:
            lines.append(list(frame.f_locals.get("values", ())))
            return tracer
        return None

    sys.settrace(tracer)
    output = session("p ('seen', values)\ncontinue\n")
    assert sys.gettrace() is tracer and lines[-1] == [2]
    assert output.startswith("About to write.") and "('seen', [1])" in output


def test_next_goes_on_in_the_debugger(session):
    assert "('seen', [2])" in session("next\nnext\np ('seen', values)\ncontinue\n")


def test_quit_ends_the_run_before_the_write(session):
    with pytest.raises(KeyboardInterrupt):
        session("quit\n")


def test_pydevds_settrace_which_warns_is_not_used(monkeypatch):
    builtin, holder = sys.settrace, SimpleNamespace(_original_tracing=sys.settrace)
    monkeypatch.setitem(
        sys.modules, "pydevd_tracing", SimpleNamespace(TracingFunctionHolder=holder)
    )
    monkeypatch.setattr(sys, "settrace", lambda function: pytest.fail("PYDEV DEBUGGER WARNING"))
    found = _builtin_settrace()
    monkeypatch.undo()
    assert found is builtin
