"""Runs the command in real processes."""

import subprocess
import sys
import textwrap

import pytest

from ..processes import environment, python

LOOP = """\
import os, signal, sys, threading, time, torch
x = torch.ones(3, requires_grad=True)
def step():
    y = x.exp()
    y.data += 1
    y.sum().backward()
"""
CARD = "error [silent-overwrite"


@pytest.fixture
def command(tmp_path):
    """Runs a script to its end, as `train.py`."""

    def run(options, *parts, **variables):
        (tmp_path / "train.py").write_text("".join(map(textwrap.dedent, parts)), "utf-8")
        return python(tmp_path, "-m", "inplace_magic", *options.split(), "train.py", **variables)

    return run


@pytest.fixture
def start(tmp_path):
    """Starts a script, with both of its streams on one pipe."""
    processes = []

    def run(options, *parts):
        (tmp_path / "train.py").write_text("".join(map(textwrap.dedent, parts)), "utf-8")
        process = subprocess.Popen(
            [sys.executable, "-m", "inplace_magic", *options.split(), "train.py"],
            cwd=tmp_path,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            env=environment(),
        )
        processes.append(process)
        return process

    yield run
    for process in processes:
        with process:
            process.kill()


def read_until(process, phrase):
    text = ""
    while phrase not in text:
        line = process.stdout.readline()
        assert line, text
        text += line
    return text
