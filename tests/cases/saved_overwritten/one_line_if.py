# error: saved-overwritten
# cured: as meant
import torch

x = torch.rand(3, requires_grad=True)
y = x.exp()  # @saved
if y.sum() > 0: y[0] = 0  # @write
y.square().sum().backward()  # @raised
