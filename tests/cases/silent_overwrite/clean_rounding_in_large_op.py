# clean
# Expected: no finding for a 1e-7 change.
import torch
x = torch.ones(64, 4)
w = torch.randn(4, 1_100_000, requires_grad=True)
y = x @ w
x.data.add_(1e-7)
y.sum().backward()
