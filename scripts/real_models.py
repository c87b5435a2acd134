"""Trains real models briefly: the same result watched, no finding, and a planted fault named.

Needs torchvision and transformers, and downloads distilgpt2. `make real-models` runs it.
"""

import copy
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import torch
import torchvision
import transformers
from torch import Tensor, nn

import inplace_magic

STEPS = 4
Loss = Callable[[nn.Module], Tensor]


def image_loss(model: nn.Module) -> Tensor:
    return nn.functional.cross_entropy(model(torch.randn(2, 3, 64, 64)), torch.tensor([1, 2]))


def text_loss(model: nn.Module) -> Tensor:
    tokens = torch.randint(1000, (2, 16))
    return model(tokens, labels=tokens).loss


def train(model: nn.Module, loss_of: Loss, fault: Callable[[], None] | None = None) -> list[Tensor]:
    """The fault comes in the last step, which is past the detail limit."""
    torch.manual_seed(0)
    optimizer = torch.optim.AdamW(model.parameters())
    for step in range(1, STEPS + 1):
        optimizer.zero_grad()
        loss = loss_of(model)
        if fault and step == STEPS:
            fault()
        loss.backward()
        optimizer.step()
    return [loss.detach(), *model.state_dict().values(), torch.get_rng_state()]


def loud_fault(weight: Tensor) -> None:
    with torch.no_grad():
        weight.mul_(1.5)


def silent_fault(weight: Tensor) -> None:
    weight.data.mul_(1.5)


def problems(model: nn.Module, loss_of: Loss, name: str) -> list[str]:
    expected = train(copy.deepcopy(model), loss_of)
    with inplace_magic.watch() as trace:
        actual = train(model, loss_of)
    found = [finding.headline for finding in trace.findings]
    found += [gap for gap in trace.gaps if "incomplete" in gap]
    if not all(map(torch.equal, expected, actual)):
        found.append("the watched run gave another result")
    start = time.perf_counter()
    size = len(trace.to_html())
    print(f"  {trace!r} Drawn in {time.perf_counter() - start:.1f} s, {size // 1000} KB.")
    for plant, kind in ((loud_fault, "saved-overwritten"), (silent_fault, "silent-overwrite")):
        with suppress(RuntimeError), inplace_magic.watch() as trace:
            train(model, loss_of, partial(plant, model.get_parameter(name)))
        print("".join(f"  {finding.headline}" for finding in trace.findings))
        named = [(f.kind, name in f.headline, "mul_" in f.write.source) for f in trace.findings]
        if named != [(kind, True, True)]:
            found.append(f"{plant.__name__} was not named")
    return found


def main() -> int:
    gpt = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    models = [
        (torchvision.models.resnet50(), image_loss, "layer2.1.conv2.weight"),
        (torchvision.models.densenet121(), image_loss, "features.transition1.conv.weight"),
        (torchvision.models.mobilenet_v3_small(), image_loss, "classifier.0.weight"),
        (gpt.train(), text_loss, "transformer.h.2.mlp.c_fc.weight"),
    ]
    failed = False
    for model, loss_of, name in models:
        print(type(model).__name__)
        for problem in problems(model, loss_of, name):
            failed = True
            print(f"  FAILED: {problem}")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
