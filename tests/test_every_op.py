"""Each in-place method of Tensor, whole and on a view, with PyTorch as the oracle."""

import pytest
import torch

import inplace_magic

METHODS = [name for name in dir(torch.Tensor) if name.endswith("_") and not name.startswith("_")]
ARGUMENTS = [
    *("", "other", "other, other", "0", "0, 1", "0.5", "mask, 0.5", "mask, other"),
    *("0, index, other", "0, index[None], other", "(index,), other[0]", "0, index, 0.5"),
]
PROGRAM = """
x = torch.full((2, 2, 2), 0.4, requires_grad=True)
base, other = x * 1, x[0] * 1.5
mask, index = torch.eye(2, dtype=torch.bool), torch.tensor([1, 0])
y = {target}
y.{method}({arguments})
{later}
(y.sum() + base.sum()).backward()
"""
LATER = [
    "",
    "y.detach().add_(1)",
    "other.detach().add_(1); mask.logical_not_(); index.neg_().neg_()",
]


def error_of(program):
    torch.manual_seed(0)
    try:
        exec(program, {"torch": torch})
    except (RuntimeError, TypeError, ValueError, IndexError) as error:
        return str(error)
    return None


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("target", ["base[1].clone()", "base[1]"])
def test_the_write_is_named_exactly_when_pytorch_refuses(target):
    tried, wrong = 0, []
    for method in METHODS:
        calls = [{"target": target, "method": method, "arguments": a} for a in ARGUMENTS]
        working = [call for call in calls if not error_of(PROGRAM.format(**call, later=""))]
        for program in (
            PROGRAM.format(**call, later=later) for call in working[:2] for later in LATER
        ):
            tried += 1
            expected = error_of(program)
            with inplace_magic.watch() as trace:
                error = error_of(program)
            writes = {f.write and f.write.lineno for f in trace.findings if f.severity == "error"}
            if error != expected or writes != ({7} if "modified by an" in (error or "") else set()):
                wrong.append(program)
    assert tried > 400 and wrong == []
