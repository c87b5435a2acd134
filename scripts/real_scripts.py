"""Checks unchanged `Trainer` and Lightning scripts with `inplace-magic --stop-after 3` alone.

`make real-models` runs it. It downloads distilgpt2. To run only some scenes, give their names.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from .real_repairs import BLOCK, REPAIRED, SCENES, WRITE

PASSES = 3
FOR_HOURS = {"max_steps=8": "max_steps=10**6", "max_epochs=3": "max_epochs=10**6"}
COUNT_STEPS = """\
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook
register_optimizer_step_post_hook(lambda *_: print("the optimizer stepped"))
"""


def check(name: str, line: str, is_faulty: bool) -> None:
    """Raise unless the script stops after its third step, with a card only for the fault."""
    script = COUNT_STEPS + "".join(SCENES[name])
    for brief, long in FOR_HOURS.items():
        script = script.replace(brief, long)
    block = BLOCK.replace(WRITE, line)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "train.py").write_text(script)
        Path(folder, "block.py").write_text(block)
        command = [sys.executable, "-m", "inplace_magic", "--stop-after", str(PASSES), "train.py"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=900)
    summary = " ".join(done.stderr.rpartition("inplace_magic: ")[2].split())
    print(f"{name}, `{line}`: {summary}", flush=True)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    assert done.stdout.count("the optimizer stepped") == PASSES, done.stdout
    assert f"Stopped after {PASSES} backward passes" in summary
    assert summary.startswith("1 error;") if is_faulty else "no fault so far" in summary
    lineno = block[: block.index(line)].count("\n") + 1
    assert done.stderr.count(f"  written  block.py:{lineno}\n") == is_faulty, done.stderr


def main() -> None:
    for name in sys.argv[1:] or SCENES:
        check(name, REPAIRED, is_faulty=False)
        check(name, "h.data -= x.data", is_faulty=True)


if __name__ == "__main__":
    main()
