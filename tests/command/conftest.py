"""Runs the command in real processes."""

import os
import socket
import subprocess
import sys
import textwrap

import pytest

LOOP = """\
import os, signal, sys, threading, time, torch
x = torch.ones(3, requires_grad=True)
def step():
    y = x.exp()
    y.data += 1
    y.sum().backward()
"""
CARD = "error [silent-overwrite"


def environment(**more):
    loopback = socket.if_indextoname(1)
    return {**os.environ, "PYTHONUTF8": "1", "GLOO_SOCKET_IFNAME": loopback, **more}


def python(folder, *arguments, **variables):
    return subprocess.run(
        [sys.executable, *arguments],
        cwd=folder,
        capture_output=True,
        encoding="utf-8",
        timeout=300,
        env=environment(**variables),
    )


def torchrun(folder, *arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    return python(folder, *launch, f"--master-port={port}", "-m", "inplace_magic", *arguments)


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
