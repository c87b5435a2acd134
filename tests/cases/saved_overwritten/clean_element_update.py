# clean
# Add one element of b to one element of a, which nothing has saved.
import torch

torch.manual_seed(0)
source = torch.randn(8, requires_grad=True)
b = torch.randn(4, requires_grad=True)
a = source.clone()
a.mul_(2)
a[5] = a[5] + b[3]
a.square().sum().backward()
result = b.grad
