"""A trial saves into a scratch folder, and starts from the files as they were before the cell."""

import os
import random
import shutil
import tempfile

import pytest
import torch

from inplace_magic.trials.seal import Journal, journal
from inplace_magic.trials.seal.overlay import Overlay

from .conftest import best, contents

pytestmark = pytest.mark.usefixtures("one_repair_is_enough")

SAVING = """
    from os import remove
    torch.save({"step": 9}, "best.pt")
    assert torch.load("best.pt") == {"step": 9} == torch.load("best.pt", mmap=True)
    for step in range(3, 6):
        torch.save(x, f"runs/{step}.pt")
        remove(sorted(glob.glob("runs/*.pt"))[0])
    assert sorted(os.listdir("runs")) == ["3.pt", "4.pt", "5.pt"]
    with open("log.txt", "a") as log:
        log.write("more")
    assert Path("log.txt").read_text() == "start more"
    np.save("a.npy", np.ones(2)); np.savez("b", b=np.ones(2)); np.savetxt("c.txt", np.ones(2))
    assert np.load("a.npy").sum() + np.load("b.npz")["b"].sum() + np.loadtxt("c.txt").sum() == 6
    torch.save(x, "größe.pt")
    with tempfile.NamedTemporaryFile(dir=".") as file, tempfile.TemporaryDirectory() as name:
        shutil.copy("log.txt", name)
    shutil.copytree("runs", "copy")
    shutil.make_archive("all", "gztar", "copy")
    os.replace("copy/3.pt", "best.pt")
    shutil.move("runs", "old")
    shutil.rmtree("old")
    Path("log.txt").chmod(0o600); Path("log.txt").touch()
    Path("latest").symlink_to("copy")
    os.chdir("latest")
    assert sorted(path.name for path in Path().iterdir()) == ["4.pt", "5.pt"]
    assert not Path("../runs").exists() and torch.load("../best.pt").shape == (3,)
"""
IMPORTS = "import glob, os, shutil, tempfile, time; from pathlib import Path"


def test_saving_is_diverted_and_can_be_read_back(runner, folder, earlier, fixed):
    (folder / "runs").mkdir()
    for name in ("best.pt", "runs/0.pt", "runs/1.pt", "runs/2.pt"):
        torch.save({"step": 0}, name)
    (folder / "log.txt").write_text("start ")
    earlier(IMPORTS)
    before = contents(folder)
    fix = best(fixed(after=SAVING))
    assert fix.verified, fix.reason
    assert contents(folder) == before and os.getcwd() == str(folder)


def test_each_trial_starts_from_the_files_before_the_users_own_run(runner, folder, earlier, fixed):
    torch.save(1, "state.pt")
    for name in ("inbox/a", "stale/deep/b", "moved/c"):
        (folder / name).parent.mkdir(parents=True)
        (folder / name).write_text(name)
    earlier(
        f"{IMPORTS}; from os import unlink\nlog = open('log', 'a')\nlog.write('0'); log.flush()"
    )
    run = fixed("""
        assert torch.load("state.pt") == 1
        torch.save(2, "state.pt")
        os.makedirs("run1/plots")
        open("run1/lock", "x").close()
        assert Path("inbox/a").read_text() == "inbox/a" and os.listdir("stale/deep") == ["b"]
        unlink("inbox/a")
        shutil.rmtree("stale")
        os.rename("moved", "there")
        assert Path("there/c").read_text() == "moved/c"
        print(1, file=log, flush=True)
        assert Path("log").read_text() == "01\\n"
    """)
    run.ns["log"].close()
    assert best(run).verified, best(run).reason
    assert torch.load("state.pt") == 2 and (folder / "log").read_text() == "01\n"
    assert sorted(os.listdir()) == ["inbox", "log", "run1", "state.pt", "there"]


def test_a_trial_that_runs_out_of_time_leaves_no_file_cut_short(runner, folder, shell, fixed):
    (folder / "big.pt").write_bytes(b"whole")
    shell.run_line_magic("config", "AutogradWatch.trial_seconds = 1")
    fix = best(fixed("import time", "file = open('big.pt', 'wb')\ntime.sleep(60)"))
    assert not fix.verified and "trial_seconds" in fix.reason
    assert (folder / "big.pt").read_bytes() == b"whole"


def test_a_file_that_was_too_large_to_keep_is_not_made_up(folder, monkeypatch, fixed):
    monkeypatch.setattr(journal, "MAX_BYTES", 0)
    torch.save(1, "state.pt")
    assert best(fixed("torch.save(2, 'state.pt')")).verified
    fix = best(fixed("torch.save(torch.load('state.pt') + 1, 'state.pt')"))
    assert not fix.verified and "too large to keep" in fix.reason and "line 2" in fix.reason


def test_a_file_that_changed_unseen_is_not_trusted(folder, earlier, fixed):
    (folder / "count").write_text("1")
    earlier("import ctypes, os, time; kernel = os.getpid(); time.sleep(0.02)")
    fix = best(
        fixed("""
        open("count").close()
        if os.getpid() == kernel: time.sleep(0.02); ctypes.CDLL(None).truncate(b"count", 0)
    """)
    )
    assert not fix.verified and "has changed since the cell began" in fix.reason


def test_a_walk_may_pass_a_file_that_another_process_keeps_writing(folder, earlier, fixed):
    (folder / "nohup.out").write_text("1")
    earlier("import ctypes, os, time; kernel = os.getpid(); time.sleep(0.02)")
    run = fixed("""
        assert next(os.walk(".")) == (".", [], ["nohup.out"])
        if os.getpid() == kernel: time.sleep(0.02); ctypes.CDLL(None).truncate(b"nohup.out", 0)
    """)
    assert best(run).verified


def test_the_scratch_folder_is_removed(tmp_path, monkeypatch, fixed):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert best(fixed(after="torch.save(x, 'x.pt')")).verified
    assert os.listdir(tmp_path) == []


def _tree(listing, read, folder):
    return {
        name: read(path) if read(path) is not None else _tree(listing, read, path)
        for name in listing(folder)
        for path in [os.path.join(folder, name)]
    }


def _read(path):
    if os.path.isdir(path):
        return None
    with open(path) as file:
        return file.read()


def _append(path, text):
    with open(path, "a") as file:
        file.write(text)


def _attempt(operation, *args):
    try:
        operation(*args)
    except OSError:
        return False
    return True


@pytest.mark.parametrize("seed", range(30))
def test_the_overlay_behaves_as_the_real_file_system(tmp_path, seed):
    """After any run of the user's, any operations give what they would on the earlier files."""
    rng = random.Random(seed)
    users, twin, scratch = (str(tmp_path / name) for name in ("users", "twin", "scratch"))
    real = [_append, lambda a, _: os.mkdir(a), lambda a, _: os.remove(a), lambda a, _: os.rmdir(a)]
    real.append(os.rename)

    def steps(count):
        for _ in range(count):
            names = ["/".join(rng.choices("abc", k=rng.choice([1, 1, 2, 3]))) for _ in "12"]
            yield rng.choice([0, 0, 1, 1, 2, 3, 4, 4]), names

    def arguments(kind, names, root):
        return f"{root}/{names[0]}", f"{root}/{names[1]}" if kind else names[1]

    for folder in (users, f"{scratch}/own"):
        os.makedirs(folder)
    for kind, names in steps(30):
        _attempt(real[kind], *arguments(kind, names, users))
    shutil.copytree(users, twin)
    kept = Journal(scratch)
    kept.start()
    for kind, names in steps(30):
        _attempt(real[kind], *arguments(kind, names, users))
    kept.stop()
    after_run = contents(tmp_path / "users")
    files = Overlay(kept.snapshot, f"{scratch}/own", pytest.fail)
    diverted = [
        lambda a, text: _append(files.for_writing(a), text),
        lambda a, _: os.mkdir(files.for_creating(a)),
        lambda a, _: files.remove(a, False),
        lambda a, _: files.remove(a, True),
        files.rename,
    ]
    for kind, names in steps(60):
        worked = _attempt(real[kind], *arguments(kind, names, twin))
        assert _attempt(diverted[kind], *arguments(kind, names, users)) == worked
        seen = _tree(files.listing, lambda path: _read(files.place(path)), users)
        assert seen == _tree(os.listdir, _read, twin)
    assert contents(tmp_path / "users") == after_run
