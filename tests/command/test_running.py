"""`python -m inplace_magic`, alone and under torchrun."""

import json
import subprocess
import sysconfig
from importlib import metadata
from pathlib import Path

import pytest
import torch

from ..processes import python, torchrun

BROKEN = """\
import torch
größe = torch.ones(2, requires_grad=True).exp()
if True:
\tgröße += 1
größe.sum().backward()
"""
SILENT = BROKEN.replace("größe +=", "größe.data +=").replace("größe", "y")
DISTRIBUTED = """\
import torch
import torch.distributed as dist
from torch import nn

dist.init_process_group("gloo")
torch.manual_seed(dist.get_rank())
net = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Tanh()))
opt = torch.optim.SGD(net.parameters(), lr=0.1)
for step in range(3):
    out = net(torch.randn(5, 3))
    loss = out.square().sum()
    if step == 2 and dist.get_rank() == 1:
        out.data *= 2
    loss.backward()
    opt.step()
dist.destroy_process_group()
"""


def test_a_script_runs_as_python_would_run_it(tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/helper.py").write_text("VALUE = 3")
    (tmp_path / "app/run.py").write_text(
        "import atexit, sys, helper, __main__\n"
        "atexit.register(lambda: print(sys.argv, __main__.helper.VALUE))\n"
        "print(__name__, __file__, sys.path[0], __main__.__file__, __package__, __spec__)\n"
        "sys.exit(helper.VALUE)"
    )
    arguments = "app/run.py", "--", "--save", "x", "-h"
    plain, watched = (
        python(tmp_path, *arguments),
        python(tmp_path, "-m", "inplace_magic", *arguments),
    )
    assert (watched.returncode, watched.stdout) == (3, plain.stdout)


def test_a_failing_script_keeps_its_traceback_and_gets_a_report(tmp_path):
    (tmp_path / "bad.py").write_bytes(BROKEN.replace("\n", "\r\n").encode("utf-8-sig"))
    plain = python(tmp_path, "bad.py")
    watched = python(tmp_path, "-m", "inplace_magic", "--save", "report.html", "bad.py")
    assert watched.returncode == 1 and watched.stderr.startswith(plain.stderr)
    assert "bad.py:4 overwrote `größe`" in watched.stderr
    assert "</svg>" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing.py"], "missing.py"),
        (["--save", "no/report.html", "ok.py"], "no/report.html"),
        (["-m", "missing.part"], "missing.part"),
        (["--include", "missing", "ok.py"], "missing"),
        (["--stop-after", "0", "ok.py"], "1 or more"),
    ],
)
def test_bad_arguments_are_refused_before_the_run(tmp_path, arguments, cause):
    (tmp_path / "ok.py").write_text("print('ran')")
    done = python(tmp_path, "-m", "inplace_magic", *arguments)
    assert (done.returncode, done.stdout) == (2, "") and cause in done.stderr


def test_torchrun_gives_one_report_for_each_rank(tmp_path):
    (tmp_path / "train.py").write_text(DISTRIBUTED)
    done = torchrun(tmp_path, "--save", "report.json", "train.py")
    assert done.returncode == 0, done.stderr
    reports = [json.loads((tmp_path / f"report.rank{rank}.json").read_text()) for rank in (0, 1)]
    found = [[(f["kind"], f["write"]["lineno"]) for f in r["findings"]] for r in reports]
    assert found == [[], [("silent-overwrite", 13)]]
    assert "inplace_magic, rank 0" in done.stderr and "rank 1: error [" in done.stderr


def test_a_torch_that_lacks_something_is_refused_at_load(tmp_path):
    program = "import torch; del torch._C._autograd.SavedTensor.data; import inplace_magic"
    assert "needs torch._C._autograd.SavedTensor.data" in python(tmp_path, "-c", program).stderr


def test_terminal_ipython_gets_text(tmp_path):
    (tmp_path / "cell.ipy").write_text("%%autograd_watch\n" + BROKEN, encoding="utf-8")
    options = "--ext=inplace_magic", f"--ipython-dir={tmp_path}", "--quick"
    done = python(tmp_path, "-m", "IPython", *options, "cell.ipy")
    assert "Line 5 overwrote `größe`" in done.stdout


def test_a_module_runs_as_python_would_run_it(tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/__init__.py").write_text("import sys; print(sys.argv)")
    (tmp_path / "app/__main__.py").write_text(
        "import sys, __main__\n"
        "print(__name__, __file__, __package__, __spec__.name, sys.argv, sys.path[0])\n"
        "print(__main__.__file__)\n" + SILENT + "sys.exit(3)"
    )
    arguments = "-m", "app", "--i", "-m", "--", "--version"
    plain = python(tmp_path, *arguments)
    watched = python(tmp_path, "-m", "inplace_magic", "--fail-on", "error", *arguments)
    assert (watched.returncode, watched.stdout) == (3, plain.stdout)
    assert "silent-overwrite" in watched.stderr


@pytest.mark.parametrize(
    ("options", "status"),
    [("", 0), ("--fail-on warning", 1), ("--fail-on note --ignore silent-overwrite", 0)],
)
def test_fail_on_sets_the_status_of_a_script_that_succeeds(tmp_path, options, status):
    (tmp_path / "run.py").write_text(SILENT + "raise SystemExit")
    done = python(tmp_path, "-m", "inplace_magic", *options.split(), "run.py")
    assert done.returncode == status
    assert ("1 finding ignored" if "ignore" in options else "silent-overwrite") in done.stderr


def test_the_installed_command_gives_its_version():
    command = Path(sysconfig.get_path("scripts"), "inplace-magic")
    output = subprocess.check_output([command, "--version"], text=True)
    assert output == f"inplace-magic {metadata.version('inplace-magic')}\n"


def test_fix_and_apply_repair_a_long_script_and_its_module(tmp_path):
    model = "def scaled(t):\r\n\tt = t.exp()\r\n\tt *= 2  # twice\r\n\treturn t\r\n"
    script = """\
import sys, torch
from model import scaled

def main():
    w = torch.ones(2, requires_grad=True)
    for step in range(int(sys.argv[1])):
        torch.save(step, "last.pt")
        y = scaled(w).tanh()
        y += 1
        y.sum().backward()

if __name__ == "__main__":
    sys.exit(main())
"""
    (tmp_path / "model.py").write_bytes(model.encode())
    (tmp_path / "train.py").write_text(script)
    done = python(tmp_path, "-m", "inplace_magic", "--fix", "--apply", "train.py", "1000000000")
    assert done.returncode == 1 and "(verified." in done.stderr, done.stderr
    assert "+\tt = t * 2  # twice" in done.stderr and "inplace_magic: repaired" in done.stderr
    assert (tmp_path / "model.py").read_bytes() == model.replace("*=", "= t *").encode()
    assert (tmp_path / "train.py").read_text() == script.replace("+=", "= y +")
    assert torch.load(tmp_path / "last.pt") == 0


def test_apply_never_writes_the_repair_of_a_note(tmp_path):
    script = """\
import torch
w, total = torch.ones(2, requires_grad=True), 0
for _ in range(30):
    loss = w.square().sum()
    loss.backward()
    total += loss
"""
    (tmp_path / "train.py").write_text(script)
    done = python(tmp_path, "-m", "inplace_magic", "--fix", "--apply", "train.py")
    assert "+    total += loss.detach()" in done.stderr and "no file was changed" in done.stderr
    assert (tmp_path / "train.py").read_text() == script
