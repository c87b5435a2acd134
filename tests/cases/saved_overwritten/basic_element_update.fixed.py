# clean
# Add one element of b to one element of a, after a was squared.
import torch

torch.manual_seed(0)
source = torch.randn(8, requires_grad=True)
b = torch.randn(4, requires_grad=True)
a = source * 2
energy = (a * a).sum()
a = a.clone()
a[5] = a[5] + b[3]
(energy + a.sum()).backward()
