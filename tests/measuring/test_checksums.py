"""Past the copy budget a change is still noticed."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from inplace_magic.record.state.checksums import are_equal, checksum, mixed_sum

from ..conftest import lines

DTYPES = [torch.float64, torch.float32, torch.bfloat16, torch.int64, torch.uint8, torch.complex64]


@pytest.mark.parametrize("summed", [checksum, mixed_sum])  # the second is what a device uses
@given(st.sampled_from(DTYPES), st.data())
def test_a_checksum_changes_with_any_value_and_with_their_order(summed, dtype, data):
    numbers = st.lists(st.integers(0, 3), min_size=6, max_size=6)
    one, other = (torch.tensor(data.draw(numbers)).to(dtype).view(2, 3).t() for _ in range(2))
    assert are_equal(summed(one), summed(other)) == one.equal(other)
    assert are_equal(summed(one), summed(one.clone()))


@pytest.mark.parametrize(
    ("write", "is_harmful"),
    [
        ("array[7] = 2", True),
        ("data.data[7] = 2", True),
        ("array[:] = 1", False),
        ("data.data.mul_(1)", False),
    ],
)
def test_no_budget_still_notices_and_says_may_be(shell, watched, write, is_harmful):
    shell.run_line_magic("config", "AutogradWatch.copy_budget_mb = 0")
    run = watched(f"""
        array, x = np.ones(1000, np.float32), torch.ones(1000, requires_grad=True)
        data = torch.from_numpy(array)
        loss = (x * data).sum()
        {write}
        loss.backward()""")
    said = [(f.severity, lines(f)[:2], f.off_by, "may be wrong" in f.headline) for f in run.alarms]
    assert said == [("warning", (4, 5), {"x": None}, True)] * is_harmful
    assert run.trace.gaps == []


def test_a_change_that_no_wanted_gradient_reads_is_no_alarm(shell, watched):
    shell.run_line_magic("config", "AutogradWatch.copy_budget_mb = 0")
    run = watched("""
        x, w = torch.ones(9, requires_grad=True), torch.ones(9, requires_grad=True)
        loss = (x * w).sum()
        x.data += 1
        loss.backward(inputs=[x])""")
    assert run.alarms == []
