"""Times each workload plain, watched with default settings, and under anomaly mode, in turn.

python -m benchmarks.overhead [WORKLOAD ...]
"""

import gc
import statistics
import sys
import time

import torch
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from .workloads import IMPORTS, WORKLOADS

ROUNDS = 9
WATCH = "%%autograd_watch --view none\n"


def new_shell() -> InteractiveShell:
    torch.set_num_threads(1)
    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    shell.run_cell(IMPORTS)
    shell.run_line_magic("load_ext", "inplace_magic")
    return shell


def seconds(shell: InteractiveShell, cell: str, anomaly: bool = False) -> float:
    gc.collect()
    with torch.autograd.set_detect_anomaly(anomaly, check_nan=False):
        start = time.perf_counter()
        shell.run_cell(cell).raise_error()
        return time.perf_counter() - start


def main() -> None:
    shell = new_shell()
    print(f"{'workload':14} {'plain':>7} {'watched':>8} {'anomaly mode':>13}")
    for name in sys.argv[1:] or WORKLOADS:
        setup, cell = WORKLOADS[name]
        shell.run_cell(setup + "\n" + cell).raise_error()
        rounds = []
        for _ in range(ROUNDS):
            plain = seconds(shell, cell)
            watched, anomaly = seconds(shell, WATCH + cell), seconds(shell, cell, anomaly=True)
            rounds.append((plain, watched / plain, anomaly / plain))
        plain, ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        print(f"{name:14} {plain:6.2f}s {ours:7.2f}x {theirs:12.2f}x", flush=True)


if __name__ == "__main__":
    main()
