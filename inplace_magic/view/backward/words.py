"""What to say of one node of a backward pass."""

from __future__ import annotations

import re

from ...model import NodeRun, Step

# What a node does with the gradient, for real tensors. Each holds for all overloads of its op.
_RULES = {
    op: rule
    for ops, rule in {
        "AccumulateGrad": "A leaf: the gradient is added to its `.grad`.",
        "Add": "A sum hands the gradient on to each term.",
        "Sub Rsub": "A difference hands the gradient on, negated for what was subtracted.",
        "Neg": "The gradient changes its sign.",
        "Mul": "Each factor gets the gradient times the other factor.",
        "Div": "For `a / b`: `a` gets the gradient times `1 / b`, and `b` gets it times `−a / b²`.",
        "Pow": "For `a ** n`: `a` gets the gradient times `n × a ** (n − 1)`.",
        "Exp": "The gradient is multiplied by the result.",
        "Log": "The gradient is divided by the input.",
        "Sqrt": "The gradient is divided by twice the result.",
        "Sin": "The gradient is multiplied by `cos(input)`.",
        "Cos": "The gradient is multiplied by `−sin(input)`.",
        "Abs": "The gradient is multiplied by the input's sign.",
        "Tanh": "The gradient is multiplied by `1 − result²`.",
        "Sigmoid": "The gradient is multiplied by `result × (1 − result)`.",
        "Relu": "The gradient passes where the result is above 0, and is 0 elsewhere.",
        "Softmax": "The input gets `result × (gradient − sum(gradient × result))`.",
        "LogSoftmax": "The input gets `gradient − exp(result) × sum(gradient)`.",
        "MseLoss": "The input gets the gradient times `2 × (input − target)`, over n for a mean.",
        "NllLoss": "Each target class gets minus its share of the gradient. The rest get 0.",
        "MaxPool2DWithIndices": "Only the largest element of each window gets the gradient.",
        "Sum": "Each element that was summed gets the gradient of its sum.",
        "Mean": "Each of the n elements that were averaged gets the gradient divided by n.",
        "Mm Addmm": "For `a @ b`: `a` gets `gradient @ b.T`, and `b` gets `a.T @ gradient`.",
        "Mv": "For `a @ v`: `a` gets `outer(gradient, v)`, and `v` gets `a.T @ gradient`.",
        "Dot": "Each vector gets the gradient times the other vector.",
        "Expand Repeat": "The gradients of all the copies of an element are added up.",
        "Split SplitWithSizes Unbind": "The pieces' gradients are put back together.",
        "Clone": "A copy hands the gradient on as it is.",
        "T Transpose Permute": "The gradient is transposed back.",
        "View UnsafeView Squeeze Unsqueeze": "The gradient is given the input's shape.",
        "Select Slice AsStrided": "The part that was taken gets the gradient, and the rest gets 0.",
        "Cat Stack": "Each piece gets its own part of the gradient.",
        "CopySlices": "The part that was written goes back through the write. The rest passes.",
    }.items()
    for op in ops.split()
}


def op_name(node_name: str) -> str:
    return re.sub(r"Backward\d*$", "", node_name.rpartition("::")[2])


def rule(run: NodeRun) -> str | None:
    """The rule that a built-in node applies, in words, if we know it.

    A custom Function's node has no overload number, and may do anything whatever its name.
    """
    return None if run.name.endswith("Backward") else _RULES.get(op_name(run.name))


def is_at_fault(run: NodeRun) -> bool:
    return run.raised or run.is_at_fault


def is_faulty(step: Step) -> bool:
    return any(map(is_at_fault, step.backward))


def _is_unmeasured(run: NodeRun) -> bool:
    """Whether nothing that comes in or goes out is known to be wrong."""
    rights = *(run.right_incoming or ()), *(run.right or ())
    return all(right is None or right.difference is None for right in rights)


def verdict(run: NodeRun) -> str | None:
    if run.raised:
        return "This node raised, and backward stopped here."
    if run.is_at_fault and _is_unmeasured(run):
        return "This node read a saved tensor that had changed. The error could not be measured."
    if run.is_at_fault:
        return "This node computed a wrong gradient, and PyTorch said nothing."
    if run.is_tainted and _is_unmeasured(run):
        return "A gradient that may be wrong comes in here."
    return "A wrong gradient comes in here." if run.is_tainted else None
