# error: saved-overwritten
# fix: verified
# Add one element of b to one element of a, after a was squared.
import torch

torch.manual_seed(0)
source = torch.randn(8, requires_grad=True)
b = torch.randn(4, requires_grad=True)
a = source * 2
energy = (a * a).sum()  # @saved
a[5] = a[5] + b[3]  # @write
(energy + a.sum()).backward()  # @raised
