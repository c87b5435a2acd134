# clean
# Clip the gradients by hand and add weight decay before each step.
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
base, offset = nn.Parameter(torch.randn(3, 4)), nn.Parameter(torch.zeros(3, 4))
optimizer = torch.optim.SGD([base, offset], lr=0.1)
inputs, targets = torch.randn(8, 4), torch.randn(8, 3)

for _ in range(3):
    optimizer.zero_grad(set_to_none=False)
    F.mse_loss(F.linear(inputs, base + offset), targets).backward()
    norm = torch.stack([base.grad.norm(), offset.grad.norm()]).norm()
    for parameter in (base, offset):
        parameter.grad.mul_((0.5 / norm).clamp(max=1.0))
    offset.grad.add_(offset.detach(), alpha=0.01)
    optimizer.step()
result = (base + offset).detach()
