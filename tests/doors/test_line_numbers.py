"""Findings carry the line numbers of the editor's gutter, whatever IPython did to the cell."""

import re
import traceback

import pytest

import inplace_magic
from inplace_magic.source.cells import compile_cell

from ..conftest import lines

SAVE, WRITE, NEED = "y = torch.ones(2, requires_grad=True).exp()", "y += 1", "y.sum().backward()"
BROKEN = f"{SAVE}\n{WRITE}\n{NEED}\n"
WATCH = "%%autograd_watch --view none\n"
BODIES = [
    "\n\n" + BROKEN,
    "%%time\n" + BROKEN,
    "%%capture\n" + BROKEN,
    "%%capture out\n\n%%time\n\n%time n = 1\n" + BROKEN,
    "!echo a \\\n  b \\\n  c\n" + BROKEN,
    f"{SAVE}\nif True:\n    %time n = 1 + \\\n  2\nn = 1 + \\\n  2\n{WRITE}\nn = %sx echo \\\n a\n{NEED}",
    "%%time\n%time n = 1 + \\\n  2\n" + BROKEN,
    "text = 'a\u2028b\x0cc'\n" + BROKEN,
    "%%time\ntext = '''a\u2028b\x0cc'''\n" + BROKEN,
]


def assert_named_as_typed(shell, cell):
    label = f"In[{shell.execution_count}]"
    shell.run_cell(cell, store_history=True)
    trace = inplace_magic.last_trace()
    (finding,) = trace.findings
    assert lines(finding) == tuple(cell.split("\n").index(s) + 1 for s in (SAVE, WRITE, NEED))
    assert (finding.write.source, finding.write.cell) == (WRITE, label)
    assert "overwrote `y`" in finding.headline and "get_ipython" not in str(trace)
    assert len({step.location.filename for step in trace.steps}) == 1
    assert "showtraceback" not in vars(shell) and type(shell.compile) is shell.compiler_class


@pytest.mark.parametrize("body", BODIES)
def test_below_the_magic(shell, body):
    assert_named_as_typed(shell, WATCH + body)


@pytest.mark.parametrize("body", BODIES)
def test_under_on(shell, body):
    shell.run_cell("%autograd_watch on --view none")
    assert_named_as_typed(shell, body)


@pytest.mark.parametrize("above", ["\n", " \n\n", "%%capture\n", "\n%%time\n"])
@pytest.mark.parametrize("switch", ["on", "off"])
def test_lines_above_the_magic_count(shell, above, switch):
    shell.run_cell(f"%autograd_watch {switch}")
    assert_named_as_typed(shell, above + WATCH + BROKEN)


@pytest.mark.parametrize("top", ["%%capture\n", "\n!echo \\\n a\n", "'\u2028'\n"])
def test_a_function_from_an_earlier_unwatched_cell(shell, watched, top):
    label = f"In[{shell.execution_count}]"
    shell.run_cell(f"{top}def spoil(y):\n    {WRITE}", store_history=True)
    write = watched(f"{SAVE}\nspoil(y)\n{NEED}").finding.write
    assert (write.cell, write.lineno, write.source) == (label, top.count("\n") + 2, WRITE)


def test_two_timed_cells_are_told_apart(shell):
    shell.run_cell("%autograd_watch on --view none")
    label = f"In[{shell.execution_count}]"
    shell.run_cell(f"%%time\n\ndef spoil(y):\n    {WRITE}", store_history=True)
    shell.run_cell(f"%%time\n{SAVE}\nspoil(y)\n{NEED}", store_history=True)
    (finding,) = inplace_magic.last_trace().findings
    assert lines(finding) == (2, 4, 4)
    assert (finding.write.cell, finding.write.source) == (label, WRITE)


@pytest.mark.parametrize("cell", [BROKEN, "F.softmax(torch.ones(2), 7)"])
def test_tracebacks_under_on_are_those_of_a_plain_cell(shell, capsys, cell):
    def shown():
        capsys.readouterr()
        shell.run_cell(cell, store_history=True)
        return re.sub(r"In ?\[\d+\]|<ipython-input-[^>]*>", "", capsys.readouterr().out)

    plain = shown()
    shell.run_cell("%autograd_watch on --view none")
    assert "Traceback" in plain and shown() == plain


def test_a_bare_run_raises_on_the_editors_line(shell):
    cell = compile_cell(shell, WATCH.rstrip(), "%%capture\n%%time\n" + BROKEN, 1)
    with pytest.raises(RuntimeError) as caught:
        cell.run_bare(shell)
    frames = traceback.extract_tb(caught.tb)
    assert [(f.lineno, f.line) for f in frames if f.filename == cell.source.filename] == [(6, NEED)]
