"""Collectives, DDP and FSDP. One pair of processes plays all the scenes of `two_ranks.py`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not torch.distributed.is_available(), reason="needs gloo on Linux"
)

FAULTS = {
    "reduced, then squared": ("gradient-cut", "dist.all_reduce(y)", "other ranks"),
    "gathered": ("gradient-cut", "dist.all_gather(slots, mine)", "all_gather()"),
    "sharded, then written": ("gradient-cut", "out.add_(1)", "FSDP"),
    "buffers differ": ("silent-overwrite", "right = model(", "gain"),
}


def test_each_fault_is_named_and_nothing_else(tmp_path):
    command = [sys.executable, Path(__file__).with_name("two_ranks.py"), (tmp_path / "s").as_uri()]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    output = subprocess.check_output(command, env=environment, timeout=300)
    scenes = json.loads(output.splitlines()[-1])
    for name, scene in scenes.items():
        assert scene["watched"] == scene["plain"] and not scene["gaps"], name
    faults = dict(FAULTS)
    # In torch 2.10, DDP's broadcast raises the buffers' versions, so backward refuses both.
    if "modified by an inplace operation" in scenes["buffers agree"]["plain"]:
        raised = ("saved-overwritten", "right = model(", "gain")
        faults |= {"buffers agree": raised, "buffers differ": raised}
    assert {name for name, scene in scenes.items() if scene["findings"]} == set(faults)
    for name, (kind, source, words) in faults.items():
        ((found, write, message),) = scenes[name]["findings"]
        assert found == kind and source in write and words in message
        assert ".data" not in message and "enable_grad" not in message
