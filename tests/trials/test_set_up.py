"""A trial gets through what ordinary scripts do before they train, and still touches nothing."""

import ctypes
import multiprocessing
import os

import pytest
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, get_worker_info

from inplace_magic.compat import loaders
from inplace_magic.trials.seal import landlock

from .conftest import FIX, best, contents

pytestmark = pytest.mark.usefixtures("one_repair_is_enough")

ASKING = """
    ask = "echo started >> starts; echo abc123; echo careful >&2; exit 3"
    done = subprocess.run(ask, shell=True, capture_output=True, text=True)
    assert (done.stdout, done.stderr, done.returncode) == ("abc123\\n", "careful\\n", 3)
    assert subprocess.getoutput(ask) == "abc123\\ncareful" and os.system(ask) == 3 << 8
    with os.popen(ask) as lines:
        assert list(lines) == ["abc123\\n"]
    told = get_ipython().getoutput(ask)
    !{ask}
    assert told == ["abc123", "careful"]
    with Popen(["cat"], stdin=PIPE, stdout=PIPE) as cat:
        cat.stdin.write(b"HEAD\\n"); cat.stdin.flush()
        assert cat.stdout.readline() == b"HEAD\\n"
    try:
        commit = subprocess.check_output(["no-such-git"])
    except FileNotFoundError:
        commit = None
"""
IMPORTS = "import os, subprocess; from subprocess import PIPE, Popen"


def test_a_trial_is_told_what_programs_told_the_real_run(runner, folder, earlier, fixed):
    earlier(IMPORTS)
    run = fixed(ASKING)
    assert best(run).verified, best(run).reason
    assert (folder / "starts").read_text() == "started\n" * 6


@pytest.mark.parametrize(
    ("asking", "reason"),
    [
        ("subprocess.run(['echo', str(os.getpid())])", "start another program (`echo`)"),
        ("subprocess.run('cat', input=b'%d' % os.getpid(), stdout=PIPE)", "more of `cat`"),
        ("Popen('yes', stdout=PIPE).stdout.read(1 if os.getpid() == kernel else 10**6)", "`yes`"),
    ],
)
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_no_answer_is_made_up_for_another_question(earlier, fixed, asking, reason):
    earlier(f"{IMPORTS}; kernel = os.getpid()")
    fix = best(fixed(asking))
    assert not (fix.verified or fix.failed) and reason in fix.reason, fix.reason


def test_a_spawned_trial_may_ask_what_the_kernel_has_cached(shell, earlier, fixed):
    shell.run_line_magic("config", "AutogradWatch.trials = 'spawn'")
    earlier("import platform; platform.processor()")
    assert best(fixed("platform.processor()")).verified


class Noisy(Dataset):
    """Each worker counts its own calls, and draws its own numbers."""

    calls = 0

    def __len__(self):
        return 7

    def __getitem__(self, index):
        self.calls += 1
        return torch.tensor([index, self.calls, get_worker_info().id, torch.rand(())])


class Shares(IterableDataset):
    def __iter__(self):
        return iter(torch.rand(3 + 4 * get_worker_info().id))


@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("make", [Noisy, Shares])
def test_played_workers_give_the_batches_of_real_ones(monkeypatch, make, persistent):
    def two_epochs():
        torch.manual_seed(0)
        options = {"num_workers": 2, "persistent_workers": persistent, "shuffle": make is Noisy}
        loader = DataLoader(make(), 2, multiprocessing_context="fork", **options)
        return [batch.tolist() for _ in range(2) for batch in loader], torch.rand(1).item()

    real = two_epochs()
    monkeypatch.setattr(DataLoader, "_get_iterator", lambda self: loaders._PlayedWorkers(self))
    assert two_epochs() == real


def test_a_loader_whose_workers_are_spawned_is_verified(runner, monkeypatch, watched):
    monkeypatch.setattr(multiprocessing.context._default_context, "_actual_context", None)
    cell = """
        torch.multiprocessing.set_start_method("spawn")
        w = torch.ones(2, requires_grad=True)
        y = w.exp()
        y += 1
        y.sum().backward()
        for batch in torch.utils.data.DataLoader(torch.ones(4, 2), 2, num_workers=2):
            (w * batch).sum().backward()
    """
    fix = best(watched(cell, FIX))
    assert fix.verified and "ended there" not in fix.reason, fix.reason


def test_a_progress_bar_from_an_earlier_cell_is_handed_to_a_spawned_trial(shell, earlier, fixed):
    pytest.importorskip("tqdm")
    shell.run_line_magic("config", "AutogradWatch.trials = 'spawn'")
    earlier("import sys, tqdm\nbar = tqdm.tqdm(range(3), file=sys.stdout)")
    fix = best(fixed("bar.set_postfix(loss=1)\nassert list(bar) == [0, 1, 2]"))
    assert fix.verified, fix.reason


CHECKPOINTS = """
    from safetensors.torch import load_file, save_file
    w = torch.ones(2, requires_grad=True)
    for step in range(9):
        y = w.exp()
        if step == 2:
            y += 1
        y.sum().backward()
        save_file({"step": torch.tensor(step)}, f"{step}.safetensors")
        assert load_file(f"{step}.safetensors")["step"] == step
"""


@pytest.mark.parametrize("has_guard", [True, False])
def test_a_native_checkpoint_is_diverted_and_past_the_fault_ends_the_window(
    folder, monkeypatch, watched, has_guard
):
    pytest.importorskip("safetensors")
    if not has_guard:
        monkeypatch.setattr(landlock, "version", lambda: 0)
    fix = best(watched(CHECKPOINTS, FIX))
    assert fix.verified and "would save the checkpoint `5.safetensors`" in fix.reason, fix.reason
    assert sorted(os.listdir()) == ["0.safetensors", "1.safetensors"]


@pytest.mark.skipif(landlock.version() < 3, reason="needs Landlock")
@pytest.mark.parametrize(("package", "may_compile"), [("triton.runtime", True), ("other", False)])
def test_only_a_compiler_may_start_a_program(shell, earlier, fixed, package, may_compile):
    code = "import os, subprocess\ndef build(): subprocess.run(['echo', str(os.getpid())])"
    library = {"__name__": package}
    exec(compile(code, os.path.join(torch.__path__[0], "build.py"), "exec"), library)
    shell.user_ns["build"] = library["build"]
    assert best(fixed("build()")).verified == may_compile


def test_a_native_test_of_a_path_sees_the_trials_files(folder, monkeypatch, fixed):
    """From Python 3.12, Windows' `os.path.exists` and its kin do not call `os.stat`."""
    libc = ctypes.CDLL(None)
    for name in ("exists", "isfile"):
        monkeypatch.setattr(os.path, name, lambda path: not libc.access(os.fsencode(path), 0))
    before = "import os\nassert not os.path.exists('new')\nopen('new', 'w').close()"
    fix = best(fixed(before, "open('later', 'w').close()\nassert os.path.isfile('later')"))
    assert fix.verified and "ended there" not in fix.reason, fix.reason
    assert list(contents(folder)) == ["new"]
