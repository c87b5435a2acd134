"""The one renderer of text: places, marked source, width, and users' text that stays text."""

import re
import runpy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len

import inplace_magic
from inplace_magic.model import Location, Source, Span
from inplace_magic.view.text.excerpt import excerpt_of
from inplace_magic.view.text.sheet import Sheet

MODEL = """\
import torch, inplace_magic
from torch import nn

class Gate(nn.Module):
    def forward(self, x):
\t# a tab, and wide characters before the culprit
        名前 = x.sigmoid(); 名前.mul_(2); z = 名前 + 1
        return z

def train(net):
    net(torch.ones(2, requires_grad=True)).sum().backward()

net = nn.Sequential(nn.Sequential(nn.Sequential(Gate())))
try:
    with inplace_magic.watch() as trace:
        train(net)
except RuntimeError:
    pass
"""


def columns_of(rows, sign):
    """The source above the first underline of this sign, as far as it is underlined."""
    number = next(n for n, row in enumerate(rows) if re.match(rf" +\| +{re.escape(sign)}", row))
    start = rows[number].index(sign)
    end = start + len(re.search(rf"{re.escape(sign)}+", rows[number])[0])
    above = rows[number - 1]
    return "".join(c for n, c in enumerate(above) if start <= cell_len(above[:n]) < end)


@pytest.mark.parametrize("width", [48, 72, 120])
def test_a_card_marks_the_culprit_and_says_its_context_once(tmp_path, monkeypatch, width):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/model.py").write_bytes(MODEL.replace("\n", "\r\n").encode("utf-8-sig"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", str(width))
    text = str(runpy.run_path(str(tmp_path / "src/model.py"))["trace"])
    card = text.partition("\n\n")[0]
    rows = card.split("\n")
    assert max(map(cell_len, text.split("\n"))) <= width
    assert columns_of(rows, "^") == "名前.mul_(2)" and columns_of(rows, "-") == "x.sigmoid()"
    assert "  written  src/model.py:7" in rows and str(tmp_path) not in text
    assert " of model.py" not in " ".join(text.split())
    assert card.count("(Gate)") == 1 and card.count("src/model.py:16") == 1


def test_control_characters_are_spelt_out():
    name = "\x1b[2J\r\n\x9b\u202e[red]act"
    model = torch.nn.Sequential(torch.nn.Tanh())
    model.add_module(name, torch.nn.ReLU(True))
    with pytest.raises(RuntimeError) as raised, inplace_magic.watch() as trace:
        model(torch.ones(2, requires_grad=True)).sum().backward()
    for text in (str(trace), raised.value.__notes__[0], trace.findings[0].headline):
        assert text.replace("\n", "").isprintable() and repr(name)[1:-1] in text


def test_the_text_view_leads_with_the_cards_and_is_short(watched, capsys):
    lines = "".join(f"t{n} = torch.ones(2)\n" for n in range(50))
    fault = "y = torch.ones(2, requires_grad=True).exp()\ny.data += 1\ny.sum().backward()"
    watched(lines + fault, "--view text")
    card, summary, steps = capsys.readouterr().out.split("\n\n")
    assert card.startswith("error [silent-overwrite]") and summary.startswith("1 error")
    assert len(steps.splitlines()) < 40 and "y.data += 1" in steps and "43 more steps" in steps


def test_code_is_never_broken_where_a_paste_would_change_it():
    sheet = Sheet(width=30)
    sheet.prose("Write these few words: `y = y + 1` and go on.")
    sheet.whole("\ty = first_operand + second_operand + third_operand")
    assert str(sheet).split("\n") == [
        "Write these few words:",
        "`y = y + 1` and go on.",
        "\ty = first_operand + second_operand + third_operand",
    ]


@settings(max_examples=200)
@given(st.text(max_size=150), st.integers(24, 100))
def test_any_prose_fits_and_loses_nothing(text, width):
    sheet = Sheet(width=width)
    sheet.prose(text, "  ")
    rows = str(sheet).split("\n")
    assert all(row.isprintable() and cell_len(row) <= width for row in rows)
    if text.isprintable():
        assert "".join("".join(rows).split()) == "".join(text.split())


PIECES = st.text("ab名é(\x1b", max_size=90)


@settings(max_examples=200)
@given(PIECES, st.text("XÄ", min_size=1, max_size=8), PIECES, st.integers(20, 80))
def test_a_long_line_is_cut_around_its_expression(before, marked, after, room):
    line = f"  {before}{marked}{after}"
    start = len(f"  {before}".encode())
    span = Span(1, start, 1, start + len(marked.encode()))
    sources = {"f": Source("f", None, (line,))}
    code, column, size = excerpt_of(Location("f", 1, line.strip()), span, sources, room)
    assert cell_len(code) <= room and size == len(marked)
    assert cell_len(code[: code.index(marked)]) == column
