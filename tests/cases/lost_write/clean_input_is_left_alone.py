# clean
# A test that an op does not write its input.
import torch
def test_input_is_left_alone():
    a = torch.tensor([-1.0, 2.0])
    before = a.clone()
    torch.relu(a)
    assert torch.equal(a, before)
test_input_is_left_alone()
