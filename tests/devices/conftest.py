"""Tests on a GPU: a real one, or the one in tests/standin that `make test-devices` provides."""

import os

import pytest
import torch


def available_device():
    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else None


DEVICE = available_device()
IS_STANDIN = "STANDIN" in os.environ
collect_ignore_glob = [] if DEVICE else ["test_*.py"]


def only_on(kind, reason):
    return pytest.mark.skipif(kind != DEVICE, reason=reason)


@pytest.fixture
def shell(shell):
    """The usual shell, in which `device` is the name of a GPU that has been used."""
    torch.ones(1, device=DEVICE)
    shell.user_ns["device"] = DEVICE
    return shell
