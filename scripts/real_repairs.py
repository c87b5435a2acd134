"""Repairs a fault under the `Trainer` and under Lightning, with each runner, as a notebook would.

`make real-models` runs it. It downloads distilgpt2. To run only some scenes, give their names.
"""

import contextlib
import multiprocessing
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

RUNNERS = ("fork", "spawn")
WRITE, REPAIRED = "h += x", "h = h + x"
BLOCK = f"""\
from torch import nn


class Residual(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear = nn.Linear(width, width)

    def forward(self, x):
        h = self.linear(x).relu()
        if self.training:
            {WRITE}
        return h
"""


class Scene(NamedTuple):
    build: str  # an earlier cell, which makes `model`
    train: str  # the watched cell


TRAINER = Scene(
    """
import transformers
from block import Residual

model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
model.requires_grad_(False)
model.transformer.ln_f = torch.nn.Sequential(model.transformer.ln_f, Residual(768))
rows = [{"input_ids": row, "labels": row} for row in torch.randint(1000, (16, 16))]
""",
    """
arguments = transformers.TrainingArguments(
    "run", max_steps=8, per_device_train_batch_size=2, save_steps=2, save_total_limit=1,
    logging_steps=1, use_cpu=True,
)
trainer = transformers.Trainer(model, arguments, train_dataset=rows)
trainer.train()
""",
)
LIGHTNING = Scene(
    """
import lightning, torchmetrics
from block import Residual

class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Sequential(Residual(8), torch.nn.BatchNorm1d(8), torch.nn.Linear(8, 3))
        self.accuracy = torchmetrics.Accuracy("multiclass", num_classes=3)

    def training_step(self, batch):
        scores = self.net(batch[0])
        self.accuracy(scores, batch[1])
        self.log("accuracy", self.accuracy, on_epoch=True, prog_bar=True)
        return torch.nn.functional.cross_entropy(scores, batch[1])

    def validation_step(self, batch):
        self.log("held_out", torch.nn.functional.cross_entropy(self.net(batch[0]), batch[1]))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())

model = Classifier()
rows = torch.utils.data.TensorDataset(torch.randn(64, 8), torch.randint(3, (64,)))
batches = torch.utils.data.DataLoader(rows, 16)
""",
    """
trainer = lightning.Trainer(accelerator="cpu", max_epochs=3)
trainer.fit(model, batches, batches)
""",
)
SCENES = {"trainer": TRAINER, "lightning": LIGHTNING}


def check(name: str, runner: str) -> None:
    """Raise unless the repair is verified, and training after Apply is that of a right model."""
    from IPython.core.interactiveshell import InteractiveShell
    from IPython.utils.capture import capture_output

    shell, scene = InteractiveShell.instance(), SCENES[name]

    def run(cell: str) -> BaseException | None:
        with capture_output():
            return shell.run_cell(cell, store_history=True).error_in_exec

    def trained_weights() -> list[list[float]]:
        error = run(f"torch.manual_seed(1)\n{scene.train}")
        assert error is None, error
        return shell.ev("[p.flatten().tolist() for p in model.parameters() if p.requires_grad]")

    Path("block.py").write_text(BLOCK)
    build = f"import torch\ntorch.manual_seed(0)\n{scene.build}"
    run(f"%load_ext inplace_magic\n%config AutogradWatch.trials = {runner!r}")
    assert (error := run(build)) is None, error
    started = time.monotonic()
    run(f"%%autograd_watch --fix --view none -o trace{scene.train}")
    fix = shell.ev("trace").findings[0].fixes[0]
    print(f"  {time.monotonic() - started:.0f} s. {fix.description}. {fix.reason}")
    assert fix.verified and not fix.differences and not fix.changed
    assert not [*Path().rglob("*.safetensors"), *Path().rglob("*.ckpt")], "a trial left a file"
    with capture_output():
        fix.apply()
    assert Path("block.py").read_text() == BLOCK.replace(WRITE, REPAIRED)
    after_apply = trained_weights()
    assert [*Path().rglob("*.safetensors"), *Path().rglob("*.ckpt")], "checkpoints were off"
    assert run(f"import sys; del sys.modules['block']\n{build}") is None
    assert after_apply == trained_weights(), "a model that is built anew trains otherwise"


def in_a_folder(name: str, runner: str) -> None:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        sys.path.insert(0, folder)
        check(name, runner)


def main() -> int:
    failed = False
    for name in sys.argv[1:] or SCENES:
        for runner in RUNNERS:
            print(f"{name}, {runner}", flush=True)
            spawn = multiprocessing.get_context("spawn")
            process = spawn.Process(target=in_a_folder, args=(name, runner))
            process.start()
            process.join()
            failed |= process.exitcode != 0
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
