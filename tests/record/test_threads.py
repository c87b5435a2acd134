"""Threads, pools, and a backward that the engine would hand to a device's thread."""

import threading

import pytest
import torch
from torch.autograd import Variable

from ..conftest import lines

START = """import threading
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool
x = torch.ones(2, requires_grad=True)
"""
WAYS = [
    "worker = threading.Thread(target=work); worker.start(); worker.join()",
    "with ThreadPoolExecutor(2) as pool: pool.submit(work).result()",
    "with ThreadPool(2) as pool: pool.apply(work)",
]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("write", "kind"), [("y.add_(1)", "saved-overwritten"), ("y.data.add_(1)", "silent-overwrite")]
)
def test_a_write_in_a_thread_has_its_line(watched, way, write, kind):
    run = watched(f"{START}y = x.exp()\ndef work():\n    {write}\n{way}\ny.sum().backward()")
    assert run.finding.kind == kind and lines(run.finding)[:2] == (6, 8)
    assert threading.gettrace() is None


def test_a_torch_method_given_to_a_pool_is_put_down_to_the_submit(watched):
    run = watched(f"""{START}y = x.exp()
with ThreadPoolExecutor(1) as pool:
    pool.submit(y.add_, 1)
y.sum().backward()""")
    assert lines(run.finding) == (6, 8, 9)


def test_a_pool_from_before_the_watch_is_no_all_clear(shell, watched):
    shell.run_cell(f"{START}pool = ThreadPoolExecutor(1); pool.submit(int).result()")
    run = watched("y = x.exp()\npool.submit(y.data.add_, 1).result()\ny.sum().backward()")
    run.ns["pool"].shutdown()
    assert not run.trace.complete and "started before watching began" in str(run.trace)


class DeviceEngine:
    """Runs backward as the engine does for a GPU: on an older thread, unless told not to."""

    def __init__(self, engine, pool):
        self._engine, self._pool = engine, pool
        self.threads = []

    def run_backward(self, *args, **kwargs):
        if torch.autograd.is_multithreading_enabled():
            self.threads.append("device")
            return self._pool.submit(self._engine.run_backward, *args, **kwargs).result()
        self.threads.append("caller")
        return self._engine.run_backward(*args, **kwargs)


def test_backward_stays_on_the_calling_thread_only_while_watched(shell, watched, monkeypatch):
    shell.run_cell(f"{START}pool = ThreadPoolExecutor(1); pool.submit(int).result()")
    engine = DeviceEngine(Variable._execution_engine, shell.user_ns["pool"])
    monkeypatch.setattr(Variable, "_execution_engine", engine)
    cell = """y = x.exp()
z = y + 1
def hook(grad):
    y.data.mul_(2)
z.register_hook(hook)
z.sum().backward()"""
    run = watched(cell)
    shell.run_cell(cell).raise_error()
    run.ns["pool"].shutdown()
    assert engine.threads == ["caller", "device"]
    assert lines(run.finding)[:2] == (2, 5) and "off by 100%" in run.finding.message
