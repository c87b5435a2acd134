"""What the command prints on a terminal, and its limits as options."""

import contextlib
import fcntl
import json
import os
import pty
import re
import struct
import subprocess
import sys
import termios

import pytest

from inplace_magic.settings import SETTINGS, flag_of

from ..processes import environment, python
from .conftest import CARD, LOOP

COLOUR = re.compile(r"\x1b\[[\d;]*m")


def on_a_terminal(folder, width, **variables):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, width, 0, 0))
    env = environment(TERM="xterm", **variables)
    for name in {"COLUMNS", "NO_COLOR"} - variables.keys():
        env.pop(name, None)
    arguments = [sys.executable, "-m", "inplace_magic", "app/train.py"]
    data = b""
    with subprocess.Popen(
        arguments, cwd=folder, stdout=theirs, stderr=theirs, stdin=theirs, env=env
    ):
        os.close(theirs)
        with contextlib.suppress(OSError):
            while chunk := os.read(ours, 4096):
                data += chunk
    os.close(ours)
    return data.decode()


def screen_of(output):
    """The rows that are left once each carriage return has had its effect."""
    rows = []
    for line in COLOUR.sub("", output).split("\n"):
        row = ""
        for part in line.split("\r"):
            row = part + row[len(part) :]
        rows.append(row.rstrip())
    return rows


@pytest.mark.parametrize(
    ("variables", "width"), [({}, 60), ({"NO_COLOR": "1", "COLUMNS": "50"}, 50)]
)
def test_a_card_fits_the_terminal_and_tears_no_bar(tmp_path, variables, width):
    (tmp_path / "app").mkdir()
    loop = """\
import tqdm
os.chdir("/")
bar = tqdm.tqdm(total=3, mininterval=0, ncols=40)
for turn in range(3):
    if turn:
        step()
    bar.update()
"""
    (tmp_path / "app/train.py").write_text(LOOP + loop)
    output = on_a_terminal(tmp_path, 60, **variables)
    rows = screen_of(output)
    assert ("\x1b" in output) == ("NO_COLOR" not in variables)
    assert width - 8 < max(map(len, rows)) <= width
    (bar,) = [number for number, row in enumerate(rows) if "%|" in row]
    assert rows[bar].startswith("100%") and rows.index("  written  app/train.py:5") < bar
    assert rows[-2] == "inplace_magic: 1 error; 2 in-place writes."


def test_a_redirected_stream_of_the_scripts_gets_no_card(command):
    script = """\
        import contextlib, io
        with contextlib.redirect_stderr(io.StringIO()) as caught:
            step()
        for _ in range(400):
            print(caught.getvalue(), end="")
    """
    done = command("", LOOP, script)
    assert done.stdout == "" and CARD in done.stderr and "\x1b" not in done.stderr
    assert "steps" not in done.stderr


def test_a_limit_is_named_by_its_flag_which_wins_over_the_project(command, tmp_path):
    table = "[tool.inplace_magic]\nmax-steps = 1\ncopy_budget_mb = 0\nstop-after = 2\n"
    (tmp_path / "pyproject.toml").write_text(table)
    options = "--max-steps 7 --layout-seconds 60 --save report.html --fix --trial-seconds 0.1"
    script = LOOP.replace("ones(3", "ones(100_000")
    done = command(options, script, "while True:\n    step(), time.time(), sum(range(10**7))\n")
    assert "Stopped after 2 backward passes" in done.stderr, done.stderr
    named = set(re.findall(r"--[a-z]+-[a-z-]+", done.stderr))
    assert named == {"--max-steps", "--copy-budget-mb", "--trial-seconds"}
    assert named <= set(map(flag_of, SETTINGS)) and "ran out of their 0.1 s" in done.stderr


def test_a_card_that_the_rest_of_the_run_clears_is_taken_back(command):
    script = """\
        import torch
        scale, w = torch.ones(2, requires_grad=True), torch.ones(2, requires_grad=True)
        from inplace_magic.record import lookout
        lookout.SURVEY_SHARE = float("inf")
        for _ in range(3):
            canvas = torch.zeros(2)
            canvas.data.copy_(scale * 2)
            (canvas * w).sum().backward()
        scale.sum().backward()
    """
    done = command("--fail-on warning", script)
    assert done.returncode == 0 and done.stderr.count("[gradient-cut") == 1, done.stderr
    assert "has cleared the warning on train.py:7" in done.stderr


def test_max_steps_sets_what_is_saved(command, tmp_path):
    command("--max-steps 500 --save report.json", "import torch\nfor _ in range(999):\n    pass\n")
    assert 400 < len(json.loads((tmp_path / "report.json").read_text())["steps"]) <= 502


def test_help_lists_every_limit_and_needs_no_torch(tmp_path):
    done = python(tmp_path, "-X", "importtime", "-m", "inplace_magic", "--help")
    assert all(flag_of(name) in done.stdout for name in SETTINGS) and " torch\n" not in done.stderr
