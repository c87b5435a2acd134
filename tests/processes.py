"""Runs Python, alone or under torchrun, in a process of its own."""

import os
import socket
import subprocess
import sys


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
