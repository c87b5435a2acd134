# error: saved-overwritten
# cured: as meant
import torch

x = torch.rand(3, requires_grad=True)
y = x.exp()  # @saved
y.retain_grad()
y += 1  # @write
y.square().sum().backward()  # @raised
g = y.grad.clone()
