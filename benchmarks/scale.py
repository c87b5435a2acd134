"""Time and memory at ten times the usual size, and the cost of drawing big graphs.

python -m benchmarks.scale
"""

import multiprocessing
import re
import resource
import time
from concurrent.futures import ProcessPoolExecutor

from IPython.core.interactiveshell import InteractiveShell

import inplace_magic

from .overhead import WATCH, new_shell, seconds
from .workloads import SMALL, TINY_LOOP, WORKLOADS

LATE_FAULT = """
for i in range(1, {0} + 1):
    h = (x @ w).tanh()
    if i == {0}:
        h += 1
    h.sum().backward()
"""
ROW_CACHE = """
cache, total = torch.zeros({0}, 8), 0
for i in range({0}):
    cache.data[i] = i
    total = total + (w * cache[i]).sum()
total.backward()
"""
LARGE = "big = torch.rand(16 << 20, requires_grad=True)"
LARGE_SILENT_WRITE = "y = big.exp()\ny.data += 1\ny.sum().backward()"
NUMPY_SAVE = "held = w * torch.from_numpy(torch.ones(8).numpy())\n"
PURE_PYTHON = "for i in range(200_000):\n    n = i + 1"
DRAWINGS = {
    "1,000-step RNN": """
cell, h = nn.RNNCell(8, 8), torch.zeros(4, 8)
for step in torch.randn(1000, 4, 8):
    h = cell(step, h)
h.sum().backward()
""",
    "12-layer transformer": """
net = nn.TransformerEncoder(nn.TransformerEncoderLayer(64, 4, 128, batch_first=True), 12)
net(torch.randn(2, 16, 64)).sum().backward()
""",
}


def run_alone(setup: str, cell: str) -> tuple[float, float]:
    """Seconds, and the peak resident memory of the process in MB (as Linux reports it)."""
    shell = new_shell()
    shell.run_cell(setup + "\nfirst_use = torch.optim.SGD([torch.zeros(1)])").raise_error()
    return seconds(shell, cell), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def compare(label: str, setup: str, cell: str) -> None:
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        plain, watched = (pool.submit(run_alone, setup, c).result() for c in (cell, WATCH + cell))
    print(
        f"{label:16} time {watched[0] / plain[0]:.2f}x of {plain[0]:.1f} s, "
        f"peak memory {watched[1] / plain[1]:.2f}x of {plain[1]:.0f} MB"
    )


def best_of_three(shell: InteractiveShell, cell: str) -> tuple[float, float]:
    """Seconds plain, and watched."""
    plain, watched = (min(seconds(shell, top + cell) for _ in range(3)) for top in ("", WATCH))
    return plain, watched


def main() -> None:
    compare("resnet", WORKLOADS["resnet"].setup, WORKLOADS["resnet"].cell)
    for name in ("resnet", "transformer", "tiny_loop", "long_chain"):
        setup, cell = WORKLOADS[name]
        compare(f"{name} x10", setup, re.sub(r"range\((\d+)\)", r"range(\g<1>0)", cell))
    compare("64 MB by .data", LARGE, LARGE_SILENT_WRITE)

    shell = new_shell()
    shell.showtraceback = lambda *args, **kwargs: None
    shell.run_cell(SMALL)
    for count in (3000, 30_000):
        shell.run_cell(WATCH + LATE_FAULT.format(count))
        trace = inplace_magic.last_trace()
        named = f"iteration {count:,}" in trace.findings[0].message
        print(
            f"fault in iteration {count:,}: named {named}, JSON {len(trace.to_json()) // 1000} KB"
        )
    for label, cell in DRAWINGS.items():
        shell.run_cell(WATCH + cell).raise_error()
        start = time.perf_counter()
        size = len(inplace_magic.last_trace().to_html())
        print(f"{label}: drawn in {time.perf_counter() - start:.2f} s, {size // 1000} KB")
    for rows in (200, 800, 3200):
        plain, watched = best_of_three(shell, ROW_CACHE.format(rows))
        print(f"a cache of {rows:,} rows, filled through .data: {watched / plain:.1f}x")
    for label, before in (("no tensor", ""), ("a live NumPy-backed save", NUMPY_SAVE)):
        plain, watched = best_of_three(shell, before + PURE_PYTHON)
        print(f"a plain line, with {label}: {(watched - plain) / 0.4:.1f} microseconds more")
    shell.run_cell("del held")
    few = min(seconds(shell, WATCH + TINY_LOOP) for _ in range(3))
    shell.run_cell("globals().update({f'v{i}': torch.ones(1) for i in range(5000)})")
    many = min(seconds(shell, WATCH + TINY_LOOP) for _ in range(3))
    print(f"tiny_loop watched: {few:.2f} s, and {many:.2f} s beside 5,000 idle tensors")


if __name__ == "__main__":
    main()
