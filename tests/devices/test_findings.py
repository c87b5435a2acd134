"""Every example cell, with the GPU as the default device: the CPU's findings, and no side effect."""

import re
from functools import partial

import pytest
import torch

from ..example_cells import CASES, each, run
from .conftest import DEVICE, IS_STANDIN

pytestmark = pytest.mark.filterwarnings("ignore")

# What PyTorch says where an unwatched cell cannot work on the device.
CANNOT_RUN = re.compile(
    "Cannot convert a MPS Tensor to float64"
    "|device type tensor to numpy"
    "|Expected all tensors to be on the same device"  # one of them is from NumPy
    "|Could not run .* from the '(Sparse|MPS)"  # a sparse tensor, or a collective
    "|ProcessGroupGloo"
)
# On the CPU these share memory with an array or a saved tensor. A device makes a copy.
HARMLESS_ON_A_DEVICE = {
    "alias_numpy_path",
    "argument_is_a_numpy_array",
    "numpy_index_clone",
    "preview_through_detach",
    "save_on_cpu_iadd",
}
# A device's memory is compared only in backward, so a write that no op shows has no line.
RAW_WRITE = "raw_pointer_loss"
# Only running the failed op again shows its cause, and a device can run nothing after such an error.
UNEXPLAINED_ON_A_DEVICE = {"collator_labels_alias_inputs", "targets_out_of_range"}
ONLY_A_NOTE_ON_A_DEVICE = "helper_masks_the_inputs"
# A real GPU adds in no fixed order.
TOLERANCE = {"rtol": 0, "atol": 0} if IS_STANDIN else {"rtol": 1e-3, "atol": 1e-5}


@pytest.fixture(autouse=True)
def _without_inductor(monkeypatch):
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))


@pytest.fixture(scope="module")
def left_out():
    """The names of the cells that could not run, which must be few."""
    names = []
    yield names
    assert len(names) < len(CASES) / 10, names


def run_on_device(shell, case, options=None):
    cells = [cell.replace('autocast("cpu"', f'autocast("{DEVICE}"') for cell in case.cells]
    with torch.device(DEVICE):
        outcome = run(shell, case, options, cells)
    outcome.tensors["<device's rng>"] = torch.get_device_module(DEVICE).get_rng_state(), 0
    return outcome


def findings_of(outcome):
    return [
        {
            "kind": finding.kind,
            "severity": finding.severity,
            "saved": outcome.place(finding.saved),
            "write": outcome.place(finding.write),
            "raised": outcome.place(finding.raised),
        }
        for finding in outcome.trace.findings
    ]


def expected_findings(shell, case):
    if case.name in HARMLESS_ON_A_DEVICE or (case.is_clean and not case.marks):
        return []
    if case.name in UNEXPLAINED_ON_A_DEVICE:
        return []
    on_cpu = findings_of(run(shell, case, ""))
    if case.name == ONLY_A_NOTE_ON_A_DEVICE:
        return [finding | {"severity": "note", "raised": None} for finding in on_cpu]
    if case.name == RAW_WRITE:
        return [finding | {"write": None} for finding in on_cpu]
    return on_cpu


@each(CASES.values())
def test_the_findings_are_the_cpus_and_the_result_is_the_plain_one(shell, case, left_out):
    if case.name.startswith(RAW_WRITE) and not IS_STANDIN:
        pytest.skip("the host cannot write through a real device's pointer")
    if case.name in {*UNEXPLAINED_ON_A_DEVICE, ONLY_A_NOTE_ON_A_DEVICE} and not IS_STANDIN:
        pytest.skip("a device-side assert would fail each later test")
    plain = run_on_device(shell, case)
    if CANNOT_RUN.search(plain.error):
        left_out.append(case.name)
        pytest.skip(plain.error[:100])

    watched = run_on_device(shell, case, "")
    assert watched.error == plain.error
    assert watched.tensors.keys() == plain.tensors.keys()
    for name, (values, version) in plain.tensors.items():
        watched_values, watched_version = watched.tensors[name]
        assert watched_version == version, name
        torch.testing.assert_close(watched_values, values, equal_nan=True, msg=name, **TOLERANCE)
    assert findings_of(watched) == expected_findings(shell, case), str(watched.trace)
