"""What cannot be diverted is refused, with its line, and nothing outside sees that a trial ran."""

import os
import signal
import socket
import sqlite3
import subprocess
import sys
import threading
from multiprocessing.shared_memory import SharedMemory

import numpy as np
import pytest

from inplace_magic.trials.seal import inherited, landlock

from .conftest import best, contents

pytestmark = pytest.mark.usefixtures("one_repair_is_enough")
needs_landlock = pytest.mark.skipif(landlock.version() < 3, reason="needs Landlock")
INSERT = "db = sqlite3.connect('runs.db'); db.execute('insert into runs values (1)'); db.commit()"


@pytest.fixture
def database(folder, earlier):
    earlier("import ctypes, io, os, socket, sqlite3, subprocess")
    db = sqlite3.connect("runs.db")
    db.execute("create table runs (n)")
    db.close()


def assert_refused(run, reason, line=7):
    """These effects come after the backward, so they end the window and block no verdict."""
    for fix in run.alarms[0].fixes:
        assert fix.verified and reason in fix.reason and f"line {line} of In[" in fix.reason


def test_a_shell_command_is_refused_even_if_errors_are_caught(runner, folder, fixed):
    run = fixed("import os", "try: os.system('touch made')\nexcept BaseException: pass")
    assert_refused(run, "(`try: os.system('touch made')`) would start another program (`touch`)")
    assert os.listdir() == []


@needs_landlock
def test_the_system_refuses_what_native_code_writes(runner, folder, database, fixed):
    before = contents(folder)
    run = fixed("libc = ctypes.CDLL(None)", f"libc.unlink(b'runs.db'); {INSERT}")
    assert_refused(run, "would reach outside the trial")
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("!touch made", "would start another program"),
        ("subprocess.run(['touch', 'made'])", "would start another program"),
        ("io.FileIO('runs.db', 'w')", "cannot be diverted"),
        (INSERT, "cannot be diverted"),
    ],
)
def test_with_no_guard_python_refuses_and_the_view_says_what_it_cannot(
    folder, database, monkeypatch, fixed, line, reason
):
    monkeypatch.setattr(landlock, "version", lambda: 0)
    before = contents(folder)
    run = fixed("pass", line)
    assert_refused(run, reason)
    assert contents(folder) == before and "cannot seal trials" in str(run.trace)


def test_a_database_may_be_read_but_an_open_one_gets_no_row(folder, database, earlier, fixed):
    earlier("db = sqlite3.connect('runs.db')")
    assert best(fixed(after="db.execute('select * from runs').fetchall()")).verified
    run = fixed("db.execute('insert into runs values (1)'); db.commit()")
    assert run.ns["db"].execute("select * from runs").fetchall() == [(1,)]
    run.ns["db"].close()


def test_no_peer_hears_of_a_trial(runner, shell, earlier, fixed):
    with socket.create_server(("127.0.0.1", 0)) as server:
        earlier(f"import socket; address = {server.getsockname()}")
        assert_refused(
            fixed("pass", "socket.create_connection(address)"), "the network (`127.0.0.1`)"
        )
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize("line", ["ours.sendall(b'x')", "os.write(ours.fileno(), b'x')"])
def test_an_open_socket_is_cut(shell, earlier, fixed, line):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        shell.user_ns.update(ours=ours, os=os)
        assert_refused(fixed("pass", line), "would use")
        theirs.setblocking(False)
        with pytest.raises(BlockingIOError):
            theirs.recv(1)


def test_another_process_gets_no_signal(shell, fixed):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as child:
        shell.user_ns["child"] = child
        run = fixed("import os", "os.kill(child.pid, 15)")
        child.communicate(b"\n")
    assert_refused(run, "would signal another process")
    assert child.returncode == 0


def test_readers_loggers_and_shared_memory_are_left_as_they_were(runner, folder, earlier, fixed):
    (folder / "numbers").write_bytes(bytes(range(10)))
    earlier("""
        import logging
        reader = open("numbers", "rb", buffering=0)
        reader.read(1)
        mapped = np.memmap("mapped", mode="w+", shape=3)
        shared = torch.zeros(1).share_memory_()
        logger = logging.getLogger("training")
        logger.addHandler(logging.FileHandler("log"))
    """)
    before = """
        assert reader.read(1)[0] == 1 and mapped[0] == shared.item() == 0
        mapped += 1; shared += 1; logger.warning("once")
    """
    run = fixed(before, "reader.read(); mapped += 1; mapped.flush(); shared += 1")
    run.ns["logger"].handlers.pop().close()
    with run.ns["reader"] as reader:
        assert best(run).verified, best(run).reason
        assert reader.read(1)[0] == 2 and (folder / "log").read_text() == "once\n"
    assert np.fromfile("mapped", "uint8").tolist() == [1, 1, 1] and run.ns["shared"].item() == 1


def test_named_shared_memory_is_neither_written_nor_removed(shell, fixed):
    block = shell.user_ns["block"] = SharedMemory(create=True, size=1)
    assert_refused(fixed("block.buf[0] += 1", "block.unlink()"), "other processes share")
    assert block.buf[0] == 1
    block.close()
    block.unlink()


def test_shared_memory_that_is_too_large_to_copy_is_read_only(monkeypatch, earlier, fixed):
    monkeypatch.setattr(inherited, "MAX_MAPPED_BYTES", 0)
    earlier("shared = torch.zeros(1).share_memory_()")
    run = fixed(after="shared += 1")
    assert run.ns["shared"].item() == 0 and "shared memory" in best(run).reason


def test_older_workers_are_left_alone_and_new_ones_work(runner, earlier, fixed):
    earlier("""
        loader = torch.utils.data.DataLoader(torch.arange(6), num_workers=2, timeout=30)
        batches = iter(loader)
    """)
    run = fixed("pass", "next(batches)")
    assert_refused(run, "batches")
    assert [batch.item() for batch in run.ns["batches"]] == list(range(6))
    fix = best(fixed(after="assert sum(loader).item() == 15"))
    assert fix.verified, fix.reason


def test_stop_ends_the_trials_and_fails_the_cell(runner, shell, monkeypatch, watched):
    def stop_soon(self, text):
        if text.startswith("Trial 1"):
            stop = threading.main_thread().ident, signal.SIGINT
            threading.Timer(0.2, signal.pthread_kill, stop).start()

    monkeypatch.setattr("inplace_magic.notebook.output.Progress.show", stop_soon)
    cell = f"""
        import os, time
        if os.getpid() != {os.getpid()}: time.sleep(60)
        y = torch.ones(3, requires_grad=True).exp()
        y += 1
    """
    run = watched(cell, "--view none --fix")
    assert type(run.error) is KeyboardInterrupt and "interrupted" in best(run).reason
