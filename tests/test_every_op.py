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
    torch.default_generator.manual_seed(0)  # `torch.manual_seed` formats three stack traces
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


@pytest.fixture
def extension():
    """Like many kernels in C++, it declares its write and moves no version."""
    library = torch.library.Library("an_extension", "FRAGMENT")
    library.define("refill(Tensor(a!) t) -> ()")
    library.impl("refill", lambda t: t.numpy().fill(7), "CPU")
    yield
    library._destroy()


@pytest.mark.parametrize(
    "write",
    [
        "t.apply_(lambda value: value + 1)",
        "t.map_(torch.ones(1), lambda value, other: value + other)",
        "torch.ops.an_extension.refill(t)",
        "torch.ops.an_extension.refill.default(t)",
        "torch._amp_foreach_non_finite_check_and_unscale_([t], torch.zeros(1), torch.tensor(0.5))",
        "torch.batch_norm_update_stats(batch, t, torch.ones(1), 0.5)",
        "torch._native_batch_norm_legit(batch, None, None, t, torch.ones(1), True, 0.5, 1e-5)",
        "observer(batch)",
    ],
)
def test_a_write_that_moves_no_version_is_named(watched, extension, write):
    run = watched(
        f"""
        observer = torch.ao.quantization.FusedMovingAvgObsFakeQuantize()
        w, t, batch = torch.ones(1, requires_grad=True), observer.scale, torch.randn(8, 1)
        loss = (w * t).sum()
        {write}
        loss.backward()
        """
    )
    assert run.error is None and run.ns["w"].grad != 1
    assert (run.finding.kind, run.finding.write.lineno) == ("silent-overwrite", 5)


def test_a_version_that_is_put_back_gives_no_all_clear(watched):
    run = watched(
        """
        y = torch.ones(2, requires_grad=True).exp()
        with torch.no_grad(), torch.autograd._unsafe_preserve_version_counter(y):
            y.mul_(2)
        y.sum().backward()
        """
    )
    assert run.error is None and not run.trace.complete and "line 4" in run.trace.gaps[0]
