"""Checks `Step.backward` against PyTorch's own hooks, on an unwatched run of the same cell."""

import re
from dataclasses import astuple, replace

import pytest
import torch

from inplace_magic.model import Gradient, NodeRun, SavedState
from inplace_magic.record.limits import Limits

SMALL = Limits().max_values


def values_of(tensor):
    return tuple(tensor.flatten().tolist()) if tensor.numel() <= SMALL else None


def gradient(tensor):
    if tensor is None:
        return None
    return Gradient(tuple(tensor.shape), tensor.double().norm().item(), values_of(tensor))


def saved_by(node):
    for slot in [name[11:] for name in dir(node) if name.startswith("_raw_saved_")]:
        tensor = getattr(getattr(node, f"_raw_saved_{slot}"), "data", None)
        is_number = tensor is not None and slot == "other" and not tensor.dim()
        if tensor is not None and not is_number:
            try:
                then = now = getattr(node, f"_saved_{slot}")._version
            except RuntimeError as error:
                now, then = map(int, re.findall(r"version (\d+)", str(error)))
            shape = tuple(tensor.shape)
            yield SavedState(slot, None, shape, then, now, values_of(tensor), then != now)


def twins(root, graph):
    """The drawn node for each real one, matched by name from the loss upward."""
    found = {root: [node for node in graph if node.name == root.name()][-1]}
    for node in (queue := [root]):
        parents = [parent for parent, _ in node.next_functions if parent is not None]
        for parent in parents:
            name = parent.name().rpartition("::")[2]
            if parent not in found:
                taken = {twin.id for twin in found.values()}
                free = [graph[n] for n in sorted(found[node].parents - taken)]
                is_leaf = name == "AccumulateGrad"
                found[parent] = next(
                    twin
                    for twin in free
                    if twin.name == name and (not is_leaf or twin.shape == parent.variable.shape)
                )
                queue.append(parent)
    return found


def runs_of(cell, graph):
    """The cell's last line is `loss.backward()`."""
    namespace = {"torch": torch, "nn": torch.nn, "F": torch.nn.functional}
    torch.manual_seed(0)
    exec(cell.strip().removesuffix("loss.backward()"), namespace)
    drawn, runs = twins(namespace["loss"].grad_fn, graph), []

    def follow(node, twin):
        parents = [parent and drawn[parent].id for parent, _ in node.next_functions]
        run = NodeRun(twin.name, twin.location, node=twin.id, parents=parents, raised=True)
        leaf = getattr(node, "variable", None)

        def before(incoming):
            run.incoming, run.saved = list(map(gradient, incoming)), list(saved_by(node))
            if leaf is not None:
                run.leaf, run.grad_before = twin.variable, gradient(leaf.grad)
            runs.append(run)

        def after(outgoing, _):
            run.outgoing, run.raised = list(map(gradient, outgoing)), False
            run.grad_after = None if leaf is None else gradient(leaf.grad)

        node.register_prehook(before)
        node.register_hook(after)

    for node, twin in drawn.items():
        follow(node, twin)
    try:
        namespace["loss"].backward()
    except RuntimeError as error:
        assert "modified by an inplace operation" in str(error)
    return runs


def assert_same(ours, theirs):
    if isinstance(theirs, float):
        assert ours == pytest.approx(theirs, rel=1e-5, abs=0, nan_ok=True)
    elif isinstance(theirs, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    else:
        assert ours == theirs


def checked_backward(trace, cell, without=None):
    """`without` is the line whose silent write makes a gradient wrong."""
    graph = trace._report.recording.graph
    runs = runs_of(cell, graph)
    rights = runs_of(cell.replace(without, ""), graph) if without else runs
    for ours, run, right in zip(trace.steps[-1].backward, runs, rights, strict=True):
        if without:
            run.is_tainted = run.incoming != right.incoming
            if run.is_tainted or run.outgoing != right.outgoing:
                run.right, run.right_incoming = right.outgoing, right.incoming
                run.is_at_fault = not run.is_tainted
            run.saved = [
                saved if saved == was else replace(saved, is_changed=True, values_then=was.values)
                for saved, was in zip(run.saved, right.saved, strict=True)
            ]
        assert_same(astuple(without_our_own(ours)), astuple(run))
    return trace


def without_our_own(run):
    """Without the names and the distances, which PyTorch's hooks do not give."""
    saved = [replace(saved, name=None, changed_by=None) for saved in run.saved]
    right, right_incoming = (
        grads and [grad and replace(grad, difference=None) for grad in grads]
        for grads in (run.right, run.right_incoming)
    )
    run = replace(run, inlets=[], parent_inlets=[])  # `test_gradient_names.py` checks those
    return replace(run, saved=saved, right=right, right_incoming=right_incoming)
