"""Nothing that was found is lost, however a script ends."""

import json
import os
import signal

import pytest

from .conftest import CARD, LOOP, read_until


def kinds_in(path):
    return [finding["kind"] for finding in json.loads(path.read_text())["findings"]]


def test_a_card_comes_at_its_backward_and_sigterm_saves_the_report(start, tmp_path):
    script = """\
        step()
        print("next line", flush=True)
        step()
        print("waiting", flush=True)
        try:
            time.sleep(1000)
        finally:
            print("a plain run has no time for this")
    """
    (tmp_path / "old.json").write_text("old")
    (tmp_path / "old.json").chmod(0o640)
    (tmp_path / "report.json").symlink_to("old.json")
    with open(tmp_path / "old.json") as reader:
        process = start("--save report.json", LOOP, script)
        early = read_until(process, "waiting")
        process.terminate()
        late = process.stdout.read()
        assert reader.read() == "old"  # it was replaced, and not written over
    assert CARD in early.partition("next line")[0] and (early + late).count(CARD) == 1
    assert process.wait() == -signal.SIGTERM and "plain run" not in late
    assert "seen 2 times" in late and "SIGTERM" in late.splitlines()[-1]
    assert kinds_in(tmp_path / "old.json") == ["silent-overwrite"]
    assert (tmp_path / "old.json").stat().st_mode & 0o777 == 0o640
    assert sorted(os.listdir(tmp_path)) == ["old.json", "report.json", "train.py"]


def test_the_scripts_own_handler_runs_and_the_rest_is_still_watched(command, tmp_path):
    script = """\
        def handler(number, frame):
            print("saved already:", os.path.exists("report.json"))
        print(signal.getsignal(signal.SIGTERM).name, signal.set_wakeup_fd(-1))
        print(signal.signal(signalnum=signal.SIGTERM, handler=handler).name)
        print(signal.getsignal(signal.SIGTERM) is handler, threading.active_count())
        step()
        os.kill(os.getpid(), signal.SIGTERM)
        table = torch.zeros(2)
        table[torch.tensor([0, 0])] += 1
        sys.exit(7)
    """
    done = command("--save report.json", LOOP, script)
    assert done.stdout == "SIG_DFL -1\nSIG_DFL\nTrue 1\nsaved already: True\n", done.stderr
    assert done.returncode == 7 and done.stderr.count(CARD) == 1
    assert kinds_in(tmp_path / "report.json") == ["silent-overwrite", "lost-write"]


def test_a_handler_that_raises_is_never_lost_and_never_ends_the_watching(command):
    script = """\
        import random, subprocess
        def handler(number, frame):
            raise TimeoutError
        signal.signal(signal.SIGTERM, handler)
        random.seed(0)
        opt = torch.optim.SGD([x])
        for _ in range(40):
            try:
                subprocess.Popen(["sh", "-c", f"sleep {random.uniform(0.02, 0.03)}; kill {os.getpid()}"])
                for _ in range(10_000):
                    x.exp().sum().backward()
                    opt.step()
                sys.exit("the signal was lost")
            except TimeoutError:
                torch.set_grad_enabled(True)
        step()
    """
    done = command("--fail-on error --max-steps 0", LOOP, script)
    assert done.returncode == 1 and done.stderr.count(CARD) == 1, done.stderr[-2000:]


def test_sigterm_ends_a_script_that_is_stuck_in_native_code(start, tmp_path):
    """And a child that is terminated as soon as it is forked takes no report or parent with it."""
    script = """\
        import ctypes, multiprocessing
        step()
        for _ in range(5):
            child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(1000,))
            child.start(), child.terminate(), child.join()
            assert child.exitcode == -signal.SIGTERM
        mutex, lock = ctypes.create_string_buffer(128), ctypes.CDLL(None).pthread_mutex_lock
        lock(mutex)
        threading.Timer(0.2, lambda: print("stuck", flush=True)).start()
        lock(mutex)
    """
    process = start("--save report.json", LOOP, script)
    assert "SIGTERM" not in read_until(process, "stuck")
    process.terminate()
    assert process.wait(60) == -signal.SIGTERM
    assert kinds_in(tmp_path / "report.json") == ["silent-overwrite"]


ENDINGS = {
    "os._exit": "step()\nos._exit(0)",
    "os._exit in a thread": """\
        step()
        threading.Thread(target=os._exit, args=(0,)).start()
        time.sleep(1000)
    """,
    "a thread that waits for the last line, then os._exit in a hook": """\
        import atexit, concurrent.futures
        atexit.register(lambda: os._exit(0))
        (idle := concurrent.futures.ThreadPoolExecutor()).submit(int)
        threading.Thread(target=lambda: (threading.main_thread().join(), step())).start()
    """,
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_an_unusual_ending_is_reported_and_fails_the_gate(command, tmp_path, ending):
    done = command("--fail-on warning --save report.json", LOOP, ENDINGS[ending])
    assert done.returncode == 1 and done.stderr.count(CARD) == 1, done.stderr
    assert done.stderr.endswith("inplace_magic: 1 error; 1 in-place write.\n")
    assert kinds_in(tmp_path / "report.json") == ["silent-overwrite"]


def test_a_script_that_ends_in_os_exit_keeps_its_status_and_is_repaired(command):
    done = command("--fix", LOOP, "step()\nos._exit(0)")
    assert done.returncode == 0 and "(verified." in done.stderr, done.stderr
