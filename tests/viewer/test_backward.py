"""What is said of a backward pass, in text and in the page's data."""

import json

import torch

from inplace_magic.view.backward import payload
from inplace_magic.view.backward.story import Pass
from inplace_magic.view.text.backward import backward_lines

from . import cells
from .hooks import checked_backward


def text_of(trace):
    return "\n".join(backward_lines(trace.steps[-1], trace._report.recording))


def test_the_text_follows_the_gradient_to_the_leaf(watched):
    run = watched(cells.CLEAN)
    text = text_of(checked_backward(run.trace, cells.CLEAN))
    assert "backward 3: MulBackward0, from line 3: y = x * x" in text
    assert text.count("out    part of dloss/dx") == 3
    assert text.endswith(f"x.grad  {run.ns['x'].grad.int().tolist()}")
    assert backward_lines(run.trace.steps[0], run.trace._report.recording) == []


def test_the_text_names_the_node_at_fault(watched):
    loud = text_of(checked_backward(watched(cells.LOUD).trace, cells.LOUD))
    assert loud.endswith("version 0, now 1\n  This node raised, and backward stopped here.")
    silent = text_of(
        checked_backward(watched(cells.SILENT).trace, cells.SILENT, cells.SILENT_WRITE)
    )
    assert "[6, 10, 14], should be [4, 8, 12]" in silent
    assert "x.grad  [12, 20, 28], should be [8, 16, 24]" in silent


def test_the_text_of_a_long_pass_gives_each_modules_totals(watched):
    run = watched(cells.DEEP)
    text = text_of(checked_backward(run.trace, cells.DEEP))
    for number, block in enumerate(run.ns["net"]):
        norm = torch.cat([parameter.grad.flatten() for parameter in block[0].parameters()]).norm()
        part = text.partition(f"net.{number}.0 (Linear)")[2].partition("backward")[0]
        assert f"2 leaves  norm {norm:.4g}" in part


def test_a_grad_that_was_there_is_shown_before_and_after(watched):
    text = text_of(checked_backward(watched(cells.ODD).trace, cells.ODD))
    assert "x.grad  [1, 1] -> [inf, 1.5] (infinite)" in text and "w.grad  [nan, 0] (NaN)" in text


def test_a_seed_other_than_one_is_not_called_the_gradient_of_the_loss(watched):
    trace = checked_backward(watched(cells.CLEAN).trace, cells.CLEAN)
    del trace.steps[-1].backward[0]
    assert Pass(trace.steps[-1], trace._report.recording.graph).entries(0)[0].name == "∂L/∂z"


def test_a_page_with_no_room_left_still_holds_the_node_at_fault(watched, monkeypatch):
    monkeypatch.setattr(payload, "MAX_BYTES", 1)
    trace = checked_backward(watched(cells.LOUD).trace, cells.LOUD)
    (shown,) = payload.Passes(trace._report.recording).rows(lambda location: {}).values()
    assert shown["length"] == 3 and [run["number"] for run in shown["runs"]] == [1, 3]


def test_five_lines_with_their_backward_pass_stay_small(watched):
    trace = checked_backward(watched(cells.CLEAN).trace, cells.CLEAN)
    assert len(json.dumps(trace._repr_mimebundle_())) < 150_000
