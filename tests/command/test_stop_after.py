"""`--stop-after`: an unchanged script ends by itself, and is reported on."""

import json

import torch

from ..processes import python, torchrun
from .conftest import CARD, LOOP

TRAINING = """\
import sys, torch
from torch.utils.checkpoint import checkpoint
torch.manual_seed(0)
net = torch.nn.Linear(2, 2)
opt = torch.optim.Adam(net.parameters())
try:
    for step in range(int(sys.argv[1])):
        try:
            x = torch.randn(4, 2, requires_grad=True)
            (slope,) = torch.autograd.grad(net(x).tanh().sum(), x, create_graph=True)
            loss = checkpoint(net, x, use_reentrant=True).square().sum() + slope.square().sum()
            opt.zero_grad()
            loss.backward()
            opt.step()
        except Exception:
            print("caught")
    print("finished")
finally:
    torch.save(net.weight, "weight.pt")
"""


def test_three_passes_give_the_weights_of_three_steps(tmp_path):
    (tmp_path / "train.py").write_text(TRAINING)
    assert python(tmp_path, "train.py", "3").returncode == 0
    expected = torch.load(tmp_path / "weight.pt")
    (tmp_path / "weight.pt").unlink()
    options = "--stop-after", "3", "--fail-on", "note", "--save", "report.json"
    done = python(tmp_path, "-m", "inplace_magic", *options, "train.py", "1000000000")
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    assert torch.equal(torch.load(tmp_path / "weight.pt"), expected)
    summary = json.loads((tmp_path / "report.json").read_text())["summary"]
    assert "no fault so far. Stopped after 3 backward passes" in summary
    assert done.stderr.strip() == f"inplace_magic: {summary}"


def test_a_verdict_that_is_due_at_the_end_fails_the_gate(command):
    script = """\
        import torch
        scale, w = torch.ones(2, requires_grad=True), torch.ones(2, requires_grad=True)
        while True:
            canvas = torch.zeros(2)
            canvas.data.copy_(scale * 2)
            (canvas * w).sum().backward()
    """
    done = command("--stop-after 1 --fail-on warning", script)
    assert done.returncode == 1 and done.stderr.count("[gradient-cut") == 1, done.stderr


def test_it_works_with_fix_and_keeps_status_0(command, tmp_path):
    done = command("--stop-after 2 --fix --apply", LOOP, "while True:\n    step()\n")
    assert done.returncode == 0 and done.stderr.count(CARD) == 1, done.stderr
    assert "(verified." in done.stderr and "Stopped after 2 backward passes" in done.stderr
    assert ".data" not in (tmp_path / "train.py").read_text()


def test_a_stop_in_a_thread_ends_the_main_thread_and_leaves_nothing_waiting(command):
    script = """\
        import concurrent.futures, queue
        def train():
            try:
                while True:
                    step()
            finally:
                time.sleep(0.3)
                print("thread's finally")
        concurrent.futures.ThreadPoolExecutor(1, "prefetch").submit(queue.Queue().get)
        (trainer := threading.Thread(target=train)).start()
        time.sleep(1)
        print("a whole file")
        trainer.join()
        print("saves the model as fully trained")
    """
    done = command("--stop-after 3", LOOP, script)
    assert (done.returncode, done.stdout) == (0, "a whole file\nthread's finally\n"), done.stderr
    assert "seen 3 times" in done.stderr and "Traceback" not in done.stderr
    assert "without waiting for `prefetch_0`" in done.stderr


def test_cleaning_up_gets_its_time_but_a_join_that_cannot_end_does_not(command):
    script = """\
        import multiprocessing
        from inplace_magic.cli import wind_down
        wind_down.IDLE_SECONDS = wind_down.BUSY_SECONDS = 0.3
        multiprocessing.get_context("fork").Process(target=time.sleep, args=(1000,)).start()
        (producer := threading.Thread(target=threading.Event().wait)).start()
        try:
            while True:
                step()
        finally:
            threading.Thread(target=lambda: (time.sleep(1), print("saved"))).start()
            producer.join()
    """
    done = command("--stop-after 1", LOOP, script)
    assert (done.returncode, done.stdout) == (0, "saved\n"), done.stderr


def test_a_script_that_swallows_the_stop_is_ended_all_the_same(command):
    script = """\
        while True:
            try:
                step()
            except:
                pass
    """
    done = command("--stop-after 2 --fail-on error", LOOP, script)
    assert done.returncode == 1 and "caught the stop" in done.stderr, done.stderr


def test_under_torchrun_no_rank_is_left_waiting(tmp_path):
    """Rank 0 makes two passes a step, so it stops while rank 1 is in a collective."""
    script = """\
import torch, torch.distributed as dist
dist.init_process_group("gloo")
net = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(3, 4))
probe = torch.ones(2, requires_grad=True)
try:
    while True:
        net(torch.randn(5, 3)).sum().backward()
        if dist.get_rank() == 0:
            probe.exp().sum().backward()
finally:
    print("finally", flush=True)
    dist.destroy_process_group()
"""
    (tmp_path / "train.py").write_text(script)
    done = torchrun(tmp_path, "--stop-after", "4", "--save", "report.json", "train.py")
    assert done.returncode == 0 and done.stdout.count("finally") == 2, done.stderr
    first, second = (json.loads((tmp_path / f"report.rank{n}.json").read_text()) for n in (0, 1))
    assert "Stopped after 4 backward passes" in first["summary"]
    assert "Another rank had stopped" in second["summary"] and "Traceback" not in done.stderr
