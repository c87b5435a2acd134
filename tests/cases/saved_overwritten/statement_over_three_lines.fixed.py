# clean
# Shift an activation by a scaled offset.
import torch

torch.manual_seed(0)
x = torch.ones(4, requires_grad=True)
y = x.exp()
y = y + (
    torch.ones(4)  # the offset
    * 3
)
y.square().sum().backward()
result = x.grad
